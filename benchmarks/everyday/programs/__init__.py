"""The programs in plain Python. Never reshape one to suit pijit."""
