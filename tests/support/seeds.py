"""Which random programs run. `PIJIT_TEST_SEED` is the first, and `PIJIT_TEST_PROGRAMS` a count."""

import os

FIRST = int(os.environ.get("PIJIT_TEST_SEED", "0"))


def program_count(default):
    return int(os.environ.get("PIJIT_TEST_PROGRAMS", default))
