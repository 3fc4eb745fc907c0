"""How odd a row is to a chain, and each of its cells."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._bins.bins import LOG_STRAY
from bothways._chain.completing import common_particles, completions, draw
from bothways._chain.fitting import fit_chain
from bothways._chain.importance import Task
from bothways._chain.model import Links, Points
from bothways._chain.veil import Veil
from bothways._data.rows import HeldRows
from bothways._link.fitting import Study
from bothways._queries.ranks import ranks
from bothways._queries.simulation import Completions, Precision, refined
from bothways._util.arrays import Array, group_rows, members
from bothways._util.messages import progress

REFERENCE_ROWS = 10_000
SMALL_TABLE, _MOST_REFITS = 4000, 8  # rows in all refits together
_FOR_GAPS = Precision(0.5, 8, 128)
# Even weights reach a half only to rounding, which must not decide the completion that is taken.
_JUST_UNDER_HALF = 0.49


def completed(links: Links, X: Array, task: Task, seed: int) -> Array:
    """Complete each row by one draw, always the same."""
    X, gappy = X.copy(), np.flatnonzero(np.isnan(X[:, links.order]).any(1))
    complete = partial(completions, links, X, task, seed)
    for found, error in refined(complete, gappy, X.shape[1], _FOR_GAPS):
        middle = (found.weight.cumsum(0) < _JUST_UNDER_HALF).sum(0)
        X[found.rows] = found.cells[middle, np.arange(len(error))]
    return X


def cell_terms(links: Links, whole: Array, task: Task) -> Array:
    """Return the log density of each cell of whole rows, given those before it."""
    terms = np.zeros(whole.shape)
    for rows, particles in common_particles(
        links, whole, np.arange(len(whole)), task._replace(scored=True), 0, 0, 1
    ):
        terms[rows] = particles.terms[0]
    return terms


def drawn_rows(links: Links, task: Task, n_rows: int, rng: np.random.Generator) -> Array:
    """Draw whole rows, with their hidden columns."""
    return draw(links, np.full((n_rows, len(links.gap_shares)), np.nan), task, rng, 1).X


def seen_terms(links: Links, whole: Array, task: Task) -> Array:
    """Return the `cell_terms`, with NaN where a column does not apply."""
    return np.where(np.isnan(whole), np.nan, cell_terms(links, whole, task))


def refitted_terms(links: Links, points: Points, rng: np.random.Generator) -> Array:
    """Simulate the terms of new real rows, by a parametric bootstrap.

    Bins, knots and terms follow the accidents of few rows, which no posterior allows for. A refit
    to as many of the chain's own rows stands to the chain as that does to the truth.
    """
    n_rows, task, found = links.rules.schema.n_rows, Task(points), []
    n_refits = min(SMALL_TABLE // n_rows, _MOST_REFITS)
    for _ in range(n_refits):
        X, ones = np.asfortranarray(drawn_rows(links, task, n_rows, rng)), np.ones(n_rows)
        known = Study(X, ones, ones, 1, True), HeldRows.of(X), Veil({}, {}, 1)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            refit, estimates, _ = fit_chain(links.rules, [*links.order], *known, {})
        again = Task({j: estimate.point[None] for j, estimate in estimates.items()})
        ours, theirs = (
            drawn_rows(*model, REFERENCE_ROWS // n_refits, rng)
            for model in ((links, task), (refit, again))
        )
        shift = _means(seen_terms(links, ours, task)) - _means(seen_terms(refit, theirs, again))
        found.append(seen_terms(refit, ours, again) + shift)
    return np.vstack(found)


def _means(terms: Array) -> Array:
    return np.nansum(terms, 0) / (~np.isnan(terms)).sum(0).clip(1)


def row_pvalues(links: Links, X: Array, task: Task, seed: int, reference: Array) -> Array:
    """Rank the terms of a row's seen cells among the same ones of the `reference`.

    A row that is completed by a draw is like the chain's own, so gaps need no further particles.
    """
    usual = np.nan_to_num(_means(reference))
    seen, reference = ~np.isnan(X), np.nan_to_num(reference - usual)
    for j, rule in links.rules.derived.items():  # what is seen of a formula tells its other cells
        seen[:, rule.columns] |= (seen[:, rule.columns].sum(1) == len(rule.columns) - 1)[
            :, None
        ] & seen[:, [j]]
    terms = cell_terms(links, completed(links, X, task, seed), task) - usual
    scores = (terms * seen).sum(1) + LOG_STRAY * links.rules.breaks(X).sum(0)
    pvalues = np.empty(len(X))
    for rows in members(group_rows(seen)[1]):
        pvalues[rows] = ranks(np.sort(reference @ seen[rows[0]]), scores[rows])
    return pvalues


def without(links: Links, X: Array, j: int, seen: Array | bool = True) -> tuple[Array, Array]:
    """Hide a column and what follows from it. Also mark the rows where it breaks a rule.

    In those the other cells stay, as they tell what it should be.
    """
    rules, hidden, changing = links.rules, X.copy(), {j}
    shown = rules.as_seen(X, seen)
    broken = (rule.breaks(shown, rules.amounts) for rule in rules.parsed if j in rule.columns)
    is_blamed = np.any([np.zeros(len(X), bool), *broken], 0)
    hidden[:, j] = np.nan
    for k in links.order[links.place[j] :]:
        inputs = set(rules.derived[k].columns[:-1] if k in rules.derived else ())
        if changing & inputs and inputs.isdisjoint(rules.hidden):
            changing.add(k)
            hidden[~is_blamed, k] = np.nan
    hidden[:, [*rules.hidden]] = rules.widened(hidden)[:, [*rules.hidden]]
    return hidden, is_blamed


def cell_pvalues(links: Links, X: Array, task: Task, seed: int, precision: Precision) -> Array:
    """Draw each cell again, given the rest of its row, and rank its density among the draws'."""
    whole, pvalues = completed(links, X, task, seed), np.ones(X.shape)
    terms = cell_terms(links, whole, task)
    task = task._replace(own_terms=True, unseen=links.order)

    def redrawn(hidden: Array, own: Array, rows: Array, *stretch: int) -> Iterator[Completions]:
        for some, found in common_particles(links, hidden, rows, task, seed, *stretch):
            is_redone = found.terms.any(0) | np.isnan(hidden[some])
            changed = found.terms.sum(2) - (terms[some] * is_redone).sum(1)
            excess = changed + LOG_STRAY * found.astray - own[some]
            yield Completions(some, excess[..., None], found.log_weight, found.astray)

    columns, aided = [j for j in links.order if j not in links.rules.hidden], links.rules.hidden
    drawn = {aided.get(j, j) for j in links.linked}
    for j in progress(columns, "Judging cells", len(columns)):
        hidden, is_blamed = without(links, whole, j, ~np.isnan(X))
        rows = np.flatnonzero(~np.isnan(X[:, j]) & (is_blamed | (j in drawn)))
        again = partial(redrawn, hidden, LOG_STRAY * is_blamed)
        for found, _ in refined(again, rows, 1, precision, Completions.error_of_tail):
            pvalues[found.rows, j] = found.tail()
    return pvalues.clip(1e-300, 1)
