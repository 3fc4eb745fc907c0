"""A predictor on its way to a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bothways._regression.groups import GroupEffects
from bothways._regression.hyperprior import NARROWEST, ROWS_A_LINE, SMOOTH_MEDIAN, Hyperprior
from bothways._regression.predictor import Predictor
from bothways._regression.prior import Prior
from bothways._regression.smoothing import Likelihood, Smoothed, smooth
from bothways._regression.terms import Indicators, Intercept, Plain, Term, signs_of
from bothways._util.arrays import Array

INTERCEPT_SCALE = 3.0  # at the least
RATIO_SCALE = 100.0  # of a half normal, for a group sd in residual sd: about flat, as in REML
FEW_INDICATORS = 8  # more are always shrunken as the evidence asks
# While terms are chosen, scales are updated until that promises under so many nats for each. Many
# rows count as more scales: beside them a nat is little.
_NEGLIGIBLE, _MOST_UPDATES = 0.15, 10


@dataclass(frozen=True)
class Draft:
    """A point holds the likelihood's `n_own` parameters, and then the coefficients."""

    predictor: Predictor
    n_own: int
    point: Array
    scales: Array  # of those parameters, and then of each of the predictor's owners
    fixed: Array  # marks the scales that are not learnt
    unit: tuple[int, int] | None = None  # an output whose prior is relative, and to which

    @classmethod
    def empty(
        cls, n_outputs: int = 1, n_leading: int = 1, n_own: int = 0, own_scale: float = 1.0
    ) -> "Draft":
        predictor = Predictor(n_outputs, n_leading)
        return cls(predictor, n_own, np.zeros(n_own), np.array([own_scale]), np.ones(1, bool))

    def including(
        self,
        uses: Sequence[tuple[int, Term]],
        scales: Array | float,
        coef: Array | float = 0.0,
        *,
        fixed: bool = False,
    ) -> "Draft":
        """Add terms to some outputs."""
        old, size = self.predictor, sum(len(term) for _, term in uses)
        places, groups = [self.n_own + old.n_core] * size, [1 + len(old.uses)] * len(uses)
        return replace(
            self,
            predictor=old.using([*old.uses, *uses]),
            point=np.insert(self.point, places, coef),
            scales=np.insert(self.scales, groups, scales),
            fixed=np.insert(self.fixed, groups, fixed),
        )

    def with_intercepts(self, intercepts: tuple[Indicators, ...], *, is_coupled: bool) -> "Draft":
        """Give the leading outputs these random intercepts, in place of any that they have."""
        predictor = replace(self.predictor, intercepts=intercepts, is_coupled=is_coupled)
        more, n_kept = (0, len(intercepts) * predictor.n_leading), 1 + len(predictor.uses)
        point = self.point[: self.n_own + predictor.n_core]
        return replace(
            self,
            predictor=predictor,
            point=np.pad(point, (0, len(predictor) - predictor.n_core)),
            scales=np.pad(self.scales[:n_kept], more, constant_values=2 * SMOOTH_MEDIAN),
            fixed=np.pad(self.fixed[:n_kept], more),
        )

    @property
    def coef(self) -> Array:
        return self.point[self.n_own :]

    @cached_property
    def group(self) -> Array:
        return np.append(np.zeros(self.n_own, int), 1 + self.predictor.group)

    @property
    def prior(self) -> Prior:
        predictor, sd = self.predictor, self.scales[self.group]
        signs = signs_of(term for _, term in predictor.uses)
        around = self.n_own, len(predictor) - len(signs)
        prior = Prior(sd, sign=np.pad(signs, around) if signs.any() else 0)
        if self.unit is None:
            return prior
        output = np.append(np.full(self.n_own, -1), predictor.output)
        intercept = int(np.argmax(output == self.unit[1]))
        return replace(prior, relative=output == self.unit[0], log_unit=intercept)

    def smoothed(self, likelihood: Likelihood, least_line: float = 0) -> tuple["Draft", Smoothed]:
        """Learn the scales roughly. Those of the leading outputs' lines are at least as given."""
        hyperprior = self._hyperprior(likelihood.n_rows, least_line)
        n_learnt = max(np.count_nonzero(~self.fixed), np.sqrt(likelihood.n_rows) / 5)
        tolerance = _NEGLIGIBLE * n_learnt
        found = smooth(
            likelihood, self.prior, hyperprior, self.scales, self.point, tolerance, _MOST_UPDATES
        )
        return replace(self, point=found.point, scales=found.scales), found

    def _hyperprior(self, n_rows: float, least_line: float) -> Hyperprior:
        """The lines and indicators of one output are kin."""
        least, kin = np.full(len(self.scales), NARROWEST), np.zeros(len(self.scales), int)
        is_short = np.zeros(len(kin), bool)
        for g, (output, term) in enumerate(self.predictor.uses, start=1):
            if isinstance(term, Intercept):
                least[g] = INTERCEPT_SCALE
            elif isinstance(term, Plain):
                kin[g] = 1 + output
                is_short[g] = len(term) <= FEW_INDICATORS and output < self.predictor.n_leading
        least[is_short & (ROWS_A_LINE * np.bincount(kin)[kin] <= n_rows)] += least_line
        least, most = np.where(self.fixed, self.scales, [least, least + np.inf])
        is_group = [False, *(isinstance(term, GroupEffects) for _, term in self.predictor.owners)]
        is_group_sd = ~self.fixed & is_group
        return Hyperprior(self.group, least, most, kin, is_group_sd, n_rows, RATIO_SCALE)
