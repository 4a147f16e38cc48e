"""Names for the types that this package passes around. A CuPy array counts as an `Array`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from pijit.ir.types import Array

Data: TypeAlias = Array | np.generic | complex  # what a Tensor holds
Function: TypeAlias = Callable[..., Any]  # it may be the user's, and give anything
Follow: TypeAlias = Callable[[Function], Function]  # gives the form that the recorder sees into
Arguments: TypeAlias = tuple[object, ...]
Keywords: TypeAlias = dict[str, object]
# In a backward pass that is recorded, Tensors stand in for these arrays.
Cotangents: TypeAlias = dict[int, Array]  # by the number of a node's output
Gradients: TypeAlias = Iterable[tuple[int, Any]]  # an edge's number, and an array or a `Patch`
# It may change the cotangents, and gives arrays that nothing else holds. But if its flag says that
# the pass is recorded, it changes nothing.
Pullback: TypeAlias = Callable[[Cotangents, bool], Gradients]
Hook: TypeAlias = Callable[[Array], object]
