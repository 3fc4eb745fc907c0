"""Inside scikit-learn's ensembles and selectors, and under its conventions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel

import bothways as bw
from tests.support import (
    CORRELATED,
    EVERY,
    each,
    mixed_table,
)

X, y = mixed_table()
NUMBERS = X[["length", "mass"]]


@each([bw.GaussianNB(), *CORRELATED, *EVERY[1:]])
def test_a_class_without_weight_has_probability_zero(model):
    labels = np.arange(90) < 2
    assert clone(model).fit(NUMBERS, labels, ~labels).predict_proba(NUMBERS)[:, 1].max() < 1e-8
    bag = BaggingClassifier(clone(model), 8, random_state=0).fit(NUMBERS, np.arange(90) < 1)
    assert_allclose(bag.predict_proba(NUMBERS).sum(1), 1)


@pytest.mark.parametrize("selector", [RFE, SelectFromModel])
@pytest.mark.filterwarnings("ignore:.*entirely missing")
def test_feature_selection_counts_columns_and_not_terms(selector):
    table, model = (
        X.assign(island=X.index % 5, length=X["length"] * 0.1, mass=X.index % 2),
        bw.LogisticRegression(),
    )
    table = table.assign(island=table["island"].astype("category"), ringed=np.nan)
    assert model.fit(table, y).feature_importances_.argsort().tolist()[::3] == [3, 0]
    selection = selector(model, importance_getter="feature_importances_")
    assert selection.fit(table.drop(columns="ringed"), y).get_support()[0]


@pytest.mark.parametrize("name", [n for n in bw.__all__ if hasattr(getattr(bw, n), "fit")])
def test_a_mistyped_argument_names_the_public_class(name):
    with pytest.raises(TypeError, match=f"^{name}.__init__"):
        getattr(bw, name)(alhpa=1)
