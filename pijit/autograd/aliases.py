"""These aliases name the types that this package passes around. CuPy's arrays count as `Array`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from pijit.ir.types import Array

Data: TypeAlias = Array | np.generic | complex  # what a Tensor holds
Function: TypeAlias = Callable[..., Any]  # may be the user's, and may return anything
Follow: TypeAlias = Callable[[Function], Function]  # makes a function report to the recorder
Arguments: TypeAlias = tuple[object, ...]
Keywords: TypeAlias = dict[str, object]
# In a backward pass that is recorded, Tensors stand in for these arrays.
Cotangents: TypeAlias = dict[int, Array]  # by the number of a node's output
Gradients: TypeAlias = Iterable[tuple[int, Any]]  # an edge's number, and an array or a `Patch`
# A pullback returns arrays that nothing else holds. It may overwrite the cotangents, unless its
# flag says that the pass is being recorded.
Pullback: TypeAlias = Callable[[Cotangents, bool], Gradients]
Tangents: TypeAlias = list[Any]  # a Tensor for each edge, or None for zero
# A pushforward gives the tangents of the outputs with some numbers, and may leave out zeros.
Pushforward: TypeAlias = Callable[[Tangents, tuple[int, ...]], dict[int, Any]]
Hook: TypeAlias = Callable[[Array], object]
