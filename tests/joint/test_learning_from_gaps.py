"""Joint's EM, its intervals and explanations, and comparison by folds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import linear_model
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bothways as bw
from bothways.families import Mixture, Tree
from tests.support import credit_table, hide, mixed_table


def gaps_by_class(n_rows=6000):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], n_rows), columns=["a", "b"]
    )
    y = rng.logistic(size=n_rows) < -1 + X["a"] + 2 * X["b"]
    hidden = rng.random(n_rows) < special.expit(3 * y * (X["a"] > 0) - 1.5)
    return X, X.assign(b=X["b"].mask(hidden)), y


@pytest.mark.parametrize("marginal", [None, Tree()], ids=str)
@pytest.mark.parametrize(
    "conditional", [bw.LogisticRegression(), make_pipeline(linear_model.LogisticRegression())]
)
def test_gaps_that_depend_on_the_class_leave_no_bias(conditional, marginal):
    X, gappy, y = gaps_by_class()
    expected, whole = bw.LogisticRegression().fit(X, y), gappy["b"].notna()
    model = bw.Joint(conditional, marginal, random_state=0).fit(gappy, y)
    alone = bw.LogisticRegression().fit(X[whole], y[whole])
    errors = [np.abs(m.predict_proba(X) - expected.predict_proba(X)).mean() for m in (model, alone)]
    assert errors[0] < 0.012 < 0.06 < errors[1]
    assert model.expect("b") == pytest.approx(X["b"].mean(), abs=0.03)


@pytest.mark.parametrize("marginal", [None, Mixture(Tree(), 2)], ids=str)
def test_intervals_and_terms_are_averaged_over_gaps_row_by_row(marginal):
    X, y = credit_table(300)
    conditional = bw.LogisticRegression(inference=bw.Posterior(500, 1), random_state=0)
    model, rows = (
        bw.Joint(conditional, marginal, random_state=0).fit(hide(X, 0.05), y),
        hide(X[:8], 0.3),
    )
    assert_allclose(model.predict_interval(X[:3]), model.conditional_.predict_interval(X[:3]))
    lower, upper = model.predict_interval(rows).to_numpy().T
    assert ((lower < model.predict_proba(rows).T) & (upper > model.predict_proba(rows).T)).all()
    row = X[:1].assign(job=None)
    options = X.iloc[[0, 0, 0]].assign(job=["fixed", "free", "part"])
    shares = model.distribution("job", row.dropna(axis=1).iloc[0].to_dict())
    assert_allclose(
        model.explain(row)[0], np.tensordot(shares, model.explain(options), 1), atol=1e-9
    )
    for ask in model.predict_proba, model.predict_interval, model.explain:
        assert_allclose(ask(rows[::-2]), ask(rows)[::-2], rtol=1e-12, atol=1e-12)


def test_a_conditional_without_intervals_says_so():
    with pytest.raises(AttributeError, match="no predict_interval: its conditional"):
        bw.Joint(DummyClassifier()).predict_interval([[0]])


def test_as_many_folds_as_rows_are_the_refits():
    X, y = mixed_table(30)
    X, model = (
        X[["length", "mass"]],
        make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
    )
    expected = [
        model.fit(X.drop(i), y.drop(i)).predict_log_proba(X[i : i + 1])[0, i % 3] for i in X.index
    ]
    assert_allclose(bw.loo(model, X, y, folds=30).elpd_i, expected)


def test_any_classifiers_are_compared_on_the_same_folds():
    X, y = credit_table(300)
    X, y = hide(X.astype({"job": "category", "marital": "category"}), 0.03), hide(y, 0.1, seed=1)
    models = {
        "joint": bw.Joint(bw.LogisticRegression(1), random_state=0),
        "boosted": HistGradientBoostingClassifier(max_iter=10),
        "guess": DummyClassifier(),
    }
    table = bw.compare(models, X, y, folds=3)
    best, worst = (bw.loo(models[name], X, y, folds=3).elpd_i for name in ("joint", "guess"))
    assert table.index[[0, -1]].tolist() == ["joint", "guess"]
    assert_array_equal(best["row"], y.dropna().index)
    assert table.loc["guess", "dse"] == pytest.approx((best - worst).std() * len(best) ** 0.5)
    with pytest.raises(TypeError, match="folds"):
        bw.compare(models, X, y)
    with pytest.raises(ValueError, match="folds must be"):
        bw.compare(models, X, y, folds=1)


@pytest.mark.parametrize("marginal", [None, Tree()], ids=str)
def test_the_conditionals_groups_are_levels_whatever_their_dtype(marginal):
    rng = np.random.default_rng(0)
    clinic = rng.choice(8, 600, p=[0.65] + [0.05] * 7)
    X = pd.DataFrame({"clinic": pd.array(1000 + 37 * clinic, "Int64"), "x": rng.normal(size=600)})
    y = rng.logistic(size=600) < X["x"] + np.where(clinic == 0, 2, -1)
    gappy = X.assign(clinic=hide(X["clinic"], 0.1))
    risk = bw.LogisticRegression(groups="clinic", inference="posterior", random_state=0)
    joint = bw.Joint(risk, marginal, random_state=0).fit(gappy, y)
    assert joint.conditional_.coef_.shape == (1, 9)
    for table in joint.impute(gappy), joint.sample(200, random_state=0)[0]:
        assert set(table["clinic"]) <= set(X["clinic"])

    new = X[:3].assign(clinic=[1000, 5, 6])
    for ask in "predict_proba", "predict_interval", "explain":
        assert_allclose(getattr(joint, ask)(new), getattr(joint.conditional_, ask)(new), atol=0.02)


def test_a_marginal_that_reads_groups_as_numbers_is_refused():
    X, y = pd.DataFrame({"clinic": np.arange(40) % 4, "x": np.arange(40.0)}), np.arange(40) % 3
    with pytest.raises(ValueError, match="'clinic' is in groups"):
        bw.Joint(bw.LogisticRegression(groups="clinic"), bw.families.Gaussian()).fit(X, y)


def test_completions_of_one_row_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2500, 6))).add_prefix("x")
    chance = special.expit(X["x0"])
    y, gappy = rng.random(len(X)) < chance, X.assign(x5=hide(X["x5"], 0.6))
    model = bw.Joint(bw.LogisticRegression(smooth=True), random_state=0).fit(gappy[:500], y[:500])
    assert np.abs(model.predict_proba(X[500:])[:, 1] - chance[500:]).mean() < 0.06
