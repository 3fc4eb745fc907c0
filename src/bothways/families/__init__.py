"""Families: what P(x | y) looks like, declared as a PyMC graph."""

from bothways.families._bernoulli import Bernoulli
from bothways.families._categorical import Categorical
from bothways.families._family import Columns, Family
from bothways.families._gaussian import Gaussian
from bothways.families._independent import Independent
from bothways.families._multinomial import Multinomial
from bothways.families._table import Table

__all__ = [
    "Bernoulli",
    "Categorical",
    "Columns",
    "Family",
    "Gaussian",
    "Independent",
    "Multinomial",
    "Table",
]
