"""Joint against the product of its two factors, by enumeration and quadrature."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import bothways as bw
from bothways.families import Categorical, Gaussian, Independent, Table
from tests.support import credit_table, hide, mixed_table

NUMBERS, ISLANDS = ["length", "mass"], ["east", "north", "west"]
MARGINAL = Independent(
    [(NUMBERS, Gaussian("full", alpha=0)), (["island", "ringed"], Categorical(0))]
)
MONTE_CARLO = 0.02  # four times the standard error that Joint aims at


def coded(classifier):
    columns = (StandardScaler(), NUMBERS), (OneHotEncoder(), ["island", "ringed"])
    return make_pipeline(make_column_transformer(*columns), classifier)


CONDITIONALS = {
    "ours": bw.LogisticRegression(),
    "generative": bw.NaiveBayes(),
    "logistic": coded(LogisticRegression()),
    "forest": coded(RandomForestClassifier(10, random_state=0)),
    "neighbours": coded(KNeighborsClassifier()),
    "boosting": coded(HistGradientBoostingClassifier(max_iter=5)),
}


def marginal_density(rows, X):
    """p(x) of complete rows, by maximum likelihood on X."""
    normal = stats.multivariate_normal(X[NUMBERS].mean(), X[NUMBERS].cov(ddof=0))
    shares = [rows[c].map(X[c].value_counts(normalize=True)) for c in ["island", "ringed"]]
    return normal.pdf(rows[NUMBERS]) * np.prod(shares, axis=0)


def completions(given, X, conditional, n_points=61):
    """A grid over all that is not given, and p(x, y) times the cell size at each point."""
    axes = {c: X[c].mean() + X[c].std() * np.linspace(-6, 6, n_points) for c in NUMBERS}
    volume = np.prod([np.diff(axes[c])[0] for c in NUMBERS if c not in given])
    axes |= {"island": ISLANDS, "ringed": [False, True]} | {c: [v] for c, v in given.items()}
    grid = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    return grid, conditional.predict_proba(grid) * (marginal_density(grid, X) * volume)[:, None]


@pytest.fixture(scope="module", params=CONDITIONALS)
def fitted(request):
    (X, y), conditional = mixed_table(), CONDITIONALS[request.param]
    return bw.Joint(conditional, MARGINAL, 0).fit(X, y), clone(conditional).fit(X, y), X


@pytest.fixture(scope="module")
def logistic():
    X, y = mixed_table()
    model = bw.Joint(bw.LogisticRegression(), MARGINAL, 0).fit(X, y)
    return model, bw.LogisticRegression().fit(X, y), X


def test_complete_rows_get_the_product_of_the_two_factors(fitted):
    (model, conditional, X), (new, _) = fitted, mixed_table(20, seed=1)
    chance, density = conditional.predict_proba(new), marginal_density(new, X)
    assert_allclose(model.predict_proba(new), chance, atol=1e-9)
    assert_allclose(model.score_samples(new), np.log(density), atol=1e-9)
    assert_allclose(
        np.exp(model.predict_joint_log_proba(new)), chance * density[:, None], rtol=1e-8
    )


@pytest.mark.parametrize(
    "missing", [["island"], ["island", "ringed"], ["mass"], ["length", "island"], NUMBERS], ids=str
)
def test_gaps_are_integrated_out(fitted, missing):
    (model, conditional, X), (new, _) = fitted, mixed_table(2, seed=1)
    n_points = 101 if missing == NUMBERS else 1001
    rows = new.drop(columns=missing).to_dict("records")
    joint = np.array([completions(row, X, conditional, n_points)[1].sum(0) for row in rows])
    new = new.assign(**dict.fromkeys(missing))
    tolerance = MONTE_CARLO if set(missing) & set(NUMBERS) else 1e-9
    assert_allclose(model.predict_proba(new), joint / joint.sum(1)[:, None], atol=tolerance)
    assert_allclose(model.score_samples(new), np.log(joint.sum(1)), atol=1e-5)


def test_the_classifier_is_reversed_by_bayes_rule(logistic):
    model, conditional, X = logistic
    grid, joint = completions({}, X, conditional)
    assert model.prob({"bird": "auk"}) == pytest.approx(joint[:, 0].sum(), rel=0.04)
    expected = joint[grid.island == "west", 2].sum() / joint[:, 2].sum()
    assert model.prob({"island": "west"}, {"bird": "tern"}) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("label", [None, "auk", "tern"])
def test_imputations_and_draws_follow_the_quadrature(logistic, label):
    (model, conditional, X), given = logistic, {"mass": 3700.0, "ringed": True}
    grid, joint = completions(given, X, conditional, 1001)
    weight = joint @ ((model.classes_ == label) | (label is None))
    by_length, by_island = (
        pd.Series(weight / weight.sum()).groupby(grid[c]).sum() for c in ["length", "island"]
    )
    row = pd.DataFrame([given]).assign(length=np.nan, island=None)[X.columns]
    filled = model.impute(row, label and [label]).iloc[0]
    assert filled.length == pytest.approx(by_length @ by_length.index, abs=0.15)
    assert by_island[filled.island] == pytest.approx(by_island.max(), abs=MONTE_CARLO)

    drawn, _ = model.sample(4000, given | ({"bird": label} if label else {}), random_state=0)
    cdf = by_length.cumsum() - by_length / 2
    assert stats.kstest(drawn.length, lambda x: np.interp(x, cdf.index, cdf)).pvalue > 1e-3
    assert stats.chisquare(drawn.island.value_counts()[ISLANDS], 4000 * by_island).pvalue > 1e-3


def test_integration_is_seeded_and_ignores_the_order_and_company_of_rows():
    X, y = mixed_table()
    first, twin, other = (
        bw.Joint(bw.LogisticRegression(), random_state=s).fit(X, y) for s in (0, 0, 1)
    )
    rows = hide(X[:20], 0.4)
    chance = first.predict_proba(rows)
    assert_array_equal(first.predict_proba(rows), chance)
    assert_array_equal(twin.predict_proba(rows), chance)
    assert_allclose(first.predict_proba(rows[::-1])[::-1], chance, rtol=1e-10)
    assert_allclose(
        [first.predict_proba(rows[i : i + 1])[0] for i in range(20)], chance, rtol=1e-10
    )
    assert 0 < np.abs(other.predict_proba(rows) - chance).max() < 1.5 * MONTE_CARLO


def test_a_rare_class_warns_of_its_monte_carlo_error():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((2000, 2)), columns=["a", "b"])
    X.loc[:2, "a"] = [6, 7, 8]
    model = bw.Joint(bw.LogisticRegression(alpha=0.01), random_state=0).fit(
        X, X.a.gt(5).rename("rare")
    )
    with pytest.warns(UserWarning, match="Monte Carlo error"):
        assert model.prob({"rare": True}) < 1e-3
    assert model.prob({"rare": False}) == pytest.approx(1, abs=1e-3)


def test_unlabelled_rows_inform_the_marginal_alone():
    X, y = mixed_table()
    y = hide(y, 0.3, seed=1)
    X = X[NUMBERS].mask(hide(X[NUMBERS], 0.3).isna().mul(y.isna(), axis=0))
    model = bw.Joint(bw.LogisticRegression(), Gaussian(alpha=0)).fit(X, y)
    alone = bw.LogisticRegression().fit(X[y.notna()], y.dropna())
    assert_allclose(model.conditional_.coef_, alone.coef_, rtol=1e-6)
    expected = np.nansum(stats.norm.logpdf(X, X.mean(), X.std(ddof=0)), axis=1)
    assert_allclose(model.score_samples(X), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["ours", "logistic"])  # a pipeline's scaler gets no weights
def test_weights_equal_repeated_rows(name):
    (X, y), weight = mixed_table(), np.arange(90) % 4
    rows, model = np.arange(90).repeat(weight), bw.Joint(CONDITIONALS[name], random_state=0)
    weighted, repeated = clone(model).fit(X, y, weight), clone(model).fit(X.loc[rows], y[rows])
    new = hide(X[:10], 0.2)
    assert_allclose(
        weighted.predict_joint_log_proba(new), repeated.predict_joint_log_proba(new), atol=1e-6
    )


def test_many_discrete_gaps_fall_back_on_monte_carlo():
    rng = np.random.default_rng(0)
    X = (rng.random((300, 14)) < np.linspace(0.2, 0.8, 14)).astype(float)
    y = rng.random(300) < special.expit(X @ rng.standard_normal(14))
    model = bw.Joint(LogisticRegression(), Categorical(0), random_state=0).fit(X, y)
    grid = np.array(list(itertools.product([0, 1], repeat=14)))
    mass = stats.bernoulli.pmf(grid, X.mean(0)).prod(1)
    expected = mass @ LogisticRegression().fit(X, y).predict_proba(grid)
    assert_allclose(model.predict_proba(np.full((1, 14), np.nan))[0], expected, atol=MONTE_CARLO)


def test_an_unseen_level_counts_as_a_gap_with_a_warning(logistic):
    model, conditional, X = logistic
    row = X[:1].assign(island="south")
    joint = completions(row.drop(columns="island").to_dict("records")[0], X, conditional)[1].sum(0)
    with pytest.warns(UserWarning, match="island.*south"):
        assert_allclose(model.predict_proba(row)[0], joint / joint.sum())
    assert model.score_samples(row)[0] == -np.inf


def test_a_classifier_without_probabilities_is_refused():
    with pytest.raises(TypeError, match="predict_proba"):
        bw.Joint(LinearSVC()).fit(*mixed_table())


class TestWithMarginal:
    def test_changes_the_marginal_and_keeps_the_conditional(self, fitted):
        model, conditional, X = fitted
        other = X[(X.length > 43) | (X.index < 9)]
        moved = model.with_marginal(other[other.columns[::-1]])
        assert_allclose(moved.predict_proba(X), conditional.predict_proba(X), atol=1e-9)
        assert_allclose(moved.score_samples(X), np.log(marginal_density(X, other)), atol=1e-9)
        assert_allclose(model.score_samples(X), np.log(marginal_density(X, X)), atol=1e-9)

    def test_moves_the_class_probabilities(self, logistic):
        model, conditional, X = logistic
        other = X[X.length > 43]
        expected = completions({}, other, conditional)[1].sum(0)
        found = [model.with_marginal(other).prob({"bird": label}) for label in model.classes_]
        assert_allclose(found, expected, rtol=0.04)

    def test_weights_equal_repeated_rows(self, logistic):
        (model, _, X), weight = logistic, np.arange(90) % 4
        expected = marginal_density(X, X.loc[np.arange(90).repeat(weight)])
        assert_allclose(model.with_marginal(X, weight).score_samples(X), np.log(expected))

    @pytest.mark.parametrize("family", [Table(alpha=0), Categorical(alpha=0)], ids=repr)
    def test_a_world_without_some_levels_gives_them_no_mass(self, family):
        X, y = mixed_table()
        X = X[["island", "ringed"]]
        other = X[X.island == "west"]
        moved = bw.Joint(bw.LogisticRegression(), family).fit(X, y).with_marginal(other)
        chance = bw.LogisticRegression().fit(X, y).predict_proba(other).mean(0)
        assert moved.prob({"island": "east"}) == 0
        assert_allclose([moved.prob({"bird": label}) for label in moved.classes_], chance)
        assert set(moved.sample(50, random_state=0)[0].island) == {"west"}

    def test_the_default_marginal_smooths_a_level_that_the_new_world_lacks(self):
        X, y = mixed_table()
        other = X[X.island == "west"]
        moved = bw.Joint(bw.LogisticRegression(), random_state=0).fit(X, y).with_marginal(other)
        assert moved.prob({"island": "east"}) == pytest.approx(1 / (len(other) + 3))

    def test_a_column_of_numbers_may_be_constant_in_the_new_world(self, logistic):
        _, conditional, X = logistic
        model = bw.Joint(bw.LogisticRegression(), random_state=0).fit(*mixed_table())
        moved = model.with_marginal(X.assign(mass=3900.0))
        assert_allclose(moved.predict_proba(X), conditional.predict_proba(X), atol=1e-9)
        assert_allclose(
            moved.predict_proba(X.assign(mass=np.nan)),
            conditional.predict_proba(X.assign(mass=3900.0)),
            atol=1e-9,
        )


def test_a_copy_with_another_marginal_has_a_conditional_of_its_own():
    X, y = mixed_table()
    model = bw.Joint(LogisticRegression(max_iter=1000)).fit(X := X[NUMBERS], y)
    before = model.predict_proba(X)
    model.with_marginal(X[:40]).conditional_.fit(X, y[::-1])
    assert_array_equal(model.predict_proba(X), before)


def test_a_column_that_a_class_never_shows_is_named():
    X, y = mixed_table()
    with pytest.warns(UserWarning, match="Class 'gull' has no value in column 'mass'"):
        bw.Joint(bw.LogisticRegression()).fit(X.assign(mass=X["mass"].mask(y == "gull")), y)


def test_asking_for_a_posterior_says_why_there_is_none():
    with pytest.raises(AttributeError, match=r"no to_arviz.*conditional_"):
        bw.Joint(bw.LogisticRegression()).to_arviz()


def test_simulated_answers_add_up_and_agree_between_seeds():
    X, y = credit_table()
    trees = bw.families.Mixture(bw.families.Tree(), 2)
    fits = [bw.Joint(bw.LogisticRegression(), trees, seed).fit(X, y) for seed in range(3)]
    assert fits[0].distribution("job", {"status": "bad"}).sum() == pytest.approx(1)
    means = [model.expect("debt", {"status": "bad"}) for model in fits]
    assert_allclose(means, np.mean(means), rtol=0.01)


def test_the_distribution_of_a_number_given_the_class_equals_quadrature():
    X, y = mixed_table(300)
    X, y = X[["length", "mass"]], y == "auk"
    model = bw.Joint(bw.LogisticRegression(), Gaussian("full"), random_state=0).fit(X, y)
    found, mass = model.distribution("length", {"bird": True}), np.linspace(2000, 5600, 181)
    grid = pd.DataFrame(itertools.product(found.index, mass), columns=X.columns)
    joint = np.exp(model.predict_joint_log_proba(grid)[:, 1]).reshape(len(found), -1).sum(1)
    expected = joint / np.trapezoid(joint, found.index)
    assert_allclose(found, expected, atol=0.02 * expected.max())
    assert np.trapezoid(np.abs(found - expected), found.index) < 0.02


@pytest.mark.filterwarnings("ignore:The Monte Carlo error")
@pytest.mark.parametrize("jumps", [False, True], ids=["rare class", "jumps"])
def test_a_distribution_is_not_smoothed_where_that_would_mislead(jumps):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=["a", "b", "e"])
    y = X.eval("a > 0 and b > 0 or b > 2.4" if jumps else "a + b + 0.3 * e > 3").rename("y")
    conditional = DecisionTreeClassifier(max_depth=4) if jumps else bw.LogisticRegression()
    model = bw.Joint(conditional, Gaussian(), random_state=0).fit(X[["a", "b"]], y)
    at, b = np.linspace(-0.3, 2.5, 57), np.linspace(-7, 7, 1401)
    grid = pd.DataFrame(itertools.product(at, b), columns=["a", "b"])
    expected = np.exp(model.predict_joint_log_proba(grid)[:, 1]).reshape(len(at), -1).sum(1)
    found = model.distribution("a", {"y": True}, at=at)
    assert_allclose(found / found.sum(), expected / expected.sum(), rtol=0.15, atol=1e-4)
