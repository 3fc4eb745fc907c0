"""Each row's oddest cell, by rules, by robust regressions, and by fits that have not seen it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.finding import Texts, read_texts
from bothways._chain.rules.parsing import written_names
from bothways._chain.survey import ChainSurvey
from bothways._checks.cells.residuals import Judged, are_odd, judge_numbers
from bothways._checks.cells.suspects import as_most_keep, nearly_kept, odd_in_groups
from bothways._data.decoding import as_held
from bothways._data.encoding import Encoded
from bothways._data.groups import Grouping, Nesting
from bothways._data.panels import Panels
from bothways._data.reading import read_table
from bothways._data.rows import HeldRows
from bothways._data.schema import Schema
from bothways._data.subjects import find_grouping, is_auto
from bothways._data.table import UserTable
from bothways._data.target import NO_LABELS
from bothways._estimators.chain import Chain
from bothways._estimators.density import Unsupervised
from bothways._inference.fitted import Fitted
from bothways._inference.settings import read_random_state
from bothways._queries.imputation import best_guess
from bothways._queries.outliers import odd_cells
from bothways._queries.questions import JointFit
from bothways._util.arrays import Array, dense
from bothways._util.messages import progress

_FEWEST_ROWS, _STRAY_SHARE = 20, 0.03
_READ = 0.05  # the p under which a row is read, and so needs a precise suggestion
_OF_LINES = 2 / 3  # the weight of a regression's p-value, whose tail is learnt more surely
_PAST_THE_EDGE = 0.2  # sound cells in a column, which lie where a fit to the others gives no chance


def audit(
    X: Any, model: Any = None, folds: int = 5, random_state: Any = None, *, groups: Any = "auto"
) -> pd.DataFrame:
    """Find each row's oddest cell, by a fit that has not seen the row.

    Parameters
    ----------
    X : table of shape (n_rows, n_features)
        With 20 rows or more. Labels to be checked are just another column.
    model : Chain or Density, optional
        By default `Chain(min_count=1)`. It is left as it is; the folds are fitted at their mode.
        A chain also looks for rules that up to 5% of the rows break, or checks those it lists.
    folds : int, default=5
    random_state : int or numpy.random.Generator, optional
        Deals the folds. Without it they are always the same.
    groups : "auto", column, list of columns or None, default="auto"
        As in `Chain`, whose own are used by default. A chain has each group in one fold.

    Returns
    -------
    pandas.DataFrame of shape (n_rows, 6)
        Worst first: the `row`'s label or position, the `column`, its `value`, the median that is
        `suggested` by the other cells, `p`, and any `rule` that the row breaks. `p` is the chance
        of so odd a cell anywhere in a sound row: of n sound rows, about n p come as far.
    """
    if not isinstance(model := Chain(min_count=1) if model is None else model, Unsupervised):
        raise TypeError(f"model must be a Chain or a Density; got {model!r}.")
    table = read_table(X)
    if table.n_rows < _FEWEST_ROWS:
        raise ValueError(f"X has {table.n_rows} rows, and an audit needs {_FEWEST_ROWS} or more.")
    if not (isinstance(folds, Integral) and 2 <= folds <= table.n_rows):
        raise ValueError(f"folds must be a whole number from 2 to {table.n_rows}; got {folds!r}.")
    rng = read_random_state(0 if random_state is None else random_state)
    if isinstance(model, Chain) and not is_auto(groups):
        model = clone(model).set_params(groups=groups)
    survey, rows = model._read(table, NO_LABELS, None)
    grouping = survey.grouping if isinstance(survey, ChainSurvey) else find_grouping(table, groups)
    # A model without groups knows a subject only by its other rows.
    unit = _units(grouping if isinstance(survey, ChainSurvey) else Grouping(), table, folds)
    schema, cells = survey.schema, dense(Encoded(table, survey.schema)[:])
    nesting, order = (
        grouping.nesting(table, cells) if grouping.keys else (None, np.arange(len(cells)))
    )
    lines = _by_lines(table, schema, cells, nesting, order)
    broken, blamed = dict[str, Array](), np.zeros(cells.shape, bool)
    infer: Callable = partial(model._infer, survey, sampling=None)
    if isinstance(model, Chain) and isinstance(survey, ChainSurvey):
        rules = _rules(survey, cells, read_texts(model.rules), unit, rng)
        broken, infer = (
            dict(zip(rules.texts, rules.breaks(cells), strict=True)),
            partial(infer, rules=rules),
        )
        for rule, marks in zip(rules.parsed, broken.values(), strict=True):
            blamed[np.ix_(marks, rule.columns)] = True
    for depth, j, usual in odd_in_groups(cells[order], nesting) if nesting else ():
        if j not in (key := grouping.keys[depth]):
            names, marks = written_names(schema), ~np.isnan(usual := usual[order.argsort()])
            broken[f"{', '.join(names[k] for k in key)} -> {names[j]}"] = marks
            lines.p[marks, j], lines.expected[marks, j] = 1 / len(cells), usual[marks]
            blamed[marks, j] = True

    def fitted(known: Array) -> JointFit:
        seen = ~np.isnan(cells)
        known = known | seen[:, ~seen[known].any(0)].any(1)  # no column may be left without a value
        own = rows.take(known) if isinstance(rows, Panels) else HeldRows.of(cells[known])
        return Fitted(schema, survey.target, infer(own))

    fold, by_model = rng.permutation(unit.max() + 1)[unit] % folds, np.ones(cells.shape)
    sound, fits = ~(blamed | are_odd(lines.p)).any(1), dict[int, JointFit]()
    for k in progress(range(folds), "Folds", folds):
        fits[k], held = fitted(sound & (fold != k)), fold == k
        quick = replace(fits[k], state=fits[k].state.screening())
        by_model[held] = odd_cells(quick, Encoded(table.take(held), schema), 0 * fold[held])
    by_model = _tempered(by_model, np.count_nonzero(~schema.empty))
    # A harmonic mean of p-values is one itself, however alike the two judges are (Wilson 2019).
    both = 1 / (_OF_LINES / lines.p.clip(1e-300) + (1 - _OF_LINES) / by_model)
    pvalues = np.where(np.isnan(lines.p), by_model, both)
    pvalues /= np.where(blamed, len(cells), 1)

    every, p = np.arange(len(cells)), _for_all_cells(pvalues)
    oddest = _oddest(schema, pvalues, by_model, blamed)
    suggested = np.empty(len(cells))
    for k, fit in fits.items():
        for state, asked in (fit.state, p < _READ), (fit.state.screening(), p >= _READ):
            if (at := np.flatnonzero(asked & (fold == k))).size:
                suggested[at] = _suggestions(replace(fit, state=state), cells[at], oddest[at])
    if nesting:  # of which the model's answer knows nothing
        own = as_held(np.nan_to_num(lines.expected), ~np.isnan(lines.p), schema)[every, oddest]
        suggested = np.where((lines.p < by_model)[every, oddest], own, suggested)
    for j in set(oddest.tolist()) - schema.dates.keys():
        suggested[oddest == j] = _as_most_are(suggested[oddest == j], cells[:, j])
    report = {
        "row": every if table.index is None else table.index.to_flat_index(),
        "column": pd.Series(schema.named(oddest), dtype=object),
        "value": _values(schema, oddest, cells[every, oddest]),
        "suggested": _values(schema, oddest, suggested),
        "p": p,
        "rule": pd.Series([_joined(broken, row) for row in every], dtype=object),
    }
    return pd.DataFrame(report).sort_values("p", kind="stable", ignore_index=True)


def _oddest(schema: Schema, pvalues: Array, by_model: Array, blamed: Array) -> Array:
    """Name each row's column. A wrong level makes numbers odd to a line, which cannot blame it."""
    oddest, own = (np.nan_to_num(each, nan=2).argmin(1) for each in (pvalues, by_model))
    is_clear = by_model[np.arange(len(own)), own] < 1 / len(own)
    return np.where(schema.has_levels[own] & is_clear & ~blamed.any(1), own, oddest)


def _units(grouping: Grouping, table: UserTable, folds: int) -> Array:
    """Number the outermost groups of which there are enough for the folds."""
    for depth in range(max(len(grouping.keys), 1)):
        unit = np.unique(grouping.outermost(table, depth), return_inverse=True)[1]
        if folds <= unit.max() + 1:
            return unit
    raise ValueError(f"folds must be at most {unit.max() + 1}, the number of groups; got {folds}.")


def _rules(
    survey: ChainSurvey, X: Array, texts: Texts, unit: Array, rng: np.random.Generator
) -> Rules:
    if texts == "auto":
        return nearly_kept(survey.schema, X, survey.uniqueness, unit, rng)
    rules = as_most_keep(Amounts.of(survey.schema, X), X, texts)
    if (broken := rules.breaks(X)).any(0).mean() > 0.5:
        raise ValueError(
            f"Most rows break the rule {texts[broken.sum(1).argmax()]!r}. Mend it, or drop it."
        )
    return rules


def _suggestions(fit: JointFit, X: Array, columns: Array) -> Array:
    rest, y = X.copy(), np.zeros(len(X), int)
    for j in np.unique(columns).tolist():
        if not fit.schema.empty[j]:
            rest[columns == j] = fit.state.without(X[columns == j], j)
    rest[~fit.state.is_possible(rest, y)] = np.nan
    guesses = as_held(
        best_guess(fit.state, fit.schema, rest, y, "median"), np.isnan(rest), fit.schema
    )
    return guesses[np.arange(len(X)), columns]


def _as_most_are(suggested: Array, cells: Array) -> Array:
    """Round as nearly all cells are. A few wrong ones may have taught the model more digits."""
    usual = (
        d
        for d in range(7)
        if np.mean(np.abs(cells.round(d) - cells) > 0) <= _STRAY_SHARE * np.mean(cells > -np.inf)
    )
    return suggested if (digits := next(usual, None)) is None else suggested.round(digits)


def _for_all_cells(pvalues: Array) -> Array:
    """Correct each row's least p-value as Sidak does, for its effective number of cells.

    Cells that are odd together count as one, and one that the others nearly fix hardly counts.
    """
    is_seen, pvalues = ~np.isnan(pvalues), np.nan_to_num(pvalues, nan=1)
    level = 1 / (is_seen.sum(1).mean() + 2)  # at which about half of the rows have an odd cell
    ranks = pd.DataFrame(pvalues).rank(method="max") / is_seen.sum(0).clip(1)
    is_plain = (np.maximum(pvalues, ranks) > level).all(axis=1)
    share = np.log(is_plain.mean() + 1e-9) / np.log1p(-level) / is_seen.sum(1).mean()
    n_cells = (min(share, 1) * is_seen.sum(1)).clip(1)
    return -np.expm1(np.log1p(-pvalues.min(1).clip(max=1 - 1e-12)) * n_cells)


def _by_lines(
    table: UserTable, schema: Schema, cells: Array, nesting: Nesting | None, order: Array
) -> Judged:
    """Judge the numbers. Keys that count up are no part of a model, but may tell of a date."""
    X, judged = cells.copy(), np.flatnonzero(schema.has_numbers).tolist()
    for j in np.flatnonzero(schema.empty).tolist():
        X[:, j] = column if isinstance(column := table.column(j), np.ndarray) else np.nan
    found = judge_numbers(X[order], schema.sizes, judged, nesting)
    return Judged(*np.array(found)[:, order.argsort()])


def _tempered(pvalues: Array, n_columns: int) -> Array:
    """Allow for tails that were learnt from few rows.

    Where the rate of an exponential tail comes from k rows, its predictive is Lomax's. We take k
    as the root of the rows a column. Past the last row, the model's p-value is only a ranking.
    """
    surprise, k = -np.log(pvalues.clip(1e-300)), np.sqrt(len(pvalues) / n_columns)
    past_the_edge = _PAST_THE_EDGE / len(pvalues) / np.sqrt(1 + surprise)
    return np.maximum((1 + surprise / k) ** -k, past_the_edge)


def _values(schema: Schema, columns: Array, cells: Array) -> pd.Series:
    values = np.full(len(cells), None)
    for j in np.unique(columns).tolist():
        rows = (columns == j) & ~np.isnan(cells)
        values[rows] = pd.array(schema.column(j).values(cells[rows]), object)
    return pd.Series(values, dtype=object)


def _joined(broken: dict[str, Array], row: int) -> str | None:
    return "; ".join(text for text, marks in broken.items() if marks[row]) or None
