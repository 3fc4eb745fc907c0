"""Each column's part in a tree's log-odds, and each row's latent class."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bothways as bw
from bothways.families import Categorical, Gaussian, Mixture, Tree
from tests.support import credit_table, hide, mixed_table

X, y = credit_table(400)


@pytest.mark.parametrize("model", [bw.MixtureOfTrees(), bw.GenerativeClassifier(Tree())], ids=repr)
def test_terms_add_up_to_the_log_odds_of_the_columns_revealed(model):
    rows, edges = hide(X[:20], 0.15), model.fit(X, y).edges_
    terms = model.explain(rows, by_column=True)
    assert list(terms["term"]) == ["baseline", *X]
    assert_allclose(special.softmax(terms.sum("term"), 1), model.predict_proba(rows))
    assert_allclose(terms[:, 0, 1:].to_numpy()[rows.isna()], 0, atol=1e-12)
    first = next(name for name in X if name not in set(edges["child"]))
    alone = model.predict_proba(rows.assign(**dict.fromkeys(X.columns.drop(first))))
    assert_allclose(special.softmax(terms.sel(term=["baseline", first]).sum("term"), 1), alone)


def test_columns_that_stand_alone_keep_their_terms():
    table, labels = mixed_table()
    model = bw.NaiveBayes(families={("length", "mass"): Gaussian("full")}).fit(table, labels)
    joined, split = model.explain(table), model.explain(table, by_column=True)
    assert_allclose(split.sel(term="island"), joined.sel(term="island"))
    assert_allclose(
        split.sel(term=["length", "mass"]).sum("term"), joined.sel(term="length & mass")
    )
    with pytest.raises(TypeError, match="by_column must"):
        model.explain(table, by_column="yes")


def test_components_follow_bayes_rule():
    table = mixed_table(300)[0][["length", "mass"]]
    model = bw.Density(Mixture(Gaussian("full"), 3)).fit(table)
    weight, mean, covariance = (
        model.params_[name].values for name in ("weight", "mean", "covariance")
    )
    each = [
        stats.multivariate_normal(m, c).pdf(table) for m, c in zip(mean, covariance, strict=True)
    ]
    joint = weight * np.transpose(each)
    assert_allclose(model.component_proba(table), joint / joint.sum(1, keepdims=True), atol=1e-9)
    assert_allclose(model.component_proba(table[:1] * np.nan), [weight])


def test_latent_classes_are_recovered():
    rng = np.random.default_rng(0)
    kind = rng.random(600) < 0.3
    answers = pd.DataFrame(np.where(rng.random((600, 8)) < 0.15 + 0.7 * kind[:, None], "yes", "no"))
    found = bw.Density(Mixture(Categorical(), 2)).fit(answers).component_proba(answers).argmax(1)
    assert abs(np.corrcoef(found, kind)[0, 1]) > 0.95


def test_components_come_class_by_class():
    model = bw.MixtureOfTrees(3).fit(X, y)
    shares, given = (model.component_proba(X, labels).reshape(len(X), 2, 3) for labels in (None, y))
    assert_allclose(shares.sum(2), model.predict_proba(X))
    own = shares * (y.to_numpy()[:, None] == model.classes_)[..., None]
    assert_allclose(given, own / own.sum((1, 2), keepdims=True))
    with pytest.raises(ValueError, match="holds a Mixture"):
        bw.NaiveBayes().fit(X, y).component_proba(X)
