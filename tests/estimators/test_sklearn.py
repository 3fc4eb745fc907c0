"""The scikit-learn contract, and scikit-learn's answers at matching settings."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import discriminant_analysis, linear_model, naive_bayes
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bothways as bw
from bothways.families import Gaussian
from tests.support import hide, mixed_table

ESTIMATORS = [
    bw.BernoulliNB(),
    bw.CategoricalNB(),
    bw.MultinomialNB(),
    bw.GaussianNB(),
    bw.NaiveBayes(),
    bw.LinearDiscriminantAnalysis(),
    bw.QuadraticDiscriminantAnalysis(),
    bw.GenerativeClassifier(Gaussian()),
    bw.MixtureOfTrees(2),
    bw.LogisticRegression(),
    bw.LogisticRegression(smooth=True),
    bw.Joint(bw.LogisticRegression()),
]
every_estimator = pytest.mark.parametrize("model", ESTIMATORS, ids=lambda m: type(m).__name__)


def counts(n_classes=3):
    rng = np.random.default_rng(0)
    y = np.concatenate([np.arange(n_classes), rng.integers(n_classes, size=117)])
    return rng.binomial(3, rng.uniform(0.15, 0.6, (n_classes, 5))[y]), y


def wine(n_classes=3):
    X, y = load_wine(return_X_y=True)
    return StandardScaler().fit_transform(X)[y < n_classes, :6] + 1, y[y < n_classes]


# The checks feed continuous numbers to every model, which these two rightly remark on.
@pytest.mark.filterwarnings("ignore:.*one side of binarize", "ignore:.*training never saw")
@pytest.mark.parametrize(
    "model",
    [*ESTIMATORS, bw.Density(), bw.Regressor(), bw.Chain(), bw.Imputer()],
    ids=lambda m: type(m).__name__,
)
def test_scikit_learns_checks_pass(model):
    results = check_estimator(model, on_skip=None, on_fail=None)
    assert len(results) > 40
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed


@every_estimator
def test_a_clone_has_the_settings_and_not_the_fit(model):
    X, y = counts()
    fitted = clone(model).set_params(random_state=3).fit(X, y)
    twin = clone(fitted)
    assert repr(twin) == repr(fitted)
    with pytest.raises(NotFittedError):
        twin.predict(X)
    assert_array_equal(twin.fit(X, y).predict_proba(X), fitted.predict_proba(X))


@pytest.mark.parametrize(
    "model",
    ESTIMATORS + [clone(m).set_params(inference=bw.Posterior(chains=1)) for m in ESTIMATORS[:-1]],
    ids=lambda m: " ".join(repr(m).split()),
)
def test_a_pickle_predicts_identically(model):
    X, y = counts(2)
    fitted = clone(model).set_params(random_state=0).fit(X, y)
    loaded = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    assert loaded.params_.identical(fitted.params_)


@every_estimator
def test_a_pickle_holds_no_training_rows(model):
    X, y = counts()
    small, large = (clone(model).fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 100))
    large.predict_proba(np.tile(X, (100, 1)))
    assert len(pickle.dumps(large)) < len(pickle.dumps(small)) + 10_000


@every_estimator
def test_a_grid_search_refits_the_best_setting(model):
    X, y = counts()
    if isinstance(model, bw.Joint):
        grid = {"conditional__alpha": [1e5, 1]}
    elif getattr(model, "smooth", False):
        grid = {"smooth": [True, ["a"]]}
    elif type(model) is bw.GenerativeClassifier:
        grid = {"family": [Gaussian("full", alpha=0), Gaussian(shared=True)]}
    else:
        grid = {"alpha": [1e5, 1]}
    frame = pd.DataFrame(X, columns=list("abcde")).pipe(lambda t: pd.concat([t, t]))
    y = np.tile(y, 2)  # so that every fold sees every level
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    search.fit(frame, y)
    best = clone(model).set_params(**search.best_params_).fit(frame, y)
    assert np.ptp(search.cv_results_["mean_test_score"]) > 1e-6
    assert_allclose(search.predict_proba(frame), best.predict_proba(frame))


def test_cross_validation_takes_text_and_gaps():
    X, y = mixed_table(150)
    assert cross_val_score(bw.NaiveBayes(), hide(X, 0.1), y, error_score="raise").mean() > 0.6


@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB"])
def test_a_text_pipeline_matches_scikit_learns(name):
    texts = ["win cash now", "cash prize, cash", "lunch at noon", "notes at lunch", "win at chess"]
    labels = ["spam", "spam", "ham", "ham", "ham"]
    ours, theirs = (
        make_pipeline(TfidfVectorizer(), getattr(package, name)()).fit(texts, labels)
        for package in (bw, naive_bayes)
    )
    new = ["cash at noon", "unknown words", "win win"]
    assert_allclose(ours.predict_proba(new), theirs.predict_proba(new))


def test_a_pipeline_passes_named_projections_on():
    X, y = load_wine(return_X_y=True, as_frame=True)
    steps = bw.LinearDiscriminantAnalysis(alpha=0), bw.LinearDiscriminantAnalysis(alpha=0)
    pipeline = make_pipeline(*steps).set_output(transform="pandas").fit(X, y)
    assert steps[1].feature_names_in_.tolist() == steps[0].get_feature_names_out().tolist()
    # Fisher's directions keep all that a linear discriminant knows.
    assert_allclose(pipeline.predict_proba(X), steps[0].predict_proba(X), atol=1e-10)


LDA, QDA = (
    discriminant_analysis.LinearDiscriminantAnalysis,
    discriminant_analysis.QuadraticDiscriminantAnalysis,
)
LOGISTIC = {"solver": "newton-cholesky", "tol": 1e-12}
DISCRETE, LINEAR = ["class_log_prior_", "feature_log_prob_"], ["coef_", "intercept_"]
PEERS = {
    "Bernoulli": (bw.BernoulliNB(), naive_bayes.BernoulliNB(), counts, DISCRETE),
    "Bernoulli, cut at 1": (
        bw.BernoulliNB(0.3, binarize=1),
        naive_bayes.BernoulliNB(alpha=0.3, binarize=1),
        counts,
        DISCRETE,
    ),
    "categorical": (bw.CategoricalNB(2), naive_bayes.CategoricalNB(alpha=2), counts, DISCRETE),
    "multinomial": (bw.MultinomialNB(), naive_bayes.MultinomialNB(), counts, DISCRETE),
    "Gaussian": (
        bw.GaussianNB(alpha=0),
        naive_bayes.GaussianNB(var_smoothing=0),
        wine,
        ["theta_", "var_"],
    ),
    "logistic": (
        bw.LogisticRegression(1),
        linear_model.LogisticRegression(**LOGISTIC),
        wine,
        LINEAR,
    ),
    "logistic, no intercept": (
        bw.LogisticRegression(5, fit_intercept=False),
        linear_model.LogisticRegression(alpha=5, fit_intercept=False, **LOGISTIC),
        wine,
        LINEAR,
    ),
    "LDA": (
        bw.LinearDiscriminantAnalysis(alpha=0),
        LDA(solver="lsqr"),
        wine,
        ["means_", "covariance_"],
    ),
    "QDA": (
        bw.QuadraticDiscriminantAnalysis(alpha=0),
        QDA(store_covariance=True),
        wine,
        ["means_", "covariance_"],
    ),
}


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", PEERS)
def test_fits_equal_scikit_learns(name, n_classes, weighted):
    ours, theirs, data, attributes = PEERS[name]
    X, y = data(n_classes)
    X = pd.DataFrame(X).add_prefix("c")
    weight = 1 + weighted * (np.arange(len(y)) % 3)
    ours = clone(ours).fit(X, y, sample_weight=weight if weighted else None)
    theirs = clone(theirs).fit(X.loc[X.index.repeat(weight)], y.repeat(weight))
    for attribute in attributes:
        expected = np.asarray(getattr(theirs, attribute))
        assert_allclose(getattr(ours, attribute), expected, atol=1e-7, strict=True)
    for attribute in ["classes_", "feature_names_in_", "n_features_in_"]:
        assert_array_equal(getattr(ours, attribute), getattr(theirs, attribute), strict=True)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert ours.score(X, y, weight) == pytest.approx(theirs.score(X, y, weight))


@pytest.mark.parametrize("name", ["Bernoulli", "multinomial", "logistic"])
def test_sparse_fits_equal_scikit_learns(name):
    X, y = counts()
    ours, theirs = (clone(model).fit(sparse.csr_array(X), y) for model in PEERS[name][:2])
    assert_allclose(ours.predict_proba(sparse.csr_array(X)), theirs.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("name", ["Bernoulli", "categorical", "Gaussian"])
def test_joint_densities_equal_scikit_learns(name):
    X, y = PEERS[name][2]()
    ours, theirs = (clone(model).fit(X, y) for model in PEERS[name][:2])
    assert_allclose(ours.predict_joint_log_proba(X), theirs.predict_joint_log_proba(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_discriminant_slopes_equal_scikit_learns(n_classes):
    X, y = wine(n_classes)
    ours, theirs = bw.LinearDiscriminantAnalysis(alpha=0).fit(X, y), LDA(solver="lsqr").fit(X, y)
    for attribute in LINEAR:
        found, expected = getattr(ours, attribute), getattr(theirs, attribute)
        if n_classes > 2:  # scores count only up to a term that all classes share
            found, expected = found - found[0], expected - expected[0]
        assert_allclose(found, expected, strict=True)


@pytest.mark.parametrize(("n_classes", "n_components"), [(2, None), (3, None), (3, 1)])
def test_the_projection_is_scikit_learns_up_to_sign(n_classes, n_components):
    X, y = wine(n_classes)
    ours = bw.LinearDiscriminantAnalysis(alpha=0, n_components=n_components).fit_transform(X, y)
    theirs = LDA(solver="eigen", n_components=n_components).fit_transform(X, y)
    theirs -= theirs.mean(0)  # of its solvers, only "svd" centres
    assert_allclose(ours * np.sign(ours[0] * theirs[0]), theirs, atol=1e-9, strict=True)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("ours", "theirs", "table", "names"),
    [
        (
            bw.BernoulliNB(fit_prior=False),
            naive_bayes.BernoulliNB(fit_prior=False),
            counts,
            "class_count_ feature_count_",
        ),
        (
            bw.MultinomialNB(fit_prior=False),
            naive_bayes.MultinomialNB(fit_prior=False),
            counts,
            "class_count_ feature_count_",
        ),
        (
            bw.CategoricalNB(min_categories=6),
            naive_bayes.CategoricalNB(min_categories=6),
            counts,
            "class_count_ category_count_",
        ),
        (
            bw.GaussianNB(0),
            naive_bayes.GaussianNB(var_smoothing=0),
            wine,
            "class_count_ class_prior_",
        ),
        (
            bw.LinearDiscriminantAnalysis(0),
            discriminant_analysis.LinearDiscriminantAnalysis(solver="eigen"),
            wine,
            "priors_ explained_variance_ratio_ scalings_",
        ),
        (
            bw.QuadraticDiscriminantAnalysis(0),
            discriminant_analysis.QuadraticDiscriminantAnalysis(),
            wine,
            "priors_ scalings_",
        ),
        (
            bw.LogisticRegression(1, class_weight="balanced"),
            linear_model.LogisticRegression(
                class_weight="balanced", solver="newton-cholesky", tol=1e-10
            ),
            wine,
            "coef_",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learns_names_have_its_values(ours, theirs, table, names, n_classes):
    X, y = table(n_classes)
    ours, theirs = clone(ours).fit(X, y), clone(theirs).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    for name in names.split():
        found, expected = getattr(ours, name), getattr(theirs, name)
        if name == "scalings_" and hasattr(ours, "transform"):  # a direction has no sign
            found, expected = np.abs(found), np.abs(expected[:, : n_classes - 1])
        assert_allclose(found, expected, atol=1e-6, err_msg=name)
    assert hasattr(ours, "decision_function") == hasattr(theirs, "decision_function")
    if hasattr(theirs, "decision_function"):
        found, expected = ours.decision_function(X), theirs.decision_function(X)
        if hasattr(ours, "transform") and n_classes > 2:  # its own solvers differ by row too
            assert_allclose(found, X @ ours.coef_.T + ours.intercept_)
            found, expected = np.diff(found), np.diff(expected)
        assert_allclose(found, expected, atol=1e-5)
