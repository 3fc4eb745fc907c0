"""The constants of a chain."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from bothways._chain.normal_proposal import NormalProposal
from bothways._chain.rules.book import Rules
from bothways._chain.rules.kinds import Check
from bothways._chain.rules.room import limits_of
from bothways._link.effects import Normals
from bothways._link.link import Link
from bothways._link.measure import are_within
from bothways._regression.terms import Products
from bothways._util.arrays import Array
from bothways._util.messages import distinct
from bothways._util.records import record

MARGIN = 0.25  # of its span, by which a number may pass the real ones: further tails are guesses
_CELLS_OF_ONE_LINK = 400  # for a row: its logits, edges and their temporaries


@record
class Links:
    """The `links` of the columns in `order`; None where a rule derives the column."""

    rules: Rules
    order: tuple[int, ...]
    links: tuple[Link | None, ...]
    proposal: NormalProposal
    gap_shares: Array  # of each column, among the rows that it applies to
    log_kept: float = 0.0  # log of the share of drawn rows that keep the rules no link enforces
    suffix: str = ""  # of its variables' names, beside another chain of the same columns

    @cached_property
    def linked(self) -> dict[int, Link]:
        return {j: link for j, link in zip(self.order, self.links, strict=True) if link}

    @cached_property
    def effects(self) -> set[int]:
        """The columns that are groups' effects, and are never seen."""
        return {j for j, link in self.linked.items() if isinstance(link.histogram.cells, Normals)}

    @cached_property
    def in_products(self) -> list[int]:
        """The columns that some link reads through an analysis' terms."""
        terms = (term for link in self.linked.values() for term in link.predictor.terms)
        return sorted({j for term in terms if isinstance(term, Products) for j in term.columns})

    @cached_property
    def place(self) -> dict[int, int]:
        return {j: place for place, j in enumerate(self.order)}

    @cached_property
    def reads(self) -> dict[int, list[int]]:
        """The columns that each link's density depends on, its own too."""
        checks = [check.columns for check in self.rules.of_kind(Check)]
        beside, rules = {}, self.rules
        for j in self.linked:
            owner = rules.calendars[j].target if j in rules.calendars else j
            beside[j] = {k for columns in checks if owner in columns for k in columns}
            beside[j] |= rules.needs[j] if j in rules.shared or j in rules.calendars else set()
        return {
            j: [j, *{*link.columns, *beside[j] & self.earlier(j)}]
            for j, link in self.linked.items()
        }

    @cached_property
    def variable_names(self) -> list[str]:
        """The names of the columns, as PyMC takes them."""
        names = self.rules.schema.named()
        texts = (str(name).replace("/", "∕").replace(":", "꞉") or "unnamed" for name in names)
        taken = "row", "chain", "draw", "kept", "row_weight"
        return [name + self.suffix for name in distinct([*taken, *texts])[len(taken) :]]

    def limits(self, j: int, X: Array) -> tuple[Array, Array] | None:
        """Return what the rules allow a column in each row, given the columns before it."""
        return limits_of(self.rules, j, X, self.earlier(j))

    def draws(self, j: int, X: Array) -> Array:
        """Mark the rows in which a column has a value, and no rule but its link gives it."""
        has_value = ~np.isnan(X[:, j])
        return has_value & np.isnan(self.rules.gives(j, X)) if j in self.rules.shared else has_value

    def learns_from(self, j: int, X: Array) -> Array:
        """Of those, leave out any that top-coding has moved past a limit."""
        limits = self.limits(j, X)
        return self.draws(j, X) & are_within(X[:, j], limits) if limits else self.draws(j, X)

    def overshoot(self, X: Array, margins: Mapping[int, float] | None = None) -> Array:
        """Mark the rows in which a number lies over a `MARGIN`, or its own, past the real ones."""
        found = np.zeros(len(X), bool)
        for j, margin in (
            dict.fromkeys(self.order, MARGIN) if margins is None else margins
        ).items():
            if self.rules.schema.has_numbers[j] and j not in self.rules.hidden:
                low, high = self.proposal.coordinates[self.place[j]].seen
                room = (margin + 1e-9) * (high - low or np.inf)
                found |= (X[:, j] < low - room) | (X[:, j] > high + room)
        return found

    def earlier(self, j: int) -> set[int]:
        return set(self.order[: self.place[j]])

    @cached_property
    def cells_per_row(self) -> float:
        terms = {term for link in self.linked.values() for term in link.predictor.terms}
        return sum(len(term) for term in terms if len(term.columns) == 1) + _CELLS_OF_ONE_LINK


type Points = Mapping[int, Array]  # for each column's link, (draws, parameters) to average over
