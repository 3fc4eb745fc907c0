"""Settings for the whole suite."""

import gc
import os

import scipy.linalg  # noqa: F401  (loads the BLAS libraries that are limited below)
from hypothesis import settings
from threadpoolctl import threadpool_limits

# Compiling graphs is most of the suite's time, and the chains that run on them are short.
os.environ.setdefault("NUMBA_OPT", "1")
os.environ.setdefault("NUMBA_LOOP_VECTORIZE", "0")
os.environ.setdefault("NUMBA_CPU_NAME", "generic")
# Without a C compiler, PyTensor runs what is not for numba on NumPy.
os.environ["PYTENSOR_FLAGS"] = "cxx=,traceback__limit=0," + os.environ.get("PYTENSOR_FLAGS", "")
os.environ.setdefault("MPLBACKEND", "Agg")
# Or the workers would hand large arrays back to the system, and fault them in again.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
os.environ.setdefault("MALLOC_TOP_PAD_", str(2**28))
# The test processes already fill the cores. scikit-learn loads its OpenMP later, and asks then.
threadpool_limits(1)
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile("seeded", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Graphs are many small objects, which would have the collector search all modules again."""
    gc.freeze()
    gc.set_threshold(100_000)
