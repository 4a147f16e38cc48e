"""This says which Python is running, and whether pijit can read its bytecode."""

import sys

VERSION = sys.version_info[:2]
IS_SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 15)
