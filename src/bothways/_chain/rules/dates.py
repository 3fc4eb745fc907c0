"""Dates by their differences and their parts, each a hidden column with a link of its own."""

import numpy as np
from scipy.special import chdtrc, rel_entr

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.expressions import Column, Comparison
from bothways._chain.rules.kinds import Calendar, Check
from bothways._chain.rules.near import with_comparison
from bothways._chain.rules.parsing import written_names
from bothways._chain.rules.patterns import FEW_VALUES, log_bar
from bothways._data.identifiers import column_scores
from bothways._util.arrays import Array

_NEIGHBOURS = 3  # on each side of a value, among which its density is measured
_GAIN = 0.3  # nats a row by which a difference must be easier to tell than its date
_LOST = (
    0.05  # of a date's own pattern, in nats or as a share of its rows, that a difference may lose
)
_FIXED_TERMS = 3  # so many differences, if most rows have one, matter more than that pattern
_FINEST = 1e-8  # days; float64 cannot hold the differences of a finer step
_TOLD = 0.01  # share of a cycle's variance that earlier columns must tell
_MOST_ROWS = 5000


def with_differences(rules: Rules, X: Array) -> Rules:
    """Give a date its time since an earlier one, where that is far easier to tell.

    Later links read it. The date follows from it, unless it keeps a calendar of its own.
    """
    schema, amounts, gaps = rules.schema, rules.amounts, np.isnan(X)
    dates = [j for j in schema.dates if j < X.shape[1] and amounts.unit(j) > _FINEST]
    days = {j: amounts.of_cells(j, X[:, j]) for j in dates if not gaps[:, j].all()}
    dates = sorted(
        days, key=lambda j: (j not in rules.fixed, round(gaps[:, j].mean(), 1), np.nanmean(days[j]))
    )
    for place, j in enumerate(dates):
        options = []
        for k in (k for k in dates[:place] if _are_alike(amounts, j, k)):
            seen = ~gaps[:, [j, k]].any(1)
            if seen.sum() >= max(2 * FEW_VALUES, np.sum(~gaps[:, j]) / 2) and not rules.are_tied(
                j, k
            ):
                own, since = (
                    np.rint(v[seen] / amounts.unit(j))
                    for v in (days[j], days[j] - days[k] + _lead(amounts, j, k))
                )
                options.append(
                    ((_entropy(own) - _entropy(since)) * seen.sum() / np.sum(~gaps[:, j]), k)
                )
        if max(options, default=(0,))[0] > _GAIN:
            rules = _with_difference(rules, j, max(options)[1], X)
    return rules


def _are_alike(amounts: Amounts, j: int, k: int) -> bool:
    first, second = (amounts.schema.dates[i] for i in (j, k))
    in_months = any(dates.unit and dates.unit.months for dates in (first, second))
    is_even = (amounts.unit(k) / amounts.unit(j) + 1e-6) % 1 < 2e-6 or amounts.unit(
        k
    ) < amounts.unit(j)
    return first.form.noun == second.form.noun and not in_months and is_even


def _lead(amounts: Amounts, j: int, k: int) -> float:
    """Return what to take from a finer date k, so that it rounds down to the steps of j."""
    return max(amounts.unit(j) - amounts.unit(k), 0) / 2


def _entropy(steps: Array) -> float:
    steps, at = np.sort(steps), np.arange(len(steps))
    low, high = (steps.take(at + side * _NEIGHBOURS, mode="clip") for side in (-1, 1))
    count = steps.searchsorted(high, "right") - steps.searchsorted(low)
    return float(np.log((high - low + 1) * len(steps) / count).mean())


def _with_difference(rules: Rules, j: int, k: int, X: Array) -> Rules:
    amounts, n = rules.amounts, rules.schema.n_columns
    per_day, (end, start) = 1 / amounts.unit(j), (amounts.of_cells(i, X[:, i]) for i in (j, k))
    start = start - (lead := _lead(amounts, j, k))
    name = "{} - {}".format(*rules.schema.named([j, k]))
    more = rules.hiding(j, {name: np.rint((end - start) * per_day)})
    more.amounts.step[n] = 1
    names, scale = written_names(more.schema), f"{per_day:.15g}"
    since = f"({names[k]} - {lead!r})" if lead else names[k]
    is_free = not (
        rules.is_ruled(j) or j in rules.fixed or (j in rules.conditional and not rules.lenient)
    )
    drawn = more.adding(f"{names[j]} == {since} + {names[n]} / {scale}")
    if not (is_free and not drawn.circle and _follows(amounts, j, start, end)):
        return more.adding(f"{names[n]} == ({names[j]} - {since}) * {scale}")
    for condition in (c for check in rules.of_kind(Check) for c in check.conditions):
        match condition.about(j) if isinstance(condition, Comparison) else None:
            case Comparison(_, sign, Column() | float() as bound) if sign[0] in "<>":
                other = names[bound.j] if isinstance(bound, Column) else f"{bound!r}"
                if not lead:  # or else it binds the date once that is rounded, and not before
                    drawn = drawn.adding(f"{names[n]} {sign} ({other} - {since}) * {scale}")
    return with_comparison(drawn, n, "0", X, also_exact=False, shown=(names[j], names[k]))


def _follows(amounts: Amounts, j: int, start: Array, end: Array) -> bool:
    """Say whether other rows' differences give a date its own weekdays, hours, heaps and end."""
    start, end = (v[~np.isnan(start + end)][:_MOST_ROWS] for v in (start, end))
    start, half = (
        np.rint((start - end[0]) / amounts.unit(j)) * amounts.unit(j) + end[0],
        amounts.unit(j) / 2,
    )
    since = end - start
    terms = np.sort(np.unique(np.rint(since / amounts.unit(j)), return_counts=True)[1])
    made = start + np.random.default_rng(0).permutation(since)
    on_heap = (
        np.unique(np.rint(v / amounts.unit(j)), return_counts=True)[1].max() for v in (end, made)
    )
    n_lost = (
        next(on_heap)
        - next(on_heap)
        + np.sum((made > end.max() + half) | (made < end.min() - half))
    )
    if n_lost > _LOST * len(end) + 3:
        return False
    lost = 0.0
    for length, n_slots in (1, 7), (1 / 24, 24):
        real, other = (
            np.bincount(((v + half / 8) // length % n_slots).astype(int), minlength=n_slots) + 0.5
            for v in (end, made)
        )
        lost += (rel_entr(other, real).sum() - 2 * n_slots) / len(end)
    return bool(lost < _LOST or (2 * terms[-_FIXED_TERMS:].sum() > len(end) and lost < 10 * _LOST))


def with_calendars(
    rules: Rules, order: list[int], X: Array, ends: dict[int, Array]
) -> tuple[Rules, list[int]]:
    """Draw a date by its parts, where its season, weekday or hour goes with earlier columns.

    Later ones read those from the date itself. X is wide, and each date has its two `ends`.
    """
    for j in [j for j in order if j in ends and not (rules.is_ruled(j) or j in rules.fixed)]:
        earlier, rows = order[: order.index(j)], X[~np.isnan(X[:, j])][:_MOST_ROWS]
        radices = rules.amounts.radices(j)
        earlier = [k for k in earlier if k < X.shape[1]]
        if not (
            n_cycles := _cycles_told(
                column_scores(rules.schema, rows, earlier), rows[:, j], [*radices.values()]
            )
        ):
            continue
        labels, n, (name,) = (
            ["turns", *[*radices][-n_cycles:]],
            rules.schema.n_columns,
            rules.schema.named([j]),
        )
        parts = tuple(range(n, n + len(labels)))
        digits = Calendar(j, parts, tuple(radices.values())[-n_cycles:], ends[j]).digits(rows[:, j])
        more = rules.hiding(
            j, {f"{label}({name})": d for label, d in zip(labels, digits, strict=True)}
        )
        more.amounts.step[n:] = 1
        names = written_names(more.schema)
        rules = more.adding(
            f"calendar({', '.join(names[k] for k in (j, *parts))})", (ends[j], None)
        )
        order = [*order[: order.index(j)], *parts, *order[order.index(j) :]]
    return rules, order


def _cycles_told(scores: Array, cells: Array, radices: list[float]) -> int:
    """Count the cycles from the coarsest that some columns tell of, beyond a trend, on."""
    periods, n = np.cumprod(radices[::-1])[::-1], len(cells)
    if not (scores.size and radices and n > 2 * scores.shape[1] + FEW_VALUES and np.ptp(cells)):
        return 0
    trend = np.linalg.qr(np.vander((cells - cells.mean()) / cells.std(), 3))[0]
    rest = scores - trend @ (trend.T @ scores)
    basis, sizes, _ = np.linalg.svd(rest, full_matrices=False)
    basis = basis[:, sizes > 1e-6 * n**0.5]
    blur = np.std(cells - cells.mean() - scores @ np.linalg.lstsq(scores, cells - cells.mean())[0])
    for k, period in enumerate(periods):
        # A date that the columns place within a turn has no need of it.
        if period < min(np.ptp(cells) / 1.2, 4 * blur):
            angles = np.outer(2 * np.pi * cells / period, [1, 2])
            waves = np.hstack([np.sin(angles), np.cos(angles)])
            waves -= trend @ (trend.T @ waves)
            told = np.square(basis.T @ waves).sum(0) / np.square(waves).sum(0).clip(1e-6)
            chance = chdtrc(max(basis.shape[1], 1), n * told.max())
            if np.log(chance + 1e-300) < log_bar(4) and told.max() > _TOLD + basis.shape[1] / n:
                return len(periods) - k
    return 0
