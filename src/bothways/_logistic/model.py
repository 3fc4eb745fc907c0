"""The constants of a logistic regression, and the standardised coordinates that it is fitted in."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import helmert

from bothways._inference.draws import Draws
from bothways._logistic.design import Design
from bothways._util.arrays import Array, Coords, Params
from bothways._util.records import record
from bothways._util.scores import softmax

STANDARD = ("standard_coef",)  # variables that exist for the sake of samplers


@record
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
    class_weight: Array | None = None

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
