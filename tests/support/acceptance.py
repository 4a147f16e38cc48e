"""The acceptance cases in `cases/`, by name."""

from pathlib import Path

import run_gradients
import run_semantics

CASES = Path(__file__).parents[1] / "cases"
SEMANTICS = run_semantics.discover(CASES / "semantics")
GRADIENTS = {f"{c.path.stem}.{c.name}": c for c in run_gradients.find_cases(CASES / "gradients")}
