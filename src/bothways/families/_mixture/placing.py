"""The number of a mixture's components, their prior and a start, by a pilot fit on a sample."""

from typing import Any

import numpy as np

from bothways._core.columns import Columns
from bothways._core.em import Step, em_steps, step_number
from bothways._core.factor import Factor
from bothways._core.shortcuts import Trait
from bothways._data.duplicates import Sample
from bothways._data.rows import RESERVOIR_ROWS, Batch, Reservoir
from bothways._util.arrays import Array, Params, members, require_room
from bothways._util.scores import of_class
from bothways.families._mixture.clusters import cluster, embed
from bothways.families._mixture.form import Components, MixtureForm

_PILOT_STEPS, _STEPS_FOR_A_PRIOR = 16, 4
_TRIED = (1, 2, 3, 4, 6, 8, 12, 16, 24)  # numbers of components, where the evidence chooses
_MOST_PARAMETERS = 2**19  # that "auto" allows itself


def place_components(form: MixtureForm, sample: Sample, size: Any) -> Components:
    """Return the constants of a mixture of this size, or of the size that suits the rows."""
    rows, shares_prior = Reservoir.of(sample.weighted).batch, Trait.SHARED_PRIOR in form.traits
    points = embed(rows.X, rows.weight, form.columns.sizes, ranks=shares_prior)
    effective = rows._replace(weight=rows.weight / sample.unit[rows.y])
    if size == "auto" and not shares_prior:
        best = _best_by_evidence(form, effective, points)
        return best if (sample.unit == 1).all() else _pilot(form, rows, points, best.size)[1]
    n_parameters = _clustered(form, rows, points, 1)[0].n_parameters()
    if size == "auto":
        size = max(1, min(_usual_size(effective.weight.sum()), _MOST_PARAMETERS // n_parameters))
    require_room((16, size, n_parameters), "Fitting the components", "Ask for fewer.")
    return _pilot(form, rows, points, size)[1]


def _usual_size(n_rows: float) -> int:
    """Count the components of a family that shrinks them towards one prior.

    A spare one then costs time but little fit, so no search is needed. The square root shares more
    rows evenly between more components and more rows in each: 14 of 140 at 2,000 rows.
    """
    return round(14 * np.sqrt(min(n_rows, RESERVOIR_ROWS) / 2000))


def _clustered(
    form: MixtureForm, sample: Batch, points: Array, size: int
) -> tuple[MixtureForm, Params]:
    """Derive the prior and a start from hard clusters."""
    classes, weight = [rows for rows in members(sample.y) if len(rows)], sample.weight
    label, points = np.zeros(len(weight), int), points.copy()
    for rows in classes:
        points[rows] -= weight[rows] @ points[rows] / weight[rows].sum()
    if Trait.SHARED_PRIOR in form.traits:  # the k-th components of all classes must be alike
        classes = [np.arange(len(label))]
    for rows in classes if size > 1 else ():
        label[rows] = cluster(points[rows], weight[rows], size)
    hard = sample._replace(y=sample.y * size + label)
    resized = form.columns.constants.resized(size, form.columns)
    form = form.family.closed_form(form.with_parts(resized.factors))
    statistics = form.product.statistics(hard)

    def prepared(part: Factor) -> Columns:
        if Trait.SHARED_PRIOR in part.traits:  # the pilot fit mends what gaps do to that prior
            return part.form.calibrated(statistics[part.name])
        return part.prepared(lambda function: function(hard)).columns

    form = form.family.closed_form(form.with_parts(form.inner.with_columns(prepared)))
    return form, form.with_alpha_at_least(1).update(statistics).mode()


def _pilot(form: MixtureForm, sample: Batch, points: Array, size: int) -> tuple[Step, Components]:
    form, start = _clustered(form, sample, points, size)
    steps = em_steps(
        form,
        lambda function: function(sample),
        start,
        prior_every=_STEPS_FOR_A_PRIOR,
        least_alpha=1,
    )
    last = step_number(_PILOT_STEPS, steps, "Placing components")
    return last, Components(last.form.inner, start=last.mode)


def _best_by_evidence(form: MixtureForm, sample: Batch, points: Array) -> Components:
    """Add components until Cheeseman and Stutz's approximation has twice failed to rise."""
    tried: list[tuple[float, Components]] = []
    for size in _TRIED:
        pilot, constants = _pilot(form, sample, points, size)
        current, proper = pilot.form.at(pilot.mode), pilot.form.with_alpha_at_least(0.01)
        prior, posterior = (
            proper.update(pilot.form.statistics(sample, at)).log_density(pilot.mode)
            for at in (None, current)
        )
        fit = sample.weight @ of_class(current.log_density(sample.X)[0], sample.y)
        tried.append((fit + prior - posterior, constants))
        if np.argmax([evidence for evidence, _ in tried]) < len(tried) - 2:
            break
    return max(tried, key=lambda pair: pair[0])[1]
