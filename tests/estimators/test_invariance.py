"""Row order, column order, level names, units and offsets change no probability."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways as bw
from bothways.families import Bernoulli, Categorical, Gaussian, Independent, Multinomial, Table
from tests.support import hide

N_ROWS = 48
NUMBERS, BITS, LEVELS, COUNTS = ["u", "v", "w"], ["p", "q"], ["r", "s"], ["m", "n", "o"]
MIXED = NUMBERS + BITS + LEVELS
BLOCKS = Independent(
    [
        (["u", "v"], Gaussian("full")),
        ("w", Gaussian(shared=True)),
        ("p", Bernoulli()),
        ("r", Categorical()),
        (["q", "s"], Table()),
        (COUNTS, Multinomial()),
    ]
)
MODELS = {
    "BernoulliNB": (bw.BernoulliNB(), BITS),
    "CategoricalNB": (bw.CategoricalNB(), BITS + LEVELS),
    "MultinomialNB": (bw.MultinomialNB(), COUNTS),
    "GaussianNB": (bw.GaussianNB(), NUMBERS),
    "NaiveBayes": (bw.NaiveBayes(), MIXED),
    "LDA": (bw.LinearDiscriminantAnalysis(), NUMBERS),
    "QDA": (bw.QuadraticDiscriminantAnalysis(), NUMBERS),
    "Table": (bw.GenerativeClassifier(Table()), BITS + LEVELS),
    "Independent": (bw.GenerativeClassifier(BLOCKS), MIXED + COUNTS),
    "logistic": (bw.LogisticRegression(), MIXED),
}
EXACT, BY_EM = 1e-7, 1e-5
quick = settings(max_examples=6, phases=[Phase.generate])
seeds = st.integers(0, 2**16)


class Case(NamedTuple):
    model: object
    X: pd.DataFrame
    y: pd.Series
    weight: np.ndarray

    def fit(self):
        return clone(self.model).fit(self.X, self.y, self.weight)


def random_table(seed, n_classes):
    rng, k = np.random.default_rng(seed), np.arange(N_ROWS) % n_classes
    numbers = rng.standard_normal((N_ROWS, 3)) @ (np.eye(3) + 0.4) + np.outer(k, [2, -1, 0.5])
    parts = [(NUMBERS, numbers), (COUNTS, rng.poisson(1 + np.outer(k, [1, 0, 2])))]
    for names, size in [(BITS, 2), (LEVELS, 3)]:
        codes = (k[:, None] + rng.binomial(size - 1, 0.3, (N_ROWS, 2))) % size
        parts.append((names, np.array(list("abc"))[codes]))
    X = pd.concat([pd.DataFrame(cells, columns=names) for names, cells in parts], axis=1)
    return X, pd.Series(np.array(["one", "two", "zero"])[k]), rng.uniform(0.5, 2, N_ROWS)


@st.composite
def cases(draw, name):
    """A model and a table: complete, or with gaps or unlabelled rows if nothing need be sampled."""
    (model, columns), seed = MODELS[name], draw(seeds)
    X, y, weight = random_table(seed, draw(st.sampled_from([2, 3])))
    twists = ["none", "posterior", "gaps", "unlabelled"]
    twist = "none" if name == "logistic" else draw(st.sampled_from(twists))
    if twist == "posterior":
        model = clone(model).set_params(inference="posterior")
    elif twist == "gaps":
        X[MIXED] = hide(X[MIXED], 0.1, seed + 1)
    elif twist == "unlabelled":
        y = hide(y, 0.2, seed + 1)
    return Case(model, X[columns], y, weight)


def having(columns):
    names = [name for name, (_, own) in MODELS.items() if set(own) & set(columns)]
    return pytest.mark.parametrize("name", names)


def assert_same(case, changed, rows=slice(None), classes=slice(None), log_jacobian=0):
    """Compare P(y | x), and p(x) where there is one, each model on its own table."""
    first, second = case.fit(), changed.fit()
    tolerance = {"rtol": 0, "atol": BY_EM if first.engine_ == "em" else EXACT}
    expected = first.predict_proba(case.X)[rows][:, classes]
    assert_allclose(second.predict_proba(changed.X), expected, **tolerance)
    if hasattr(first, "score_samples"):
        expected = first.score_samples(case.X)[rows] - log_jacobian
        assert_allclose(second.score_samples(changed.X), expected, **tolerance)


@having(MIXED + COUNTS)
@quick
@given(data=st.data(), rows=st.permutations(range(N_ROWS)))
def test_row_order_changes_nothing(name, data, rows):
    model, X, y, weight = case = data.draw(cases(name))
    assert_same(case, Case(model, X.iloc[rows], y.iloc[rows], weight[rows]), rows=rows)


@having(MIXED + COUNTS)
@quick
@given(data=st.data())
def test_column_order_changes_nothing(name, data):
    case = data.draw(cases(name))
    order = data.draw(st.permutations(list(case.X)))
    assert_same(case, case._replace(X=case.X[order]))


@having(BITS + LEVELS)
@quick
@given(data=st.data(), names=st.permutations(["zebra", "Ant", "émeu", "nan", "a/b"]))
def test_level_names_change_nothing(name, data, names):
    case = data.draw(cases(name))
    assert_same(case, case._replace(X=case.X.replace(dict(zip("abc", names, strict=False)))))


@having(MIXED + COUNTS)
@quick
@given(data=st.data(), names=st.permutations([-1, 0, 30]))
def test_class_names_change_only_the_order_of_the_classes(name, data, names):
    case = data.draw(cases(name))
    renaming = dict(zip(sorted(case.y.dropna().unique()), names, strict=False))
    order = np.argsort(list(renaming.values()))
    assert_same(case, case._replace(y=case.y.map(renaming)), classes=order)


@having(NUMBERS)
@quick
@given(data=st.data(), offsets=st.tuples(*[st.floats(-1e6, 1e6)] * 3))
def test_offsets_change_nothing(name, data, offsets):
    case = data.draw(cases(name))
    assert_same(case, case._replace(X=case.X.assign(**(case.X[NUMBERS] + np.array(offsets)))))


units = st.builds(lambda sign, power: sign * 10**power, st.sampled_from([1, -1]), st.floats(-9, 9))


@pytest.mark.parametrize(
    "name", ["GaussianNB", "NaiveBayes", "LDA", "QDA", "Independent", "logistic"]
)
@quick
@given(data=st.data(), factors=st.tuples(units, units, units))
def test_units_change_only_the_density_by_their_jacobian(name, data, factors):
    case = data.draw(cases(name))
    changed = case._replace(X=case.X.assign(**(case.X[NUMBERS] * np.array(factors))))
    log_jacobian = case.X[NUMBERS].notna().to_numpy() @ np.log(np.abs(factors))
    assert_same(case, changed, log_jacobian=log_jacobian)


@quick
@given(case=cases("logistic"), factor=units)
def test_a_logistic_prior_of_given_strength_is_in_the_users_units(case, factor):
    case = case._replace(model=bw.LogisticRegression(1), X=case.X[NUMBERS])
    assert_same(case, Case(bw.LogisticRegression(factor**2), case.X * factor, case.y, case.weight))


@quick
@given(case=cases("logistic"), factors=st.tuples(units, units, units), names=st.permutations("abc"))
def test_logistic_maximum_likelihood_ignores_units_and_the_reference_level(case, factors, names):
    # Each row appears again with its neighbour's label, so that no class can be separated.
    X, y = pd.concat([case.X, case.X]), np.r_[case.y, np.roll(case.y, 1)]
    case = Case(bw.LogisticRegression(alpha=0), X, y, np.r_[case.weight, case.weight / 4])
    changed = X.replace(dict(zip("abc", names, strict=True)))
    changed[NUMBERS] *= np.array(factors)
    assert_same(case, case._replace(X=changed))


@having(MIXED + COUNTS)
@quick
@given(data=st.data(), seed=seeds)
def test_a_weight_is_a_number_of_rows(name, data, seed):
    model, X, y, _ = data.draw(cases(name))
    weight = np.random.default_rng(seed).permutation(np.arange(N_ROWS) % 4)
    rows = np.arange(N_ROWS).repeat(weight)
    weighted, repeated = (
        Case(model, X, y, weight).fit(),
        Case(model, X.iloc[rows], y[rows], None).fit(),
    )
    expected = repeated.predict_proba(X.iloc[rows])
    tolerance = BY_EM if repeated.engine_ == "em" else EXACT
    assert_allclose(weighted.predict_proba(X.iloc[rows]), expected, rtol=0, atol=tolerance)


REARRANGED = {
    "rows": lambda X: X[::-1],
    "level names": lambda X: X.replace({"a": "zebra", "b": "nan", "c": "Ant"}),
    "units": lambda X: X.assign(u=X["u"] * 1e6, v=X["v"] * 1e-6),
    "offsets": lambda X: X.assign(u=X["u"] - 1e4),
    "columns": lambda X: X.iloc[:, ::-1],
}


@pytest.mark.parametrize("change", REARRANGED)
@pytest.mark.parametrize("kind", ["Regressor", "Chain", "smooth"])
def test_the_regressions_differ_by_no_more_than_their_convergence(kind, change):
    parts = [random_table(seed, 3) for seed in range(8)]
    X = pd.concat([X[MIXED].assign(y=y) for X, y, _ in parts], ignore_index=True)

    def answers(X):
        if kind == "smooth":
            rest = X.drop(columns="y")
            found = bw.LogisticRegression(smooth=True).fit(rest, X["y"]).predict_proba(rest)[:, 0]
        elif kind == "Regressor":
            found = bw.Regressor().fit(rest := X.drop(columns="w"), X["w"]).log_prob(rest, X["w"])
        else:
            found = bw.Chain(order=["y", *MIXED]).fit(X).score_samples(X)
        return pd.Series(found, X.index).sort_index()

    assert np.std(answers(REARRANGED[change](X)) - answers(X)) < 0.02
