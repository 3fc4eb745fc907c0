"""Families: what P(x | y) looks like, declared as a PyMC graph."""

from bothways._core.closed_form import ClosedForm
from bothways._core.columns import Columns
from bothways._core.columnwise import CellByCell
from bothways._core.family import Family
from bothways._core.moments import Moments
from bothways._data.support import Support
from bothways.families._bernoulli import Bernoulli
from bothways.families._categorical import Categorical
from bothways.families._gaussian.family import Gaussian
from bothways.families._independent import Independent
from bothways.families._mixture.family import Mixture
from bothways.families._multinomial import Multinomial
from bothways.families._poisson import Poisson
from bothways.families._table import Table
from bothways.families._tree.family import Histogram, Tree

__all__ = [
    "Bernoulli",
    "Categorical",
    "CellByCell",
    "ClosedForm",
    "Columns",
    "Family",
    "Gaussian",
    "Histogram",
    "Independent",
    "Mixture",
    "Moments",
    "Multinomial",
    "Poisson",
    "Support",
    "Table",
    "Tree",
]
