"""`pijit run --auto` compiles what proves to be hot in a script that has no decorator.

`rewrite.py` gives each function closed *gates*, at its entry and at its loops. It stays an ordinary
function that CPython runs. `steering.py` opens a gate where the time goes. A frame that comes to an
open gate is taken over in the middle of its call (`takeover.py`). Only that module and `history.py`
need NumPy and the rest of pijit, which `loading.py` imports when the budget allows.
"""
