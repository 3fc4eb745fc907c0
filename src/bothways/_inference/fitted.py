"""What estimators ask of a fitted model. X is always an encoded block of rows."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from bothways._core.distribution import Predictive
from bothways._data.rows import Batch, Rows
from bothways._data.schema import Schema
from bothways._data.target import Target
from bothways._inference.draws import Draws
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array, Matrix, Params
from bothways._util.records import record


class State(Protocol):
    """Anything that classifies."""

    @property
    def cells_per_row(self) -> float:
        """The size of the temporaries that scoring one row takes."""

    def scores(self, X: Matrix) -> Array:
        """Return log P(y | x) as (classes, rows), up to a constant in each row."""

    def class_scores(self) -> Array:
        """Return the scores (classes, 1) of a row of which nothing is known."""

    def facts(self) -> dict[str, str]:
        """Describe the model, for printing."""


class GraphState(Protocol):
    """A fit of a PyMC graph. The defaults suit a model that takes x as given."""

    engine: str  # what ran
    sampling: Sampling | None  # None after a MAP fit
    likelihood_name: ClassVar[str]  # what ArviZ is to call a row's log likelihood

    def facts(self) -> dict[str, str]:
        """Describe the model, for printing."""

    def parameters(self) -> Draws:
        """Return values whose mean is the mode or the posterior mean, in the user's units."""

    def draws(self) -> Draws:
        """Return the posterior draws of every variable in the graph."""

    def scorer(self, X: Callable[[], Matrix] | None = None) -> Predictive:
        """Return the likelihood at those draws; where they are many, for the rows X() only."""

    def likelihood_weight(self, y: Array) -> Array | float:
        """Return what multiplies the weights of rows of these classes."""
        return 1.0

    def left_out(self, batch: Batch) -> Array | None:
        """Return training rows' scores with their weight taken out, if there is a closed form."""
        return None

    def needed_variables(self) -> list[str]:
        """Name the variables of the graph that answers rest on."""

    def with_posterior(self, draws: Draws, sampling: Sampling) -> Self:
        """Return the model that answers from these draws."""

    def prior_model(self) -> Any:
        """Return the graph without its data."""

    def graph(self, rows: Rows) -> Any:
        """Return the graph of some rows, with the constants of this fit."""

    def column_dims(self) -> dict[str, Array]:
        """Return the column of each entry of the dimensions that run over columns."""

    def unobserved(self, X: Matrix) -> Matrix:
        """Return rows with only what the model takes as given."""
        return X

    def observed(self, X: Matrix) -> Draws:
        """Return the graph's observed variables other than y, as one draw."""
        return Draws({}, {}, {})

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        """Yield new values of those variables for each draw, given classes (draws, rows)."""
        return iter(())


class GraphClassifier(State, GraphState, Protocol):
    """A fit of a graph that classifies."""

    def terms(self, X: Matrix) -> Array:
        """Split the scores into a baseline and further terms: (classes, rows, terms)."""

    def term_columns(self) -> list[Array]:
        """Return the columns behind each term."""


@record
class Fitted[S]:
    """All that `fit` leaves on an estimator. It is set in one step, so failures leave no trace."""

    schema: Schema
    target: Target
    state: S
    fingerprint: tuple[str, float] | None = None  # of the settings, and of the rows behind draws
    settings: dict[str, Any] | None = None  # the arguments that the graph was built from
