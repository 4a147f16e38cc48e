"""The profiler and the debugger watch programs run, and cost nothing while they are off."""
