"""Quantiles by selection, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from bothways._util.scores import softmax_quantiles


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_draws", [1, 2, 5, 6, 7, 101, 4000])
@pytest.mark.parametrize("prob", [0.001, 0.5, 0.89, 0.9999])
def test_quantiles_of_probabilities_equal_numpys(n_classes, n_draws, prob):
    scores = np.random.default_rng(0).normal(size=(n_draws, n_classes, 9))
    levels = (1 + np.array([-prob, prob])) / 2
    expected = np.quantile(softmax(scores, 1), levels, 0).T
    assert_allclose(softmax_quantiles(scores, levels), expected, atol=1e-12)
