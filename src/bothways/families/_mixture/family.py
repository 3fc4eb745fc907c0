"""Each class as a mixture of another family.

    weight[class] ~ Dirichlet(1 + the weight of one observation)
    component ~ Categorical(weight[y])
    x ~ the inner family, which has a class of its own for each component of each class

The number of components, and the inner family's own constants, are the graph's `Components`.
"""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Literal

import numpy as np

from bothways._core.columns import Columns
from bothways._core.composite import Composite
from bothways._core.factor import Factor
from bothways._core.family import Family, is_auto
from bothways._core.layout import nest, require_family
from bothways._data.duplicates import Sample
from bothways._util.arrays import Tensor
from bothways.families._mixture.form import Components, MixtureForm, WeightForm
from bothways.families._mixture.placing import place_components


class Weights(Family):
    """P(component | class), with one more observation of each: a factor of no columns."""

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        import pymc as pm

        shape, dims = (columns.n_classes, columns.n_components), (columns.class_dim, columns.stem)
        if columns.n_components == 1:
            return {"weight": pm.Deterministic("weight", pm.math.ones(shape), dims=dims)}
        return {"weight": pm.Dirichlet("weight", np.full(shape, 1 + columns.alpha), dims=dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        import pymc as pm

        return pm.Categorical.dist(params["weight"][y])

    def closed_form(self, columns: Columns) -> WeightForm:
        return WeightForm(self, columns)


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
    _record = Components

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `weight` (class, component), and the family's parameters by class_component."""
        return columns.constants.declare() | _weights(columns).declare()

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["rows"]` draws from components, which are numbered class by class.
        """
        weight = params["weight"]
        return params["rows"](params, y * weight.shape[1] + Weights().likelihood(params, y))

    def _log_likelihood(
        self, columns: Columns, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        """Sum the components out."""
        import pytensor.tensor as pt

        size = columns.constants.size
        each = partial(pt.repeat, repeats=columns.constants.size, axis=0)
        components = (y[:, None] * size + np.arange(size)).ravel()
        within = columns.constants.log_likelihood(
            params, components, each(x), None if seen is None else each(seen)
        )
        return pt.logsumexp(pt.log(params["weight"][y]) + within.reshape((-1, size)), axis=1)

    def closed_form(self, columns: Columns) -> MixtureForm:
        return MixtureForm(self, columns := nest(self, columns), _weights(columns))

    def _learn(self, columns: Columns, sample: Sample) -> Components:
        form = self.closed_form(replace(columns, constants=super()._learn(columns, sample)))
        return place_components(form, sample, self.components)

    def _inner(self) -> Family:
        return self.family

    def __post_init__(self) -> None:
        require_family(self.family)
        if not (is_auto(size := self.components) or (isinstance(size, Integral) and size >= 1)):
            raise ValueError(
                f"components must be 'auto' or a whole number, 1 or more; got {size!r}."
            )


def _weights(mixed: Columns) -> Factor:
    """Make the factor of the weights, which goes by the name of their dimension."""
    settings = {
        "alpha": mixed.constants.usual_weight,
        "n_components": mixed.constants.size,
        "constants": {},
    }
    return Factor(
        Weights(), mixed.take(np.empty(0, int), stem=mixed.qualified("component"), **settings)
    )
