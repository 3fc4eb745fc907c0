"""Robust regressions of each number on the rest of its row, and on its group's other rows.

A flexible model learns an error that some rows share. A line cannot, so it goes first.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from bothways._checks.cells.tails import Prior, tail_chances
from bothways._data.groups import Nesting
from bothways._regression.least_squares import HUBER
from bothways._util.arrays import Array

_FEWEST_ROWS, _ROWS_A_TERM, _MOST_TERMS, _MOST_LEVELS = 15, 6, 60, 30
_PASSES, _STEPS = 4, 3  # over the columns, after one without terms; and of a robust fit
_FALSE_SHARE = 0.2  # of the cells that are set aside
_NORMAL, _WRONG_COLUMNS = 0.9, 2  # a column's prior chance; and those expected to hold errors
_MOST_WRONG = 0.05  # of the rows
_TIGHTEST = 0.005  # of a column's spread: a closer relation is a formula, and no line
_RIDGE, _CLIP, _LARGEST = 1e-7, 3, 1e60


class Judged(NamedTuple):
    """Each cell's p-value, the size of its residual, and the value that is expected of it."""

    p: Array
    size: Array
    expected: Array


class _Terms(NamedTuple):
    """Standardised terms (rows, terms), the column of each, and the rows that lack its cell."""

    values: Array
    column: Array
    lacking: Array

    def without(self, j: int) -> "_Terms":
        return _Terms(*(each[..., self.column != j] for each in self))


class _Column(NamedTuple):
    """A number that is judged in some `rows`: as it is or, with a knee, about as its log."""

    cells: Array
    rows: Array
    step: float
    knees: tuple[float, ...]

    @classmethod
    def of(cls, cells: Array) -> "_Column":
        """Leave out a heap of most rows, where the others have a spread of their own."""
        values, count = np.unique(cells[rows := ~np.isnan(cells)], return_counts=True)
        if len(values) < 3:
            return cls(cells, rows & False, 0, (0,))
        if len(values) >= _FEWEST_ROWS and 2 * count.max() > count.sum():
            rows &= cells != values[count.argmax()]
        low, middle, high = np.quantile(cells[rows], [0.1, 0.5, 0.9])
        step = float(np.quantile(np.diff(values), 0.1))
        is_skewed = low >= 0 and high - middle > 1.2 * (middle - low) and high > 2 * low
        return cls(cells, rows, step, (0, max(low / 100, step)) if is_skewed else (0,))

    def judged(
        self, terms: _Terms, companions: Array, is_sound: Array, is_telling: Array, prior: Prior
    ) -> tuple[Judged, float]:
        """Fit the sound rows on the likelier scale, and learn the tails from the telling ones.

        `companions` holds their number, and then what they show.
        """
        rows, fits = self.rows & ~np.isnan(companions).any(0), []
        found = Judged(*np.full((3, len(rows)), np.nan))
        if (used := rows & is_sound).sum() < _FEWEST_ROWS:
            return found, prior.normal
        for knee in self.knees:
            y, of_group = _bent(self.cells, knee), _standardised(_bent(companions[1:], knee).T)
            gain = np.abs(_standardised(y[used, None])[:, 0] @ terms.values[used])
            best = (-gain).argsort(stable=True)[: min(used.sum() // _ROWS_A_TERM, _MOST_TERMS)]
            design = np.column_stack([np.ones(len(y)), of_group, terms.values[:, best]])
            coef, residual = _huber(design, y, used)
            step = self.step / (np.hypot(self.cells, knee) if knee else np.ones(len(y)))
            misfit = np.log(np.quantile(np.hypot(residual, step / 4)[used], 0.8) / step[used])
            lacks = np.sqrt(terms.lacking[:, best] @ coef[len(coef) - len(best) :] ** 2)
            fits.append((misfit.mean(), knee, design @ coef, residual, step, lacks))
        _, knee, fitted, residual, step, lacks = min(fits, key=lambda fit: fit[0])
        spread = np.subtract(*np.quantile(fitted[used], [0.9, 0.1]))
        scale = _scale(residual, used, [pd.Series(fitted).rank(), lacks, 1 / companions[0]])
        z = residual / (scale := np.hypot(scale, np.maximum(step / 4, _TIGHTEST * spread)))
        # A value stands for any in its step, or each of a few values would seem a clump of errors.
        dithered = z + step / scale * np.random.default_rng(0).uniform(-0.5, 0.5, len(z))
        z, dithered = np.array([z, dithered]) - np.median(dithered[used])
        telling = rows & (is_telling | (np.sum(rows & is_telling) < 2 * _FEWEST_ROWS))
        found.p[rows], normal = tail_chances(dithered[telling], z[rows], prior)
        found.size[rows] = np.abs(z[rows])
        expected = np.sinh(fitted.clip(-99, 99)) * knee if knee else fitted
        return found._replace(expected=expected), normal


def judge_numbers(X: Array, sizes: Array, judged: list[int], nesting: Nesting | None) -> Judged:
    """Judge some columns of rows that lie group by group. Other cells get NaN.

    Odd cells are set aside, one of a row and of a group at a time, and their expected values stand
    in for them, so that an error does not make its neighbours look wrong.
    """
    X = X.clip(-_LARGEST, _LARGEST)
    columns = {j: _Column.of(X[:, j]) for j in np.flatnonzero(sizes == 0).tolist()}
    found, aside = np.full((3, *X.shape), np.nan), np.zeros(X.shape, bool)
    terms, every = _Terms(X[:, :0], np.empty(0), X[:, :0]), np.ones(len(X), bool)
    normal, one_each = np.full(len(judged), _NORMAL), every
    if nesting:  # whose rows share any oddness of their subject
        lots = np.random.default_rng(0).random(len(X))
        one_each = lots == nesting.ends(-2, lots)[0][nesting.codes(-2)]
    for done in range(_PASSES + 1):
        # Where the other columns have long tails, this one's are likelier to be its own.
        normals = (normal.sum() - normal + _NORMAL) / len(judged)
        for k, j in enumerate(judged):
            prior = Prior(
                min(normals[k], _NORMAL),
                min(_WRONG_COLUMNS / len(judged), 0.5),
                _MOST_WRONG * len(X),
            )
            others, is_sound = terms.without(j), ~aside.any(1)
            alone, belief = columns[j].judged(others, 1.0 * every[None], is_sound, one_each, prior)
            found[..., j], normal[k] = alone, belief if done else _NORMAL
            if nesting and done:
                companions = _companions(np.where(aside[:, j], np.nan, X[:, j]), nesting)
                within = columns[j].judged(others, companions, is_sound, every, prior)[0]
                found[..., j] = _either(alone, within)
        aside = _set_aside(Judged(*found), aside, nesting if done else None)
        terms = _terms(X, aside, found[2], sizes, columns, nesting)
    return Judged(*found)


def _either(alone: Judged, within: Judged) -> Judged:
    """A value may be odd for its subject, or be a subject's and odd for anyone."""
    has_both = ~np.isnan(within.p)
    p = np.where(has_both, 2 / (1 / alone.p + 1 / within.p), alone.p)
    is_own = has_both & (within.size > 1) | (within.p <= alone.p)
    return Judged(p, np.fmax(alone.size, within.size), np.where(is_own, within[2], alone[2]))


def are_odd(p: Array) -> Array:
    """Mark the least p-values, as Benjamini and Hochberg do."""
    marks = np.zeros(p.shape, bool)
    if (seen := ~np.isnan(p)).any():
        marks[seen] = false_discovery_control(p[seen].clip(0, 1)) < _FALSE_SHARE
    return marks


def _set_aside(found: Judged, aside: Array, nesting: Nesting | None) -> Array:
    is_odd = are_odd(found.p)
    # The rest of a row whose cell comes back was judged by a wrong stand-in.
    size = np.where(is_odd & ~aside & ~(aside & ~is_odd).any(1, keepdims=True), found.size, 0)
    is_worst = (size > 0) & (size == size.max(1, keepdims=True))
    if nesting:
        is_worst &= size == nesting.ends(-2, size)[1][nesting.codes(-2)]
    return is_worst | (aside & is_odd)


def _terms(
    X: Array,
    aside: Array,
    expected: Array,
    sizes: Array,
    columns: dict[int, _Column],
    nesting: Nesting | None,
) -> _Terms:
    lacking, terms = aside | np.isnan(X), list[tuple[int, Array]]()
    for j, cells in enumerate(np.where(lacking, expected, X).T):
        if sizes[j]:
            count = pd.Series(cells).value_counts().sort_index().nlargest(_MOST_LEVELS)
            own = [1.0 * (cells == level) for level in count.index[count >= _ROWS_A_TERM]]
            lacking[:, j] = np.sum(own, 0) == 0
        else:
            own = [_bent(cells, knee) for knee in columns[j].knees]
            own += [nesting.deviations(values) for values in own] if nesting else []
        terms += [(j, values) for values in own]
    column = np.array([j for j, _ in terms], int)
    values = np.reshape([values for _, values in terms], (-1, len(X))).T
    return _Terms(_standardised(values), column, lacking[:, column])


def _bent(cells: Array, knee: float) -> Array:
    return np.arcsinh(cells / knee) if knee else cells


def _standardised(terms: Array) -> Array:
    is_known = np.isfinite(terms)
    terms, count = np.where(is_known, terms, 0), is_known.sum(0).clip(1)
    centred = (terms - terms.sum(0) / count) * is_known
    sd = np.sqrt(np.square(centred).sum(0) / count)
    return centred / np.where(sd > 0, sd, np.inf)


def _companions(cells: Array, nesting: Nesting) -> Array:
    """Return the number and the mean of a row's companions, and any rows before and after it."""
    codes, seen, own = nesting.codes(-2), ~np.isnan(cells), np.nan_to_num(cells)
    count = nesting.sums(-2, seen)[codes] - seen
    count[count == 0] = np.nan
    found = [count, mean := (nesting.sums(-2, own)[codes] - own) / count]
    if nesting.follows.any():
        backwards = Nesting(nesting.is_head, np.append(nesting.follows[1:], False)[::-1])
        near = np.array([nesting.last_seen(cells), backwards.last_seen(cells[::-1])[::-1]])
        near = np.where(np.isnan(near), near[::-1], near)
        found += [*np.where(np.isnan(near), mean, near)]
    return np.array(found)


def _huber(design: Array, y: Array, used: Array) -> tuple[Array, Array]:
    """Return the coefficients, and residuals that have one variance, in the fit or out of it."""
    weight, ridge = 1.0 * used, _RIDGE * np.eye(design.shape[1])
    y = np.nan_to_num(y - (centre := np.median(y[used])))
    residual = y
    for _ in range(_STEPS):
        reach = HUBER * np.quantile(np.abs(residual[used]), 0.68) + 1e-300
        weight = used * reach / np.maximum(np.abs(residual), reach)
        inverse = np.linalg.inv((design.T * weight) @ design + ridge * weight.sum())
        residual = y - design @ (coef := inverse @ ((weight * y) @ design))
    leverage = ((design @ inverse) * design).sum(1)
    left_out = 1 / (1 - leverage * weight).clip(1e-3)
    coef[0] += centre
    return coef, residual * left_out / np.sqrt(1 + leverage * left_out)


def _scale(residual: Array, used: Array, terms: list[Array]) -> Array:
    """Regress the residuals' sizes on some terms, as far as those clearly bear on them.

    All but the first can only widen them.
    """
    size = np.abs(residual[used])
    if not (usual := size.clip(max=_CLIP * np.quantile(size, 0.8)).mean()):
        return np.zeros(len(residual))
    design, log_scale = _standardised(np.column_stack(terms)).clip(-4, 4), np.zeros(len(residual))
    for _ in range(_STEPS):
        ratio = (size / usual / np.exp(log_scale[used])).clip(max=2 * _CLIP)
        move = np.linalg.lstsq(design[used] - design[used].mean(0), ratio - 1, 0.1)[0]
        move[1:] = move[1:].clip(0)
        move *= (1 - 4 * ratio.var() / (len(size) * move**2 + 1e-99)).clip(0)
        log_scale, usual = log_scale + (design @ move).clip(-1, 1), usual * ratio.mean()
    return usual * np.exp(log_scale)
