"""Contrasts, against contingency tables and statsmodels' marginal effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import bothways as bw

Z = stats.norm.ppf([0.5, 0.025, 0.975])


def patients(n=1500):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(20, 90, n), "treated": rng.integers(2, size=n)})
    return X, rng.random(n) < special.expit((X["age"] - 50) ** 2 / 500 - 1 - X["treated"])


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_a_table_gives_the_textbook_intervals(scale):
    counts = np.array([[30, 12, 20], [14, 25, 31]])
    dose, y = np.indices(counts.shape).reshape(2, -1)
    model = bw.LogisticRegression(alpha=0).fit(X := pd.DataFrame({"dose": dose}), y, counts.ravel())
    n, p = counts.sum(1, keepdims=True), (counts / counts.sum(1, keepdims=True))[:, 1:]
    each, variance = {
        "difference": (p, p * (1 - p) / n),
        "ratio": (np.log(p), (1 - p) / (n * p)),
        "odds_ratio": (
            np.log(counts[:, 1:] / counts[:, :1]),
            1 / counts[:, 1:] + 1 / counts[:, :1],
        ),
    }[scale]
    expected = (each[1] - each[0])[:, None] + Z * np.sqrt(variance.sum(0))[:, None]
    found = model.contrast(X, {"dose": (0, 1)}, scale)
    assert_allclose(
        found.iloc[:, :3], expected if scale == "difference" else np.exp(expected), atol=1e-3
    )


def test_a_difference_is_the_average_marginal_effect(tmp_path):
    X, y = patients()
    margins = sm.Logit(y, sm.add_constant(X)).fit(disp=0).get_margeff(dummy=True)
    expected = [*margins.margeff[1] + Z * margins.margeff_se[1], margins.margeff_se[1]]
    bw.LogisticRegression(alpha=0).fit(X, y).save(tmp_path / "model.nc")
    found = bw.load(tmp_path / "model.nc").contrast(X, {"treated": (0, 1)})
    assert_allclose(found.loc["y=True against False"], expected, atol=1e-5)
    drawn = bw.LogisticRegression(alpha=0, inference="posterior", random_state=0).fit(X, y)
    assert_allclose(drawn.contrast(X, {"treated": (0, 1)}), [expected], atol=0.004)


def test_a_curve_is_compared_at_two_ages():
    X, y = patients()
    truth = (special.expit(0.8 - 1 - X["treated"]) - special.expit(-1 - X["treated"])).mean()
    _, lower, upper, _ = (
        bw.LogisticRegression(smooth=True).fit(X, y).contrast(X, {"age": (50, 70)}).iloc[0]
    )
    assert 0 < lower < truth < upper < 2 * truth


def test_without_changes_every_column_has_its_marginal_effect():
    X, y = patients()
    X["ward"] = np.random.default_rng(1).choice(list("abc"), len(X), p=[0.2, 0.5, 0.3])
    design = pd.get_dummies(X, dtype=float).drop(columns="ward_b")
    fit = sm.Logit(y, sm.add_constant(design)).fit(disp=0)
    found, slopes = bw.LogisticRegression(alpha=0).fit(X, y).contrast(X), fit.get_margeff()
    assert_allclose(
        found.iloc[0][["estimate", "se"]], [slopes.margeff[0], slopes.margeff_se[0]], 0.01
    )
    at = {k: fit.predict(sm.add_constant(design).assign(ward_a=k, ward_c=0)).mean() for k in (0, 1)}
    assert len(found) == 4
    assert found["estimate"].iloc[2] == pytest.approx(at[1] - at[0], abs=1e-6)
