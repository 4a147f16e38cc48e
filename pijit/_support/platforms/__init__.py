"""All that differs between operating systems is behind `PLATFORM`. No other code tests for one.

Start with `base.py`, which says what each must answer. The native code has a layer of its own,
in `platform.h` and `target.h` of the C back end.
"""

import sys

from pijit._support.platforms.base import Platform

if sys.platform == "win32":
    from pijit._support.platforms.windows import Windows as _This
elif sys.platform == "darwin":
    from pijit._support.platforms.macos import MacOS as _This
elif sys.platform == "linux":
    from pijit._support.platforms.linux import Linux as _This
else:
    from pijit._support.platforms.posix import Posix as _This

PLATFORM: Platform = _This()
