"""The cells of a table that are most likely to be wrong."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.finding import Texts, read_texts
from bothways._chain.survey import ChainSurvey
from bothways._checks.suspects import as_most_keep, nearly_kept
from bothways._data.decoding import as_held
from bothways._data.encoding import Encoded
from bothways._data.panels import Panels
from bothways._data.reading import read_table
from bothways._data.rows import HeldRows
from bothways._data.schema import Schema
from bothways._data.subjects import find_grouping, is_auto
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
_GROSS, _LEFT_OUT = 0.001, 1.0  # sound rows that would be as odd, in the whole table
_ASKED_AGAIN = 0.1
_ANCHORS, _LEAST_POWER = np.array([0.1, 0.5]), 0.25
_OF_A_BROKEN_RULE = 1e-12  # times the p-value of each of its cells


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
        As in `Chain`, whose own are used by default. A group lies in one fold.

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
    unit = np.unique(grouping.outermost(table), return_inverse=True)[1]
    if folds > unit.max() + 1:
        raise ValueError(
            f"folds must be at most {unit.max() + 1}, the number of groups; got {folds}."
        )
    schema, cells = survey.schema, dense(rows.whole().X)
    texts, broken, blame = list[str](), np.zeros((0, len(cells)), bool), np.ones(cells.shape)
    infer: Callable = partial(model._infer, survey, sampling=None)
    if isinstance(model, Chain) and isinstance(survey, ChainSurvey):
        rules = _rules(survey, cells, read_texts(model.rules), rng)
        texts, broken, infer = list(rules.texts), rules.breaks(cells), partial(infer, rules=rules)
        for rule, marks in zip(rules.parsed, broken, strict=True):
            blame[np.ix_(marks, rule.columns)] = _OF_A_BROKEN_RULE

    def fitted(known: Array) -> JointFit:
        seen = ~np.isnan(cells)
        known = known | seen[:, ~seen[known].any(0)].any(1)  # no column may be left without a value
        own = rows.take(known) if isinstance(rows, Panels) else HeldRows.of(cells[known])
        return Fitted(schema, survey.target, infer(own))

    fold, pvalues = rng.permutation(unit.max() + 1)[unit] % folds, np.ones(cells.shape)
    keeps_rules, fits = ~broken.any(0), dict[int, JointFit]()
    sound, asked = keeps_rules, np.ones(len(cells), bool)
    for _ in range(2):
        for k in progress(range(folds), "Folds", folds):
            fits[k], held = fitted(sound & (fold != k)), asked & (fold == k)
            found = odd_cells(fits[k], Encoded(table.take(held), schema), 0 * fold[held])
            pvalues[held] = found * blame[held]
        p = _for_all_cells(pvalues, keeps_rules)
        if not (sound & (p < _GROSS / len(p))).any():
            break
        # Gross errors widen the tails in which lesser ones hide, so they are left out next.
        sound, asked = sound & (p > _LEFT_OUT / len(p)), p < _ASKED_AGAIN

    every, oddest = np.arange(len(cells)), np.nan_to_num(pvalues, nan=2).argmin(1)
    suggested = np.empty(len(cells))
    for k, fit in fits.items():
        suggested[fold == k] = _suggestions(fit, cells[fold == k], oddest[fold == k])
    for j in set(oddest.tolist()) - schema.dates.keys():
        suggested[oddest == j] = _as_most_are(suggested[oddest == j], cells[:, j])
    report = {
        "row": every if table.index is None else table.index.to_flat_index(),
        "column": pd.Series(schema.named(oddest), dtype=object),
        "value": _values(schema, oddest, cells[every, oddest]),
        "suggested": _values(schema, oddest, suggested),
        "p": p,
        "rule": pd.Series([_joined(texts, marks) for marks in broken.T], dtype=object),
    }
    return pd.DataFrame(report).sort_values("p", kind="stable", ignore_index=True)


def _rules(survey: ChainSurvey, X: Array, texts: Texts, rng: np.random.Generator) -> Rules:
    if texts == "auto":
        return nearly_kept(survey.schema, X, survey.uniqueness, rng)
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


def _for_all_cells(pvalues: Array, keeps_rules: Array) -> Array:
    """Correct each row's least p-value as Sidak does, and set the scale by the usual rows.

    The cells of a row are far from independent, and real tails are heavier than a model's. So a
    factor and a power put the median row at 0.5, and at most a tenth of the rows below 0.1.
    """
    n_cells, least = np.isfinite(pvalues).sum(1), np.nan_to_num(np.fmin.reduce(pvalues, 1), nan=1)
    log_hazard = np.log(-np.log1p(-least.clip(1e-300, 1 - 1e-12)) * n_cells.clip(1))
    low, middle = np.quantile(log_hazard[keeps_rules], _ANCHORS)
    wanted = np.log(-np.log1p(-_ANCHORS))
    power = np.clip(np.ptp(wanted) / max(middle - low, 1e-9), _LEAST_POWER, 1)
    middle = min(middle, wanted[1] + np.log(n_cells.max()))  # a row counts as one cell at least
    return -np.expm1(-np.exp(wanted[1] + power * (log_hazard - middle)))


def _values(schema: Schema, columns: Array, cells: Array) -> pd.Series:
    values = np.full(len(cells), None)
    for j in np.unique(columns).tolist():
        rows = (columns == j) & ~np.isnan(cells)
        values[rows] = pd.array(schema.column(j).values(cells[rows]), object)
    return pd.Series(values, dtype=object)


def _joined(texts: list[str], marks: Array) -> str | None:
    return "; ".join(texts[k] for k in np.flatnonzero(marks)) or None
