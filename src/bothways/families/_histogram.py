"""Independent numbers of any shape."""

import numpy as np

from bothways._data.support import Support
from bothways._util.arrays import Array
from bothways.families._binned import Binned, BinnedForm
from bothways.families._columns import Columns
from bothways.families._math.structure import Dependence


class Histogram(Binned):
    """Numbers of any shape, independent within a class: skewed, bounded, whole or heaped.

    Each class has its own `bin_probability` (class, bin). The shape within a bin is shared by all
    classes, and keeps the column's sign, its resolution and its frequent values.

    Parameters
    ----------
    bins : int, default=20
        About how many bins a column gets. A heap, such as zero, is a bin of its own.
    alpha : float or "auto", default="auto"
        The rows' worth of prior, around a mean that is smoothed and pooled over the classes.
        0 is maximum likelihood; "auto" chooses for each column.
    """

    support = Support("numbers", constants=True)

    def closed_form(self, columns: Columns) -> "HistogramForm":
        return HistogramForm(self, columns)


class HistogramForm(BinnedForm[Histogram]):
    """A forest with no edges."""

    parameter, outcome_dim = "bin_probability", "bin"

    def parents(self, pairs: Dependence) -> Array:
        return np.full(len(self.columns), -1)
