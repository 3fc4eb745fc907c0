"""Settings for the whole suite."""

import os

import scipy.linalg  # noqa: F401  (loads the BLAS libraries that are limited below)
from hypothesis import settings
from threadpoolctl import threadpool_limits

# Compiling graphs is most of the suite's time, and the chains that run on them are short.
os.environ.setdefault("NUMBA_OPT", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
threadpool_limits(1)  # the test processes already fill the cores
settings.register_profile("seeded", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("seeded")
