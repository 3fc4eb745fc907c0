"""How far two tables differ in each column, and in how each two columns go together."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from bothways._util.arrays import Array, offsets

CHANCE = 0.001  # that a second real sample fails any one check
_NOTABLE = 0.02  # share of the rows
_BINS_ALONE, _BINS_IN_PAIRS = 10, 4
_HALF_NORMAL = np.sqrt(2 / np.pi)


def column_distances(
    real: Array, copy: Array, sizes: Array, names: Sequence[Hashable]
) -> pd.DataFrame:
    """Compare the shares of each column's tenths or commonest levels, and of its gaps."""
    marks, starts = _marks(real, copy, sizes, _BINS_ALONE)
    apart, pooled = marks[0].mean(0) - marks[1].mean(0), np.vstack(marks).mean(0)
    sd = np.sqrt(pooled * (1 - pooled) * (1 / len(real) + 1 / len(copy)))
    slack = 1 / min(len(real), len(copy))  # without which a rare mark is not near enough to normal
    size, z = np.abs(apart), (np.abs(apart) - slack) / (sd + 1e-12)
    size, sd = (np.add.reduceat(v, starts) for v in (size, sd))
    return _judged({"column": names}, size, sd, np.maximum.reduceat(z, starts), len(z))


def pair_distances(
    real: Array, copy: Array, sizes: Array, names: Sequence[Hashable]
) -> pd.DataFrame:
    """Compare what the quarters or levels of two columns share, beyond their own shares."""
    marks, starts = _marks(real, copy, sizes, _BINS_IN_PAIRS)
    centred = [m - m.mean(0) for m in marks]
    together = [m.T @ m / len(m) for m in centred]
    variance = sum(
        np.square(m).T @ np.square(m) - len(m) * t**2
        for m, t in zip(centred, together, strict=True)
    )
    sd = np.sqrt(np.maximum(variance, 0) / (len(real) * len(copy)))
    size = np.abs(together[0] - together[1])
    z, pairs = (size - 2 / min(len(real), len(copy))) / (sd + 1e-12), np.triu_indices(len(names), 1)
    n_tests = z.size / 2
    size, sd, z = (
        f.reduceat(f.reduceat(v, starts, 0), starts, 1)[pairs]
        for f, v in ((np.add, size), (np.add, sd), (np.maximum, z))
    )
    named = {
        key: [names[j] for j in at.tolist()]
        for key, at in zip(("first", "second"), pairs, strict=True)
    }
    return _judged(named, size, sd, z, n_tests)


def _marks(real: Array, copy: Array, sizes: Array, n_bins: int) -> tuple[list[Array], Array]:
    """Return each table's marks of bins (rows, bins), and where each column's begin."""
    each = []
    for cells, size in zip(np.vstack([real, copy]).T, sizes, strict=True):
        seen, cuts = cells[~np.isnan(cells)], np.arange(n_bins, dtype=float)
        if seen.size and not size:  # a value that many rows hold has a bin to itself
            cuts = np.quantile(seen, cuts[1:] / n_bins, method="lower")
            cuts = np.append(cuts, np.nextafter(cuts[1:][np.diff(cuts) == 0], -np.inf))
        bin = np.where(np.isnan(cells), -1, np.unique(cuts).searchsorted(cells))
        each.append(bin[:, None] == np.unique(bin))
    marks = np.hstack(each, dtype=np.float32)
    return np.split(marks, [len(real)]), offsets(np.array([m.shape[1] for m in each]))


def _judged(names: dict, size: Array, sd: Array, z: Array, n_tests: float) -> pd.DataFrame:
    table = pd.DataFrame({key: pd.Series(values, dtype=object) for key, values in names.items()})
    table["distance"], table["usual"] = size.astype(float) / 2, _HALF_NORMAL * sd.astype(float) / 2
    excess = table["distance"] - table["usual"]
    table["differs"] = (z > stats.norm.isf(CHANCE / 2 / n_tests)) & (excess > _NOTABLE)
    return table.iloc[np.lexsort([-excess, ~table["differs"]])].reset_index(drop=True)
