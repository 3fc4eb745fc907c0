"""A fitted chain of groups. A question that names no group is about a row of a new one."""

import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bothways._chain.facts import Parents, described
from bothways._chain.gaps import Gaps
from bothways._chain.groups.approximation import Approximation
from bothways._chain.groups.filling import Filling
from bothways._chain.groups.generating import new_groups
from bothways._chain.groups.layout import Layout
from bothways._chain.groups.model import Hierarchy
from bothways._chain.privacy import redraw_rare_levels
from bothways._chain.state import FOR_THE_FORM, ChainState
from bothways._core.distribution import Predictive
from bothways._data.event import Event
from bothways._data.groups import Nesting
from bothways._data.incomplete import Incomplete
from bothways._data.panels import Panels
from bothways._data.region import Region
from bothways._data.rows import Complete, Row, Rows
from bothways._inference.draws import Draws
from bothways._inference.fitted import GraphState
from bothways._inference.settings import Sampling
from bothways._queries.distribution import RowDistribution
from bothways._queries.shifts import Shift
from bothways._queries.simulation import Completions, Precision
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, Matrix, Params
from bothways._util.messages import listed
from bothways._util.records import record


@record
class GroupedState(RowDistribution, GraphState):
    """The `chains` of the wide table: of a group and a row alone, and of any row that follows."""

    approximation: Approximation
    chains: tuple[ChainState, ...]
    by_size: tuple[Array, ...]  # moves the first chain's points: large groups hold more rows
    texts: tuple[str, ...]  # of the rules
    gaps: tuple[Gaps, ...]
    gap_depths: Array
    rows_a_group: float
    lengths: tuple[int, int]  # of the histories
    table: Filling | None = None  # that is being filled
    asked: ChainState | None = None  # that of a question, once it has narrowed

    likelihood_name = "joint"
    labels = (0,)
    needs_posterior = False
    cause_of_error = ChainState.cause_of_error

    @property
    def layout(self) -> Layout:
        return self.approximation.layout

    @property
    def alone(self) -> ChainState:
        return self.chains[0]

    @cached_property
    def model(self) -> Hierarchy:
        return Hierarchy(
            self.approximation, tuple(chain.filling for chain in self.chains), self.lengths
        )

    # New groups, and tables of groups

    def new_groups(
        self, n_rows: int, event: Event, rng: np.random.Generator, *, gaps: bool
    ) -> tuple[Array, Nesting]:
        """Draw rows of the table's own columns: with other rare levels and, if asked, with gaps."""
        layout, links, at = self.layout, self.alone.links, rng.integers(len(self.alone.points[0]))
        points = [chain.one_draw(at) for chain in self.chains]
        X, nesting = new_groups(self.model, points, event, n_rows, self.rows_a_group, rng)
        spared = event.columns
        is_given = np.broadcast_to(np.isin(range(X.shape[1]), spared), X.shape)
        X = self.alone.filling.rules.as_seen(self.model.summed_up(X, ~is_given, nesting), is_given)
        for j, levels in self.alone.by_column(self.alone.rare).items():
            if (
                len(levels) > 1
                and j < layout.n_seen
                and j not in spared
                and not links.rules.schema.ordered[j]
            ):
                heads = X[nesting.heads(layout.depth[j])]
                redraw_rare_levels(links, heads, {j: levels}, rng)
                X[:, j] = heads[nesting.codes(layout.depth[j]), j]
        for pattern, depth in zip(self.gaps, self.gap_depths, strict=True) if gaps else ():
            is_gap = pattern.draw(Bases(X[nesting.heads(depth)]), rng)[nesting.codes(depth)]
            X[np.ix_(is_gap, np.setdiff1d(pattern.columns, spared))] = np.nan
        return X[:, : layout.n_seen], nesting

    def filling_in(self, table: Incomplete) -> "GroupedState":
        return replace(self, table=Filling(self.model, table))

    @property
    def takes_whole_table(self) -> bool:  # type: ignore[override]
        return self.table is not None

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        if (table := self.table) is None:
            return self.row.completer(rng, given)
        at = rng.integers(len(self.alone.points[0]))
        points = [chain.one_draw(at) for chain in self.chains]
        return lambda X, y: (table.draw(points, self.approximation, Shift({}, {}), rng), 0 * y)

    def imputer(self, rng: np.random.Generator, shift: Shift) -> Complete:
        table = self.table
        assert table
        points, normal = (
            [c.drawn_points(rng, FOR_THE_FORM) for c in self.chains],
            self.approximation.perturbed(rng),
        )
        return lambda X, y: (table.draw(points, normal, shift, rng), 0 * y)

    def sweeps(self, table: Incomplete, n_draws: int, rng: np.random.Generator) -> Iterator[Array]:
        return Filling(self.model, table).sweeps([c.typical for c in self.chains], n_draws, rng)

    def best_guess(self, sizes: Array, X: Array, y: Array, strategy: str) -> Array:
        if self.table is None:
            return self.row.best_guess(sizes, X, y, strategy)
        return self.table.guess([chain.typical for chain in self.chains], strategy)

    def remark_on_filling(self, table: Incomplete, cells: Matrix, *, is_final: bool = True) -> None:
        self.alone.remark_on_filling(table, cells, is_final=is_final)

    # A row of a new group

    @cached_property
    def row(self) -> ChainState:
        points = tuple(map(np.add, self.alone.points, self.by_size))
        return self.asked or replace(self.alone, points=points)

    def _of(self, asked: ChainState) -> "GroupedState":
        return replace(self, asked=asked)

    @property
    def steps(self) -> dict[Hashable, float]:
        names = self.alone.links.rules.schema.named(range(self.layout.n_seen))
        return {name: step for name, step in self.alone.steps.items() if name in names}

    @property
    def new_level_shares(self) -> Mapping[int, float]:
        return self.alone.novelty

    def restricted(self, region: Region) -> "GroupedState":
        return self._of(self.row.restricted(region))

    def asked_of(self, columns: Sequence[int], X: Matrix, region: Region) -> "GroupedState":
        return self._of(self.row.asked_of(columns, X, region))

    def for_questions(self, n_alternatives: int) -> "GroupedState":
        return self._of(self.row.for_questions(n_alternatives))

    def screening(self) -> "GroupedState":
        return self._of(self.row.screening())

    def worth(self, n_draws: int) -> Precision:
        return self.row.worth(n_draws)

    def is_possible(self, X: Array, y: Array) -> Array:
        return np.ones(len(X), bool)

    def log_density(self, X: Matrix, y: Array) -> Array:
        return self.row.log_density(X, y)

    def completions(
        self, X: Array, y: Array, rows: Array, first: int, count: int
    ) -> Iterator[Completions]:
        return self.row.completions(X, y, rows, first, count)

    def mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        return self.row.mean(X, y, precise)

    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        return self.row.outlier_pvalues(X, y)

    def without(self, X: Array, j: int) -> Array:
        return self.row.without(X, j)

    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        return self.row.cell_pvalues(X, y, sizes)

    # ArviZ

    @property
    def engine(self) -> str:  # type: ignore[override]
        return self.alone.engine

    @property
    def sampling(self) -> Sampling | None:  # type: ignore[override]
        return self.alone.sampling

    def facts(self) -> dict[str, str]:
        grouping, schema = self.layout.grouping, self.alone.links.rules.schema
        time = "" if grouping.time is None else listed(schema.named([grouping.time]))
        facts = {"groups": listed(grouping.spelt(schema)), "time": time}
        facts |= described(self.chains[-1].links.rules, self.parents, self.texts)
        return {name: text for name, text in facts.items() if text}

    @cached_property
    def parents(self) -> Parents:
        """Those of the table's own columns; in a history, of a row that follows another."""
        found, steps = self.alone.parents | self.chains[-1].parents, self.layout.of("step")
        found |= {j: found[step] for j, step in steps.items() if found[step][1] < np.inf}
        return {j: found[j] for j in self.alone.parents if j < self.layout.n_seen}

    def parameters(self) -> Draws:
        return reduce(operator.or_, (chain.parameters() for chain in self.chains))

    def draws(self) -> Draws:
        return self.parameters()

    def scorer(self, X: object = None) -> Predictive:
        return self.row.scorer()

    def likelihood_weight(self, y: Array) -> float:
        return self.alone.likelihood_weight(y)

    def observed(self, X: Matrix) -> Draws:
        return self.alone.observed(X)

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        return self.row.replicated(X, y, rng)

    def needed_variables(self) -> list[str]:
        return [name for chain in self.chains for name in chain.needed_variables()]

    def with_posterior(
        self, draws: Draws, sampling: Sampling, engine: str = "given"
    ) -> "GroupedState":
        return replace(
            self, chains=tuple(c.with_posterior(draws, sampling, engine) for c in self.chains)
        )

    def prior_model(self) -> Any:
        from bothways._chain.graph import declare_chain

        return declare_chain((chain.links, chain.names) for chain in self.chains)

    def graph(self, rows: Rows) -> Any:
        from bothways._chain.groups.graph import build_graph

        assert isinstance(rows, Panels)
        return build_graph(self.approximation, self.chains, rows.joined())

    def column_dims(self) -> dict[str, Array]:
        return {}
