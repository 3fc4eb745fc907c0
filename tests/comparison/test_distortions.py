"""Scores that a prior or a weight could distort."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways as bw
from tests.support import (
    CORRELATED,
    mixed_table,
)

X, y = mixed_table()
NUMBERS, ALTERNATING = X[["length", "mass"]], np.arange(400) % 2


def test_leave_one_out_warns_where_the_prior_has_seen_too_much():
    with pytest.warns(UserWarning, match="folds"):
        bw.loo(bw.GaussianNB(), np.random.default_rng(0).normal(size=(30, 500)), ALTERNATING[:30])


def test_stacking_weights_do_not_jump_with_the_rows_weights():
    models = dict(zip("LQ", CORRELATED, strict=True))
    first, *others = (
        bw.compare(models, NUMBERS, y, np.full(90, weight)).loc["L", "weight"]
        for weight in (500, 500.001, 500.5, 30_000)
    )
    assert_allclose(others, first, atol=0.02)
