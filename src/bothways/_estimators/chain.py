"""The Chain estimator."""

from collections.abc import Hashable, Mapping
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bothways._chain.analysis import read_analysis
from bothways._chain.groups.learning import learn_groups
from bothways._chain.groups.state import GroupedState
from bothways._chain.learning import learn_chain
from bothways._chain.rules.book import Rules
from bothways._chain.rules.finding import read_texts
from bothways._chain.state import ChainState
from bothways._chain.survey import ChainSurvey, survey_table
from bothways._chain.trace import traced
from bothways._chain.veil import top_coded_digest
from bothways._data.decoding import as_held, decode
from bothways._data.descriptions import LevelColumn
from bothways._data.groups import Grouping, Nesting
from bothways._data.incomplete import Incomplete
from bothways._data.panels import Panels
from bothways._data.partitions import read_sample
from bothways._data.rows import Rows
from bothways._data.schema import Schema, locate
from bothways._data.table import Column
from bothways._data.training import Survey
from bothways._estimators.density import Unsupervised
from bothways._inference.settings import Sampling, read_random_state
from bothways._queries.questions import read_condition
from bothways._queries.tables import new_rows
from bothways._storage.models import storable
from bothways._util.arguments import read_count, read_flag
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn


@storable
class Chain(Unsupervised[ChainState | GroupedState]):
    """P(x) as a chain of regressions, P(x1) P(x2 | x1) P(x3 | x1, x2) ..., that keeps rules.

    It takes a table as it comes: dates, identifiers, free text, derived columns and gaps. Each
    link is a `Regressor` or a smooth logistic regression, so an analysis of generated or imputed
    rows finds what it would in the real ones. A whole row's density is exact; other answers are
    simulated from a seed.

    Parameters
    ----------
    order : list of columns, optional
        Those that come first, each after any that its rules need. The rest is learnt.
    rules : "auto", list of str or None, default="auto"
        "auto" finds those that every row keeps and chance would not. A list replaces them, as in
        `[*chain.rules_, "share <= 1"]`, and None turns them off.
    inference : {"map", "posterior", "nuts"}, Posterior or NUTS, default="map"
        "posterior" is Laplace's normal approximation. `imputations` needs none.
    random_state : int or numpy.random.Generator, optional
        Seeds the posterior draws. The fit and simulated answers are the same without it.
    groups : "auto", column, list of columns or None, default="auto"
        The column, of any dtype, that names a row's subject or cluster; nested ones, outermost
        first. A tuple of a subject's own columns may stand for a name. Copies then hold new groups,
        and gaps are filled from a group's other rows. None takes the rows for independent.
    time : "auto", column or None, default="auto"
        The number, date or ordered level that orders a group's rows.
    min_count : int, default=5
        A value that fewer subjects hold gets no name, lookup entry, heap, bound, bin edge or knot
        of its own, in new rows or in a saved file. Rare names become placeholders. With 1, nothing
        is withheld.
    analysis : str, optional
        A formula as statsmodels spells it, such as "y ~ x * C(arm) + I(x ** 2)". Its outcome is
        modelled after its predictors, with at least these terms, so that imputations suit it. It
        is parsed, and never run.
    """

    _column_lists = "order", "groups"  # which are stored as lists, whatever holds them

    def __init__(
        self,
        order: Any = None,
        rules: Any = "auto",
        inference: Any = "map",
        random_state: Any = None,
        *,
        groups: Any = "auto",
        time: Any = "auto",
        min_count: int = 5,
        analysis: str | None = None,
    ) -> None:
        self.order = order
        self.rules = rules
        self.inference = inference
        self.random_state = random_state
        self.groups = groups
        self.time = time
        self.min_count = min_count
        self.analysis = analysis

    @property
    def groups_(self) -> list[Hashable]:
        """The columns that name the groups, outermost first; a tuple stands for a name."""
        return self._grouping.spelt(self._fit.schema)

    @property
    def time_(self) -> Hashable:
        """The column that orders a group's rows, or None."""
        time = self._grouping.time
        return None if time is None else self._fit.schema.named([time])[0]

    @property
    def _grouping(self) -> Grouping:
        state = self._state
        return state.layout.grouping if isinstance(state, GroupedState) else Grouping()

    @property
    def _alone(self) -> ChainState:
        return state.alone if isinstance(state := self._state, GroupedState) else state

    @property
    def rules_(self) -> list[str]:
        """The rules that new and imputed rows keep; but gaps are filled past a found `if`."""
        return list(self._state.texts)

    @property
    def links_(self) -> pd.DataFrame:
        """Each `column` in the chain's order, those it is mainly `given`, and their `strength`.

        That is about the nats a row that they tell of it, and inf where a rule derives it.
        """
        named, parents = self._alone.links.rules.schema.named, self._state.parents.items()
        table = [(named([j])[0], named(given), strength) for j, (given, strength) in parents]
        return pd.DataFrame(table, columns=["column", "given", "strength"])

    def sample(
        self, n: int | None = None, given: Any = None, random_state: Any = None, gaps: bool = True
    ) -> Any:
        """Draw new rows, or complete a table. All keep the rules.

        Parameters
        ----------
        n : int, optional
            The number of rows: by default 1, or as many as a table in `given` has.
        given : dict or table, optional
            Values, ranges and sets that hold in all rows, as in `prob`; or a table whose gaps
            are drawn.
        random_state : int or numpy.random.Generator, optional
            Without it, every call gives new rows.
        gaps : bool, default=True
            Whether new rows have gaps where real ones do. A cell that does not apply is always one.

        Returns
        -------
        table of shape (n, n_features)
            In the container and dtypes of training, with fresh identifiers, and placeholders for
            withheld names. Rows in groups are those of new groups, of which only the last may be
            cut short.
        """
        read_flag("gaps", gaps)
        if given is not None and not isinstance(given, Mapping):
            return super().sample(n, given, random_state)
        rng, state = read_random_state(random_state), self._state
        schema, n = self._fit.schema, 1 if n is None else read_count("n", n)
        if isinstance(state, GroupedState):
            event = read_condition(self._fit, given)[0]
            X, nesting = state.new_groups(n, event, rng, gaps=gaps)
            X = as_held(X, ~np.isnan(X), schema, event.region)
        else:
            X, _, event = new_rows(self._fit, n, given, rng)
            X = state.disguised(X, event.columns, rng, gaps=gaps)
            nesting = Nesting(np.ones((1, n), bool), np.zeros(n, bool))
        rules = self._alone.links.rules
        if broken := listed(compress(rules.texts, rules.breaks(rules.widened(event.X))[:, 0])):
            warn(f"given breaks the rule {broken}, and so do the rows.")
        fresh = self._fresh(X, nesting, event.columns, rng, gaps=gaps)
        return decode(X, schema, instead=fresh)

    def trace_imputations(
        self, X: Any, chains: int = 4, draws: int = 100, random_state: Any = None
    ) -> Any:
        """Follow the sampler that fills a table's gaps, to see in ArviZ that it has converged.

        Each chain begins at an imputation, under the same parameters. If those are far enough
        along, the traces show no drift from their first draw, and R-hat is near 1.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        chains : int, default=4
        draws : int, default=100
        random_state : int or numpy.random.Generator, optional

        Returns
        -------
        xarray.DataTree
            Its `posterior` has the `mean` and the `sd` of each `column`'s imputed cells. Of levels,
            they are those of the commonest one's indicator; of dates, they are in days.
        """
        table = Incomplete.read(X, self._fit.schema, self._fit.target)
        shape = read_count("chains", chains), read_count("draws", draws)
        return traced(self._state.sweeps, table, *shape, read_random_state(random_state))

    def _fresh(
        self, X: Array, nesting: Nesting, given: list[int], rng: np.random.Generator, *, gaps: bool
    ) -> dict[int, Column]:
        """Make the identifiers and the placeholders of new rows."""
        schema, state, fresh = self._fit.schema, self._state, dict[int, Column]()
        for i in self._alone.identifiers:
            if schema.empty[j := i.column]:
                fresh[j] = i.fresh(nesting.codes(i.depth), rng, gaps=gaps)
            elif j in schema.pooled:
                codes = rng.permutation(len(X)) if i.repeats else np.arange(len(X))
                if isinstance(state, GroupedState):
                    codes = nesting.codes(state.layout.depth[j] if i.depth < 0 else i.depth)
                column = LevelColumn(schema.levels(j)).decode(X[:, j])
                fresh[j] = i.in_pool(column, schema.pooled[j], codes)
            elif j not in given:
                fresh[j] = i.in_order(X[:, j], rng)
        return fresh

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Survey, Rows]:
        sample, texts = read_sample(X, y, sample_weight), read_texts(self.rules)
        request, min_count = self._request(sample.header), read_count("min_count", self.min_count)
        return survey_table(sample, request, texts, self.groups, self.time, min_count)

    def _infer(
        self, survey: Survey, rows: Rows, sampling: Sampling | None, rules: Rules | None = None
    ) -> ChainState | GroupedState:
        assert isinstance(survey, ChainSurvey)
        if self.order is not None and not pd.api.types.is_list_like(self.order):
            raise TypeError(f"order must list columns; got {self.order!r}.")
        wanted = [] if self.order is None else list(self.order)
        first = locate(wanted, survey.schema.named(), "order") if wanted else []
        analysis = read_analysis(self.analysis, survey.schema, survey.grouping.names)
        if isinstance(rows, Panels):
            texts = read_texts(self.rules)
            first = [j for j in first if not survey.schema.empty[j]]
            return learn_groups(survey, rows, texts, first, analysis, sampling)
        return learn_chain(survey, rows, rules or read_texts(self.rules), first, analysis, sampling)

    def _rows_as_fitted(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        rows, grouping = super()._rows_as_fitted(X, y, sample_weight), self._grouping
        if not grouping.keys:
            return rows
        return Panels(self._aligned(X, y, sample_weight), self._fit.schema, grouping)

    def _fingerprint(self, rows: Rows, schema: Schema) -> tuple[str, float]:
        if self.min_count == 1:
            return super()._fingerprint(rows, schema)
        return repr(self._settings()), float(rows.sum(partial(top_coded_digest, schema)))

    def _build(self, survey: Survey, rows: Rows) -> Any:
        return self._infer(survey, rows, None).graph(rows)

    def _facts(self) -> dict[str, str]:
        return {name: text for name, text in super()._facts().items() if name != "ignored"}
