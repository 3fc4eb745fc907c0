"""Splitters, groups, densities and regressors, against folds written out by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold, LeaveOneGroupOut, PredefinedSplit, ShuffleSplit

import bothways as bw
from bothways.families import Categorical, Gaussian, Independent, Tree
from tests.support import credit_table

X, y = credit_table(200)
CENTRE = np.array(list("nesw"))[np.arange(200) % 4]


def by_hand(model, X, y, splits, score):
    fits = ((clone(model).fit(X.iloc[a], None if y is None else y.iloc[a]), b) for a, b in splits)
    return sum(score(fit, b).sum() for fit, b in fits)


@pytest.mark.parametrize("folds", [None, 4, LeaveOneGroupOut()], ids=str)
def test_a_centre_is_left_out(folds):
    def score(fit, rows):
        return fit.predict_log_proba(X.iloc[rows])[y.to_numpy()[rows, None] == fit.classes_]

    expected = by_hand(bw.NaiveBayes(), X, y, LeaveOneGroupOut().split(X, y, CENTRE), score)
    table = bw.compare(
        {"naive": bw.NaiveBayes(), "tree": bw.GenerativeClassifier(Tree())},
        X,
        y,
        folds=folds,
        groups=CENTRE,
    )
    assert table.loc["naive", "elpd"] == pytest.approx(expected)


def test_densities_are_ranked():
    numbers = X[["age", "income"]]
    models = {"normal": bw.Density(Gaussian()), "chain": bw.Chain(), "tree": bw.Density(Tree())}
    table = bw.compare(models, numbers, folds=KFold(3))
    for name, model in models.items():
        expected = by_hand(
            model, numbers, None, KFold(3).split(X), lambda m, b: m.score_samples(numbers.iloc[b])
        )
        assert table.loc[name, "elpd"] == pytest.approx(expected)
    assert table.index[-1] == "normal"


def test_regressors_are_scored_by_their_density():
    rest, income = X.drop(columns="income"), X["income"]
    expected = by_hand(
        bw.Regressor(),
        rest,
        income,
        KFold(3).split(X),
        lambda m, b: m.log_prob(rest.iloc[b], income.iloc[b]),
    )
    assert bw.loo(bw.Regressor(), rest, income, folds=KFold(3)).elpd == pytest.approx(expected)


def test_bad_folds_and_groups_are_named():
    for arguments, message in [
        ({"groups": CENTRE[:9]}, "groups must"),
        ({"folds": "five"}, "folds must"),
        ({"folds": ShuffleSplit(9, random_state=0)}, "no row twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            bw.compare({"naive": bw.NaiveBayes()}, X, y, **arguments)


def test_a_probability_beside_a_density_is_warned_of():
    tenths = X[["age"]] / 10
    with pytest.warns(UserWarning, match="'age' a probability"):
        bw.compare({"normal": bw.Density(Gaussian()), "tree": bw.Density(Tree())}, tenths)


def test_an_impossible_row_scores_as_the_worst_of_the_others_in_any_unit():
    size = np.random.default_rng(0).normal(0, 1e-4, 40)
    X = pd.DataFrame({"size": size, "kind": ["rare", *["a", "b", "b"] * 13]})
    model = bw.Density(Independent([("size", Gaussian()), ("kind", Categorical())]))
    with pytest.warns(UserWarning, match="no chance at all|not seen|never|unseen|new"):
        scores = bw.loo(model, X).elpd_i.to_numpy()
    assert scores[0] == scores[1:].min() > 0


def test_predefined_folds_keep_their_rows_beside_those_of_weight_zero():
    (X, y), fold = credit_table(90), np.arange(90) % 3
    weight = 1.0 * (np.arange(90) % 7 > 0)
    found = bw.loo(bw.NaiveBayes(), X, y, weight, folds=PredefinedSplit(fold))
    kept = weight > 0
    alone = bw.loo(bw.NaiveBayes(), X[kept], y[kept], folds=PredefinedSplit(fold[kept]))
    assert_allclose(found.elpd_i, alone.elpd_i)


def test_errors_name_what_the_caller_passed():
    X, y = credit_table(60)
    with pytest.raises(TypeError, match="takes no y"):
        bw.loo(bw.Density(), X, y)
    with pytest.raises(ValueError, match="groups must name two"):
        bw.loo(bw.NaiveBayes(), X, y, groups=np.zeros(60))
