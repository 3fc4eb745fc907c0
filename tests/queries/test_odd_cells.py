"""The p-values of cells and of labelled rows, against sums, quadrature and planted faults."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import bothways as bw
from bothways.families import Gaussian, Mixture, Poisson, Table, Tree
from tests.released import STORED
from tests.support import StudentT, credit_table, hide, mixed_table, packaged_table

X, y = mixed_table(150)
X = X.assign(
    eggs=np.random.default_rng(0).poisson(X["length"] / 8), wing=X["length"] * 2 + X["mass"] % 7
)
NUMBERS = ("length", "mass", "wing")
MODELS = {
    "naive": bw.NaiveBayes(families={"eggs": Poisson(), ("island", "ringed"): Table()}),
    "unsmoothed": bw.NaiveBayes(0, families={("island", "ringed"): Table(0)}),
    "naive posterior": bw.NaiveBayes(inference="posterior"),
    "correlated": bw.NaiveBayes(families={NUMBERS: Gaussian("full")}),
    "correlated posterior": bw.NaiveBayes(
        families={NUMBERS: Gaussian("full", True)}, inference="posterior"
    ),
    "mixture": bw.NaiveBayes(families={NUMBERS: Mixture(Gaussian("full"), 2)}),
    "own": bw.NaiveBayes(families={"length": StudentT()}),
    "tree": bw.GenerativeClassifier(Tree()),
    "trees": bw.MixtureOfTrees(2),
    "joint": bw.Joint(bw.LogisticRegression(), random_state=0),
}


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_cell_has_the_mass_of_all_values_as_unlikely(name, labelled):
    binned, rough = name.startswith("tree"), name == "joint" and labelled
    table = X.round({"length": 0, "mass": -1, "wing": 0}) if binned else X
    model, rows = MODELS[name].fit(table, y), table[:6] if rough else hide(table[:6], 0.25, seed=2)
    found = model.explain_outlier(rows, y[:6] if labelled else None)
    assert found.isna().equals(rows.isna())
    grids = {"length": np.arange(0, 90, 1 if binned else 0.004), "eggs": None, "island": None}
    for i, row in rows.iterrows():
        for column in (column for column in grids if not pd.isna(row[column])):
            if (column == "eggs" and not (binned or name == "naive")) or (
                rough and column != "island"
            ):
                continue
            given = row.drop(column).dropna().to_dict() | ({"bird": y[i]} if labelled else {})
            at = np.arange(60) if column == "eggs" else grids[column]
            mass, own = (
                model.distribution(column, given, at),
                model.prob({column: row[column]}, given),
            )
            expected = mass[mass <= own * (1 + 1e-6)].sum() / mass.sum()
            assert found.loc[i, column] == pytest.approx(expected, abs=0.1 if rough else 0.006)


def test_a_lone_normal_has_its_two_tails_however_far():
    model, z = bw.Density(Gaussian(alpha=0)).fit(X[["mass"]]), np.array([0.3, -2, 9, -30])
    rows = pd.DataFrame({"mass": X["mass"].mean() + z * X["mass"].std(ddof=0)})
    assert_allclose(model.explain_outlier(rows)["mass"], 2 * stats.norm.sf(np.abs(z)), rtol=1e-4)


def test_a_value_between_two_classes_is_odd():
    labels = np.arange(200) % 2
    model = bw.GaussianNB().fit(
        (20 * labels + np.random.default_rng(0).normal(size=200))[:, None], labels
    )
    assert model.explain_outlier([[10.0]]).iloc[0, 0] < 1e-10


def test_the_answer_is_laid_out_as_the_table_is():
    model = bw.NaiveBayes(0).fit(X.assign(one=1.0, rare=X["mass"] < 0), y)
    rows = X[:3].assign(one=[1, 2, 1], rare=[False, False, True], island=["moon", "east", "east"])
    rows = rows[rows.columns[::-1]].set_axis(list("abc"))
    found = model.explain_outlier(rows.assign(extra=1))
    assert found.columns.equals(rows.columns)
    assert found.index.equals(rows.index)
    assert (found == 0).stack().loc[lambda zero: zero].index.tolist() == [
        ("a", "island"),
        ("b", "one"),
        ("c", "rare"),
    ]


@pytest.mark.parametrize(
    ("column", "spoil"),
    [
        ("total_day_charge", lambda cells: (cells + 20 * np.where(cells > 30, -1, 1)).round(2)),
        ("total_eve_minutes", lambda cells: cells * 60),
        ("voice_mail_plan", lambda cells: cells.map({"yes": "no", "no": "yes"})),
    ],
)
def test_a_planted_cell_is_flagged_with_at_most_the_cell_that_it_contradicts(column, spoil):
    table, labels = packaged_table("modeldata", "mlc_churn", "churn")
    model, rows = bw.MixtureOfTrees(2).fit(table[:3000], labels[:3000]), table[3000:3300]
    found = model.explain_outlier(rows.assign(**{column: spoil(rows[column])}))
    assert ((found.rank(axis=1)[column] <= 2) & (found[column] < 0.01)).mean() >= 0.9
    assert (model.explain_outlier(rows) < 0.01).to_numpy().mean() < 0.02


@pytest.mark.parametrize("name", ["naive", "correlated posterior", "trees", "joint"])
def test_labelled_pvalues_are_uniform_and_a_wrong_label_lowers_them(name):
    model = MODELS[name].fit(X, y)
    tables = [model.sample(10, random_state=seed) for seed in range(30)]
    rows, labels = (pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True))
    rows.loc[::2, "mass"] = np.nan
    right = model.outlier_pvalue(rows, labels)
    # The p-values of trees are set by held-out real rows, which are odder than their own.
    side = "greater" if name == "trees" else "two-sided"
    assert stats.kstest(right, "uniform", alternative=side).pvalue > 1e-3
    ends = (labels != "gull").to_numpy()
    wrong = model.outlier_pvalue(rows, labels.replace({"auk": "tern", "tern": "auk"}))
    assert np.median(wrong[ends]) < np.median(right[ends]) / 2
    assert_allclose(model.outlier_pvalue(rows[:4], [None] * 4), model.outlier_pvalue(rows[:4]))


@pytest.mark.parametrize("inference", ["map", "posterior"])
def test_texts_of_every_length_have_uniform_pvalues(inference):
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    share = rng.dirichlet(np.ones(40), 2)
    texts = sparse.csr_array(rng.multinomial(rng.integers(20, 200, 600), share[labels]))
    model = bw.MultinomialNB(inference=inference).fit(texts, labels)
    pvalues = model.outlier_pvalue(texts)
    assert stats.kstest(pvalues, "uniform").pvalue > 1e-3
    assert model.outlier_pvalue(texts[[5]]) == pvalues[5]
    assert model.outlier_pvalue(texts, 1 - labels).max() < 0.05


def test_words_are_not_judged_one_by_one():
    table, labels = credit_table(50)
    with pytest.raises(ValueError, match="multinomial row needs its total"):
        bw.MultinomialNB().fit(table[["age", "income"]], labels).explain_outlier(table)


@pytest.mark.parametrize(("rarest", "share"), [(1, 1 / 200), (3, 0.5 / 200), (20, 0)])
def test_a_new_level_is_possible_only_beside_rare_ones(rarest, share):
    roofs = pd.DataFrame({"roof": ["shed"] * rarest + ["hip"] * (200 - rarest)})
    model = bw.Density(Tree()).fit(roofs)
    assert np.exp(model.score_samples(pd.DataFrame({"roof": ["dome"]}))) == pytest.approx(share)


def test_a_cell_is_judged_rightly_under_draws_with_entries_near_the_least_float():
    model = bw.load(STORED / "format_2_24dba29" / "trees_gibbs.nc")
    state, ages = model._state._few_draws, np.arange(-500.0, 1000)
    assert state.stored.values["table_probability"].min() < 1e-300
    rows = np.column_stack([ages, np.full(len(ages), 2)])
    mass = np.exp(state.log_density(rows, np.ones(len(ages), int)))
    for age in 21, 26, 33:
        expected = mass[mass <= mass[ages == age] * (1 + 1e-9)].sum() / mass.sum()
        found = model.explain_outlier(pd.DataFrame({"age": [age], "job": ["part"]}), ["good"])
        assert found["age"][0] == pytest.approx(expected)
