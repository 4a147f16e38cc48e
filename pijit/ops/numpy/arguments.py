"""These aliases are the types of the arguments that pijit's versions of NumPy's functions take.

They say what the real function accepts, with a `Value` for an array or a run-time scalar and a
`Size` for a symbolic integer. A user's call may break them, so `operands.py` and `options.py`
check each argument as they read it.
"""

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from pijit.ir.graph import Scalar, Value
from pijit.ir.sizes import Size
from pijit.ir.types import DType

Operand: TypeAlias = Scalar | Sequence["Operand"]  # what NumPy calls array-like
Maybe: TypeAlias = Operand | None  # an operand that may be left out
Int: TypeAlias = int | np.integer | Size | Value
Ints: TypeAlias = Int | Sequence[Int]  # a shape, or some axes
Axis: TypeAlias = Int | None  # None asks for the flattened array
Axes: TypeAlias = Ints | None  # None asks for all axes
Flag: TypeAlias = Int | None  # only its truth counts
DTypeArg: TypeAlias = DType | type | str | Value | None  # a NumPy scalar stands for its dtype
Unset: TypeAlias = EllipsisType  # the default of an argument for which None has a meaning
Item: TypeAlias = Operand | slice | EllipsisType | None  # one part of a subscript
Key: TypeAlias = Item | tuple[Item, ...]
Results: TypeAlias = Value | tuple[Value, ...]
