"""Poisson counts, against SciPy's distributions at parameters worked out by hand."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bothways as bw
from bothways.families import Poisson
from tests.support import hide

rng = np.random.default_rng(0)
y = pd.Series(np.arange(80) % 2, name="k")
COUNTS = pd.DataFrame(rng.poisson(np.array([[1, 9], [4, 6]])[y]), columns=["calls", "visits"])
X, WEIGHT = hide(COUNTS, 0.2), rng.uniform(0.5, 2, 80)


def fit(X=X, y=y, weight=None, alpha=2, **settings):
    return bw.GenerativeClassifier(Poisson(alpha), **settings).fit(X, y, weight)


def events_and_exposure(weight=WEIGHT):
    total, count = (t.mul(weight, axis=0).groupby(y).sum() for t in (X, X.notna()))
    return (total + 2 * total.sum() / count.sum()).to_numpy(), count.to_numpy() + 2


def log_joint(model, distribution):
    cells = distribution.logpmf(X.to_numpy()[:, None])
    return np.nansum(cells, axis=-1) + model.class_log_prior_


def test_the_mode_is_poisson_at_the_smoothed_mean():
    model, (events, exposure) = fit(weight=WEIGHT), events_and_exposure()
    assert model.engine_ == "closed-form"
    assert_allclose(model.params_["rate"], events / exposure)
    expected = log_joint(model, stats.poisson(events / exposure))
    assert_allclose(model.predict_joint_log_proba(X), expected)


def test_the_predictive_is_negative_binomial():
    model, (events, exposure) = fit(weight=WEIGHT, inference="posterior"), events_and_exposure()
    expected = log_joint(model, stats.nbinom(1 + events, exposure / (1 + exposure)))
    assert model.engine_ == "exact"
    assert_allclose(model.predict_joint_log_proba(X), expected)


def test_leave_one_out_is_exact():
    (events, exposure), own = events_and_exposure(1), np.eye(2)[y][..., None]
    cells = X.to_numpy()[:, None]
    exposure = exposure - own
    terms = stats.nbinom.logpmf(cells, 1 + events - own * cells, exposure / (1 + exposure))
    scores = special.log_softmax(np.nansum(terms, -1) + np.log(41 - own[..., 0]), axis=1)
    result = bw.loo(bw.GenerativeClassifier(Poisson(2)), X, y)
    assert result.pareto_k is None
    assert_allclose(result.elpd_i, scores[np.arange(80), y])


def test_unlabelled_rows_give_a_fixed_point_of_em():
    few = y.where(y.index < 10)
    model = fit(COUNTS, few, alpha=0)
    share = np.where(few.notna().to_numpy()[:, None], np.eye(2)[y], model.predict_proba(COUNTS))
    assert model.engine_ == "em"
    assert_allclose(model.params_["rate"], share.T @ COUNTS / share.sum(0)[:, None], rtol=1e-6)
    assert fit(COUNTS, few, inference="posterior", random_state=0).engine_ == "gibbs"


def test_batches_partitions_and_files_give_the_same_fit(tmp_path):
    streamed = bw.GenerativeClassifier(Poisson(2)).partial_fit(COUNTS[:1], y[:1])
    streamed.partial_fit(COUNTS[1:40], y[1:40]).save(tmp_path / "model.nc")
    merged = bw.load(tmp_path / "model.nc").merge(fit(COUNTS[40:], y[40:]))
    partitioned = fit(*(dd.from_pandas(part, npartitions=3) for part in (COUNTS, y)))
    for model in merged, partitioned:
        assert_allclose(model.params_["rate"], fit(COUNTS).params_["rate"])


def test_queries_give_whole_draws_and_fractional_means():
    model = fit(COUNTS)
    rate = model.params_["rate"].to_numpy()
    assert model.sample(5, random_state=0)[0].dtypes.equals(COUNTS.dtypes)
    assert model.prob({"calls": 3}, {"k": 1}) == pytest.approx(stats.poisson(rate[1, 0]).pmf(3))
    assert_allclose(model.impute(COUNTS[:2] * np.nan, y[:2]), rate)


@pytest.mark.parametrize("value", [-1, 2.5])
def test_what_is_no_count_is_refused_by_column(value):
    spoilt = X.assign(visits=X["visits"].mask(X.index == 3, value))
    for call in (lambda: fit(spoilt), lambda: fit().predict(spoilt)):
        with pytest.raises(ValueError, match=f"'visits' holds {value}"):
            call()


def test_maximum_likelihood_needs_a_count_in_every_class():
    with pytest.raises(ValueError, match=r"'calls'.*alpha"):
        fit(X.assign(calls=X["calls"].where(y == 0)), alpha=0)


def test_a_constant_count_has_probability_one():
    X = pd.DataFrame({"k": np.arange(40) % 5, "zero": 0, "real": 2.5})
    family = bw.families.Independent([(["k", "zero"], Poisson()), ("real", bw.families.Gaussian())])
    model = bw.Density(family).fit(X)
    assert model.prob({"zero": 0}) == pytest.approx(1)
    assert model.prob({"zero": 1}) == 0
    assert model.prob({"k": 3, "zero": 0}) == pytest.approx(stats.poisson.pmf(3, 2))
    assert model.distribution("real").name == "density"


def test_a_far_tail_does_not_underflow():
    model = bw.Density(Poisson()).fit(pd.DataFrame({"k": np.arange(40) % 5}))
    expected = special.logsumexp(stats.poisson.logpmf(np.arange(400, 500), 2))
    assert model.log_prob({"k": slice(400, None)}) == pytest.approx(expected, abs=1e-6)
    assert model.sample(20, {"k": slice(400, None)}, random_state=0)["k"].between(400, 402).all()
