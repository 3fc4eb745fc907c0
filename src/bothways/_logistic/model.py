"""The constants of a logistic regression, and the standardised coordinates that it is fitted in."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import helmert

from bothways._inference.draws import Draws
from bothways._logistic.design import Design
from bothways._logistic.scales import Scales
from bothways._util.arrays import Array, Coords, Dims, Params
from bothways._util.messages import plain_labels
from bothways._util.records import record
from bothways._util.scores import softmax

_MANY_LEVELS = 64
STANDARD = ("standard_coef", "standard_effect")  # variables that exist for the sake of samplers


@record
class Logit:
    """P(y | x) = softmax(intercept + coef x), with normal priors on the coefficients.

    The likelihood sees only differences between classes, so engines work on a point
    (contrasts, terms + 1): standardised coefficients, then the log-odds at the column means.
    """

    design: Design
    classes: tuple[Hashable, ...]
    alpha: float
    fit_intercept: bool
    coef_prior: Any = None
    class_weight: Array | None = None
    normal: tuple[Array, Array] | None = None  # mean and sd, where `coef_prior` is one
    units: Array | None = None  # of the plain terms, in which `alpha` holds; by default the user's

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
    def scales(self) -> Scales | None:
        """The scales that are learnt, if any."""
        return Scales(self.design) if self.design.smoothed or self.design.groups else None

    @property
    def is_flat(self) -> bool:
        return self.alpha == 0 and self.normal is None

    @cached_property
    def many_levels(self) -> list[Array]:
        """The terms of each column that has many levels and a learnt scale, the largest first."""
        sizes, learnt = self.design.schema.sizes, (*self.design.smoothed, *self.design.groups)
        columns = sorted((j for j in learnt if sizes[j] > _MANY_LEVELS), key=lambda j: -sizes[j])
        return [np.flatnonzero(self.design.column == j) for j in columns]

    @cached_property
    def centre(self) -> Array:
        centre = self.design.mean * self.fit_intercept
        for terms in self.many_levels:  # which must stay sparse
            centre[terms] = 0
        return centre

    @cached_property
    def unit(self) -> Array:
        """The step of each term for which `alpha` is the prior precision of the coefficient."""
        plain = np.empty(0) if self.units is None else self.units
        return np.append(plain, np.ones(len(self.design) - len(plain)))

    def precision(self, scales: Array | None = None) -> Array:
        """Return the prior precision of each coefficient, by default at scales of 1."""
        precision = self.alpha * self.unit**2 if self.normal is None else self.normal[1] ** -2.0
        if self.scales:
            sd = self.scales.unit if scales is None else self.scales.prior_sd(scales)
            precision[self.scales.terms] = sd**-2
        return precision

    @cached_property
    def scale(self) -> Array:
        """A unit for each term in which its coefficient has about the same scale as any other."""
        design = self.design
        square = design.variance + (design.mean - self.centre) ** 2
        scale = np.sqrt(square + 4 * self.precision() / (design.total_weight or 1))
        return np.where(scale > 0, scale, 1)

    def point_precision(self, scales: Array | None = None) -> Array:
        """Return the prior precision along a point's last axis; the intercept has none."""
        return np.append(self.precision(scales) / self.scale**2, 0)[: self.shape[1]]

    @property
    def point_sign(self) -> Array | int:
        """The sign that each entry of a point must have, or 0."""
        signs = self.design.signs
        return np.append(signs, 0)[: self.shape[1]] if signs.any() else 0

    @cached_property
    def point_mean(self) -> Array:
        mean = np.zeros(self.shape)
        if self.normal is not None:
            by_contrast = self.normal[0] if self.is_binary else self.basis.T @ self.normal[0]
            mean[:, : len(self.design)] = by_contrast * self.scale
        return mean

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.classes) - 1, len(self.design) + self.fit_intercept

    @property
    def class_dims(self) -> tuple[str, ...]:
        return () if self.is_binary else ("class",)

    def coords(self) -> Coords:
        contrasts = list(range(len(self.classes) - 1))
        coords: Coords = {"class": list(self.classes), "contrast": contrasts}
        named = {"term": self.design.named()} | (self.scales.coords() if self.scales else {})
        return coords | {dim: plain_labels(labels) for dim, labels in named.items()}

    def dims(self) -> Dims:
        """Name the dimensions of every variable that the graph may have."""
        contrast = () if self.is_binary else ("contrast",)
        return {
            "coef": (*self.class_dims, "term"),
            "standard_coef": (*contrast, "fixed_term" if self.scales else "term"),
            "standard_effect": (*contrast, "effect"),
            "intercept": self.class_dims,
            "probability_at_mean": self.class_dims,
            "smooth_sd": ("smooth",),
            "group_sd": ("group",),
        }

    def labelled(
        self,
        points: Array,
        scales: Array | None = None,
        chains: int = 1,
        stats: Params | None = None,
    ) -> Draws:
        """Turn points (draws, contrasts, terms + 1) into the graph's public variables."""
        shown: Any = 1 if self.is_binary else slice(None)
        coef = points[..., : len(self.design)] / self.scale
        values = {"coef": coef[:, 0] if self.is_binary else self.basis @ coef}
        if self.fit_intercept:
            at_centre = points[..., -1] @ self.basis.T
            values["intercept"] = at_centre[:, shown] - values["coef"] @ self.centre
            values["probability_at_mean"] = softmax(at_centre, axis=-1)[:, shown]
        if self.scales and scales is not None:
            values |= self.scales.named(scales)
        values = {name: np.ascontiguousarray(value) for name, value in values.items()}
        # Naming a hundred thousand terms takes longer than some fits: the state does it late.
        return Draws(values, self.dims(), {}, chains, stats or {})

    def standardised(self, values: Params) -> Params:
        """Return the values of the graph's `standard_` variables."""
        if self.coef_prior is not None:
            return {}
        coef = values["coef"] if self.is_binary else self.basis.T @ values["coef"]
        if not (scales := self.scales):
            return {"standard_coef": coef * self.scale}
        sd = scales.prior_sd(scales.joined(values))
        effect = coef[..., scales.terms] / (sd if self.is_binary else sd[:, None])
        fixed = coef[..., scales.of_term < 0] * self.scale[scales.of_term < 0]
        return {"standard_effect": effect} | ({"standard_coef": fixed} if fixed.size else {})
