"""The PyMC graph of logistic regression."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from bothways._data.rows import Batch
from bothways._logistic.model import Logit
from bothways._util.arrays import Tensor
from bothways._util.symbolic import in_float64, matrix_product, observe


@in_float64
def declare(logit: Logit) -> tuple[Any, Tensor, Tensor]:
    """Return a model of the priors, its coefficients, and its scores at the centre."""
    dims = (*logit.class_dims, "term")
    with pm.Model(coords=logit.coords(), model=None) as model:
        if logit.coef_prior is None:
            coef = pm.Deterministic("coef", _normal_coefficients(logit), dims=dims)
        elif (coef := logit.coef_prior("coef", dims=dims)) is not model.named_vars.get("coef"):
            name = "coef" if "coef" not in model.named_vars else None
            if name is None or not hasattr(coef, "ndim"):
                raise ValueError("coef_prior must return the variable that it names 'coef'.")
            coef = pm.Deterministic(name, coef, dims=dims)

        # A uniform prior on probabilities is proper, yet leaves the intercept's mode free.
        if not logit.fit_intercept:
            return model, coef, pt.zeros(coef.shape[:-1])
        if logit.is_binary:
            at_centre = pm.math.logit(pm.Beta("probability_at_mean", 1, 1))
        else:
            flat = np.ones(len(logit.classes))
            at_centre = pt.log(pm.Dirichlet("probability_at_mean", flat, dims="class"))
            at_centre -= at_centre.mean()
        pm.Deterministic("intercept", at_centre - coef @ logit.centre, dims=logit.class_dims)
    return model, coef, at_centre


def _normal_coefficients(logit: Logit) -> Tensor:
    dims = ("term",) if logit.is_binary else ("contrast", "term")
    if logit.alpha:
        standard = pm.Normal("standard_coef", 0, logit.scale / np.sqrt(logit.alpha), dims=dims)
    else:
        standard = pm.Flat("standard_coef", dims=dims)
    return (standard if logit.is_binary else logit.basis @ standard) / logit.scale


@in_float64
def build_graph(logit: Logit, batch: Batch) -> Any:
    """Return the model with y observed."""
    model, coef, at_centre = declare(logit)
    terms = logit.design.whole(batch.X)
    with model:
        model.add_coord("row", np.arange(len(batch.y)))
        if sparse.issparse(terms):
            product = matrix_product(terms, pt.atleast_2d(coef).T)
            scores = (product[:, 0] if logit.is_binary else product) - coef @ logit.centre
        else:
            scores = (pm.Data("x", terms, dims=("row", "term")) - logit.centre) @ coef.T
        likelihood = pm.Bernoulli if logit.is_binary else pm.Categorical
        inputs = [scores + at_centre]
        observe("y", lambda s: likelihood.dist(logit_p=s), inputs, batch.y, ("row",), batch.weight)
    return model
