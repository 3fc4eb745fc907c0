"""Each class as a mixture of another family."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal

import numpy as np

from bothways._data.rows import RESERVOIR_ROWS, Batch, Reservoir, Sums
from bothways._util.arrays import Array, Coords, Matrix, Params, Tensor, members, require_room
from bothways._util.messages import progress
from bothways._util.scores import of_class
from bothways.families._base import Family, Move, Total
from bothways.families._columns import Columns
from bothways.families._factor import Factor
from bothways.families._layout import nest, require_family
from bothways.families._math.clusters import cluster, embed
from bothways.families._mixture_rows import MixtureRows
from bothways.families._nested import Composite, NestedColumns, NestedForm
from bothways.families._optional import Sharing
from bothways.families._pooling import Part
from bothways.families._product import Factors
from bothways.families._weights import Weights, weight_factor

_PILOT_ROUNDS, _PILOT_STEPS = 4, 4
_TRIED = (1, 2, 3, 4, 6, 8, 12, 16, 24)  # numbers of components
_MOST_PARAMETERS = 2**19  # that "auto" allows itself
_NEGLIGIBLE = 1e-12  # share of a row


@dataclass(frozen=True)
class Mixture(Composite):
    """Each class is a mixture of components from one family, with Dirichlet(2) weights.

    Of `Gaussian("full")` it is mixture discriminant analysis; of `Categorical()`, latent classes.
    The fit needs no seed: it starts from clusters along the rows' principal directions.

    Parameters
    ----------
    family : Family
        Any family with a closed form, `Independent` included, but not another mixture.
    components : int or "auto", default="auto"
        The number in each class. With a `Tree` or a `Histogram`, "auto" is 14 sqrt(rows / 2,000)
        as far as the tables stay small. Otherwise it is chosen by the approximate evidence.
    """

    family: Family
    components: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        require_family(self.family)
        number = self.components
        if not (
            (isinstance(number, Integral) and number >= 1)
            or (isinstance(number, str) and number == "auto")
        ):
            raise ValueError(
                f"components must be 'auto' or a whole number, 1 or more; got {number!r}."
            )

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `weight` (class, component), and the family's parameters by class_component."""
        return self.closed_form(columns).declare()

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["rows"]` draws from components, which are numbered class by class.
        """
        weight = params["weight"]
        return params["rows"](params, y * weight.shape[1] + Weights().likelihood(params, y))

    def closed_form(self, columns: Columns) -> "MixtureForm":
        return MixtureForm(self, nest(self, columns))

    def _inner(self) -> Family:
        return self.family


class MixtureForm(NestedForm[Mixture]):
    """The inner family's closed form, with a class of its own for each component."""

    def __init__(self, family: Mixture, columns: NestedColumns) -> None:
        super().__init__(family, columns)
        self.size = self.inner[0].columns.n_components
        if self.inner.exchangeable_ones:
            raise TypeError(f"A Mixture cannot hold another: {family!r}. Ask for more components.")
        self.weights = weight_factor(columns, self.size)
        self.has_tables = bool(self.inner.structured_ones)
        self.parts = Factors((*self.inner, self.weights))

    def _with(self, inner: Factors) -> "MixtureForm":
        return MixtureForm(self.family, replace(self.columns, parts=inner))

    def _resized(self, size: int) -> "MixtureForm":
        dim, total = self.columns.qualified("class_component"), self.columns.n_classes * size
        return self._with(
            self.inner.with_columns(
                lambda f: replace(f.columns, n_classes=total, n_components=size, class_dim=dim)
            )
        )

    def coords(self) -> Coords:
        classes = self.columns.labels or range(self.columns.n_classes)
        labels = [f"{label} {k}" for label in classes for k in range(self.size)]
        return super().coords() | {self.columns.qualified("class_component"): labels}

    # Statistics

    def latent_rows(self, X: Matrix) -> Array:
        return np.ones(len(X), bool)

    def statistics(self, batch: Batch, current: MixtureRows | None = None) -> Sums:
        total = self.parts.statistics(Batch.empty(len(self.columns)))
        for k, rows in enumerate(members(batch.y) if current else ()):
            if current and len(rows):
                X = np.asfortranarray(batch.X[rows])
                total += self._shared(
                    X, current.shares(X, k).T * batch.weight[rows, None], k, current
                )
        return total

    def _shared(self, X: Array, share: Array, k: int, current: MixtureRows) -> Sums:
        """Summarise rows of class k, with weights (rows, components)."""
        statistics, first = Sums(), k * self.size
        for part in self.parts:
            form, cells, now = part.form, part.cells(X), current.components.of(part)
            if isinstance(form, Sharing):
                statistics[part.name] = form.shared_statistics(
                    cells, share, slice(first, first + self.size), now
                )
            else:
                rows, component = np.nonzero(share > _NEGLIGIBLE)
                statistics[part.name] = form.statistics(
                    Batch(cells[rows], first + component, share[rows, component]), now
                )
        return statistics

    def drawn_statistics(
        self, batch: Batch, current: MixtureRows, rng: np.random.Generator
    ) -> Sums:
        by_component = batch._replace(y=current.draw_components(batch.X, batch.y, rng))
        return self.parts.drawn_statistics(by_component, current.components, rng)

    def at(self, params: Params) -> MixtureRows:
        return MixtureRows(self.parts, params, self.columns.n_classes, self.size)

    def calibrated(self, statistics: Sums) -> Columns:
        return replace(self.columns, parts=self.inner.calibrated(statistics))

    def continued(self, move: Move) -> Columns:
        form = self._resized(self._part(move).factors[0].columns.n_components)
        return replace(self.columns, parts=self._part(move).continued(form.inner))

    def learnt(self) -> Sums:
        return Sums(components=[self.size]) + super().learnt()

    def realigned(self, statistics: Sums, move: Move) -> Sums:
        counts = np.eye(self.columns.n_classes)[:, move.classes] @ statistics[self.weights.name]
        components = (move.classes[:, None] * self.size + np.arange(self.size)).ravel()
        part = Part(self._part(move).factors, components, move.columns, counts.ravel())
        return part.restated(statistics, self.inner) + Sums({self.weights.name: counts})

    # The start

    @property
    def tolerance(self) -> float:
        return 3e-3 if self.has_tables else 1e-5

    def prepared(self, total: Total) -> Columns:
        """Settle the number of components and their prior, by a pilot fit on a sample of rows."""
        sample, size = total(Reservoir.of).batch, self.family.components
        points = embed(sample.X, sample.weight, self.columns.sizes, ranks=self.has_tables)
        if size == "auto" and not self.has_tables:
            return self._best_by_evidence(sample, points).columns
        single = self._clustered(sample, points, 1)
        n_parameters = single.parts.n_parameters()
        if size == "auto":
            wanted = round(14 * np.sqrt(min(sample.weight.sum(), RESERVOIR_ROWS) / 2000))
            size = max(1, min(wanted, _MOST_PARAMETERS // n_parameters))
        require_room((16, size, n_parameters), "Fitting the components", "Ask for fewer.")
        return self._clustered(sample, points, size)._piloted(sample).columns

    def _clustered(self, sample: Batch, points: Array, size: int) -> "MixtureForm":
        """Derive the prior and a start from hard clusters."""
        classes, weight = [rows for rows in members(sample.y) if len(rows)], sample.weight
        label, points = np.zeros(len(weight), int), points.copy()
        for rows in classes:
            points[rows] -= weight[rows] @ points[rows] / weight[rows].sum()
        # Tables share their prior among the k-th components of all classes, so those must be alike.
        for rows in [] if size == 1 else [np.arange(len(label))] if self.has_tables else classes:
            label[rows] = cluster(points[rows], weight[rows], size)
        hard, form = sample._replace(y=sample.y * size + label), self._resized(size)
        tables, statistics = form.inner.structured_ones, form.parts.statistics(hard)

        def prepared(part: Factor) -> Columns:
            if part in tables:  # the pilot fit mends what gaps do to their prior
                return part.form.calibrated(statistics[part.name])
            return part.prepared(lambda function: function(hard)).columns

        return form._with(form.inner.with_columns(prepared))._started(statistics)

    def _started(self, statistics: Sums) -> "MixtureForm":
        start = self.parts.with_alpha_at_least(1).update(statistics).mode()
        return MixtureForm(self.family, replace(self.columns, start=start))

    def _piloted(self, sample: Batch) -> "MixtureForm":
        form = self
        for step in progress(
            range(1, _PILOT_ROUNDS * _PILOT_STEPS + 1),
            "Placing components",
            _PILOT_ROUNDS * _PILOT_STEPS,
        ):
            statistics = form.statistics(sample, form.at(form.columns.start))
            if step % _PILOT_STEPS == 0:
                form = form._with(form.inner.calibrated(statistics))
            form = form._started(statistics)
        return form

    def _best_by_evidence(self, sample: Batch, points: Array) -> "MixtureForm":
        """Add components until Cheeseman and Stutz's approximation has twice failed to rise."""
        tried: list[tuple[float, MixtureForm]] = []
        for size in _TRIED:
            form = self._clustered(sample, points, size)._piloted(sample)
            values, proper = form.columns.start, form.parts.with_alpha_at_least(0.01)
            current = form.at(values)
            prior, posterior = (
                proper.update(form.statistics(sample, at)) for at in (None, current)
            )
            fit = sample.weight @ of_class(current.log_density(sample.X)[0], sample.y)
            tried.append((fit + prior.log_density(values) - posterior.log_density(values), form))
            if np.argmax([evidence for evidence, _ in tried]) < len(tried) - 2:
                break
        return max(tried, key=lambda pair: pair[0])[1]

    # The graph

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        import pytensor.tensor as pt

        components = (y[:, None] * self.size + np.arange(self.size)).ravel()
        within = super().log_likelihood(
            params,
            components,
            x.repeat(self.size, axis=0),
            None if seen is None else seen.repeat(self.size, axis=0),
        )
        log_weight = pt.log(params["weight"][y])
        return pt.logsumexp(log_weight + within.reshape((-1, self.size)), axis=1)
