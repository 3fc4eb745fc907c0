"""The logistic regression inside a generative model whose log-odds are linear."""

from dataclasses import replace

import numpy as np

from bothways._core.distribution import Predictive
from bothways._core.product import PredictiveProduct
from bothways._data.schema import Schema
from bothways._generative.network import Network
from bothways._logistic.design import Design
from bothways._util.arrays import Array, offsets
from bothways._util.messages import listed
from bothways._util.scores import softmax


def linear_scores(
    network: Network, distribution: Predictive, schema: Schema
) -> tuple[Design, Array, Array]:
    """Return a design, with the coefficients (classes, terms) and intercepts of the scores."""
    widths = np.maximum(schema.sizes, 1)
    starts = offsets(widths)
    coefficients, mean = np.zeros((2, len(network.labels), widths.sum()))
    if not isinstance(distribution, PredictiveProduct):
        raise ValueError(
            "The log-odds are not linear in an average over sampled parameters. "
            "Fit with inference='map'."
        )
    forms = {}
    for factor in (*network.features, network.classes):
        if (form := distribution.parts[factor].linear()) is None:
            raise ValueError(
                f"The log-odds are not linear in column {listed(factor.columns.names)} under "
                f"{factor.family!r}. They are under Bernoulli and categorical families, and, "
                "after a MAP fit, under multinomial ones and Gaussians with a shared covariance."
            )
        index = factor.columns.index
        features = np.arange(widths[index].sum()) + (starts[index] - offsets(widths[index])).repeat(
            widths[index]
        )
        coefficients[:, features], mean[:, features] = form.coefficients, form.feature_mean
        forms[factor] = form
    if (certain := ~np.isfinite(coefficients).all(0)).any():
        columns = np.unique(np.arange(len(widths)).repeat(widths)[certain])
        raise ValueError(
            f"Column {listed(schema.named(columns))} has a probability of zero, so its "
            "coefficient would be infinite. Use alpha above 0."
        )

    # Two levels make one term: the first level's score moves into the intercept.
    first = starts[schema.sizes == 2]
    intercept = np.sum([form.intercept for form in forms.values()], axis=0) + coefficients[
        :, first
    ].sum(1)
    coefficients[:, first + 1] -= coefficients[:, first]
    design = Design.lay_out(schema)
    terms = starts[design.column] + np.maximum(design.level, 0)
    term_mean = softmax(forms[network.classes].intercept, axis=0) @ mean[:, terms]
    return replace(design, mean=term_mean), coefficients[:, terms], intercept
