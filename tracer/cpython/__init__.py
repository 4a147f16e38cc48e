"""CPython's bytecode, in both directions. Nothing else knows the Python version."""

import sys

VERSION = sys.version_info[:2]
IS_SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= VERSION <= (3, 15)
