"""The linear filters and the resampling of `scipy.ndimage`.

SciPy computes each value, and these definitions spell the formulas that are differentiated, as
`ops/numpy/delegation.py` describes. Start with `filters.py`.
"""

from pijit.ops.scipy.ndimage import filters as filters
from pijit.ops.scipy.ndimage import resampling as resampling
