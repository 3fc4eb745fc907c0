"""Measures of a copy, each beside what a second real sample would score."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from bothways._checks.margins import CHANCE
from bothways._util.arrays import Array, equal_rows

_FAR = stats.norm.isf(CHANCE)
_REGRESSIONS, _REPLICATES, _FEWEST_WHOLE = 400, 1000, 50
_SURE = 4.5  # standard errors, from which a slope owes nothing to having been picked
_MOST_DETECTED, _MOST_PLACED = 5000, 2000


class Measure(NamedTuple):
    """A `value`, the `usual` one, and the `limit` past which it is a fault, on either side."""

    value: float
    usual: float
    limit: float

    @classmethod
    def beyond(cls, value: float, usual: float, sd: float, notable: float) -> "Measure":
        """Set the limit beyond chance, and far enough to matter."""
        return cls(float(value), float(usual), float(usual + max(_FAR * sd, notable)))

    @property
    def verdict(self) -> str:
        return "FAILS" if self.fails else "ok" if 0 < self.limit < 1 else "unsure"

    @property
    def fails(self) -> bool:
        return bool((self.value - self.limit) * (self.limit - self.usual) > 0)


def slopes(real: Array, copy: Array, sizes: Array) -> Measure:
    """Return the share of clear adjusted slopes that the copy puts in the real 95% interval.

    A random column is regressed on up to three others. One of levels marks its commonest.
    """
    real, copy = (np.where((sizes > 0) & ~np.isnan(t), t == 0, t) for t in (real, copy))
    low, high = np.nanquantile(real, [0.01, 0.99], 0)
    varying, rng = np.flatnonzero(low < high), np.random.default_rng(0)
    real, copy = (
        (t.clip(low, high) - low) / np.where(low < high, high - low, 1) for t in (real, copy)
    )
    errors, luck, pulls, n_rows = list[float](), list[float](), list[Array](), len(real)
    for _ in range(_REGRESSIONS if len(varying) > 1 else 0):
        columns = rng.choice(varying, min(len(varying), 4), replace=False)
        (ours, whole), (theirs, _) = (_whole_rows(t[:, columns]) for t in (real, copy))
        if len(ours) < _FEWEST_WHOLE or not ours[:, :-1].std(0).all():
            continue
        if np.linalg.cond(np.corrcoef(ours[:, :-1].T)) > 1e3:
            continue
        slope = (solver := np.linalg.pinv(ours[:, 1:])) @ ours[:, 0]
        pull = np.zeros((len(slope), n_rows), np.float32)  # of each row on each slope
        pull[:, whole] = solver * (ours[:, 0] - ours[:, 1:] @ slope)
        se, copied = np.linalg.norm(pull, axis=1), np.linalg.lstsq(theirs[:, 1:], theirs[:, 0])[0]
        for k in np.flatnonzero(np.abs(slope[:-1]) > 3 * se[:-1]):
            errors.append((copied[k] - slope[k]) / se[k])
            luck.append(max(_SURE - abs(slope[k]) / se[k], 0))
            pulls.append(np.sign(slope[k]) * pull[k] / se[k])
    if not errors:
        return Measure(np.nan, np.nan, np.nan)
    # The slopes of two real samples differ as the rows' pulls do under random signs.
    noise = np.array(pulls) @ rng.standard_normal((n_rows, _REPLICATES), np.float32)
    noise *= np.sqrt(1 + n_rows / len(copy))
    usual = np.mean(np.abs(noise) < 1.96)
    # Few rows understate their errors, and a slope that is barely clear may be so by luck.
    noise = noise * np.sqrt(1 + _FEWEST_WHOLE / min(n_rows, len(copy))) + np.array(luck)[:, None]
    limit = min((np.abs(noise) < 1.96).mean(0).min(), usual - 0.05)
    return Measure(float(np.mean(np.abs(errors) < 1.96)), float(usual), float(limit))


def _whole_rows(cells: Array) -> tuple[Array, Array]:
    whole = ~np.isnan(cells).any(1)
    return np.column_stack([cells[whole], np.ones(whole.sum())]), whole


def detection(real: Array, copy: Array) -> Measure:
    """Return the AUC of boosted trees that tell as many rows of each apart."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import cross_val_score

    n = min(len(real), len(copy), _MOST_DETECTED)
    rows, judge = np.vstack([real[:n], copy[:n]]), HistGradientBoostingClassifier(random_state=0)
    rows = np.where(np.isnan(rows), np.fmin.reduce(rows, initial=0) - 1, rows)
    auc = cross_val_score(judge, rows, np.arange(2).repeat(n), cv=3, scoring="roc_auc").mean()
    return Measure.beyond(auc, 0.5, 1.4 / np.sqrt(6 * n), 0.1)  # folds share their training rows


def copies(real: Array, copy: Array, held_out: Array | None = None) -> Measure:
    """Return the share of rows that equal a real one, less that of other real rows."""
    tables = [real, copy, *([] if held_out is None else [held_out])]
    same = equal_rows(np.vstack(tables))[1]
    own, made, *other = np.split(same, np.cumsum([*map(len, tables[:-1])]))
    count = np.bincount(own, minlength=len(same))
    by_chance = count[other[0]] > 0 if other else count[own] > 1
    share = (by_chance.sum() + np.sum(count[made] > 0) + 1) / (len(by_chance) + len(made) + 2)
    variance = 2 * share * (1 - share) * (1 / len(made) + 1 / len(by_chance))
    return Measure.beyond(np.mean(count[made] > 0) - by_chance.mean(), 0, np.sqrt(variance), 0.01)


def nearer(real: Array, copy: Array, held_out: Array | None = None) -> Measure:
    """Return the share of rows that lie nearer to a real row than to any of as many held out.

    Without those, return the chance that a row lies nearer to a real one than real ones do.
    """
    from sklearn.neighbors import NearestNeighbors

    ordered = np.sort(np.vstack([real, copy]), 0).T  # by both, so that neither is evenly spaced

    def ranks(rows: Array) -> Array:
        places = [known.searchsorted(cells) for known, cells in zip(ordered, rows.T, strict=True)]
        return np.where(np.isnan(rows), -0.5, np.transpose(places) / ordered.shape[1])

    def distance(rows: Array, among: Array, k: int = 1) -> Array:
        search = NearestNeighbors(n_neighbors=k, metric="cityblock").fit(ranks(among))
        return search.kneighbors(ranks(rows[:_MOST_PLACED]))[0][:, -1].round(9)

    n = len(real) if held_out is None else min(len(real), len(held_out))
    own = distance(copy, real[:n])
    other = distance(real, real, 2)[:, None] if held_out is None else distance(copy, held_out[:n])
    return Measure.beyond(
        np.mean(np.sign(other - own) + 1) / 2, 0.5, 0.5 * np.sqrt(1 / len(own) + 1 / n), 0.05
    )
