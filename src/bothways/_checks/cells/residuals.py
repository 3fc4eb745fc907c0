"""Robust regressions of each number on the rest of its row, and on its group's other rows.

A flexible model learns an error that some rows share. A line cannot, so it goes first.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from bothways._checks.cells.tails import tail_chances
from bothways._data.groups import Nesting
from bothways._regression.least_squares import HUBER
from bothways._util.arrays import Array

_FEWEST_ROWS, _ROWS_A_TERM, _MOST_TERMS, _MOST_LEVELS = 15, 6, 60, 30
_PASSES, _STEPS = 4, 3  # over the columns, after one without terms; and of Huber's weights
_FALSE_SHARE = 0.2  # of the cells that are set aside
_RIDGE, _CLIP = 1e-7, 3


class Column(NamedTuple):
    """A number that is judged in some `rows`, as it is or, with a `knee`, about as its log."""

    rows: Array
    step: float
    knees: tuple[float, ...]

    @classmethod
    def of(cls, cells: Array) -> "Column":
        """Leave out a heap of most rows, where the others have a spread of their own."""
        values, count = np.unique(cells[rows := ~np.isnan(cells)], return_counts=True)
        if len(values) < 3:
            return cls(rows & False, 0, ())
        if len(values) >= _FEWEST_ROWS and 2 * count.max() > count.sum():
            rows &= cells != values[count.argmax()]
        low, middle, high = np.quantile(cells[rows], [0.1, 0.5, 0.9])
        step = float(np.quantile(np.diff(values), 0.1))
        is_skewed = low >= 0 and high - middle > 1.2 * (middle - low) and high > 2 * low
        return cls(rows, step, (0, max(low / 10, step)) if is_skewed else (0,))


def _bent(cells: Array, knee: float) -> Array:
    return np.arcsinh(cells / knee) if knee else cells


class Judged(NamedTuple):
    """Each cell's p-value, the size of its residual, and the value that is expected of it."""

    p: Array
    size: Array
    expected: Array


def judge_numbers(X: Array, sizes: Array, judged: list[int], nesting: Nesting | None) -> Judged:
    """Judge some columns of rows that lie group by group. Other cells get NaN.

    Odd cells are set aside, one of a row and of a group at a time, and their expected values stand
    in for them, so that an error does not make its neighbours look wrong.
    """
    columns = {j: Column.of(X[:, j]) for j in np.flatnonzero(sizes == 0).tolist()}
    judged = [j for j in judged if columns[j].rows.sum() >= _FEWEST_ROWS]
    found, aside = Judged(*np.full((3, *X.shape), np.nan)), np.zeros(X.shape, bool)
    terms, owner = np.empty((len(X), 0)), np.empty(0, int)
    for done in range(_PASSES + 1):
        is_unknown = aside | np.isnan(X)
        if done:
            filled = np.where(is_unknown, found.expected, X)
            terms, owner = _terms(filled, sizes, columns, nesting)
        for j in judged:
            own = _companions(np.where(aside[:, j], np.nan, X[:, j]), nesting if done else None)
            others = terms[:, owner != j], is_unknown[:, owner[owner != j]]
            known = X[:, j], columns[j], *others, own, ~aside.any(1)
            found.p[:, j], found.size[:, j], found.expected[:, j] = _regression(*known)
        aside = _set_aside(found, aside, nesting if done else None)
    return found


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
    X: Array, sizes: Array, columns: dict[int, Column], nesting: Nesting | None
) -> tuple[Array, Array]:
    """Return the standardised terms of all columns, and the column of each."""
    terms = []
    for j, cells in enumerate(X.T):
        if sizes[j]:
            count = pd.Series(cells).value_counts().sort_index().nlargest(_MOST_LEVELS)
            own = [1.0 * (cells == level) for level in count.index[count >= 3]]
        else:
            own = [_bent(cells, knee) for knee in columns[j].knees]
            own += [nesting.deviations(v) for v in own] if nesting else []
        terms += [(j, term) for term in own]
    owner = np.array([j for j, _ in terms], int)
    return _standardised(np.reshape([term for _, term in terms], (-1, len(X))).T), owner


def _standardised(terms: Array) -> Array:
    masked = np.ma.masked_invalid(terms)
    return ((masked - masked.mean(0)) / masked.std(0)).filled(0)


def _companions(cells: Array, nesting: Nesting | None) -> Array:
    """Return the count and the mean of a row's companions, and any rows before and after it."""
    if nesting is None:
        return np.zeros((1, len(cells)))
    codes, seen, own = nesting.codes(-2), ~np.isnan(cells), np.nan_to_num(cells)
    count = nesting.sums(-2, seen)[codes] - seen
    mean = (nesting.sums(-2, own)[codes] - own) / np.where(count > 0, count, np.nan)
    if not nesting.follows.any():
        return np.array([count, mean])
    backwards = Nesting(nesting.is_head, np.append(nesting.follows[1:], False)[::-1])
    before, after = nesting.last_seen(cells), backwards.last_seen(cells[::-1])[::-1]
    return np.array(
        [
            count,
            mean,
            np.where(before == before, before, after),
            np.where(after == after, after, before),
        ]
    )


def _regression(
    cells: Array, column: Column, terms: Array, is_unknown: Array, own: Array, is_sound: Array
) -> Judged:
    """Fit the column on each of its scales, and judge it on the likelier."""
    rows, fits = column.rows, []
    used = rows & is_sound if np.sum(rows & is_sound) >= _FEWEST_ROWS else rows
    for knee in column.knees:
        y, of_group = _bent(cells, knee), _standardised(_bent(own[1:], knee).T)
        gain = np.abs(_standardised(y[used, None])[:, 0] @ terms[used])
        best = (-gain).argsort(stable=True)[: min(used.sum() // _ROWS_A_TERM, _MOST_TERMS)]
        design = np.column_stack([np.ones(len(y)), of_group, terms[:, best]])
        coef, residual = _huber(design, y, used)
        step = column.step / np.hypot(cells, knee) if knee else np.full(len(y), column.step)
        misfit = np.log(np.quantile(np.hypot(residual, step / 4)[used], 0.8) / step[used]).mean()
        # What a row lacks, and what it is expected to hold, tell how far off it may be.
        lacks = np.sqrt(is_unknown[:, best] @ coef[len(coef) - len(best) :] ** 2)
        fits.append((misfit, knee, design @ coef, residual, step, lacks))
    _, knee, fitted, residual, step, lacks = min(fits, key=lambda fit: fit[0])
    scale = _scale(residual, used, [pd.Series(fitted).rank(), lacks, 1 / (1 + own[0])])
    scale = np.hypot(scale, step / 4)
    # A value stands for any in its step. Without that, few values would each seem a clump of errors.
    z = (residual + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(step))) / scale
    p, size = np.full((2, len(cells)), np.nan)
    learnt, z = (v[rows] - np.median(z[used]) for v in (z, residual / scale))
    p[rows], size[rows] = tail_chances(learnt, z), np.abs(z)
    return Judged(p, size, np.sinh(fitted.clip(-99, 99)) * knee if knee else fitted)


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
    """Regress the residuals' sizes on some terms, as far as those clearly bear on them."""
    size = np.abs(residual[used])
    if not (usual := size.clip(max=_CLIP * np.quantile(size, 0.8)).mean()):
        return np.zeros(len(residual))
    design, log_scale = _standardised(np.column_stack(terms)).clip(-4, 4), np.zeros(len(residual))
    for _ in range(_STEPS):
        ratio = (size / usual / np.exp(log_scale[used])).clip(max=2 * _CLIP)
        move = np.linalg.lstsq(design[used] - design[used].mean(0), ratio - 1, 0.1)[0]
        move *= (1 - 4 * ratio.var() / (len(size) * move**2 + 1e-99)).clip(0)
        log_scale, usual = log_scale + (design @ move).clip(-1, 1), usual * ratio.mean()
    return usual * np.exp(log_scale)
