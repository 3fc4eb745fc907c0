"""The steps of EM on a closed form. Each caller decides when to stop."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from bothways._core.closed_form import Conjugate, Total
from bothways._core.distribution import Distribution, Predictive
from bothways._data.rows import Batch, Row
from bothways._util.arrays import Array, Matrix, Params, unless_alike
from bothways._util.messages import progress
from bothways._util.scores import draw_index, softmax


class Step(NamedTuple):
    """One expectation and one maximisation."""

    start: Params
    statistics: Any  # expected under `start`
    form: Any  # with any prior that was derived from them
    posterior: Conjugate
    mode: Params

    @property
    def gain(self) -> float:
        """A lower bound on the rise of the log posterior."""
        return self.posterior.log_density(self.mode) - self.posterior.log_density(self.start)


def em_steps(
    form: Any,
    total: Total,
    start: Params,
    *,
    earlier: Any = None,
    prior_every: int = 0,
    least_alpha: float | None = None,
) -> Generator[Step, Params | None]:
    """Yield steps without end. Parameters that are sent in take the place of the last mode.

    `earlier` statistics count in every posterior. A pilot fit derives the prior anew on some
    steps, and may keep its modes off the boundary by a `least_alpha`.
    """
    for number in count(1):
        statistics = total(partial(expected_statistics, form, form.at(start)))
        if prior_every and number % prior_every == 0:
            form = form.recalibrated(statistics)
        proper = form if least_alpha is None else form.with_alpha_at_least(least_alpha)
        posterior = proper.update(statistics if earlier is None else earlier + statistics)
        step = Step(start, statistics, form, posterior, posterior.mode())
        start = (yield step) or step.mode


def step_number(number: int, steps: Iterable[Step], label: str) -> Step:
    """Take so many steps, and return the last."""
    return deque(progress(islice(steps, number), label, number), maxlen=1)[0]


def expected_statistics(form: Any, current: Predictive, batch: Batch) -> Any:
    """Summarise rows, averaged over their unknown labels and cells."""
    return form.statistics(with_soft_labels(batch, partial(class_probabilities, current)), current)


def with_soft_labels(batch: Batch, probabilities: Callable[[Matrix], Array]) -> Batch:
    """Share each unlabelled row among the classes, by `probabilities` (classes, rows)."""
    if not (unlabelled := np.flatnonzero(batch.y < 0)).size:
        return batch
    labelled = np.flatnonzero(batch.y >= 0)
    share = probabilities(batch.X[unlabelled])
    y, which = np.nonzero(share > 1e-16)
    return Batch(
        batch.X[np.concatenate([labelled, unlabelled[which]])],
        np.concatenate([batch.y[labelled], y]),
        np.concatenate([batch.weight[labelled], batch.weight[unlabelled[which]] * share[y, which]]),
    )


def class_probabilities(distribution: Predictive, X: Matrix) -> Array:
    """Return P(y | x) as (classes, rows), under the first draw."""
    return softmax(distribution.discriminants(X)[0])


def complete(distribution: Distribution, rng: np.random.Generator, X: Array, y: Array) -> Row:
    """Draw the rows' unknown labels, and then their gaps."""
    y = y.copy()
    if (unknown := y < 0).any():
        probability = class_probabilities(distribution, unless_alike(X[unknown]))
        y[unknown] = draw_index(
            np.broadcast_to(probability, (len(probability), int(unknown.sum()))), rng
        )
    return distribution.draw(X, y, rng), y
