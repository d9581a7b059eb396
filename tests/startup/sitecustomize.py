"""Python runs this in every process that a test starts, since conftest.py puts its folder on the path.

torch and transformers leave a million objects when they are imported. Scanning those for garbage, again and again while
they are made and once more at the exit, would take a third of a short process's time.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
