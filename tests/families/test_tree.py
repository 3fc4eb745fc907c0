"""Histograms and trees, against counting by hand and enumeration."""

from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import bothways as bw
from bothways.families import Histogram, Tree
from tests.support import credit_table, hide

EDGES = [("a", "b"), ("b", "c"), ("b", "d")]
LEVELS = ["p", "q", "r"]


def chain(n_rows=600, seed=0):
    """Levels in which b follows a and the class, and c and d follow b."""
    rng = np.random.default_rng(seed)
    y, a = rng.integers(2, size=n_rows), rng.integers(3, size=n_rows)

    def noisy(codes):
        return np.where(rng.random(n_rows) < 0.4, rng.integers(3, size=n_rows), codes % 3)

    b = noisy(a + y)
    codes = pd.DataFrame({"a": a, "b": b, "c": noisy(b), "d": noisy(b + 1)})
    return codes.map(LEVELS.__getitem__), pd.Series(y, name="y")


def fit(family, X, y, weight=None, **settings):
    return bw.GenerativeClassifier(family, **settings).fit(X, y, weight)


def enumerated(model):
    """Every whole row, with p(x, y)."""
    rows = pd.DataFrame(product(LEVELS, repeat=4), columns=list("abcd"))
    return rows, np.exp(model.predict_joint_log_proba(rows))


def agreeing(rows, row):
    return ((rows == row) | row.isna()).all(axis=1).to_numpy()


def test_maximum_likelihood_is_counting():
    X, y = chain()
    model, own = fit(Tree(alpha=0, edges=EDGES), X, y), X[y == 1]
    expected = (y == 1).mean() * (own.a == "p").mean() * (own.b[own.a == "p"] == "q").mean()
    expected *= (own.c[own.b == "q"] == "r").mean() * (own.d[own.b == "q"] == "p").mean()
    assert model.engine_ == "closed-form"
    assert model.prob(dict(zip("abcdy", [*"pqrp", 1], strict=True))) == pytest.approx(expected)
    table = model.params_["table_probability"].sel({"class": 1, "entry": "b=q | a=p"})
    assert table == pytest.approx((own.b[own.a == "p"] == "q").mean())


def test_the_tree_that_made_the_rows_is_found_and_noise_is_left_alone():
    X, y = chain(3000)
    noise = np.random.default_rng(1).normal(size=3000)
    edges = fit(Tree(), X.assign(noise=noise), y).edges_
    strong = edges[edges["strength"] > 0.01]
    assert {*map(frozenset, zip(strong.parent, strong.child, strict=True))} == {
        *map(frozenset, EDGES)
    }


@pytest.mark.parametrize(
    "model", [bw.GenerativeClassifier(Tree(edges=EDGES)), bw.MixtureOfTrees(3)]
)
def test_gaps_are_summed_out_and_drawn_as_enumeration_has_them(model):
    X, y = chain()
    rows, joint = enumerated(model := clone(model).fit(X, y))
    gappy = hide(X[:60], 0.5)
    expected = [joint[agreeing(rows, row)].sum(0) for _, row in gappy.iterrows()]
    assert_allclose(np.exp(model.predict_joint_log_proba(gappy)), expected)

    given = pd.Series({"a": None, "b": None, "c": "r", "d": "p"})
    chance = joint[agreeing(rows, given), 1]
    drawn = model.sample(20_000, given={"c": "r", "d": "p", "y": 1}, random_state=0)[0]
    assert_allclose(
        drawn.value_counts(normalize=True).sort_index(), chance / chance.sum(), atol=0.012
    )


def test_em_ends_at_the_expected_counts_that_enumeration_gives():
    X, y = chain()
    gappy = hide(X, 0.3)
    rows, joint = enumerated(model := fit(Tree(alpha=0, edges=EDGES), gappy, y))
    expected = np.zeros_like(joint)
    for (_, row), k in zip(gappy.iterrows(), y, strict=True):
        mass = joint[:, k] * agreeing(rows, row)
        expected[:, k] += mass / mass.sum()
    counted = fit(
        Tree(alpha=0, edges=EDGES),
        pd.concat([rows, rows]),
        np.repeat([0, 1], 81),
        expected.T.ravel(),
    )
    assert model.engine_ == "em"
    assert_allclose(enumerated(counted)[1], joint, atol=1e-8)


def test_a_number_can_depend_on_a_level():
    X, y = credit_table(4000)
    young = X["age"].between(20, 24)
    found = fit(Tree(), X, y).prob({"marital": "single"}, given={"age": 22})
    assert found == pytest.approx((X["marital"][young] == "single").mean(), abs=0.07)


def test_a_histogram_of_few_values_is_their_frequencies():
    X = pd.DataFrame({"term": np.repeat([36, 60, 36, 60], [300, 100, 100, 500])})
    model = fit(Histogram(alpha=0), X, np.repeat([0, 1], [400, 600]))
    assert_array_equal(model.bins_["term"], [-np.inf, 48.5, np.inf])
    assert model.prob({"term": 36}, {"y": 0}) == pytest.approx(0.75, abs=1e-3)
    assert not hasattr(model, "edges_")


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_generated_values_keep_dtype_resolution_sign_and_heaps(container):
    X, y = credit_table(2000)
    rng = np.random.default_rng(0)
    X = X.assign(
        pixel=rng.integers(256, size=2000, dtype=np.uint8),
        quarters=rng.poisson(40, 2000) / 4,
        loss=-rng.exponential(size=2000) * (rng.random(2000) < 0.5),
        single=rng.normal(size=2000).round(1).astype(np.float32),
    )
    table = container(X)
    rows = fit(Tree(), table, y).sample(50_000, random_state=0)[0]
    assert list(rows.dtypes) == list(table.dtypes)
    rows = pd.DataFrame({name: rows[name].to_numpy() for name in rows.columns})
    assert (rows[["age", "income", "debt"]] >= 0).all(axis=None)
    assert (rows["loss"] <= 0).all()
    assert (rows["quarters"] * 4 % 1 == 0).all()
    for name, decimals in [("debt", 2), ("single", 1)]:
        assert_allclose(rows[name], rows[name].round(decimals), rtol=1e-6)
    for name in ("debt", "loss"):
        assert (rows[name] == 0).mean() == pytest.approx((X[name] == 0).mean(), abs=0.01)
    assert not rows["loss"][rows["loss"] < 0].isin(X["loss"]).any()


def test_any_number_has_a_density_and_a_class():
    X, y = credit_table()
    model, odd = fit(Tree(), X, y), X[:5].assign(age=[0, 10**9, 33.3, -4, 1e300])
    assert np.isfinite(model.score_samples(odd)).all()
    assert_allclose(model.predict_proba(odd).sum(1), 1)
    assert model.prob({"age": 150}) > 0


@pytest.mark.parametrize("model", [bw.GenerativeClassifier(Tree()), bw.MixtureOfTrees()])
@pytest.mark.parametrize("n_cities", [12, 150])
def test_fixed_combinations_hold(model, n_cities):
    (X, y), city = credit_table(800), np.random.default_rng(0).integers(n_cities, size=800)
    X = X.assign(
        city=pd.Categorical(city, range(n_cities + 30)),
        state=[f"s{c % 6}" for c in city],
        country=[f"c{c % 3}" for c in city],
    )
    rows = clone(model).fit(X, y).sample(5000, random_state=0)[0]
    seen = set(X[["city", "state", "country"]].itertuples(index=False))
    assert (
        np.mean(
            [row not in seen for row in rows[["city", "state", "country"]].itertuples(index=False)]
        )
        < 0.02
    )


def test_batches_with_new_levels_and_classes_give_the_fit_on_all_rows():
    X, y = chain()
    first = (y == 1) & (X["b"] != "p")
    model = bw.GenerativeClassifier(Tree(edges=EDGES))
    streamed = clone(model).partial_fit(X[first], y[first]).partial_fit(X[~first], y[~first])
    merged = (
        clone(model)
        .partial_fit(X[first], y[first])
        .merge(clone(model).fit(X[~first].iloc[:, ::-1], y[~first]))
    )
    for found in streamed, merged:
        assert_allclose(
            found.predict_joint_log_proba(X), model.fit(X, y).predict_joint_log_proba(X)
        )


def test_batches_keep_the_first_bins_and_other_bins_are_not_merged():
    X, y = credit_table(1200)
    first, other = fit(Tree(), X[:600], y[:600]), fit(Tree(), X[600:], y[600:])
    with pytest.raises(ValueError, match="other bins, rare levels or edges"):
        first.merge(other)
    edges = first.bins_["income"]
    assert_array_equal(first.partial_fit(hide(X[600:], 0.1), y[600:]).bins_["income"], edges)
    assert first.engine_ == "em"


@pytest.mark.parametrize("model", [bw.GenerativeClassifier(Tree()), bw.MixtureOfTrees(3)])
def test_partitions_and_weights_give_the_same_fit(model):
    X, y = credit_table()
    X, weight = hide(X, 0.1), np.arange(len(y)) % 3
    rows = X.index.repeat(weight)
    expected = clone(model).fit(X, y, weight).predict_proba(X)
    parts = (dd.from_pandas(t.loc[rows].reset_index(drop=True), npartitions=3) for t in (X, y))
    assert_allclose(clone(model).fit(*parts).predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"edges": [("a", "z")]}, "'z'"),
        ({"edges": [("a", "b"), ("c", "b")]}, "'b' more than one parent"),
        ({"edges": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"edges": ["ab"]}, "pairs"),
        ({"bins": 1}, "bins"),
        ({"alpha": -1}, "alpha"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        fit(Tree(**settings), *chain())


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="at most 2,000 columns"):
        fit(Tree(), np.random.default_rng(0).random((10, 2001)), np.arange(10) % 2)


@pytest.mark.parametrize("decimals", [2, 15])
def test_the_shape_within_bins_does_not_learn_noise(decimals):
    X = np.random.default_rng(0).normal(size=(2300, 5)).round(decimals)
    model = bw.Density(Histogram()).fit(X[:300])
    truth = stats.norm.logpdf(X[300:]).mean() + np.log(0.01) * (decimals == 2)
    assert model.score(X[300:]) / 5 > truth - 0.06  # 20 bins from 300 rows cost 0.03
    assert np.mean(model.outlier_pvalue(X[300:]) < 0.05) < 0.09


def test_outliers_of_a_wide_and_short_table_are_corrected_or_come_with_a_warning():
    X = np.random.default_rng(0).normal(size=(1060, 12))
    assert np.mean(bw.Density(Histogram()).fit(X[:60]).outlier_pvalue(X[60:]) < 0.05) < 0.1
    with pytest.warns(UserWarning, match="12 binned columns were learnt from 3 rows"):
        bw.Density(Histogram()).fit(X[:3]).outlier_pvalue(X[:2])


@pytest.mark.parametrize("model", [bw.GenerativeClassifier(Tree()), bw.MixtureOfTrees(2)], ids=str)
def test_a_batch_that_the_first_bins_do_not_suit_is_named(model):
    X, y = credit_table(900)
    model = clone(model).partial_fit(X[:300], y[:300]).partial_fit(X[300:600], y[300:600])
    with pytest.warns(UserWarning, match="Column 'age' holds values that the first batch"):
        model.partial_fit(X[600:].assign(age=X["age"] + 100), y[600:])

    model = clone(model).partial_fit(X.assign(debt=X["debt"] > 0), y)
    with pytest.raises(ValueError, match="'debt' held True and False"):
        model.partial_fit(X, y)


def test_fitted_edges_can_be_given_back():
    X, y = credit_table(300)
    learnt = bw.GenerativeClassifier(Tree()).fit(X, y)
    fixed = bw.GenerativeClassifier(Tree(edges=learnt.edges_)).fit(X, y)
    assert_allclose(fixed.predict_proba(X), learnt.predict_proba(X))


def test_a_steady_rise_is_not_flattened():
    found = []
    for seed in range(10):
        X = np.random.default_rng(seed).multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 300)
        rows = bw.Density(Tree()).fit(X).sample(20_000, random_state=0)
        found.append(np.corrcoef(rows.T)[0, 1] / np.corrcoef(X.T)[0, 1])
    assert np.mean(found) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("family", [Tree(), bw.families.Mixture(Tree())], ids=str)
def test_an_edges_strength_is_the_mutual_information(family):
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 4000)
    (strength,) = bw.Density(family).fit(X).edges_["strength"]
    assert strength == pytest.approx(-np.log(1 - 0.7**2) / 2, abs=0.04)


def test_a_pair_is_found_among_many_columns_of_many_levels():
    codes = np.random.default_rng(0).integers(70, size=(3000, 24))
    codes[:, 7] = (3 * codes[:, 20] + 1) % 70
    edges = bw.Density(Tree()).fit(pd.DataFrame(codes).astype("category")).edges_
    assert {*edges.iloc[0][["parent", "child"]]} == {7, 20}


def test_cells_are_judged_alike_in_bulk_and_one_row_at_a_time():
    X, y = credit_table(3000)
    model, rows = bw.MixtureOfTrees(12).fit(X, y), hide(X, 0.03)
    alone = [model.explain_outlier(rows[i : i + 1]).to_numpy()[0] for i in range(40)]
    assert_allclose(model.explain_outlier(rows)[:40], alone, atol=1e-9)
