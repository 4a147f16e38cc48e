"""The objects in `objects.pickle`, which commit 170fada wrote by running this file.

Never write it again with a later commit: it stands for what users have stored.
"""

import pickle
from pathlib import Path

import numpy as np

import pijit

FILE = Path(__file__).with_name("objects.pickle")
X = np.array([0.5, -1.0, 2.0])


def cubes(x, scale=1.0):
    return scale * (x**3).sum()


@pijit.jit
def decorated(x):
    return 2 * x


def objects():
    return {
        "weight": pijit.Tensor(X, requires_grad=True),
        "frozen": pijit.Tensor(X.astype(np.float32)),
        "scalar": pijit.Tensor(2.5, requires_grad=True),
        "decorated": decorated,
        "jit": pijit.jit(cubes, backend="numpy", fullgraph=True),
        "grad": pijit.grad(cubes, argnums=(0, 1)),
        "value_and_grad": pijit.value_and_grad(cubes),
        "jacobian": pijit.jacobian(decorated),
        "hessian": pijit.hessian(cubes),
        "jit of grad": pijit.jit(pijit.grad(cubes)),
        "checkpoint": pijit.checkpoint(cubes),
    }


if __name__ == "__main__":
    import stored_objects  # so that the pickle names this module, and not `__main__`

    FILE.write_bytes(pickle.dumps(stored_objects.objects()))
