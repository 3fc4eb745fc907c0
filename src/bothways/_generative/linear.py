"""The logistic regression inside a generative model whose log-odds are linear."""

from dataclasses import replace

import numpy as np

from bothways._arrays import Array
from bothways._data.schema import Schema
from bothways._generative.mixture import Product
from bothways._generative.network import Network
from bothways._logistic.design import Design
from bothways._messages import listed
from bothways._scores import softmax
from bothways.families._distribution import Distribution


def linear_scores(
    network: Network, distribution: Distribution, schema: Schema
) -> tuple[Design, Array, Array]:
    """Return a design, with the coefficients (classes, terms) and intercepts of the scores."""
    widths = np.maximum(schema.sizes, 1)
    starts = widths.cumsum() - widths
    coefficients, mean = np.zeros((2, len(network.classes), widths.sum()))
    parts = distribution.parts if isinstance(distribution, Product) else None
    forms = []
    for i, block in enumerate(network.blocks):
        if parts is None or (form := parts[i][1].linear()) is None:
            block = block if i else network.family_blocks[0]
            raise ValueError(
                f"The log-odds are not linear in column {listed(block.columns.names)} under "
                f"{block.family!r}. They are under Bernoulli and categorical families, and, "
                "after a MAP fit, under multinomial ones and Gaussians with a shared covariance."
            )
        index = block.columns.index
        features = np.arange(widths[index].sum()) + (
            starts[index] - widths[index].cumsum() + widths[index]
        ).repeat(widths[index])
        coefficients[:, features], mean[:, features] = form.coefficients, form.feature_mean
        forms.append(form)
    if (certain := ~np.isfinite(coefficients).all(0)).any():
        columns = np.unique(np.arange(len(widths)).repeat(widths)[certain])
        raise ValueError(
            f"Column {listed(schema.named(columns))} has a probability of zero, so its "
            "coefficient would be infinite. Use alpha above 0."
        )

    # Two levels make one term: the first level's score moves into the intercept.
    first = starts[schema.sizes == 2]
    intercept = np.sum([form.intercept for form in forms], axis=0) + coefficients[:, first].sum(1)
    coefficients[:, first + 1] -= coefficients[:, first]
    design = Design.lay_out(schema)
    terms = starts[design.column] + np.maximum(design.level, 0)
    term_mean = softmax(forms[0].intercept, axis=0) @ mean[:, terms]
    return replace(design, mean=term_mean), coefficients[:, terms], intercept
