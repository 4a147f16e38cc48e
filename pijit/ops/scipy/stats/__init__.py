"""Definitions of the functions of `scipy.stats`, in double precision as there.

`univariate.py` does what SciPy does around the formulas of any distribution: it shifts and scales,
and minds the support. `formulas.py` gets those formulas by running SciPy's own on graph values, and
`restated.py` has the few that would not give a derivative that way.
"""

from pijit.ops.scipy.stats import multivariate as multivariate
from pijit.ops.scipy.stats import univariate as univariate
