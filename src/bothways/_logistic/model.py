"""Logistic regression as a PyMC graph, and the standardised coordinates that it is fitted in."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import helmert

from bothways._arrays import Array, Params
from bothways._data.rows import Batch
from bothways._inference.draws import Coords, Draws
from bothways._lazy import pm, pt
from bothways._logistic.design import Design
from bothways._records import record
from bothways._scores import softmax
from bothways._symbolic import Tensor, matrix_product, observe


@record("logit")
class Logit:
    """P(y | x) = softmax(intercept + coef x), with coefficients N(0, 1 / alpha).

    The likelihood sees only differences between classes, so engines work on a point
    (contrasts, terms + 1): standardised coefficients, then the log-odds at the column means.
    """

    design: Design
    classes: tuple[Hashable, ...]
    alpha: float
    fit_intercept: bool
    coef_prior: Any = None

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @cached_property
    def basis(self) -> Array:
        """Class scores of each contrast (classes, contrasts).

        For more than two classes they are orthonormal and sum to zero, which leaves the prior
        of every difference between classes as it is under independent coefficients.
        """
        return np.array([[0.0], [1.0]]) if self.is_binary else helmert(len(self.classes)).T

    @cached_property
    def centre(self) -> Array:
        return self.design.mean * self.fit_intercept

    @cached_property
    def scale(self) -> Array:
        """A unit for each term in which its coefficient has about the same width as any other."""
        design = self.design
        square = design.variance + (design.mean - self.centre) ** 2
        scale = np.sqrt(square + 4 * self.alpha / design.total_weight)
        return np.where(scale > 0, scale, 1)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.classes) - 1, len(self.design) + self.fit_intercept

    @property
    def class_dims(self) -> tuple[str, ...]:
        return () if self.is_binary else ("class",)

    def coords(self) -> Coords:
        contrasts = list(range(len(self.classes) - 1))
        return {"class": list(self.classes), "term": self.design.named(), "contrast": contrasts}

    def declare(self) -> tuple[Any, Tensor, Tensor]:
        """Return a model of the priors, its coefficients, and its scores at the centre."""
        dims = (*self.class_dims, "term")
        with pm.Model(coords=self.coords(), model=None) as model:
            if self.coef_prior is None:
                coef = pm.Deterministic("coef", self._normal_coefficients(), dims=dims)
            elif (coef := self.coef_prior("coef", dims=dims)) is not model.named_vars.get("coef"):
                name = "coef" if "coef" not in model.named_vars else None
                if name is None or not hasattr(coef, "ndim"):
                    raise ValueError("coef_prior must return the variable that it names 'coef'.")
                coef = pm.Deterministic(name, coef, dims=dims)

            # A uniform prior on probabilities is proper, yet leaves the intercept's mode free.
            if not self.fit_intercept:
                return model, coef, pt.zeros(coef.shape[:-1])
            if self.is_binary:
                at_centre = pm.math.logit(pm.Beta("probability_at_mean", 1, 1))
            else:
                flat = np.ones(len(self.classes))
                at_centre = pt.log(pm.Dirichlet("probability_at_mean", flat, dims="class"))
                at_centre -= at_centre.mean()
            pm.Deterministic("intercept", at_centre - coef @ self.centre, dims=self.class_dims)
        return model, coef, at_centre

    def _normal_coefficients(self) -> Tensor:
        dims = ("term",) if self.is_binary else ("contrast", "term")
        if self.alpha:
            standard = pm.Normal("standard_coef", 0, self.scale / np.sqrt(self.alpha), dims=dims)
        else:
            standard = pm.Flat("standard_coef", dims=dims)
        return (standard if self.is_binary else self.basis @ standard) / self.scale

    def build_graph(self, batch: Batch) -> Any:
        """Return the model with y observed."""
        model, coef, at_centre = self.declare()
        terms = self.design.whole(batch.X)
        with model:
            model.add_coord("row", np.arange(len(batch.y)))
            if sparse.issparse(terms):
                product = matrix_product(terms, pt.atleast_2d(coef).T)
                scores = (product[:, 0] if self.is_binary else product) - coef @ self.centre
            else:
                scores = (pm.Data("x", terms, dims=("row", "term")) - self.centre) @ coef.T
            likelihood = pm.Bernoulli if self.is_binary else pm.Categorical
            inputs = [scores + at_centre]
            observe(
                "y", lambda s: likelihood.dist(logit_p=s), inputs, batch.y, ("row",), batch.weight
            )
        return model

    def labelled(self, points: Array, chains: int = 1, stats: Params | None = None) -> Draws:
        """Turn points (draws, contrasts, terms + 1) into the graph's variables."""
        own: Any = 1 if self.is_binary else slice(None)
        standard = points[..., : len(self.design)]
        coef = (self.basis @ standard / self.scale)[:, own]
        values = {"coef": coef, "standard_coef": standard[:, 0] if self.is_binary else standard}
        if self.fit_intercept:
            at_centre = points[..., -1] @ self.basis.T
            values["intercept"] = at_centre[:, own] - coef @ self.centre
            values["probability_at_mean"] = softmax(at_centre, axis=-1)[:, own]
        dims = {
            "coef": (*self.class_dims, "term"),
            "standard_coef": ("term",) if self.is_binary else ("contrast", "term"),
            "intercept": self.class_dims,
            "probability_at_mean": self.class_dims,
        }
        values = {name: np.ascontiguousarray(value) for name, value in values.items()}
        # Naming a hundred thousand terms takes longer than some fits: the state does it late.
        return Draws(values, dims, {}, chains, stats or {})
