"""What all of a regression's rows show of censoring and exposure, which a sample might miss."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._data.censoring import EXACT, RIGHT, SIDES
from bothways._data.outcome import OutcomeSurvey
from bothways._data.rows import Batch, Rows
from bothways._link.fitting import MOST_ROWS, Study
from bothways._link.link import Link
from bothways._link.rates import exposures
from bothways._util.arrays import Array

_LATE = 0.99  # the quantile of y beyond which every row counts


class Seen(NamedTuple):
    """What is censored."""

    n_rows: Array  # of each side
    horizon: float  # the last follow-up, if any is censored on the right

    @property
    def n_censored(self) -> int:
        return int(self.n_rows.sum() - self.n_rows[EXACT])

    @classmethod
    def of(cls, survey: OutcomeSurvey, rows: Rows) -> "Seen":
        """Refuse the rows that no model of them could be fitted to."""
        count, tops = np.split(np.array(rows.sum(_sides)), [len(SIDES)], 1)
        count, n_censored = count.sum(0), int(np.delete(count, EXACT, 1).sum())
        if (j := survey.roles.exposure) is not None:
            if n_censored:
                raise ValueError(
                    "exposure and censored do not go together: a mean that stops at the last "
                    "follow-up is in proportion to nothing."
                )
            if survey.outcome.dates and survey.outcome.dates.form.has_calendar:
                raise ValueError("With an exposure, y must be a count or an amount, not a date.")
            rows.sum(partial(_check_exposed, j, str(survey.joined.named([j])[0])))
            if not tops.max():
                raise ValueError("y is 0 in every row, so there is no rate to learn.")
        if n_censored and not count[EXACT]:
            raise ValueError(
                "Every row is censored, and a fit needs some whose y was seen. censored is True "
                "where the event did not happen: the opposite of a survival table's status."
            )
        return cls(count, tops.max() if count[RIGHT] else np.inf)

    def margin(self, rows: Rows, study: Study) -> Study:
        """Return weighted rows in which no side is scarce, nor the longest follow-ups."""
        if study.is_whole or not self.n_censored:
            return study
        chance = np.minimum(MOST_ROWS / self.n_rows.clip(1), 1)
        thinned = partial(_thinned, chance, np.quantile(study.X[:, -1], _LATE))
        X, side, weight = map(np.concatenate, zip(*rows.sum(thinned), strict=True))
        return Study(X, weight / study.unit, np.ones(len(X)), study.unit, False, side=side)

    def within_follow_up(self, link: Link) -> Link:
        if self.horizon == np.inf:
            return link
        cells = replace(link.histogram.cells, horizon=self.horizon)  # type: ignore[type-var]
        return replace(link, histogram=replace(link.histogram, cells=cells))


def _sides(batch: Batch) -> list[list[float]]:
    """Count the rows of each side, and then give the largest y."""
    return [[*np.bincount(batch.y, minlength=len(SIDES)), batch.X[:, -1].max(initial=-np.inf)]]


def _thinned(by_side: Array, late: float, batch: Batch) -> list[Batch]:
    return [batch.thinned(np.where(batch.X[:, -1] > late, 1, by_side[batch.y]))]


def _check_exposed(j: int, name: str, batch: Batch) -> int:
    exposure, y = exposures(batch.X[:, j], name), batch.X[:, -1]
    if (y < 0).any():
        raise ValueError(f"With an exposure, y must not be negative; it holds {y.min():g}.")
    if y[exposure == 0].any():
        raise ValueError(f"The exposure, column {name!r}, is 0 in a row whose y is not.")
    return 0
