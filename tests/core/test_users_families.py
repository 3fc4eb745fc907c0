"""What a user's family may declare, and be used for."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
from numpy.testing import assert_allclose, assert_array_equal

import bothways as bw
from bothways.families import Bernoulli, Family, Multinomial
from tests.support import StudentT, emails, mixed_table


def test_threads_may_share_a_fitted_model():
    X, y = mixed_table()
    model = bw.NaiveBayes(families={"mass": StudentT()}).fit(X, y)
    parts = [X[start : start + 3 + start % 5] for start in range(80)]
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(model.predict_proba, parts))
    assert_array_equal(np.vstack(together), np.vstack([model.predict_proba(p) for p in parts]))


def test_a_new_prior_may_leave_a_dimension_to_broadcasting():
    class SameInEveryColumn(Bernoulli):
        def prior(self, columns):
            return {"probability": pm.Beta("p", 1, 1, shape=(columns.n_classes, 1))}

    model = bw.GenerativeClassifier(SameInEveryColumn()).fit(*emails())
    # Of the twelve cells of each class, nine are ones in spam and four in the rest.
    chances = [model.prob({"link": 1}, given={"spam": k}) for k in (0, 1)]
    assert_allclose(chances, [4 / 12, 9 / 12], atol=1e-6)


def test_a_prior_may_hold_whole_constants_and_booleans_arrive_as_two_levels():
    class Trials(Family):
        def prior(self, columns):
            assert columns.sizes.tolist() == [2, 2]
            return {"n": 1, "p": pm.Beta("p", 1, 1, dims=columns.dims)}

        def likelihood(self, params, y):
            return pm.Binomial.dist(params["n"], params["p"][y])

    X, y = emails()
    model = bw.GenerativeClassifier(Trials()).fit(X := X.astype(bool), y)
    assert_allclose(model.params_["p"], X.groupby(y).mean(), atol=1e-6)
    assert model.sample(5, random_state=0)[0].dtypes.equals(X.dtypes)


def test_a_new_likelihood_of_counts_draws_the_totals_of_training():
    class Restated(Multinomial):
        def likelihood(self, params, y):
            return super().likelihood(params, y)

    y = np.arange(40) % 2
    X = np.random.default_rng(0).multinomial(7, np.array([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]])[y])
    model = bw.GenerativeClassifier(Restated()).fit(X, y)
    assert_array_equal(model.sample(50, random_state=0)[0].sum(1), 7)
    assert_allclose(model.impute(np.full((1, 3), np.nan)).sum(), 7)


def test_a_tuple_in_families_may_be_one_name_of_several_levels():
    X, y = mixed_table()
    nested = X.set_axis(pd.MultiIndex.from_product([["bird"], X.columns]), axis=1)
    flat = bw.NaiveBayes(families={"ringed": Bernoulli(20)}).fit(X, y)
    model = bw.NaiveBayes(families={("bird", "ringed"): Bernoulli(20)}).fit(nested, y)
    assert_allclose(model.predict_proba(nested), flat.predict_proba(X))


def test_families_of_one_class_and_the_same_settings_are_equal():
    one, other = StudentT(), StudentT()
    assert one == other
    assert len({one, other}) == 1
    other.nu = 3
    assert one != other
