"""The probability of an event, and means and draws within it."""

import numpy as np

from bothways._core.distribution import Predictive
from bothways._data.event import Event
from bothways._data.rows import Row
from bothways._queries.distribution import RowDistribution
from bothways._util.arrays import Array
from bothways._util.scores import draw_index, log, log_sum_exp, softmax


def log_mass(state: RowDistribution, event: Event) -> Array:
    """Return the log probability, or density, of each of an event's alternatives."""
    X, y, alternative = _by_class(event)
    mass = np.full(len(event.X), -np.inf)
    if len(y):
        state = state.for_questions(len(y)).restricted(event.region)
        np.logaddexp.at(mass, alternative, state.log_density(X, y))
    return mass


def log_mass_draws(scorer: Predictive, event: Event) -> Array:
    """Return an event's log probability under each posterior draw."""
    if not event.classes.any():
        return np.full(1, -np.inf)
    scores = scorer.restricted(event.region, event.X.shape[1]).log_density(event.X)[..., 0]
    return log_sum_exp(scores + log(event.classes.ravel() * 1.0), 1)


def conditional_mean(state: RowDistribution, event: Event, j: int) -> float:
    """Return the mean of a column of numbers."""
    state = state.restricted(event.region)
    (X, y), share = classes_within(state, event)
    return float(share @ state.mean(X, y, precise=j)[:, j])


def draw_labels(state: RowDistribution, event: Event, n: int, rng: np.random.Generator) -> Array:
    """Fix the class of n rows, as far as the event does; -1 leaves it open."""
    (_, y), share = classes_within(state, event)
    return y.repeat(n) if len(y) == 1 else y[draw_index(share[:, None].repeat(n, 1), rng)]


def only_class(event: Event) -> Array:
    """Return the event's one class, or else -1."""
    y = _by_class(event)[1]
    return y if len(y) == 1 else np.full(1, -1)


def _by_class(event: Event) -> tuple[Array, Array, Array]:
    """List rows with one class each, or -1 for any, and the alternative that each is part of."""
    classes = np.broadcast_to(event.classes, (len(event.X), event.classes.shape[-1]))
    every = classes.all(1, keepdims=True) & (classes.shape[1] > 1)
    alternative, label = np.nonzero(np.hstack([every, classes & ~every]))
    return event.X[alternative], label - 1, alternative


def classes_within(state: RowDistribution, event: Event) -> tuple[Row, Array]:
    """Return a row for each class that an event leaves open, and their shares."""
    X, y, _ = _by_class(event)
    share = softmax(state.log_density(X, y), 0) if len(y) > 1 else np.ones(1)
    return (X[share > 0], y[share > 0]), share[share > 0]
