"""Ranges, sets, distributions, means and intervals, against enumeration, SciPy and quadrature."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bothways as bw
from bothways._core.average import Average
from bothways._data.region import Spans
from bothways.families import CellByCell, Family, Gaussian, Histogram, Mixture, Poisson, Table, Tree
from tests.support import StudentT, credit_table, emails, hide, mixed_table

X, y = credit_table(300)
FEW = {"inference": bw.Posterior(100, 1), "random_state": 0}
MODELS = {
    "naive": bw.NaiveBayes(),
    "naive posterior": bw.NaiveBayes(**FEW),
    "counts": bw.NaiveBayes(
        families={"age": Poisson(), "debt": Histogram(), ("job", "marital"): Table()}, **FEW
    ),
    "correlated": bw.NaiveBayes(families={("age", "income", "debt"): Gaussian("full")}),
    "correlated posterior": bw.NaiveBayes(
        families={("age", "income", "debt"): Gaussian("full")}, **FEW
    ),
    "mixed Gaussians": bw.NaiveBayes(families={("age", "income"): Mixture(Gaussian("full"), 2)}),
    "own": bw.NaiveBayes(families={("age", "income"): StudentT()}),
    "tree": bw.GenerativeClassifier(Tree(), **FEW),
    "trees": bw.MixtureOfTrees(3),
    "joint": bw.Joint(bw.LogisticRegression(smooth=True), Tree(), random_state=0),
}
RATES = {"joint": 0.04, "correlated": 1e-3, "correlated posterior": 1e-3}
EVENTS = [
    {"age": slice(45, None)},
    {"income": slice(15_000, 40_000)},
    {"debt": slice(None, 2000)},
    {"job": {"fixed", "part"}},
    {"marital": "married"},
    {"status": "bad"},
]
every_model = pytest.mark.parametrize("name", MODELS)
birds, kinds = mixed_table()
PAIR = birds[["length", "mass"]]


@cache
def fitted(name):
    return MODELS[name].fit(X, y)


@every_model
@given(st.permutations(EVENTS))
def test_the_product_rule_and_bayes_rule_hold(name, events):
    (a, b, c), prob, rate = events[:3], fitted(name).prob, RATES.get(name, 1e-9)
    assert prob(a | b, c) == pytest.approx(prob(a, b | c) * prob(b, c), rate)
    assert prob(a, b) * prob(b) == pytest.approx(prob(b, a) * prob(a), rate)


@every_model
def test_the_parts_of_a_column_add_up_to_one(name):
    model, given, rate = fitted(name), EVENTS[1] | EVENTS[3] | EVENTS[5], RATES.get(name, 1e-9)
    parts = [slice(None, 30), pd.Interval(30, 50, "neither"), slice(50, None)]
    assert sum(model.prob({"age": part}, given) for part in parts) == pytest.approx(1, rate)
    shares = model.distribution("job", given)
    assert shares.sum() == pytest.approx(1, rate)
    assert shares["free"] == 0


@every_model
def test_draws_keep_to_their_region_and_have_its_mean(name):
    model, given = fitted(name), EVENTS[0] | EVENTS[1] | EVENTS[3] | EVENTS[5]
    tables = [model.sample(100, given, random_state=seed) for seed in range(30)]
    rows = pd.concat([table.assign(status=labels) for table, labels in tables])
    assert len(rows.query("age >= 45 and 15000 <= income <= 40000 and job != 'free'")) == 3000
    assert (rows["status"] == "bad").all()
    for column in "age", "income", "debt":
        means = [table[column].mean() for table, _ in tables]
        assert abs(np.mean(means) - model.expect(column, given)) < 4.5 * stats.sem(means)


@pytest.mark.parametrize("name", ["counts", "tree", "trees"])
def test_a_range_of_whole_numbers_is_the_sum_of_its_values(name):
    model, given = fitted(name), {"marital": "single", "income": slice(20_000, None)}
    each = model.distribution("age", given, at=range(22, 31))
    assert each.name == "probability"
    assert each[25] == pytest.approx(model.prob({"age": 25}, given))
    for asked, values in [
        (slice(22, 30), each),
        (slice(21.5, 30.5), each),
        (pd.Interval(22, 30), each[1:]),
        (pd.Interval(22, 30, "left"), each[:-1]),
        ({23, 29}, each[[23, 29]]),
    ]:
        assert model.prob({"age": asked}, given) == pytest.approx(values.sum())
        mean = np.average(values.index, weights=values)
        assert model.expect("age", given | {"age": asked}) == pytest.approx(mean)


def test_an_end_decides_whether_a_point_mass_counts():
    table = pd.DataFrame({"debt": np.random.default_rng(0).normal(size=400).clip(0)})
    model = bw.Density(Histogram()).fit(table)
    heap = model.prob({"debt": slice(0, 1)}) - model.prob({"debt": pd.Interval(0, 1)})
    assert heap == pytest.approx((table["debt"] == 0).mean(), abs=0.01)
    assert model.prob({"debt": {0}}) == pytest.approx(heap)


@pytest.mark.parametrize("inference", ["map", "posterior"])
def test_a_density_integrates_to_its_ranges_and_its_mean(inference):
    model = bw.QuadraticDiscriminantAnalysis(inference=inference).fit(PAIR, kinds)
    given = {"mass": slice(4000, None)}
    density = model.distribution("length", given, at=np.linspace(41, 45, 101))
    mass = integrate.simpson(density, density.index)
    assert model.prob({"length": slice(41, 45)}, given) == pytest.approx(mass, 1e-4)
    mean = integrate.simpson(density * density.index, density.index) / mass
    assert model.expect("length", given | {"length": slice(41, 45)}) == pytest.approx(mean, 1e-5)
    whole = model.distribution("length", given)
    assert (whole.name, np.trapezoid(whole, whole.index)) == ("density", pytest.approx(1, abs=0.01))


def test_a_column_of_decimals_has_a_density():
    model = bw.Density(Histogram()).fit(PAIR.round(1))
    density = model.distribution("length")
    assert np.trapezoid(density, density.index) == pytest.approx(1, abs=0.01)
    assert density[43.0] == pytest.approx(10 * model.prob({"length": 43.0}))


@pytest.mark.parametrize("far", [1, 4.75, 12])
def test_a_normal_tail_is_scipys_however_far(far):
    model, length = bw.Density(Gaussian(alpha=0)).fit(PAIR), PAIR["length"]
    tail = stats.truncnorm(far, np.inf, length.mean(), length.std(ddof=0))
    region = {"length": slice(tail.support()[0], None)}
    assert model.log_prob(region) == pytest.approx(stats.norm.logsf(far))
    assert model.expect("length", region) == pytest.approx(tail.mean(), 1e-7)
    assert stats.kstest(model.sample(2000, region, 0)["length"], tail.cdf).pvalue > 1e-3


@pytest.mark.parametrize(("rho", "far"), [(0.9, 4.3), (-0.5, 2.2), (0.3, 7)])
def test_a_far_box_agrees_with_quadrature(rho, far):
    noise = np.random.default_rng(0).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 500)
    model = bw.Density(Gaussian("full", alpha=0)).fit(stats.zscore(noise))
    rho, box = np.corrcoef(noise.T)[0, 1], dict.fromkeys(["x0", "x1"], slice(far, None))
    grid = np.linspace(far, far + 6, 20_001)
    density = stats.norm.pdf(grid) * stats.norm.sf(far, rho * grid, np.sqrt(1 - rho**2))
    below = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert model.prob(box) == pytest.approx(below[-1], rel=1e-3, abs=0)
    for column in model.sample(2000, box, 0).T:
        assert stats.kstest(column, lambda x: np.interp(x, grid, below / below[-1])).pvalue > 1e-3


def test_a_far_range_of_counts_is_scipys():
    counts = pd.DataFrame({"visits": [1, 2, 3, 4, 5]})
    model, far = bw.Density(Poisson(0)).fit(counts), {"visits": slice(15, None)}
    assert model.prob(far) == pytest.approx(stats.poisson.sf(14, 3))
    share = (model.sample(4000, far, 0)["visits"] == 15).mean()
    assert share == pytest.approx(stats.poisson.pmf(15, 3) / stats.poisson.sf(14, 3), abs=0.025)


def test_classes_take_sets_and_ordered_levels_take_ranges():
    grade = pd.cut(birds["mass"], 4, labels=["light", "fair", "heavy", "huge"])
    model = bw.NaiveBayes(0).fit(birds.assign(grade=grade), kinds)
    heavy, some = grade >= "heavy", kinds != "gull"
    found = model.prob({"grade": slice("heavy", None)}, {"bird": {"auk", "tern"}})
    assert found == pytest.approx(heavy[some].mean())
    labels = model.sample(4000, {"bird": {"auk", "tern"}, "grade": slice("heavy", None)}, 0)[1]
    assert (labels == "auk").mean() == pytest.approx(
        (kinds[heavy & some] == "auk").mean(), abs=0.03
    )
    assert model.expect("ringed", {"bird": "auk"}) == pytest.approx(birds["ringed"][::3].mean())
    assert_allclose(
        model.distribution("bird", {"grade": "fair"}),
        kinds[grade == "fair"].value_counts(True).sort_index(),
    )


def test_a_range_given_a_range_of_the_same_column():
    model, old, older = fitted("trees"), {"age": slice(50, None)}, {"age": slice(60, None)}
    assert model.prob(older, old) == pytest.approx(model.prob(older) / model.prob(old))
    assert model.prob({"age": slice(None, 40)}, old) == model.prob({"age": 40}, old) == 0


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"age": slice(60, 30)}, "'age'.*empty or reversed"),
        ({"age": pd.Interval(30, 30)}, "'age'.*empty or reversed"),
        ({"job": set()}, "'job'.*empty"),
        ({"age": slice(20, 60, 5)}, "'age'.*step"),
        ({"age": slice("old", None)}, "'age' holds numbers"),
        ({"age": slice(np.nan, 3)}, "'age' holds numbers"),
        ({"job": slice("fixed", "part")}, "'job'.*set of levels"),
        ({"job": {"fixed", "king"}}, "'job' has no level 'king'"),
        ({"status": {"ugly"}}, "'status' has no level 'ugly'"),
    ],
)
def test_a_bad_condition_names_its_cause(given, cause):
    for ask in fitted("trees").prob, fitted("trees").log_prob:
        with pytest.raises(ValueError, match=cause):
            ask({"marital": "single"}, given)
    with pytest.raises(ValueError, match=cause):
        fitted("trees").sample(given=given)


def test_a_family_without_a_logcdf_says_so():
    class Skewed(Family):
        def prior(self, columns):
            return {"mu": pm.Normal("mu", columns.mean, columns.sd, dims=columns.dims)}

        def likelihood(self, params, y):
            return pm.SkewNormal.dist(1, mu=params["mu"][y], sigma=3)

    with pytest.raises(ValueError, match=r"'length' needs a logcdf.*Skewed"):
        bw.Density(Skewed()).fit(birds[["length"]]).prob({"length": slice(40, 45)})
    with pytest.raises(ValueError, match=r"'gratis' takes no range"):
        bw.MultinomialNB().fit(*emails()).prob({"gratis": slice(1, None)})


def test_an_interval_has_the_quantiles_of_its_beta():
    model = bw.BernoulliNB(inference=bw.Posterior(25_000), random_state=0).fit(*emails())
    found = model.prob_interval({"gratis": 1}, {"spam": 1}, prob=0.8)
    assert_allclose(found, stats.beta(2 + 4, 2 + 2).interval(0.8), atol=0.004)
    assert_allclose(model.prob_interval({"spam": 1}), stats.beta(7, 7).interval(0.95), atol=0.004)
    with pytest.raises(ValueError, match="prob_interval needs a posterior"):
        bw.BernoulliNB().fit(*emails()).prob_interval({"spam": 1})


@pytest.mark.parametrize("name", ["counts", "correlated posterior", "tree"])
def test_an_interval_surrounds_its_probability(name):
    question = EVENTS[0] | EVENTS[5], EVENTS[1] | EVENTS[3]
    lower, upper = fitted(name).prob_interval(*question)
    assert 0 < lower < fitted(name).prob(*question) < upper < 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_stored_draws_answer_as_the_mode_does():
    gappy, question = hide(X, 0.05), (EVENTS[0], EVENTS[3] | EVENTS[5])
    mode, sampled = (bw.MixtureOfTrees(2, **s).fit(gappy, y) for s in ({}, FEW))
    assert sampled.prob(*question) == pytest.approx(mode.prob(*question), abs=0.03)
    assert sampled.expect("age", EVENTS[0]) == pytest.approx(mode.expect("age", EVENTS[0]), abs=1)
    assert sampled.sample(50, EVENTS[0], 0)[0]["age"].min() >= 45


def test_a_question_about_a_gap_warns():
    with pytest.warns(UserWarning, match="'job'.*missing is not modelled"):
        assert fitted("naive").prob({"job": None}) == pytest.approx(1)


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_rounding_noise_does_not_move_a_value_out_of_a_set_or_range(dtype):
    X = pd.DataFrame({"v": (np.arange(350) % 7 + 1).astype(dtype) * dtype(0.1)})
    model = bw.Density(bw.families.Histogram()).fit(X)
    for k, value in enumerate(X["v"][:7].tolist()):
        asked = {value}, slice(None, value), pd.Interval(value, 9, closed="neither")
        found = [model.prob({"v": one}) for one in asked]
        assert_allclose(found, np.array([1, k + 1, 6 - k]) / 7, atol=1e-3)


def test_a_set_of_values_of_a_continuous_column_comes_with_a_warning():
    with pytest.warns(UserWarning, match="'age' is modelled as continuous"):
        bw.NaiveBayes().fit(*credit_table(100)).prob({"age": {30, 31}})


def test_the_density_of_a_skewed_column_adds_up_beside_its_point_mass():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"v": np.exp(2 * rng.normal(size=3000)) * (rng.random(3000) < 0.6)})
    model = bw.Density(bw.families.Histogram()).fit(X)
    with pytest.warns(UserWarning, match="point mass at 0"):
        density = model.distribution("v")
    assert model.prob({"v": {0}}) == pytest.approx((X["v"] == 0).mean(), abs=0.01)
    assert np.trapezoid(density, density.index) == pytest.approx(0.6, abs=0.05)


def test_a_mean_within_a_range_weighs_the_draws_by_their_mass_there():
    centres = np.array([-1.0, 2.0])
    draws = CellByCell(stats.norm, centres[:, None, None], 1)
    above = Average(draws, 1, factorises=True).restricted(
        {0: Spans(np.zeros(1), np.full(1, np.inf))}, 1
    )
    mass = stats.norm.cdf(centres)
    expected = (centres * mass + stats.norm.pdf(centres)).sum() / mass.sum()
    assert_allclose(above.expected(np.full((1, 1), np.nan), np.zeros((1, 1, 1))), expected, 1e-3)
