"""The command line learns of each jitted function here, without having to load the rest."""

from collections.abc import Callable
from typing import Any

OBSERVERS: list[Callable[[Any], None]] = []  # each is called with every new `Jitted`
