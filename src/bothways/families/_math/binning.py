"""A table's cells as codes: levels as they are, and numbers by their bins."""

import numpy as np

from bothways._util.arrays import Array
from bothways.families._math.bins import Bins

_PIECES = ("knots", "bin", "share")


class Binning:
    """The bins of each column of numbers, beside the sizes of the columns of levels."""

    def __init__(self, bins: dict[int, Bins], levels: Array) -> None:
        self.bins, self.ordered, self.sizes = bins, levels == 0, levels.copy()
        self.sizes[list(bins)] = [len(own) for own in bins.values()]

    @classmethod
    def of_constants(cls, constants: dict[str, Array], levels: Array) -> "Binning":
        ends = constants["pieces"].cumsum()
        knots = np.split(constants["knots"], ends + np.arange(1, len(ends) + 1))
        pieces = knots, np.split(constants["bin"], ends), np.split(constants["share"], ends)
        fields = zip(*pieces, constants["step"].tolist(), constants["scale"].tolist(), strict=False)
        return cls(
            {
                j: Bins(*fields_)
                for j, fields_ in zip(np.flatnonzero(levels == 0).tolist(), fields, strict=True)
            },
            levels,
        )

    def constants(self) -> dict[str, Array]:
        """Lay all columns' bins end to end."""
        bins = self.bins.values()
        joined = {
            name: np.concatenate([np.empty(0, int), *(getattr(b, name) for b in bins)])
            for name in _PIECES
        }
        counts = np.array([(len(b.bin), b.step, b.scale) for b in bins], int).reshape(-1, 3).T
        return joined | dict(zip(("pieces", "step", "scale"), counts, strict=True))

    def codes(self, X: Array) -> Array:
        """Return the code of each cell, or -1 for a gap."""
        codes, gaps = np.empty(X.shape, np.intp, "F"), np.isnan(X)
        codes[:, ~self.ordered] = np.nan_to_num(X[:, ~self.ordered])
        for j, bins in self.bins.items():
            codes[:, j] = bins.codes(X[:, j])
        codes[gaps] = -1
        return codes

    def log_shape(self, X: Array) -> Array:
        """Return the log density of each row's numbers, given their bins."""
        total = np.zeros(len(X))
        for j, bins in self.bins.items():
            if not (gaps := np.isnan(X[:, j])).all():
                total += np.where(gaps, 0, bins.log_shape(X[:, j]))
        return total

    def fill(self, X: Array, codes: Array, rng: np.random.Generator) -> Array:
        """Fill the gaps of X with levels, or with numbers drawn from bins."""
        gaps = np.isnan(X)
        filled = np.where(gaps, codes, X)
        for j, bins in self.bins.items():
            filled[gaps[:, j], j] = bins.draw(codes[gaps[:, j], j], rng)
        return filled
