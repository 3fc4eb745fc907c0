"""A generative model: P(y) times factors of P(x | y)."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from bothways._core.columns import Columns
from bothways._core.factor import Factor, closed_form_holds
from bothways._core.factors import Factors
from bothways._core.family import Family
from bothways._core.layout import assign, leaves, split
from bothways._data.schema import Schema
from bothways._data.support import Request
from bothways._data.table import UserTable
from bothways._data.target import NO_TARGET, Target
from bothways._generative.classes import ClassPrior, class_factor, read_class_prior
from bothways._util.arrays import Array, Coords
from bothways._util.messages import listed, plain_labels
from bothways._util.records import record


@record
class Network:
    """A family, laid out on the columns and classes of a table."""

    family: Family
    labels: tuple[Hashable, ...]
    classes: Factor  # P(y)
    features: Factors  # P(x | y)
    sizes: Array  # the levels of each of the table's columns

    @classmethod
    def lay_out(
        cls, family: Family, schema: Schema, target: Target, class_prior: object
    ) -> "Network":
        n_classes = len(target.classes)
        classes = class_factor(n_classes, read_class_prior(class_prior, target.classes))
        labels = tuple(target.coordinate)
        columns = Columns.of(schema, np.arange(schema.n_columns), n_classes, labels=labels)
        return cls(family, labels, classes, split(family, columns, schema.empty), schema.sizes)

    @classmethod
    def without_classes(cls, family: Family, schema: Schema) -> "Network":
        return cls.lay_out(family, schema, NO_TARGET, [1.0])

    @cached_property
    def factors(self) -> Factors:
        return Factors((self.classes, *self.features))

    @property
    def width(self) -> int:
        """The number of the table's columns, up to the last that is modelled."""
        return 1 + max(int(factor.columns.index.max()) for factor in self.features)

    @property
    def has_classes(self) -> bool:
        """False for a model of P(x) alone."""
        return len(self.labels) > 1

    @property
    def fixed_classes(self) -> tuple[float, ...] | None:
        """P(y), where the user has fixed it."""
        return cast(ClassPrior, self.classes.family).fixed

    def map(self, change: Callable[[Factor], Factor]) -> "Network":
        return replace(self, features=Factors(map(change, self.features)))

    def coords(self) -> Coords:
        return {"class": list(self.labels)} | {
            dim: plain_labels(v) for dim, v in self.features.coords().items()
        }

    def facts(self) -> dict[str, str]:
        """List the columns of each family, for printing."""
        facts: dict[str, str] = {}
        for factor in self.features:
            family = repr(factor.family).replace(
                "alpha='auto'", f"alpha={factor.columns.first_alpha:.3g}"
            )
            for inner in Factors([factor]).nested():
                for setting, value in inner.columns.learnt.chosen.items():
                    family = family.replace(f"{setting}='auto'", f"{setting}={value}")
            name = type(factor.family).__name__
            settings = family.removeprefix(name).removesuffix("()")
            name += f" {len(facts) + 1}" if name in facts else ""
            facts[name] = f"{listed(factor.columns.names)}  {settings}".rstrip()
        return facts


def takes_sparse(family: Family) -> bool:
    """Say whether a family can fit sparse rows without making them dense."""
    return family.support.sparse and closed_form_holds(family)


def request_for(family: Family, header: UserTable) -> Request:
    """Say how a family wants each column of a table read."""
    every = np.arange(len(header.dtypes))
    parts = leaves(family, header.names, every)
    if header.is_sparse and not all(
        takes_sparse(f) for i, f in assign(family, header.names, every) if len(i)
    ):
        raise TypeError(
            "X is sparse, and this model needs dense data. BernoulliNB, MultinomialNB and "
            "LogisticRegression take sparse input; for others pass X.toarray()."
        )
    return Request.of(((index, part.support) for index, part in parts), len(header.dtypes))
