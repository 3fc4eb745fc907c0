"""Mixtures, against scikit-learn's and on awkward tables."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split

import bothways as bw
from bothways._generative import mode
from bothways.families import (
    Categorical,
    Gaussian,
    Histogram,
    Independent,
    Mixture,
    Multinomial,
    Poisson,
    Table,
    Tree,
)
from tests.support import StudentT, credit_table, hide, packaged_table, run_once

rng = np.random.default_rng(0)
BLOBS = rng.normal(size=(900, 2)) @ [[1, 0.5], [0, 1]] + np.array([[0, 0], [4, 0], [0, 5]]).repeat(
    300, 0
)
FEW = {"inference": bw.Posterior(300, 2), "random_state": 0}


@pytest.mark.parametrize(("covariance", "peers"), [("full", "full"), ("diagonal", "diag")])
def test_a_gaussian_mixture_is_scikit_learns(covariance, peers):
    model = bw.Density(Mixture(Gaussian(covariance, alpha=0), 3)).fit(BLOBS)
    peer = GaussianMixture(
        3, covariance_type=peers, tol=1e-12, reg_covar=0, max_iter=2000, random_state=0
    ).fit(BLOBS)
    # The weights have one pseudo-count each, among 900 rows.
    assert_allclose(np.sort(model.params_["weight"]), np.sort(peer.weights_), atol=1e-3)
    assert_allclose(np.sort(model.params_["mean"], 0), np.sort(peer.means_, 0), atol=5e-3)
    assert model.score(BLOBS) == pytest.approx(peer.score(BLOBS), abs=1e-5)


def test_the_evidence_finds_the_number_of_components():
    family = Mixture(Gaussian("full"))
    assert [bw.Density(family).fit(rows).components_ for rows in (BLOBS, BLOBS[:300])] == [3, 1]


def test_latent_classes_learn_an_exclusive_or():
    a, b = np.random.default_rng(0).integers(2, size=(2, 400))
    X = np.column_stack([a, b])
    assert bw.GenerativeClassifier(Mixture(Categorical(), 2)).fit(X, a ^ b).score(X, a ^ b) == 1


@pytest.mark.parametrize(
    "family",
    [
        Independent([(["a", "b"], Multinomial()), ("c", Poisson()), ("one", Gaussian())]),
        Independent([(["a", "b", "one"], Table()), ("c", Histogram())]),
        Gaussian(shared=True),
    ],
    ids=repr,
)
def test_any_built_in_family_can_be_mixed_streamed_and_stored(family, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).poisson(2, (120, 3)), columns=list("abc")).assign(
        one=1
    )
    y = np.arange(120) % 2
    model = (
        bw.GenerativeClassifier(Mixture(family, 2)).fit(X[:80], y[:80]).partial_fit(X[80:], y[80:])
    )
    model.save(tmp_path / "model.nc")
    loaded = bw.load(tmp_path / "model.nc")
    assert_allclose(loaded.score_samples(X), model.score_samples(X), rtol=0)
    assert loaded.params_.identical(model.params_)
    assert np.isfinite(model.score_samples(model.sample(20, random_state=0)[0])).all()
    assert (model.outlier_pvalue(X[:2]) > 0).all()


def test_what_cannot_be_done_is_refused_by_name():
    X, y = credit_table(200)
    model = bw.MixtureOfTrees(2).fit(X, y)
    with pytest.raises(ValueError, match=r"merge.*Mixture"):
        model.merge(model)
    with pytest.raises(TypeError, match="StudentT"):
        bw.Density(Mixture(StudentT())).fit(BLOBS)
    with pytest.raises(TypeError, match="cannot hold another"):
        bw.Density(Mixture(Mixture(Tree()))).fit(X)
    with pytest.raises(ValueError, match="components"):
        bw.MixtureOfTrees(0).fit(X, y)


def test_streaming_and_unlabelled_rows_both_help():
    (X, y), (new, truth) = credit_table(3000), credit_table(3000, seed=1)
    first = bw.MixtureOfTrees().fit(X[:150], y[:150])
    loss, density = log_loss(truth, first.predict_proba(new)), np.median(first.score_samples(new))
    partly = bw.MixtureOfTrees().fit(X, y.where(y.index < 150))
    assert np.median(partly.score_samples(new)) > density + 0.2
    assert log_loss(truth, partly.predict_proba(new)) < 1.1 * loss
    assert log_loss(truth, first.partial_fit(X[150:], y[150:]).predict_proba(new)) < loss


@pytest.mark.parametrize(
    ("model", "engine"),
    [(bw.GenerativeClassifier(Tree(), **FEW), "exact"), (bw.MixtureOfTrees(2, **FEW), "gibbs")],
)
def test_the_posterior_surrounds_the_mode(model, engine):
    X, y = credit_table(300)
    model.fit(X, y)
    lower, upper = model.predict_interval(X[:50]).sel({"class": "bad"}).T
    mode = (
        type(model)(**model.get_params() | {"inference": "map"})
        .fit(X, y)
        .predict_proba(X[:50])[:, 0]
    )
    assert model.engine_ == engine
    assert ((lower < mode) & (mode < upper)).all()
    assert model.to_arviz(X, y).log_likelihood["joint"].shape == (2, 300, 300)


def test_rows_that_share_their_bins_are_joined_without_changing_the_mode(monkeypatch):
    X, y = credit_table(1500)
    X, sizes, join = hide(X[["age", "income", "job"]], 0.1), [], mode._distinct

    def counted(factors, rows):
        sizes.append((joined := join(factors, rows)).sum(lambda batch: len(batch.y)))
        return joined

    fits = []
    for way in counted, lambda factors, rows: rows:
        monkeypatch.setattr(mode, "_distinct", way)
        fits.append(bw.MixtureOfTrees(3, bins=4).fit(X, y))
    assert max(sizes) < len(X) / 2
    assert_allclose(*(fit.predict_joint_log_proba(X) for fit in fits), atol=1e-6)


def test_a_large_posterior_keeps_fewer_draws_and_says_so():
    X = np.random.default_rng(0).normal(size=(400, 60)).cumsum(1)
    model = bw.Density(Tree(), inference="posterior").fit(X)
    n_draws = model.to_arviz().posterior.sizes["draw"]
    assert n_draws < 1000
    assert f"4 chains of {n_draws} draws" in str(model)


AWKWARD = {
    "an id": lambda X: X.assign(id=np.arange(len(X)), key=pd.Categorical(np.arange(len(X)))),
    "10,000 levels": lambda X: X.assign(zip=pd.Categorical(X["income"] % 10_000, range(10_000))),
    "constants": lambda X: X.assign(zero=0, third=1 / 3, word="same", huge=1.7e18),
    "20 rows": lambda X: X[:20],
    "3 rows": lambda X: X[:3],
    "one column": lambda X: X[["debt"]],
    "extremes": lambda X: X.assign(
        tiny=X["debt"] * 1e-200, vast=X["income"] * 1.1e250, stamp=X["age"] * 10**9 + 17 * 10**17
    ),
    "wide": lambda X: pd.DataFrame(np.random.default_rng(0).normal(size=(60, 300)).cumsum(1)),
}


@pytest.mark.filterwarnings("ignore:Column 'id' looks like an identifier")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_tables_get_answers(name):
    X, y = credit_table(300)
    X = AWKWARD[name](X)
    y = y[: len(X)].mask(y.index[: len(X)] == 1, "lone")
    model = bw.MixtureOfTrees().fit(X, y)
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.score_samples(model.sample(50, random_state=0)[0])).all()
    assert model.impute(hide(X, 0.2)).notna().all(axis=None)


def test_an_empty_column_is_ignored_inside_a_mixture():
    X, y = credit_table(200)
    family = Mixture(Independent([(list(X), Tree()), ("empty", Gaussian())]), 2)
    with pytest.warns(UserWarning, match="'empty' is entirely missing"):
        model = bw.GenerativeClassifier(family).fit(X.assign(empty=np.nan), y)
    assert_allclose(
        model.predict_proba(X.assign(empty=1)), bw.MixtureOfTrees(2).fit(X, y).predict_proba(X)
    )


def test_a_density_answers_without_a_target():
    X = credit_table()[0].rename(columns={"age": "y"})
    model = bw.Density().fit(X)
    assert model.sample(5, given={"y": 30}, random_state=0).dtypes.equals(X.dtypes)
    assert sum(
        model.prob({"marital": level}, {"y": 30}) for level in X["marital"].unique()
    ) == pytest.approx(1)
    assert model.impute(hide(X, 0.2)).notna().all(axis=None)
    assert [rv.name for rv in model.build_model(X).observed_RVs] == ["x"]
    assert "class" not in model.params_.dims
    with pytest.raises(ValueError, match="no column 'status'; the columns are 'y'"):
        model.prob({"status": "bad"})


def test_joint_takes_a_mixture_as_its_marginal(tmp_path):
    X, y = credit_table()
    joint = bw.Joint(bw.LogisticRegression(), Mixture(Tree(), 2), random_state=0).fit(X, y)
    joint.save(tmp_path / "joint.nc")
    assert_allclose(
        bw.load(tmp_path / "joint.nc").score_samples(X),
        bw.MixtureOfTrees(2).fit(X, y).score_samples(X),
    )
    assert joint.sample(9, random_state=0)[0].dtypes.equals(X.dtypes)
    assert joint.components_ == 2


@pytest.mark.parametrize(
    ("table", "target", "most"),
    [("credit_data", "Status", 1.05), ("hpc_data", "class", 1.5), ("mlc_churn", "churn", 1.6)],
)
def test_held_out_log_loss_stays_near_that_of_boosted_trees(table, target, most):
    X, y = packaged_table("modeldata", table, target)
    train, test, known, unknown = train_test_split(X, y, train_size=2000, random_state=0)
    peer = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    ours, theirs = (
        log_loss(unknown, model.fit(train, known).predict_proba(test))
        for model in (bw.MixtureOfTrees(), peer)
    )
    assert ours < most * theirs


@pytest.mark.parametrize("family", [Tree(3), Mixture(Tree(3), 2)], ids=repr)
def test_a_graph_needs_only_the_constants(family, monkeypatch):
    X, y = credit_table(40)
    model = bw.GenerativeClassifier(family).fit(X, y)
    (factor,), rows = model._state.features, model._known_rows(X, y)[0]
    params = {name: pt.as_tensor(value[0]) for name, value in model._state.point.items()}
    expected = model.predict_joint_log_proba(X) - model.class_log_prior_
    monkeypatch.setattr(type(family), "closed_form", None)
    terms = family._log_likelihood(
        factor.columns, params, pt.as_tensor(rows.y), pt.as_tensor(rows.X), None
    )
    assert_allclose(run_once([], terms)(), expected[np.arange(40), rows.y])


def test_generated_credit_rows_keep_a_number_tied_to_a_level():
    table, labels = credit_table(3000)
    found = (
        bw.MixtureOfTrees().fit(table, labels).prob({"marital": "single"}, {"age": slice(20, 24)})
    )
    assert found == pytest.approx(
        (table.query("20 <= age <= 24")["marital"] == "single").mean(), abs=0.05
    )
