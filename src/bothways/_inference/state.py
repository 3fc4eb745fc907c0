"""What estimators ask of a fitted model. X is always an encoded block of rows."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol, Self

import numpy as np

from bothways._data.region import Region
from bothways._data.rows import Batch, Complete, Row
from bothways._data.schema import Schema
from bothways._data.target import Target
from bothways._inference.draws import Draws
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array, Matrix, Params
from bothways._util.records import record
from bothways.families._distribution import LevelGaps


class State(Protocol):
    """Anything that classifies."""

    @property
    def engine(self) -> str:
        """What ran."""

    @property
    def cells_per_row(self) -> float:
        """The size of the temporaries that scoring one row takes."""

    def scores(self, X: Matrix) -> Array:
        """Return log P(y | x) as (classes, rows), up to a constant in each row."""

    def class_scores(self) -> Array:
        """Return the scores (classes, 1) of a row of which nothing is known."""


class Scorer(Protocol):
    """A model's likelihood at every posterior draw: (draws, classes, rows)."""

    cells_per_row: float

    def log_density(self, X: Matrix) -> Array:
        """Return log p(x, y), or log P(y | x) where that is all there is."""

    def discriminants(self, X: Matrix) -> Array:
        """Return `log_density` up to a constant in each row."""


class GraphState(State, Protocol):
    """A fit of a PyMC graph."""

    @property
    def sampling(self) -> Sampling | None:
        """None after a MAP fit."""

    @property
    def likelihood_name(self) -> str:
        """What ArviZ is to call a row's log likelihood."""

    def parameters(self) -> Draws:
        """Return values whose mean is the mode or the posterior mean, in the user's units."""

    def draws(self) -> Draws:
        """Return the posterior draws of every variable in the graph."""

    def scorer(self, X: Callable[[], Matrix] | None = None) -> Scorer:
        """Return the likelihood at those draws; where they are many, for the rows X() only."""

    def terms(self, X: Matrix) -> Array:
        """Split the scores into a baseline and further terms: (classes, rows, terms)."""

    def term_columns(self) -> list[Array]:
        """Return the columns behind each term."""

    def likelihood_weight(self, y: Array) -> Array | float:
        """Return what multiplies the weights of rows of these classes."""

    def left_out(self, batch: Batch) -> Array | None:
        """Return training rows' scores with their weight taken out, if there is a closed form."""

    def needed_variables(self) -> list[str]:
        """Name the variables of the graph that answers rest on."""

    def given(self, draws: Draws, sampling: Sampling) -> Self:
        """Return the model that answers from these draws."""

    def prior_model(self) -> Any:
        """Return the graph without its data."""

    def column_dims(self) -> dict[str, Array]:
        """Return the column of each entry of the dimensions that run over columns."""

    def unobserved(self, X: Matrix) -> Matrix:
        """Return rows with only what the model takes as given."""

    def observed(self, X: Matrix) -> Draws:
        """Return the graph's observed variables other than y, as one draw."""

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        """Yield new values of those variables for each draw, given classes (draws, rows)."""


class JointState(State, Protocol):
    """A joint distribution: a density and a way to complete rows. y is -1 where unknown."""

    def log_joint(self, X: Matrix) -> Array:
        """Return log p(x, y) as (classes, rows), with gaps integrated out."""

    def log_density(self, X: Matrix, y: Array) -> Array:
        """Return the log density of what is known of each row."""

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        """Draw parameters, given a new row; return a function that draws all that is unknown."""

    def mean(self, X: Array, y: Array) -> Array:
        """Fill the gaps in columns of numbers with their conditional means."""

    def level_probabilities(self, X: Array, y: Array, sizes: Array) -> Iterator[LevelGaps]:
        """Yield, for each column of levels, its gaps' probabilities given the rest of the row."""

    def joint_levels(self) -> list[Array]:
        """List the columns of each full table of levels."""

    def restricted(self, region: Region) -> "JointState":
        """Keep only the mass of a region, whose columns must be gaps in every row."""

    def steps(self) -> dict[Hashable, float]:
        """Return the resolution of each binned column, or 0 where it has none."""

    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        """Return the chance of a p(x), or a p(x, y), as low or lower."""

    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        """Return each cell's chance of a value as unlikely, given the rest of its row."""


@record
class Fitted[S]:
    """All that `fit` leaves on an estimator. It is set in one step, so failures leave no trace."""

    schema: Schema
    target: Target
    state: S
    fingerprint: tuple[str, float] | None = None  # of the settings, and of the rows behind draws
    settings: dict[str, Any] | None = None  # the arguments that the graph was built from
