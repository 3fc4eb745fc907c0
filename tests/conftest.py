"""Settings for the whole suite."""

import os

import scipy.linalg  # noqa: F401  (loads the BLAS libraries that are limited below)
from hypothesis import settings
from threadpoolctl import threadpool_limits

# Compiling graphs is most of the suite's time, and the chains that run on them are short.
os.environ.setdefault("NUMBA_OPT", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# The test processes already fill the cores. scikit-learn loads its OpenMP later, and asks then.
threadpool_limits(1)
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("seeded")
