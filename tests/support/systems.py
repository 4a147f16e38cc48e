"""What the tests need of an operating system, and marks for those that not all can run."""

import _thread
import os
import platform
import signal
import sys
import threading
import time

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
IS_EMULATED = "PIJIT_TEST_EMULATED" in os.environ  # by a script of tests/emulators
PATIENCE = 5 if IS_EMULATED else 1  # times, for the tests' time limits
KILLED = 9 if IS_WINDOWS else -9  # the exit status after `os.kill(pid, 9)`
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
needs_modes = pytest.mark.skipif(IS_WINDOWS, reason="Windows has access lists, not modes")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc or limits")

SPARE_SIGNAL = signal.SIGBREAK if IS_WINDOWS else signal.SIGUSR1
ALARM = signal.SIGTERM if IS_WINDOWS else signal.SIGVTALRM

_latest_alarm = None


def set_alarm(seconds):
    """Have `ALARM` come once this process has worked for so long. With 0, none comes."""
    global _latest_alarm
    if not IS_WINDOWS:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        return

    def ring(this, due):
        while _latest_alarm is this and time.process_time() < due:
            time.sleep(0.005)
        if _latest_alarm is this:
            signal.raise_signal(ALARM)

    _latest_alarm = object()
    if seconds:  # `threading` must not list the thread, which stands for the system
        _thread.start_new_thread(ring, (_latest_alarm, time.process_time() + seconds))


def signal_main_thread(number):
    """Send a signal as the system would. On Windows it comes in a thread of its own."""
    if IS_WINDOWS:
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident, number)
