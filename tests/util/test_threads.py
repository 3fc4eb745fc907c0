"""BLAS gets its threads back."""

import numpy as np
from joblib import parallel_config
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info, threadpool_limits

import bothways as bw


def test_fits_that_overlap_on_threads_leave_blas_as_it_was():
    X = np.random.default_rng(0).normal(size=(400, 3))
    # The first fit begins first and ends first, so the second finds BLAS on one thread.
    folds = [(np.arange(40), np.arange(5)), (np.arange(400), np.arange(5))]
    with threadpool_limits(2), parallel_config("threading"):
        for _ in range(5):
            cross_val_score(bw.Chain(), X, cv=folds, n_jobs=2)
        assert {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"} == {2}
