"""Which random programs run. `PIJIT_TEST_SEED` is the first, and `PIJIT_TEST_PROGRAMS` a count."""

import os

import pytest

FIRST = int(os.environ.get("PIJIT_TEST_SEED", "0"))
IS_LONG = bool(os.environ.get("PIJIT_TEST_LONG"))  # as under `make test-long`


def program_count(default):
    return int(os.environ.get("PIJIT_TEST_PROGRAMS", default))


def in_the_long_run(*values, **options):
    """A case that only `make test-long` runs, as a quicker one covers most of the same code."""
    skip = pytest.mark.skipif(not IS_LONG, reason="make test-long runs it")
    return pytest.param(*values, marks=skip, **options)


def one_in(step, cases, *others):
    """Each case followed by `others`. The quick run takes one in `step`, and the long run all."""
    return [
        (in_the_long_run if n % step else pytest.param)(x, *others) for n, x in enumerate(cases)
    ]
