"""Device arrays: CuPy's, in a GPU's memory. CuPy is imported only when a GPU is asked for."""

import importlib
import sys
import types
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pijit._support.errors import PijitError

HOW_TO_INSTALL = 'run `pip install "pijit[cuda12]"`, or `"pijit[cuda13]"` for CUDA 13'


def device_class() -> type | None:
    """Return `cupy.ndarray`, or None until someone has imported CuPy."""
    return getattr(sys.modules.get("cupy"), "ndarray", None)


def is_on_device(thing: object) -> bool:
    return "cupy" in sys.modules and type(thing) is device_class()


def is_array(thing: object) -> bool:
    return isinstance(thing, np.ndarray) or is_on_device(thing)


def is_aligned(array: Any) -> bool:
    """Return whether native code can address a NumPy array, by strides of whole elements."""
    is_uneven = array.dtype.kind == "c" and any(n % array.itemsize for n in array.strides)
    return bool(array.flags.aligned) and not is_uneven


def module_of(thing: object) -> types.ModuleType:
    """Return `cupy` for a device array, and `numpy` for anything else."""
    return np if type(thing) is np.ndarray or not is_on_device(thing) else sys.modules["cupy"]


def as_array(thing: object) -> Any:
    return thing if type(thing) is np.ndarray or is_on_device(thing) else np.asarray(thing)


def address_of(array: Any) -> int:
    return int(array.data.ptr if is_on_device(array) else array.__array_interface__["data"][0])


def to_host(thing: Any) -> Any:
    """Copy a CuPy array to NumPy, waiting for the GPU. Return anything else as it is."""
    return thing.get() if is_on_device(thing) else thing


def copy_beside(like: object, data: object, dtype: DTypeLike | None = None) -> Any:
    """Copy `data` to a new C-ordered array, on the GPU if `like` is there and else on the host."""
    module = module_of(like)
    return module.array(to_host(data) if module is np else data, dtype, order="C")


def read_only(data: object) -> object:
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False
    return data


def add_at(target: Any, key: object, values: Any) -> None:
    """Do as `np.add.at` does, also for the dtypes that CuPy has no atomic addition for."""
    module = module_of(target)
    if module is np or target.dtype.kind == "f":
        module.add.at(target, key, values)
    elif target.dtype.kind == "c":
        add_at(target.real, key, values.real)
        add_at(target.imag, key, values.imag)
    elif target.itemsize >= 4:
        module.add.at(target.view(unsigned := f"u{target.itemsize}"), key, values.astype(unsigned))
    else:  # only the elements that the key names may be stored
        sums = module.zeros(target.shape, np.uint64)
        module.add.at(sums, key, values.astype(np.uint64))
        target[key] = target[key] + sums[key].astype(target.dtype)


def shares_its_memory(array: Any) -> bool:
    """Return whether a CuPy array may share its memory with another that is not its view."""
    return is_on_device(array) and (
        sys.getrefcount(array.data) > 2 or sys.getrefcount(array.data.mem) > 2
    )


def cupy() -> types.ModuleType:
    try:
        return sys.modules.get("cupy") or importlib.import_module("cupy")
    except ImportError as error:
        raise PijitError(
            f"a GPU needs CuPy, which cannot be imported; {HOW_TO_INSTALL} ({str(error).strip()})"
        ) from error


def require_gpu() -> None:
    runtime = cupy().cuda.runtime
    try:
        problem = None if runtime.getDeviceCount() else "CUDA sees no device"
    except runtime.CUDARuntimeError as error:
        problem = str(error)
    if problem:
        raise PijitError(f"no NVIDIA GPU can be used ({problem}); see `pijit doctor`")
