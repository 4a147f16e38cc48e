"""Lists, objects, dicts and sets that change at run time stay in one graph, as in CPython."""

import pytest
from container_programs import PROGRAMS
from object_graphs import assert_captured
from oracle import BACKENDS


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_an_everyday_program_is_captured_whole(name, backend, unoptimised):
    function, args = PROGRAMS[name]
    assert_captured(function, *args, backend=backend)
