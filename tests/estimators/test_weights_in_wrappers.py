"""Weights reach the classifiers inside searches, ensembles and pipelines."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bothways as bw

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 2))
Y = (X[:, 0] + rng.logistic(size=120) > 0).astype(int)
WEIGHT = rng.uniform(0.5, 1.5, 120) * (1 + 3 * Y)
WRAPPERS = {
    "pipeline": lambda m: make_pipeline(FunctionTransformer(), m),
    "search": lambda m: GridSearchCV(m, {}, cv=2),
    "vote": lambda m: VotingClassifier([("only", m)], voting="soft"),
    "search of a pipeline": lambda m: GridSearchCV(
        make_pipeline(FunctionTransformer(), m), {}, cv=2
    ),
    "vote of a pipeline": lambda m: VotingClassifier([("only", make_pipeline(m))], voting="soft"),
}


@pytest.mark.parametrize("routing", ["off", "on", "requested"])
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_weights_are_passed_on(wrap, routing):
    plain = LogisticRegression()
    expected = plain.fit(X, Y, WEIGHT).predict_proba(X), bw.loo(plain, X, Y, WEIGHT, 3).elpd
    with sklearn.config_context(enable_metadata_routing=routing != "off"):
        inner = LogisticRegression()
        if routing == "requested":
            inner.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert_allclose(bw.Joint(wrap(inner)).fit(X, Y, WEIGHT).predict_proba(X), expected[0])
        assert bw.loo(wrap(inner), X, Y, WEIGHT, 3).elpd == pytest.approx(expected[1])


def test_a_frozen_classifier_must_have_the_classes_of_y():
    frozen = FrozenEstimator(LogisticRegression().fit(X, np.arange(120) % 3))
    with pytest.raises(ValueError, match="conditional has the classes 0, 1, 2, but y has 0, 1"):
        bw.Joint(frozen).fit(X, Y)
