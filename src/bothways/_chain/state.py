"""A fitted chain, and its answers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bothways._chain import completing
from bothways._chain.completing import common_particles
from bothways._chain.facts import Parents, described, in_the_tables_terms
from bothways._chain.gaps import Gaps
from bothways._chain.guesses import shifted, summarised, within_rules
from bothways._chain.importance import Task
from bothways._chain.model import Links, Points
from bothways._chain.outliers import (
    REFERENCE_ROWS,
    SMALL_TABLE,
    cell_pvalues,
    drawn_rows,
    refitted_terms,
    row_pvalues,
    seen_terms,
    without,
)
from bothways._chain.privacy import redraw_rare_levels
from bothways._chain.rules.kinds import Applies
from bothways._core.distribution import Predictive
from bothways._data.fresh import Identifier
from bothways._data.incomplete import Incomplete
from bothways._data.region import Region
from bothways._data.rows import Complete, Row, Rows
from bothways._inference.draws import Draws, thinned
from bothways._inference.fitted import GraphState
from bothways._inference.settings import Sampling
from bothways._link.naming import EffectNames, Names
from bothways._queries.distribution import FOR_A_GUESS, FOR_A_QUESTION, RowDistribution
from bothways._queries.shifts import Shift
from bothways._queries.simulation import Completions, Precision, refined
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, Matrix, Params, dense, hiding, row_blocks
from bothways._util.messages import listed, warn
from bothways._util.records import record
from bothways._util.scores import LOG_IMPOSSIBLE, log_mean_exp

_FOR_ROWS, _FOR_GUESSES = Precision(0.05, 32, 2048), Precision(0.15, 64, 256)
_FOR_CELLS = Precision(0.3, 16, 128)
# In a screening, a cell is left at the first draw that is as odd (Besag and Clifford 1991).
_TO_SCREEN_CELLS, _TO_SCREEN_GUESSES = Precision(1, 2, 64), Precision(0.4, 8, 64)
_FOR_QUESTIONS = Precision(0.005, 2048, 2**17)
_PARTICLES_OF_A_QUESTION = 2**18  # for all of its alternatives together
_SAMPLING_TRIES, _IMPUTING_TRIES, _REDRAWS = 32, 4, 4
_PARAMETER_SETS = 20  # from which the rows come that others are ranked among
# No likelihood makes up for this, so answers that break a rule take nothing from the others.
_LOG_OUT_OF_THE_QUESTION = -1e5
# A link's bins, terms and scales come from the same rows as its coefficients. In simulations they
# add about two thirds to the variance that these cause in what is pooled from imputations.
FOR_THE_FORM = 1.3
_GLIMPSE = 256  # rows that show whether a question reaches beyond an `if`
_AVERAGED_DRAWS, _DRAWS_OF_AN_INTERVAL = 16, 200


@record
class ChainState(RowDistribution, GraphState):
    """Each link's mode, with a root of the covariance about it; or its posterior draws."""

    links: Links
    engine: str
    sampling: Sampling | None
    points: tuple[Array, ...]  # (draws, parameters), for each link
    roots: tuple[Array, ...] | None
    strengths: Array
    given: tuple[Array, ...]
    gaps: tuple[Gaps, ...]
    identifiers: tuple[Identifier, ...]
    rare: tuple[Array, ...]  # the levels of each link's column that few rows hold
    novelty: dict[int, float]  # the share of new rows whose level no training row has
    unit: float  # the weight that counts as one row
    stats: Params | None = None
    rules_are_found: bool = False
    region: Region = field(default_factory=dict)
    asked: Sequence[int] | None = None  # in a question, the columns that it takes to apply
    precision: Precision = _FOR_ROWS
    screens: bool = False

    likelihood_name = "joint"
    labels = (0,)
    needs_posterior = False
    cause_of_error = (
        "what is given is improbable, or breaks a rule. Give fewer columns, or wider ranges."
    )

    @cached_property
    def typical(self) -> Points:
        """The links are independent, so the product of their averages is the predictive."""
        return self.by_column([thinned(points, _AVERAGED_DRAWS) for points in self.points])

    @cached_property
    def filling(self) -> Links:
        """The links as they fill a table, in which a rule that was only found leaves no gap."""
        return replace(self.links, rules=replace(self.links.rules, lenient=self.rules_are_found))

    def by_column(self, each: Sequence[Array]) -> dict[int, Array]:
        return dict(zip(self.links.linked, each, strict=True))

    def one_draw(self, at: int | np.integer) -> Points:
        return self.by_column([points[at, None] for points in self.points])

    @property
    def texts(self) -> tuple[str, ...]:
        return self.links.rules.exact

    @property
    def _answers_a_question(self) -> bool:
        return self.precision != _FOR_ROWS

    @property
    def _task(self) -> Task:
        task = Task(self.typical, self.region, unseen=self.asked or ())
        return task if self.asked is None else task._replace(log_broken=_LOG_OUT_OF_THE_QUESTION)

    def _wide(self, X: Matrix) -> Array:
        return self.links.rules.widened(dense(X))

    @cached_property
    def steps(self) -> dict[Hashable, float]:
        amounts = self.links.rules.amounts
        numbers = [j for j in self.links.order if not amounts.schema.has_levels[j]]
        numbers = [j for j in numbers if j not in self.links.rules.hidden]
        return dict(
            zip(amounts.schema.named(numbers), map(amounts.cell_step, numbers), strict=True)
        )

    @property
    def new_level_shares(self) -> Mapping[int, float]:
        return self.novelty

    def restricted(self, region: Region) -> "ChainState":
        return self._with(region=region) if region else self

    def asked_of(self, columns: Sequence[int], X: Matrix, region: Region) -> "ChainState":
        rules = self.links.rules
        if not (rules.lenient and (asked := sorted(rules.conditional.intersection(columns)))):
            return self._with(asked=())
        state, X = self._with(asked=asked), self._wide(hiding(X[:], asked))
        some = X[np.linspace(0, len(X) - 1, _GLIMPSE * bool(len(X)), dtype=int)]
        task, rng = state._task._replace(region=region), np.random.default_rng(self.seed)
        X = np.vstack([X, completing.draw(self.links, some, task, rng, 1).X])
        self._warn_of_extrapolation(X, np.isin(range(X.shape[1]), asked)[None])
        return state

    def for_questions(self, n_alternatives: int) -> "ChainState":
        most = min(
            _FOR_QUESTIONS.most,
            2 ** int(np.log2(max(_PARTICLES_OF_A_QUESTION / n_alternatives, 32))),
        )
        error = _FOR_QUESTIONS.error * np.sqrt(_FOR_QUESTIONS.most / most)
        return self._with(precision=Precision(error, min(_FOR_QUESTIONS.first, most), most))

    def _with(self, **changes: Any) -> "ChainState":
        other = replace(self, **changes)
        vars(other)["typical"] = self.typical
        return other

    def log_density(self, X: Matrix, y: Array) -> Array:
        found, error = completing.log_density(
            self.links, self._wide(X), self._task, self.seed, self.precision
        )
        # Of a question's alternatives, those that have next to no weight do not matter.
        share = (
            np.exp(found - found.max(initial=LOG_IMPOSSIBLE))
            if self._answers_a_question
            else np.ones(len(found))
        )
        usual = np.average(error, weights=share + 1e-300) if len(error) else 0
        self.precision.warn_if_missed(usual, self.cause_of_error)
        return found

    def is_possible(self, X: Array, y: Array) -> Array:
        return np.ones(len(X), bool)

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        task = self._task._replace(points=self.one_draw(rng.integers(len(self.points[0]))))
        links = self.filling if given is None else self.links

        def complete(X: Array, y: Array) -> Row:
            if self._answers_a_question:  # these rows only show where a question's answers lie
                drawn = completing.draw(self.links, self._wide(X), task, rng, 1).X
            else:
                own = task._replace(named=given is None)
                drawn = completing.draw(links, self._wide(X), own, rng, _SAMPLING_TRIES).checked()
            return drawn[:, : X.shape[1]], 0 * y

        return complete

    def drawn_points(self, rng: np.random.Generator, wider: float = 1) -> Points:
        if self.roots is None:
            at = rng.integers(len(self.points[0]))
            noise = [points[at] - points.mean(0) for points in self.points]
        else:
            noise = [rng.standard_normal(len(root)) @ root for root in self.roots]
        pairs = zip(self.points, noise, strict=True)
        return self.by_column([points.mean(0)[None] + wider * each for points, each in pairs])

    def imputer(self, rng: np.random.Generator, shift: Shift) -> Complete:
        links, task = (
            self.filling,
            Task(self.drawn_points(rng, FOR_THE_FORM), gaps_tell=True, named=True),
        )

        def complete(X: Array, y: Array) -> Row:
            drawn = completing.draw(
                links, wide := self._wide(X), task, rng, _IMPUTING_TRIES
            ).checked()
            return shifted(links, wide, drawn, shift)[:, : X.shape[1]], 0 * y

        return shift.tilted(complete, rng)

    def sweeps(self, table: Incomplete, n_draws: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield an imputation at the typical parameters, and where its sampler goes on to."""
        X, task = self._wide(table.encoded[:]), Task(self.typical, gaps_tell=True, named=True)
        chains = completing.draw(self.filling, X, task, rng, _IMPUTING_TRIES).chains
        gappy = np.flatnonzero(np.isnan(X[:, self.links.order]).any(1))
        for _ in range(n_draws):
            yield chains.X
            chains.advance(gappy, _IMPUTING_TRIES)

    def _warn_of_extrapolation(self, X: Array, answered: Array) -> None:
        rules = self.filling.rules
        guesses = [
            text
            for text, rule in zip(rules.texts, rules.parsed, strict=True)
            if isinstance(rule, Applies)
            and (rule.where.breaks(X, rules.amounts) & answered[:, rule.target]).any()
        ]
        if guesses:
            warn(
                f"The training rows keep the rule {listed(guesses)}. Where it fails, the values "
                "are taken to be missing, and are extrapolated from the other rows. If the column "
                "does not apply there, list the rule: Chain(rules=chain.rules_)."
            )

    def remark_on_filling(self, table: Incomplete, cells: Matrix, *, is_final: bool = True) -> None:
        names, rules = table.encoded.schema.named, self.filling.rules
        gaps, left = table.gaps, np.isnan(cells := self._wide(cells))
        gaps = np.pad(gaps, ((0, 0), (0, cells.shape[1] - gaps.shape[1])))
        self._warn_of_extrapolation(cells, gaps & ~left)
        if not is_final:
            return
        unfilled = [
            j
            for j in sorted({*self.links.order, *(i.column for i in self.identifiers)})
            if (left[:, j] & gaps[:, j] & ~rules.empties(j, cells)).any()
        ]
        pooled = [i.column for i in self.identifiers if i.repeats and i.column in unfilled]
        if pooled:
            warn(
                f"Gaps stay in column {listed(names(pooled))}: the names that they would take are "
                "held by too few subjects, and are withheld. To fill them, pass a lower min_count."
            )
        if unfilled := [j for j in unfilled if j not in pooled]:
            warn(
                f"Gaps stay in column {listed(names(unfilled))}: it is taken for an identifier, or "
                "a formula gives it no value. See rules_, and list the rules without that one."
            )

    def completions(
        self, X: Array, y: Array, rows: Array, first: int, count: int
    ) -> Iterator[Completions]:
        known = self.links, self._wide(X), self._task, self.seed
        for found in completing.completions(*known, rows, first, count):
            yield found._replace(cells=found.cells[..., : X.shape[1]])

    def worth(self, n_draws: int) -> Precision:
        """Evenly spread particles do as well as several times as many independent ones."""
        return Precision(2 / n_draws**0.5, n_draws // 4, min(4 * n_draws, 2**16))

    def mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        means, n_draws = X.copy(), FOR_A_GUESS if precise is None else FOR_A_QUESTION
        for found in self.weighted_completions(X, y, n_draws):
            means[found.rows] = summarised(found, np.zeros(X.shape[1], int), "mean")
        return means

    def best_guess(self, sizes: Array, X: Array, y: Array, strategy: str) -> Array:
        width, X, sizes = X.shape[1], self._wide(X), self.links.rules.schema.sizes
        guesses, likeliest, errors = X.copy(), X.copy(), np.zeros(len(X))
        task = self._task._replace(gaps_tell=True, named=True)
        draw = partial(completing.completions, self.filling, X, task, self.seed)
        precision = _TO_SCREEN_GUESSES if self.screens else _FOR_GUESSES
        for found, error in refined(draw, np.arange(len(X)), X.shape[1], precision):
            guesses[found.rows], errors[found.rows] = summarised(found, sizes, strategy), error
            likeliest[found.rows] = found.cells[found.weight.argmax(0), np.arange(len(error))]
        if not self.screens:
            precision.warn_if_missed(errors.mean(), self.cause_of_error)
        return within_rules(self.filling, X, guesses, likeliest)[:, :width]

    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        return row_pvalues(self.links, self._wide(X), self._task, self.seed, self._reference_terms)

    @cached_property
    def _reference_terms(self) -> Array:
        """Real rows come from another distribution than the fitted one, and so must these."""
        rng, links = np.random.default_rng(self.seed), self.links
        if links.rules.schema.n_rows <= SMALL_TABLE and not links.effects:
            return refitted_terms(links, self.typical, rng)
        tasks = [Task(self.drawn_points(rng)) for _ in range(_PARAMETER_SETS)]
        rows = [drawn_rows(links, task, REFERENCE_ROWS // len(tasks), rng) for task in tasks]
        return seen_terms(links, np.vstack(rows), self._task)

    def screening(self) -> "ChainState":
        return replace(self, screens=True)

    def without(self, X: Array, j: int) -> Array:
        return without(self.links, self._wide(X), j)[0][:, : X.shape[1]]

    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        X, new = X.copy(), np.zeros(X.shape)
        for j, share in self.novelty.items():  # a declared level that no row had is a new one
            if j in self.links.linked and j < X.shape[1]:
                is_new = np.isin(X[:, j], self.links.linked[j].histogram.unseen)
                X[is_new, j], new[is_new, j] = np.nan, share
        precision = _TO_SCREEN_CELLS if self.screens else _FOR_CELLS
        task = self._task._replace(rough=self.screens)
        found = cell_pvalues(self.links, self._wide(X), task, self.seed, precision)
        return np.where(new > 0, new, found[:, : X.shape[1]])

    def disguised(
        self, X: Array, spared: list[int], rng: np.random.Generator, *, gaps: bool
    ) -> Array:
        """Turn completed rows into new ones: with other rare levels and, if asked, with gaps."""
        X, complete = self._wide(X), self.completer(rng, (X[:0], np.empty(0)))
        # A link keeps within the margin by itself. A ratio of two need not, nor a trend of a trend.
        for _ in range(0 if spared else _REDRAWS):
            if (far := np.flatnonzero(self.links.overshoot(self.filling.rules.as_seen(X)))).size:
                X[far] = complete(np.full_like(X[far], np.nan), 0 * far)[0]
        X[:] = self.filling.rules.as_seen(X, np.isin(np.arange(X.shape[1]), spared))
        rare = {
            j: v
            for j, v in self.by_column(self.rare).items()
            if len(v) > 1 and j not in (*spared, *self.links.rules.hidden)
        }
        redraw_rare_levels(self.links, X, rare, rng)
        for rows in row_blocks(len(X), self.links.cells_per_row, 2**22) if gaps else ():
            bases = Bases(X[rows])
            for pattern in self.gaps:
                pattern.punch(bases, spared, rng)
        return X

    @cached_property
    def parents(self) -> Parents:
        """For each column in turn, those that it is mainly given, and the nats that they tell."""
        found = dict(
            zip(self.links.linked, zip(self.given, self.strengths, strict=True), strict=True)
        )
        return in_the_tables_terms(self.links, found)

    def facts(self) -> dict[str, str]:
        return described(self.links.rules, self.parents, self.texts)

    # ArviZ

    @cached_property
    def names(self) -> dict[int, Names]:
        """Those of each link's block in the graph."""
        schema, names = self.links.rules.schema, self.links.variable_names
        return {
            j: EffectNames(link, schema, names[j].removeprefix("mean(").removesuffix(")"))
            if j in self.links.effects
            else Names(link, schema, names[j], f"{names[j]}::")
            for j, link in self.links.linked.items()
        }

    def parameters(self) -> Draws:
        draws = Draws({}, {}, {}, self.sampling.chains if self.sampling else 1, self.stats or {})
        for names, points in zip(self.names.values(), self.points, strict=True):
            draws |= names.labelled(points)
        return draws

    def draws(self) -> Draws:
        return self.parameters()

    def scorer(self, X: object = None) -> Predictive:
        return _AtDraws(self, self.points, 32)

    def likelihood_weight(self, y: Array) -> float:
        return 1 / self.unit

    def observed(self, X: Matrix) -> Draws:
        in_days = self.links.rules.schema.in_days
        shown = {*range(X.shape[1]), *self.links.rules.hidden}
        seen, X = [item for item in self.names.items() if item[0] in shown], self._wide(X)
        values = {names.value: in_days(j, X[:, j])[None] for j, names in seen}
        return Draws(values, dict.fromkeys(values, ("row",)), {})

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        for at in range(len(self.points[0])):
            nothing = np.full((len(X), len(self.links.gap_shares)), np.nan)
            drawn = completing.draw(self.links, nothing, Task(self.one_draw(at)), rng, 1).X
            yield self.observed(drawn[:, : X.shape[1]]).values

    def needed_variables(self) -> list[str]:
        return [name for names in self.names.values() for name in names.variables]

    def with_posterior(
        self, draws: Draws, sampling: Sampling, engine: str = "given"
    ) -> "ChainState":
        points = tuple(names.points(draws.values) for names in self.names.values())
        return replace(
            self, engine=engine, sampling=sampling, points=points, roots=None, stats=draws.stats
        )

    def prior_model(self) -> Any:
        from bothways._chain.graph import declare_chain

        return declare_chain([(self.links, self.names)])

    def graph(self, rows: Rows) -> Any:
        from bothways._chain.graph import build_graph

        X, _, weight = rows.whole()
        X = self._wide(X)
        task = Task(self.typical, gaps_tell=True)
        whole = completing.draw(
            self.links, X, task, np.random.default_rng(self.seed), _IMPUTING_TRIES
        ).X
        return build_graph(self.links, self.names, X, whole, weight / self.unit)

    def column_dims(self) -> dict[str, Array]:
        return {}


class _AtDraws(Predictive):
    """The density of the known cells under each draw, from one set of particles, weighed anew."""

    def __init__(self, state: ChainState, points: Sequence[Array], n_particles: int) -> None:
        self.state, self.points, self.n_particles = state, state.by_column(points), n_particles
        self.cells_per_row = n_particles * len(points[0]) / 8

    def restricted(self, region: Region, width: int) -> Predictive:
        points = [thinned(points, _DRAWS_OF_AN_INTERVAL) for points in self.state.points]
        return _AtDraws(self.state.restricted(region), points, 4096)

    def log_density(self, X: Matrix) -> Array:
        state, links = self.state, self.state.links
        X = links.rules.widened(X)
        found = np.empty((len(next(iter(self.points.values()))), 1, len(X)))
        task = state._task._replace(scored=True, own_terms=True)
        asked = ~np.isnan(X[:, links.order]) | np.isin(links.order, [*state.region])
        matters = np.logical_or.accumulate(asked[:, ::-1], 1)[:, ::-1]
        is_simulated = completing.has_evidence(links, X, task)
        for chosen, count in (~is_simulated, 1), (is_simulated, self.n_particles):
            for rows, particles in common_particles(
                links, X, np.flatnonzero(chosen), task, state.seed, 0, count
            ):
                bases = Bases(particles.X.reshape(-1, X.shape[1]))
                total = particles.log_weight[:, None]
                for j, link in links.linked.items():
                    if (
                        used := matters[rows, links.place[j]]
                        & links.draws(j, bases.X).reshape(count, -1)
                    ).any():
                        at_points = link.each(bases, self.points[j], links.limits(j, bases.X))
                        y = np.nan_to_num(bases.X[:, j])
                        each = np.array([at.log_density(y) for at in at_points])
                        total = total + (
                            (each.reshape(-1, *used.shape) - particles.terms[..., j]) * used
                        ).swapaxes(0, 1)
                found[:, 0, rows] = log_mean_exp(total)
        return found
