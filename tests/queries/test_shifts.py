"""A shift of levels moves their log-odds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bothways as bw
from bothways.families import Categorical, Gaussian, Independent

N = 6000
CODES = np.random.default_rng(0).choice(3, N, p=[0.5, 0.3, 0.2])
GRADES = pd.CategoricalDtype(["lo", "mid", "hi"], ordered=True)
APART = Independent([("v", Categorical()), ("x", Gaussian())])
MODELS = [bw.Chain(), bw.Density(APART, "posterior", random_state=0)]


def shares(model, values, shift):
    """Return the shares of the seen cells, and of those that are imputed."""
    seen = np.arange(N) % 2 == 0
    table = pd.DataFrame({"v": pd.Series(values).where(seen), "x": np.sin(np.arange(N))})
    tables = model.fit(table[seen]).imputations(table, m=30, shift={"v": shift}, random_state=0)
    assert all((own["v"][seen] == table["v"][seen]).all() for own in tables)
    imputed = pd.concat(own["v"][~seen] for own in tables)
    return (v.value_counts(normalize=True).sort_index() for v in (table["v"], imputed))


@pytest.mark.parametrize("model", MODELS, ids=["Chain", "Density"])
@pytest.mark.parametrize(
    ("values", "shift", "log_odds"),
    [
        (1.0 * (CODES == 1), 0.3, [0, 0.3]),
        (1.0 * (CODES == 1), -4, [0, -4]),
        (pd.array(CODES == 1, "boolean"), 1, [0, 1]),
        (pd.Categorical.from_codes(CODES, dtype=GRADES), 0.5, [0, 0.5, 1]),
        (np.array(list("abc"))[CODES], {"b": 1, "c": -1}, [0, 1, -1]),
    ],
    ids=["0/1", "far", "bool", "ordered", "text"],
)
def test_imputed_levels_have_the_shifted_odds(model, values, shift, log_odds):
    seen, imputed = shares(model, values, shift)
    assert imputed.index.equals(seen.index)
    assert_allclose(imputed, special.softmax(np.log(seen) + log_odds), atol=0.012)


@pytest.mark.parametrize("pair", [[1, 2], [-1, 1], [0, 0.5], [10, 20]], ids=str)
def test_numbers_with_two_values_keep_them(pair):
    seen, imputed = shares(bw.Chain(), np.where(CODES == 1, *pair[::-1]) * 1.0, 1)
    assert_allclose(imputed.loc[pair], special.softmax(np.log(seen) + np.arange(2)), atol=0.012)


@pytest.mark.parametrize("shift", [0.3, {"d": 1}, {"a": np.inf}])
def test_levels_without_an_order_are_named_in_a_dict(shift):
    with pytest.raises(ValueError, match=r"log-odds of column 'v'.*dict of level"):
        shares(bw.Chain(), np.array(list("abc"))[CODES], shift)
