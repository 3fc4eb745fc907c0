"""Finding formulas: sums, products and logarithms that every row keeps."""

from collections.abc import Container, Iterator
from functools import cache, partial
from itertools import product

import numpy as np

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.kinds import Formula
from bothways._chain.rules.parsing import written_names
from bothways._util.arrays import Array

_LOOSEST = 0.01  # share of a column's variance that rounding alone may leave
_EXACT = 1e-13  # and one that is lost in float64
_SPARE_ROWS, _FEWEST_VALUES = 12, 25  # the second, of a column that is rounded from others
_MOST_ROWS, _FEWEST_ON_A_LINE = 4000, 4
_ROBUST_ROWS, _MOST_ALIKE, _REWEIGHTINGS = 600, 40, 15  # of a fit by least absolute deviations
_LEFT = 0.02  # of a column's sd, under which its median residual may be only rounding


def with_formulas(rules: Rules, X: Array) -> Rules:
    """Add each formula for the finest of its columns: heaped values could not be derived."""
    search, sometimes = _Search(rules.amounts, X), rules.conditional
    for is_sum, without in product((True, False), [sometimes, ()] if sometimes else [()]):
        rules = search.with_sums_or_products(rules, without, is_sum=is_sum)
    return search.with_logarithms(rules)


def with_line(rules: Rules, key: int, j: int, X: Array) -> Rules:
    """Add that a number is a line in another, if their few pairs of values show so."""
    amounts, names = rules.amounts, written_names(rules.schema)
    x, y = (amounts.of_cells(k, X[:, k]) for k in (key, j))
    if (
        rules.schema.dates.keys() & {key, j}
        or len(np.unique(y[~np.isnan(x + y)])) < _FEWEST_ON_A_LINE
    ):
        return rules
    fits = _rounded_fits(y, x[:, None], 0, np.zeros(1))
    texts = (
        f"{names[j]} == {_spelt_sum(coef, [names[key]], b)}"
        for coef, b, error in fits
        if error < 1e-9
    )
    return _with_first(rules, texts, X)[0]


def robust_formulas(rules: Rules, X: Array) -> Iterator[str]:
    """Yield those of the half of the rows that a column's least absolute deviations fit best."""
    search = _Search(rules.amounts, X)
    free = [j for j in search.columns if j not in rules.derived]
    for is_sum, space in (True, search.plain), (False, search.logs):
        finder = _Supports(space)
        for j in (j for j in free if search.n_values[j] >= _FEWEST_VALUES and _varies(space[:, j])):
            rows, among = finder.best_half(j, [k for k in free if _varies(space[:, k])])
            if len(rows) and (own := _Search(rules.amounts, X[rows])):
                among = [k for k in among if k in own.columns]
                cells = own.plain if is_sum else own.logs
                if j in among and (members := _Supports(cells).support(j, among)):
                    yield from own.attempts([j, *members], rules.derived, is_sum=is_sum)


class _Search:
    """The columns that have amounts, finest first, as they are and as logarithms."""

    def __init__(self, amounts: Amounts, X: Array) -> None:
        self.amounts, self.X, self.names = amounts, X, written_names(amounts.schema)
        every, dates = range(X.shape[1]), amounts.schema.dates
        in_months = [j for j, column in dates.items() if column.unit and column.unit.months]
        columns = [
            j for j in every if amounts.has_amounts(j) and _varies(X[:, j]) and j not in in_months
        ]
        self.plain, seen = np.full(X.shape, np.nan), ~np.isnan(X)
        for j in columns:
            self.plain[:, j] = amounts.of_cells(j, X[:, j])
        self.logs = np.log(np.where(self.plain > 0, self.plain, np.nan))
        self.logs[:, [j for j in dates if j in every]] = np.nan
        self.n_values = {j: len(np.unique(X[seen[:, j], j])) for j in columns}
        self.fineness = {j: self.n_values[j] / seen[:, j].sum() ** 0.5 for j in columns}
        self.columns = sorted(columns, key=lambda j: (-self.fineness[j], -j))
        self.units = np.array([amounts.unit(j) for j in every])
        self.blur = self.units + 1e-5 * np.fmax.reduce(np.abs(self.plain))

    def with_sums_or_products(
        self, rules: Rules, without: Container[int], *, is_sum: bool
    ) -> Rules:
        finder = _Supports(space := self.plain if is_sum else self.logs)
        free = [j for j in self.columns if j not in without and _varies(space[:, j])]
        free = [j for j in free if not (is_sum and j in rules.derived)]
        for j in self.columns:
            if j in free and j not in rules.derived and (members := finder.support(j, free)):
                texts = self.attempts([j, *members], rules.derived, is_sum=is_sum)
                rules, target = _with_first(rules, texts, self.X)
                free = [k for k in free if k != target]
        return rules

    def with_logarithms(self, rules: Rules) -> Rules:
        close = np.abs(_correlations(self.plain, self.logs)) > 1 - _LOOSEST / 100
        for j, k in np.argwhere(close).tolist():
            if (
                j != k
                and not {j, k} & rules.derived.keys()
                and self.n_values.get(j, 0) >= _FEWEST_VALUES
            ):
                fits = _rounded_fits(self.plain[:, j], self.logs[:, [k]], 0, np.zeros(1))
                name, logarithm = self.names[j], [f"log({self.names[k]})"]
                texts = (f"{name} == {_spelt_sum(coef, logarithm, b)}" for coef, b, _ in fits)
                rules = _with_first(rules, texts, self.X)[0]
        return rules

    def attempts(
        self, members: list[int], derived: Container[int], *, is_sum: bool
    ) -> Iterator[str]:
        """Yield formulas that solve a relation for one of its members, the best first."""
        space, spell = (self.plain, _spelt_sum) if is_sum else (self.logs, _spelt_product)
        targets = [j for j in set(members) if j not in derived]
        for j in sorted(targets, key=partial(self._rank, space, members)):
            others, unit = sorted(set(members) - {j}), float(self.units[j]) if is_sum else 0
            whole = self.units[others] / (unit or np.inf)
            for coef, constant, error in _rounded_fits(space[:, j], space[:, others], unit, whole):
                if is_sum and error > np.abs(np.append(coef, 1)) @ self.blur[[*others, j]]:
                    continue
                if not is_sum and (2 * coef % 1).any() and error > _EXACT**0.5:
                    continue  # rounding lets close columns pass for odd powers of each other
                if self.n_values[j] >= _FEWEST_VALUES or error < 1e-9:
                    right = spell(coef, [self.names[k] for k in others], constant)
                    yield f"{self.names[j]} == {right}"

    def _rank(self, space: Array, members: list[int], j: int) -> tuple[bool, int]:
        """Of those that are about as fine, a sum is a better one than a difference."""
        fits = _rounded_fits(space[:, j], space[:, sorted(set(members) - {j})], 0, np.zeros(1))
        is_coarse = self.fineness[j] < 0.8 * self.fineness[members[0]]
        return bool(is_coarse or np.min(next(fits, [-1])[0]) < 0), self.columns.index(j)


def _with_first(rules: Rules, texts: Iterator[str], X: Array) -> tuple[Rules, int | None]:
    """Add the first that holds to its column's own resolution, or else to the others' rounding."""
    loose: tuple[Rules, int | None] = rules, None
    for text in texts:
        formula = (more := rules.including(text, X)).parsed[-1]
        assert isinstance(formula, Formula)
        breaks = (formula.breaks(rows, rules.amounts).any() for rows in (X[:: len(X) // 50 + 1], X))
        if not any(breaks) and more.can_derive(X):
            if not formula.breaks(X, rules.amounts, strictly=True).any():
                return more, formula.target
            loose = (more, formula.target) if loose[1] is None else loose
    return loose


def _varies(cells: Array) -> bool:
    counts = np.unique(cells[~np.isnan(cells)], return_counts=True)[1]
    return bool(counts.sum() - counts.max(initial=0) >= _SPARE_ROWS)


def _standardised(space: Array) -> tuple[Array, Array]:
    """Return cells with 0 in the gaps, and marks of the others."""
    count = (seen := ~np.isnan(space)).sum(0).clip(1)
    centred = np.nan_to_num(space - np.nansum(space, 0) / count)
    centred /= np.abs(centred).max(0).clip(1e-300)
    return centred / np.sqrt((centred**2).sum(0) / count).clip(1e-300), seen


def _correlations(first: Array, second: Array) -> Array:
    (a, has_a), (b, has_b) = _standardised(first[:_MOST_ROWS]), _standardised(second[:_MOST_ROWS])
    has_a, has_b = has_a * 1.0, has_b * 1.0
    n = (has_a.T @ has_b).clip(1)
    sum_a, sum_b = a.T @ has_b, has_a.T @ b
    spreads = (a.T**2 @ has_b - sum_a**2 / n) * (has_a.T @ b**2 - sum_b**2 / n)
    return (a.T @ b - sum_a * sum_b / n) / np.sqrt(spreads.clip(1e-9)) * (n > _SPARE_ROWS)


class _Supports:
    """The few columns that leave next to nothing of another."""

    def __init__(self, space: Array) -> None:
        self.cells, self.seen = _standardised(space)
        self.likeness = np.abs(_correlations(space, space))
        self._scatter = cache(self._scatter_of)

    def _scatter_of(self, columns: tuple[int, ...]) -> tuple[Array, Array, int]:
        rows = self.cells[self.seen[:, columns].all(1)][:, columns]
        scatter = np.atleast_2d(np.cov(rows.T)) + _EXACT * np.eye(len(columns))
        return scatter, 1 / np.abs(np.linalg.inv(scatter).diagonal()), len(rows)

    def _among(self, j: int, free: list[int]) -> tuple[Array, list[int]]:
        """Take the columns that are seen with one, the most alike first; and mark their rows."""
        rows, among = self.seen[:, j], [j]
        for k in sorted(set(free) - {j}, key=lambda k: -self.likeness[j, k]):
            both = rows & self.seen[:, k]
            if both.sum() >= max(_SPARE_ROWS + 2 * len(among), rows.sum() / 3):
                rows, among = both, [*among, k]
        return rows, among

    def best_half(self, j: int, free: list[int]) -> tuple[Array, list[int]]:
        """Return the rows that a robust fit leaves next to nothing of, and its columns."""
        seen, among = self._among(j, free)
        rows = np.flatnonzero(seen)[:_ROBUST_ROWS]
        among = among[: min(_MOST_ALIKE, len(rows) // 8)]
        if len(among) < 2:
            return rows[:0], among
        cells = self.cells[rows][:, among]
        low, high = np.quantile(cells, [0.1, 0.9], 0)
        cells = (cells - low) / np.where(high > low, high - low, 1)
        y, design = cells[:, 0], np.column_stack([np.ones(len(rows)), cells[:, 1:]])
        # A wild input would hold the fit as firmly as all other rows.
        weight = trust = np.abs(cells).max(1).clip(2) ** -2.0
        for _ in range(_REWEIGHTINGS):
            weighted = design.T * weight
            coef = np.linalg.solve(weighted @ design + 1e-9 * np.eye(len(among)), weighted @ y)
            size = np.abs(y - design @ coef)
            weight = trust / np.maximum(size, np.median(size) / 2 + 1e-6)
        is_tight = np.median(size) < _LEFT * np.median(np.abs(y - np.median(y)))
        return rows[size.argsort()[: len(rows) // 2 * is_tight]], among

    def support(self, j: int, free: list[int]) -> list[int]:
        among = self._among(j, free)[1]
        scatter, left, n_rows = self._scatter(tuple(among := sorted(among)))
        if left[at := among.index(j)] > _LOOSEST * scatter[at, at] or scatter[at, at] < 1e-6:
            return []
        enough = max(left[at], 30 * _EXACT) * (1.05 + 2 * len(among) / n_rows)
        chosen, rest = list[int](), scatter.copy()
        while rest[at, at] > enough and len(chosen) < len(among) - 1:
            gain = rest[at] ** 2 / rest.diagonal().clip(100 * _EXACT)
            gain[[at, *chosen]] = -1
            chosen.append(k := int(gain.argmax()))
            rest -= np.outer(rest[k], rest[k]) / max(rest[k, k], _EXACT)
        for k in chosen.copy():
            kept = [at, *(other for other in chosen if other != k)]
            if 1 / abs(np.linalg.inv(scatter[np.ix_(kept, kept)])[0, 0]) <= enough:
                chosen.remove(k)
        return [among[k] for k in chosen]


def _rounded_fits(
    y: Array, inputs: Array, unit: float, steps: Array
) -> Iterator[tuple[Array, float, float]]:
    """Yield coefficients and a constant, the roundest first, each with its largest error.

    `steps` are the inputs' resolutions in the `unit` of y.
    """
    seen = ~np.isnan(y + inputs.sum(1))
    y, inputs = y[seen], inputs[seen]
    if not (sd := inputs.std(0)).all():
        return
    inverse = np.linalg.pinv((centred := inputs - inputs.mean(0)) / sd) / sd[:, None]
    coef = inverse @ (y - y.mean())
    noise = max(np.std(y - centred @ coef), 1e-12 * y.std())
    for reach in 30, 4, 0.3:
        rounded = np.array([*map(_shortest, coef, reach * noise * np.linalg.norm(inverse, axis=1))])
        rest = y - inputs @ rounded
        middle, half = (rest.max() + rest.min()) / 2, np.ptp(rest) / 2
        if unit and np.allclose(rounded * steps, np.rint(rounded * steps)) and steps.all():
            constants = [
                0,
                round(float(np.median(rest)) / unit) * unit,
            ]  # or else 1 would pass for 0.5
        else:
            constants = [
                0,
                *(_shortest(middle, r * half + 1e-12 * abs(middle)) for r in (0.1, 0.01)),
            ]
        for constant in dict.fromkeys(constants) if rounded.all() else ():
            yield rounded, constant, float(np.abs(rest - constant).max())


def _shortest(value: float, reach: float) -> float:
    each = (float(f"{value:.{digits}g}") for digits in range(1, 16))
    return next((short for short in each if abs(short - value) <= reach), value)


def _spelt_sum(coef: Array, names: list[str], constant: float) -> str:
    terms = [
        (c, name if abs(c) == 1 else f"{abs(c):.15g} * {name}")
        for c, name in zip(coef, names, strict=True)
    ]
    if constant:
        terms.append((constant, f"{abs(constant):.15g}"))
    text = " ".join(
        f"{'+' if c > 0 else '-'} {term}" for c, term in sorted(terms, key=lambda t: t[0] < 0)
    )
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _spelt_product(coef: Array, names: list[str], constant: float) -> str:
    factor = np.exp(np.clip(constant, -700, 700))
    terms = [
        (c, name if abs(c) == 1 else f"{name} ** {abs(c):.15g}")
        for c, name in zip(coef, names, strict=True)
    ]
    text = " ".join(
        f"{'*' if c > 0 else '/'} {term}" for c, term in sorted(terms, key=lambda t: t[0] < 0)
    )
    return f"{_shortest(factor, 2e-5 * factor):.15g} {text}".removeprefix("1 * ")
