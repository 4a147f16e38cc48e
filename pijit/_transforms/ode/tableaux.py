"""Holds two Runge-Kutta methods of order 5, each with an estimate of its error of order 4.

Method 0 is Dormand and Prince's explicit one. Method 1 is the L-stable ESDIRK in Kennedy and
Carpenter's ARK5(4)8L[2]SA. Both start with the slope at a step's start and end with the state at
its end, so a kink anywhere in a step shows in the error.
"""

import numpy as np

MOST_STAGES = 8
DIAGONAL = 41 / 200  # of the implicit method's matrix, after its first row

# fmt: off
_EXPLICIT = [
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
_EXPLICIT_ERROR = [-71 / 57600, 0, 71 / 16695, -71 / 1920, 17253 / 339200, -22 / 525, 1 / 40, 0]
_IMPLICIT = [
    [DIAGONAL],
    [41 / 400, -567603406766 / 11931857230679],
    [683785636431 / 9252920307686, 0, -110385047103 / 1367015193373],
    [3016520224154 / 10081342136671, 0, 30586259806659 / 12414158314087,
     -22760509404356 / 11113319521817],
    [218866479029 / 1489978393911, 0, 638256894668 / 5436446318841,
     -1179710474555 / 5321154724896, -60928119172 / 8023461067671],
    [1020004230633 / 5715676835656, 0, 25762820946817 / 25263940353407,
     -2161375909145 / 9755907335909, -211217309593 / 5846859502534, -4269925059573 / 7827059040719],
    [-872700587467 / 9133579230613, 0, 0, 22348218063261 / 9555858737531,
     -1143369518992 / 8141816002931, -39379526789629 / 19018526304540,
     32727382324388 / 42900044865799],
]
_EMBEDDED = [
    -975461918565 / 9796059967033, 0, 0, 78070527104295 / 32432590147079,
    -548382580838 / 3424219808633, -33438840321285 / 15594753105479,
    3629800801594 / 4656183773603, 4035322873751 / 18575991585200,
]
# fmt: on

STAGES = np.array([1 + len(_EXPLICIT), 1 + len(_IMPLICIT)])
WEIGHTS = np.zeros((2, MOST_STAGES, MOST_STAGES))  # below the diagonal
for _method, _rows in enumerate((_EXPLICIT, _IMPLICIT)):
    for _stage, _row in enumerate(_rows, 1):
        WEIGHTS[_method, _stage, :_stage] = _row
NODES = np.minimum(WEIGHTS.sum(axis=2) + np.array([[0], [DIAGONAL]]), 1)
ERRORS = np.array([_EXPLICIT_ERROR, np.subtract([*_IMPLICIT[-1], DIAGONAL], _EMBEDDED)])

# Newton's method starts from these weights, which put an implicit stage's own slope on the line
# through the two nearest that are known.
GUESSES = WEIGHTS[1].copy()
GUESSES[1, 0] += DIAGONAL
for _stage in range(2, MOST_STAGES):
    _gaps = NODES[1, :_stage] - NODES[1, _stage]
    _near, _far = np.argsort(np.abs(_gaps))[:2]
    _share = _gaps[_far] / (_gaps[_far] - _gaps[_near])
    GUESSES[_stage, [_near, _far]] += DIAGONAL * np.array([_share, 1 - _share])
