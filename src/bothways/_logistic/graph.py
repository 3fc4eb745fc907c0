"""The PyMC graph of logistic regression."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from bothways._data.rows import Batch
from bothways._logistic.design import Design
from bothways._logistic.model import Logit
from bothways._logistic.scales import Scales
from bothways._regression.hyperprior import GROUP_SCALE, SMOOTH_MEDIAN
from bothways._util.arrays import Array, Matrix, Tensor
from bothways._util.half_normal import normal
from bothways._util.messages import plain_labels
from bothways._util.symbolic import (
    constant_parameters,
    in_float64,
    matrix_product,
    observe,
    row_weights,
)


@in_float64
def build_graph(logit: Logit, batch: Batch) -> Any:
    """Return the model with y observed."""
    model, coef, intercept = declare(logit)
    with model:
        model.add_coord("row", np.arange(len(batch.y)))
        scores = intercept + _products(logit.design, batch.X, coef)
        labels, weight = pm.Data("y_observed", batch.y, dims="row"), row_weights(batch.weight)
        likelihood = pm.Bernoulli if logit.is_binary else pm.Categorical
        observe("y", lambda s: likelihood.dist(logit_p=s), [scores], labels, ("row",), weight)
    return model


@in_float64
def declare(logit: Logit) -> tuple[Any, Tensor, Tensor]:
    """Return a model of the priors, its coefficients and its intercept."""
    with pm.Model(coords=logit.coords(), model=None) as model:
        coef = (
            _normal_coefficients(logit) if logit.coef_prior is None else _users_coefficients(logit)
        )
        if not logit.fit_intercept:
            return model, coef, pt.zeros(())
        # A uniform prior on probabilities is proper, yet leaves the intercept's mode free.
        if logit.is_binary:
            at_centre = pm.math.logit(pm.Beta("probability_at_mean", 1, 1))
        else:
            flat = np.ones(len(logit.classes))
            at_centre = pt.log(pm.Dirichlet("probability_at_mean", flat, dims="class"))
            at_centre -= at_centre.mean()
        intercept = at_centre - coef @ logit.centre
        return model, coef, pm.Deterministic("intercept", intercept, dims=logit.class_dims)


def _normal_coefficients(logit: Logit) -> Tensor:
    dims, scales = logit.dims(), logit.scales
    fixed = np.flatnonzero(scales.of_term < 0) if scales else np.arange(len(logit.design))
    parts, scale = [], logit.scale[fixed]
    if len(fixed) and logit.alpha:
        sd = scale / np.sqrt(logit.precision()[fixed])
        parts.append(pm.Normal("standard_coef", 0, sd, dims=dims["standard_coef"]) / scale)
    elif len(fixed):
        parts.append(pm.Flat("standard_coef", dims=dims["standard_coef"]) / scale)
    if scales:
        sd = scales.prior_sd(_scales(scales))
        sign = logit.design.signs[scales.terms]
        parts.append(sd * normal("standard_effect", 1.0, sign, dims["standard_effect"]))
        parts = [pt.concatenate(parts, axis=-1)[..., np.append(fixed, scales.terms).argsort()]]
    coef = parts[0] if logit.is_binary else logit.basis @ parts[0]
    return pm.Deterministic("coef", coef, dims=dims["coef"])


def _scales(scales: Scales) -> Tensor:
    parts = []
    if scales.n_smooth:
        parts.append(
            pm.LogNormal(
                "smooth_sd", np.log(SMOOTH_MEDIAN), scales.spread[~scales.is_group], dims="smooth"
            )
        )
    if scales.is_group.any():
        parts.append(pm.HalfNormal("group_sd", GROUP_SCALE, dims="group"))
    return pt.concatenate(parts)


def _users_coefficients(logit: Logit) -> Tensor:
    dims, declared = logit.dims()["coef"], pm.modelcontext(None).named_vars
    if (coef := logit.coef_prior("coef", dims=dims)) is declared.get("coef") and coef is not None:
        return coef
    if "coef" in declared or not hasattr(coef, "ndim"):
        raise ValueError("coef_prior must return the variable that it names 'coef'.")
    return pm.Deterministic("coef", coef, dims=dims)


@in_float64
def read_normal_prior(logit: Logit) -> tuple[Array, Array] | None:
    """Return the mean and the sd of a `coef_prior` that is one normal, as wide in every class."""
    with pm.Model(coords=logit.coords(), model=None) as model:
        found = constant_parameters(model, _users_coefficients(logit))
    if found is None or found[0] != "normal":
        return None
    (mean, sd), shape = found[1], (len(logit.classes), len(logit.design))[logit.is_binary :]
    rows = np.atleast_2d(sd)
    usable = mean.shape == shape and (rows == rows[0]).all() and np.isfinite(mean + sd).all()
    return (mean, rows[0]) if usable and (sd > 0).all() else None


def _products(design: Design, X: Matrix, coef: Tensor) -> Tensor:
    """Add the rows to the open model, and return their terms times the coefficients."""
    if sparse.issparse(X):
        product = matrix_product(design(X), pt.atleast_2d(coef).T)
        return product[:, 0] if coef.ndim == 1 else product
    if not design.is_mostly_indicators:
        return pm.Data("x", design(X), dims=("row", "term")) @ coef.T
    levelled = np.unique(design.column[design.level >= 0])
    coords = {
        "number_term": design.named(design.number_terms),
        "marked": design.schema.named(levelled),
    }
    pm.modelcontext(None).add_coords({dim: plain_labels(v) for dim, v in coords.items()})
    indicators = pm.Data("x_term", design.indicators(X), dims=("row", "marked"))
    padded = pt.concatenate([coef, 0 * coef[..., :1]], axis=-1)
    total = padded.T[indicators].sum(1)
    if len(design.number_terms):
        total += (
            pm.Data("x", design.numbers(X), dims=("row", "number_term"))
            @ coef.T[design.number_terms]
        )
    return total
