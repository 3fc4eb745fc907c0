"""Families: what P(x | y) looks like, declared as a PyMC graph."""

from bothways._data.support import Support
from bothways.families._base import ClosedForm, Family
from bothways.families._bernoulli import Bernoulli
from bothways.families._categorical import Categorical
from bothways.families._columns import Columns
from bothways.families._distribution import CellByCell
from bothways.families._gaussian import Gaussian
from bothways.families._histogram import Histogram
from bothways.families._independent import Independent
from bothways.families._math.moments import Moments
from bothways.families._mixture import Mixture
from bothways.families._multinomial import Multinomial
from bothways.families._poisson import Poisson
from bothways.families._table import Table
from bothways.families._tree import Tree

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
