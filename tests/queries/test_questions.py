"""Queries against enumeration, quadrature and scipy.stats."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bothways as bw
from bothways.families import Bernoulli, Categorical, Gaussian, Independent, Table
from tests.support import StudentT, emails, hide, mixed_table

LEVELS = {
    "island": ["east", "north", "west"],
    "ringed": [False, True],
    "size": ["large", "small"],
    "bird": ["auk", "gull", "tern"],
}
COLUMNS = list(LEVELS)[:-1]
CELLS = pd.DataFrame(itertools.product(*LEVELS.values()), columns=list(LEVELS))
HELD = CELLS.to_numpy(object)
NAIVE, WHOLE, PARTS = [[c] for c in COLUMNS], [COLUMNS], [["size", "island"], ["ringed"]]
IN_PARTS = Independent([(PARTS[0], Table()), (PARTS[1], Bernoulli())])
DISCRETE = {  # the family, its dependent groups, inference, and the share of cells hidden
    "naive": (Categorical(), NAIVE, "map", 0),
    "naive-gaps": (Categorical(), NAIVE, "map", 0.2),
    "naive-posterior-gaps": (Categorical(), NAIVE, "posterior", 0.2),
    "table": (Table(), WHOLE, "map", 0),
    "table-gaps": (Table(), WHOLE, "map", 0.2),
    "table-posterior": (Table(), WHOLE, "posterior", 0),
    "independent-gaps": (IN_PARTS, PARTS, "map", 0.2),
    "independent-posterior": (IN_PARTS, PARTS, "posterior", 0),
    "joint-default": (None, NAIVE, "joint", 0),
    "joint-table": (Table(), WHOLE, "joint", 0),
}
NUMBERS = ["length", "mass"]
GAUSSIAN = list(itertools.product(["diagonal", "full"], [False, True], ["map", "posterior"]))


def known(row):
    return {name: value for name, value in row.items() if not pd.isna(value)}


def matching(values):
    return (HELD[:, [*map(list(CELLS).index, values)]] == np.array([*values.values()], object)).all(
        1
    )


def discrete_table():
    X, y = mixed_table()
    return X.assign(size=np.where(X.length > 43, "large", "small"))[COLUMNS], y


def smoothed_frequencies(table, groups, pseudo_count, class_pseudo_count):
    """The probability of each of CELLS, by EM over the full table."""
    shape = [len(levels) for levels in LEVELS.values()]
    possible = np.array([matching(known(row)) for row in table.to_dict("records")])
    joint = np.ones(shape)
    for _ in range(300):
        share = possible * joint.ravel()
        counts = (share / share.sum(1, keepdims=True)).sum(0).reshape(shape)
        joint = counts.sum((0, 1, 2)) + class_pseudo_count
        joint /= joint.sum()
        for group in groups:
            others = tuple(j for j, name in enumerate(COLUMNS) if name not in group)
            own = counts.sum(others, keepdims=True) + pseudo_count
            joint = joint * own / own.sum((0, 1, 2))
    return joint.ravel()


@cache
def discrete(name):
    """A fitted model, and a function that sums its true probabilities."""
    (family, groups, inference, share), (X, y) = DISCRETE[name], discrete_table()
    X = hide(X, share) if share else X
    if inference == "joint":
        conditional = make_pipeline(OneHotEncoder(), LogisticRegression())
        model = bw.Joint(conditional, family).fit(X, y)
        marginal = smoothed_frequencies(X.assign(bird="auk"), groups, 1, 0)[::3]
        joint = (
            marginal[:, None] * conditional.fit(X, y).predict_proba(CELLS[COLUMNS][::3])
        ).ravel()
    else:
        model = bw.GenerativeClassifier(family, inference=inference, random_state=0).fit(X, y)
        extra = int(inference == "posterior")  # a Dirichlet's mean has one more than its mode
        joint = smoothed_frequencies(X.join(y), groups, 1 + extra, extra)
    return model, lambda values: joint[matching(values)].sum()


def every_row():
    """Every combination of levels and gaps."""
    return pd.DataFrame(itertools.product(*([*LEVELS[c], None] for c in COLUMNS)), columns=COLUMNS)


def random_split(row, rng):
    """Two disjoint, non-empty parts of a row."""
    names = rng.permutation(list(row)).tolist()
    cut, end = np.sort(rng.choice(np.arange(1, len(names) + 1), 2, replace=False))
    return {n: row[n] for n in names[:cut]}, {n: row[n] for n in names[cut:end]}


@pytest.mark.parametrize("name", DISCRETE)
class TestDiscrete:
    def test_prob_equals_enumeration(self, name):
        (model, total), rng = discrete(name), np.random.default_rng(0)
        for row in CELLS.to_dict("records"):
            values, given = random_split(row, rng)
            expected = total(values | given) / total(given)
            assert model.prob(values, given) == pytest.approx(expected, rel=1e-6)
            assert model.log_prob(values) == pytest.approx(np.log(total(values)), abs=1e-6)

    def test_densities_of_rows_with_gaps_equal_enumeration(self, name):
        (model, total), X = discrete(name), every_row()
        joint = np.array(
            [
                [total(known(row) | {"bird": k}) for k in LEVELS["bird"]]
                for row in X.to_dict("records")
            ]
        )
        assert_allclose(model.predict_joint_log_proba(X), np.log(joint), atol=1e-6)
        assert_allclose(model.score_samples(X), np.log(joint.sum(1)), atol=1e-6)
        assert_allclose(model.predict_proba(X), joint / joint.sum(1, keepdims=True), atol=1e-6)

    @pytest.mark.parametrize("label", [None, "tern"])
    def test_impute_gives_the_most_probable_levels_of_each_table(self, name, label):
        (model, total), X = discrete(name), every_row()
        filled = model.impute(X, label and [label] * len(X))
        for row, guess in zip(X.to_dict("records"), filled.to_dict("records"), strict=True):
            evidence = known(row | {"bird": label})
            assert known(row).items() <= guess.items()
            for group in sorted(DISCRETE[name][1], key=len, reverse=True):
                gaps = [column for column in group if column not in evidence]
                options = itertools.product(*(LEVELS[column] for column in gaps))
                chance = {o: total(evidence | dict(zip(gaps, o, strict=True))) for o in options}
                chosen = {column: guess[column] for column in gaps}
                assert total(evidence | chosen) == pytest.approx(max(chance.values()), rel=1e-6)
                evidence |= chosen if len(group) > 1 else {}


def assert_drawn_from(X, y, total, given):
    drawn, cells = X.join(y).value_counts(), CELLS[matching(given)]
    counts = drawn.reindex(pd.MultiIndex.from_frame(cells), fill_value=0)
    expected = np.array([total(cell) for cell in cells.to_dict("records")]) / total(given)
    assert counts.sum() == len(X)
    assert stats.chisquare(counts, expected * len(X)).pvalue > 1e-3


@pytest.mark.parametrize("given", [{}, {"bird": "gull"}, {"island": "west"}], ids=str)
@pytest.mark.parametrize("name", [name for name in DISCRETE if "posterior" not in name])
def test_conditional_draws_follow_the_enumeration(name, given):
    model, total = discrete(name)
    assert_drawn_from(*model.sample(20_000, given, random_state=0), total, given)


@pytest.mark.parametrize("name", [name for name in DISCRETE if "posterior" in name])
def test_rows_of_separate_posterior_calls_follow_the_predictive(name):
    (model, total), given, rng = discrete(name), {"bird": "gull"}, np.random.default_rng(0)
    calls = [model.sample(1, given, rng) for _ in range(300)]
    X, y = (pd.concat(part, ignore_index=True) for part in zip(*calls, strict=True))
    assert_drawn_from(X, y, total, given)


def test_the_gaps_of_a_table_are_drawn_given_the_rest_of_their_own_row():
    model, total = discrete("table")
    rows = [
        {"island": "east", "bird": "tern"},
        {"ringed": True},
        {"island": "west", "ringed": False},
    ]
    X, y = model.sample(given=pd.DataFrame(rows * 4000), random_state=0)
    for i, given in enumerate(rows):
        drawn = X.join(y)[i::3]
        assert all((drawn[name] == value).all() for name, value in given.items())
        expected = total(given | {"size": "large"}) / total(given)
        assert stats.binomtest((drawn["size"] == "large").sum(), 4000, expected).pvalue > 1e-3


@cache
def gaussian(covariance, shared, inference, alpha=3.0):
    """A fitted model, and its true density from the normal-Wishart formulas."""
    X, y = mixed_table(24)
    X, y = X[NUMBERS][:-2], y[:-2]
    family = Gaussian(covariance, shared, alpha)
    model = bw.GenerativeClassifier(family, inference=inference, random_state=0).fit(X, y)
    count, mean, residual = (
        y.value_counts(),
        X.groupby(y).mean(),
        X - X.groupby(y).transform("mean"),
    )

    @cache
    def part(label, names):
        own = residual[list(names)] if shared else residual.loc[y == label, list(names)]
        scale = own.T @ own + alpha * np.diag((residual[list(names)] ** 2).mean())
        centre, rows = mean.loc[label, list(names)], len(own) + alpha
        if inference == "map":
            return stats.multivariate_normal(centre, scale / rows)
        return stats.multivariate_t(centre, scale * (1 + 1 / count[label]) / (rows + 2), rows + 2)

    def density(values):
        if "bird" not in values:
            return sum(density(values | {"bird": label}) for label in count.index)
        label, names = values["bird"], tuple(n for n in NUMBERS if n in values)
        groups = [names] if covariance == "full" and names else [(n,) for n in names]
        extra = int(inference == "posterior")
        share = (count[label] + extra) / (len(y) + 3 * extra)
        return share * np.prod([part(label, g).pdf([values[n] for n in g]) for g in groups])

    return model, density


def over_mass(function):
    return integrate.quad(function, -6000, 14_000, points=[3000, 3800, 4600], epsabs=0)[0]


# The formulas above take the prior on the means as flat, and it is worth a millionth of a row.
@pytest.mark.parametrize(("covariance", "shared", "inference"), GAUSSIAN)
class TestGaussian:
    def test_prob_equals_scipy(self, covariance, shared, inference):
        (model, density), rng = gaussian(covariance, shared, inference), np.random.default_rng(0)
        X, y = mixed_table(15, seed=1)
        for row in X[NUMBERS].join(y).to_dict("records"):
            values, given = random_split(row, rng)
            expected = density(values | given) / density(given)
            assert model.prob(values, given) == pytest.approx(expected, rel=1e-4)

    def test_score_samples_equals_scipy(self, covariance, shared, inference):
        model, density = gaussian(covariance, shared, inference)
        X = hide(mixed_table(30, seed=1)[0][NUMBERS], 0.3)
        expected = [density(known(row)) for row in X.to_dict("records")]
        assert_allclose(model.score_samples(X), np.log(expected), atol=1e-4)

    @pytest.mark.parametrize("label", [None, "auk"])
    def test_a_gap_is_integrated_out_and_imputed_by_its_mean(
        self, covariance, shared, inference, label
    ):
        model, density = gaussian(covariance, shared, inference)
        given = known({"length": 44.5, "bird": label})
        evidence = over_mass(lambda mass: density(given | {"mass": mass}))
        mean = over_mass(lambda mass: mass * density(given | {"mass": mass})) / evidence
        row = pd.DataFrame({"length": [44.5], "mass": np.nan})
        assert model.prob(given) == pytest.approx(evidence, rel=1e-4)
        assert_allclose(model.impute(row, label and [label]), [[44.5, mean]], rtol=1e-6)


@pytest.mark.parametrize("given", [{}, {"length": 44.5}, {"length": 38, "bird": "gull"}], ids=str)
@pytest.mark.parametrize("shape", [("diagonal", False), ("full", False), ("full", True)], ids=str)
def test_gaussian_conditional_draws_follow_the_density(shape, given):
    model, density = gaussian(*shape, "map")
    grid = np.linspace(1500, 6000, 451)
    cdf = integrate.cumulative_simpson(
        [density(given | {"mass": m}) for m in grid], x=grid, initial=0
    )
    X, y = model.sample(20_000, given, random_state=0)
    assert stats.kstest(X.mass, lambda m: np.interp(m, grid, cdf / density(given))).pvalue > 1e-3
    gulls = density(given | {"bird": "gull"}) / density(given)
    assert stats.binomtest((y == "gull").sum(), len(y), gulls).pvalue > 1e-3


@cache
def mixed(name):
    X, y = mixed_table()
    correlated = {("length", "mass"): Gaussian("full")}
    if name == "joint":
        return bw.Joint(bw.LogisticRegression(), random_state=0).fit(X, y)
    if name == "gibbs":
        X, y = hide(X, 0.1), hide(y, 0.1)
    if name == "user":
        return bw.NaiveBayes(families={("length", "mass"): StudentT()}).fit(hide(X, 0.1), y)
    inference = "map" if name == "map" else bw.Posterior(draws=600, chains=1)
    return bw.NaiveBayes(families=correlated, inference=inference, random_state=0).fit(X, y)


@pytest.mark.parametrize("name", ["map", "exact", "gibbs", "user", "joint"])
def test_bayes_rule_holds_for_random_subsets(name):
    model, rng, (X, y) = mixed(name), np.random.default_rng(0), mixed_table(12, seed=1)
    for row in X.join(y).to_dict("records"):
        a, b = random_split(row, rng)
        forward = model.log_prob(a, given=b) + model.log_prob(b)
        assert forward == pytest.approx(model.log_prob(b, given=a) + model.log_prob(a), abs=1e-9)


@pytest.mark.parametrize("name", ["map", "exact", "gibbs", "user"])
def test_conditionals_sum_and_integrate_to_one(name):
    model, given = mixed(name), {"length": 41.0, "ringed": True}
    for column in ["island", "bird"]:
        assert sum(model.prob({column: v}, given) for v in LEVELS[column]) == pytest.approx(1)
    grid = np.linspace(-20_000, 28_000, 2401)
    X = pd.DataFrame(given | {"mass": grid, "island": None})
    density = np.exp(model.score_samples(X) - model.log_prob(given))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-6)
    assert model.impute(X[:1].assign(mass=np.nan)).mass[0] == pytest.approx(
        np.trapezoid(grid * density, grid), rel=1e-3 if name == "user" else 1e-6
    )


def test_each_posterior_call_of_sample_is_one_set_of_parameters():
    model, rng = bw.BernoulliNB(inference="posterior").fit(*emails()), np.random.default_rng(0)
    calls = [model.sample(5000, random_state=rng) for _ in range(200)]
    # Four of six spam emails say "gratis", under Beta(2, 2); half of twelve are spam.
    gratis = [X.gratis[y == 1].mean() for X, y in calls]
    assert stats.kstest(gratis, stats.beta(6, 4).cdf).pvalue > 1e-3
    assert stats.kstest([y.mean() for _, y in calls], stats.beta(7, 7).cdf).pvalue > 1e-3


def test_posterior_calls_differ_by_the_uncertainty_of_the_mean():
    model, density = gaussian("full", False, "posterior")
    rng, grid = np.random.default_rng(0), np.linspace(0, 8000, 401)
    means = [model.sample(400, {"bird": "auk"}, rng)[0].mass.mean() for _ in range(200)]
    pdf = np.array([density({"bird": "auk", "mass": m}) for m in grid]) / density({"bird": "auk"})
    centre = np.trapezoid(grid * pdf, grid)
    variance = np.trapezoid((grid - centre) ** 2 * pdf, grid)
    # Eight auks: a ninth of the predictive variance is that of the unknown mean.
    assert np.var(means) == pytest.approx(variance * (1 / 9 + 8 / 9 / 400), rel=0.3)
    assert np.mean(means) == pytest.approx(centre, abs=4 * np.sqrt(variance / 9 / 200))


class TestUserFamily:
    @pytest.fixture
    def model(self):
        return mixed("user")

    def distribution(self, model, label, column):
        mu, sigma = (model.params_[name].sel({"class": label}) for name in ["mu", "sigma"])
        return stats.t(4, mu.loc[column].item(), sigma.loc[column].item())

    def test_prob_is_its_likelihood(self, model):
        values = {"length": 41.0, "mass": 3500.0}
        expected = np.prod([self.distribution(model, "gull", c).pdf(v) for c, v in values.items()])
        assert model.prob(values, {"bird": "gull"}) == pytest.approx(expected, rel=1e-9)

    def test_draws_follow_its_likelihood(self, model):
        X, _ = model.sample(5000, {"bird": "tern", "length": 45.0}, random_state=0)
        assert (X.length == 45).all()
        assert stats.kstest(X.mass, self.distribution(model, "tern", "mass").cdf).pvalue > 1e-3

    def test_impute_gives_its_mean(self, model):
        row = mixed_table(1)[0].assign(mass=np.nan)
        mass = self.distribution(model, "tern", "mass")
        assert model.impute(row, ["tern"]).mass[0] == pytest.approx(
            mass.mean(), abs=0.02 * mass.std()
        )

    def test_outlier_pvalues_are_uniform_on_its_own_rows(self, model):
        X, _ = model.sample(500, random_state=1)
        assert stats.kstest(model.outlier_pvalue(X), "uniform").pvalue > 1e-3


ASKING = {
    "values": lambda model, query: model.prob(query),
    "given": lambda model, query: model.log_prob({"size": "large"}, query),
    "sample": lambda model, query: model.sample(3, query),
    "sample-table": lambda model, query: model.sample(given=pd.DataFrame([query])),
}


@pytest.mark.parametrize("ask", ASKING)
@pytest.mark.parametrize("name", ["naive", "joint-table"])
@pytest.mark.parametrize(
    ("query", "named"),
    [
        ({"colour": "red"}, ["colour"]),
        ({"island": "south"}, ["island", "south"]),
        ({"ringed": 7}, ["ringed", "7"]),
        ({"bird": "emu"}, ["emu"]),
    ],
    ids=str,
)
def test_an_unknown_column_or_level_is_named(name, ask, query, named):
    if ask == "sample-table" and named[0] in COLUMNS:
        with pytest.warns(UserWarning, match=f"{named[0]}.*{named[1]}.*is kept"):
            assert (
                query.items() <= ASKING[ask](discrete(name)[0], query)[0].iloc[0].to_dict().items()
            )
        return
    with pytest.raises(ValueError, match=named[0]) as error:
        ASKING[ask](discrete(name)[0], query)
    assert named[-1] in str(error.value)


@pytest.mark.parametrize("ask", ["given", "sample", "sample-table", "impute"])
def test_impossible_evidence_is_named_and_an_impossible_value_has_probability_zero(ask):
    X, y = discrete_table()
    kept = (X.island != "west") | (y != "auk")
    model = bw.CategoricalNB(alpha=0).fit(X[kept], y[kept])
    assert model.prob({"island": "west"}, {"bird": "auk"}) == 0

    def impute(model, query):
        return model.impute(X[:1].assign(island=query["island"], size=None), [query["bird"]])

    with pytest.raises(ValueError, match=r"island.*west.*auk.*impossible"):
        ASKING.get(ask, impute)(model, {"island": "west", "bird": "auk"})


def test_a_column_cannot_be_both_asked_for_and_given():
    with pytest.raises(ValueError, match="island"):
        discrete("naive")[0].prob({"island": "west"}, {"island": "east"})


def test_arrays_name_their_columns_x0_x1_and_y():
    X, y = emails()
    model = bw.BernoulliNB().fit(X.to_numpy(), y.to_numpy())
    assert model.prob({"x0": 1}, {"y": 1}) == pytest.approx(5 / 8)
    assert model.prob({"y": 1}, {"x0": 1, "x1": 0}) == pytest.approx(5 * 2 / (5 * 2 + 3 * 5))


def test_posterior_draws_heed_what_the_evidence_says_of_the_parameters():
    model, density = gaussian("full", False, "posterior")
    given, rng = {"length": 58.0, "mass": 4000.0}, np.random.default_rng(0)
    terns = sum(model.sample(1, given, rng)[1].item() == "tern" for _ in range(400))
    expected = density(given | {"bird": "tern"}) / density(given)
    assert stats.binomtest(terns, 400, expected).pvalue > 1e-3


@pytest.mark.parametrize("name", ["map", "joint"])
def test_evidence_so_far_out_that_rounding_would_decide_is_refused(name):
    with pytest.raises(ValueError, match=r"mass.*too near zero"):
        mixed(name).prob({"island": "west"}, {"mass": 1e12, "length": 40})


def test_after_a_fit_on_an_array_a_table_of_evidence_is_read_by_name():
    X, y = mixed_table()
    model = bw.GaussianNB().fit(X[NUMBERS].to_numpy(), y.to_numpy())
    given = pd.DataFrame({"y": ["auk", "tern"], "x1": [4100.0, 3500.0]})
    rows, labels = model.sample(given=given, random_state=0)
    assert (np.asarray(rows)[:, 1].tolist(), list(labels)) == ([4100, 3500], ["auk", "tern"])


def test_imputing_keeps_the_names_of_the_caller():
    X, y = mixed_table()
    model = bw.GaussianNB().fit(X[NUMBERS].to_numpy(), y)
    assert list(model.impute(hide(X[NUMBERS], 0.2))) == NUMBERS


@pytest.mark.parametrize("value", [(40, 45), [40, 45], range(40, 45)])
def test_what_could_be_a_range_or_a_set_is_refused(value):
    with pytest.raises(ValueError, match="given takes for 'length' one value, a slice"):
        bw.NaiveBayes().fit(*mixed_table()).prob({"bird": "auk"}, given={"length": value})
