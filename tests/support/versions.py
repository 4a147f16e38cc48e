"""Which releases of the libraries the tests run on."""

import numpy as np
import scipy

IS_OLDEST_SCIPY = np.lib.NumpyVersion(scipy.__version__) < "1.15.0"
