"""Centred moments, the sufficient statistics of Gaussian columns.

Columns come in independent groups: one group of all columns for a full covariance, or
groups of one for a diagonal. Every formula on moments serves both.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from bothways._core.columns import Columns
from bothways._data.rows import Batch
from bothways._util.arrays import Array, has_gaps, members
from bothways._util.messages import listed
from bothways._util.records import record

_SHARE_OF_TOTAL_VARIANCE = 1e-6


def weighted_outer(weight: Array, offset: Array, shared: bool) -> Array:
    """Return weight * offset offset' by class and group, summed over classes if `shared`."""
    weighted = weight[..., None] * offset
    if not shared:
        return weighted[..., :, None] * offset[..., None, :]
    return (weighted.transpose(1, 2, 0) @ offset.transpose(1, 0, 2))[None]


def summed_if_shared(values: Array, shared: bool) -> Array:
    """Sum over classes where they share one matrix."""
    return values.sum(0, keepdims=True) if shared else values


def rounding_noise(mean: Array, variance: Array) -> Array:
    """Return the variance below which a column counts as constant within a class."""
    return (1e-15 * mean) ** 2 + 1e-24 * variance


@record
class Moments:
    """Counts, means, and sums of squares about the class means: statistics that add up.

    Attributes
    ----------
    count : ndarray of shape (n_classes, n_groups)
    mean : ndarray of shape (n_classes, n_groups, size)
    scatter : ndarray of shape (n_classes or 1, n_groups, size, size)
    shared : bool
        Whether the classes have one scatter.
    """

    count: Array
    mean: Array
    scatter: Array
    shared: bool

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # `describe` names the column
    def of_cells(cls, batch: Batch, n_classes: int, shared: bool = False) -> "Moments":
        """Summarise each column by itself, over the cells that are observed.

        Parameters
        ----------
        batch : named tuple
            As `ClosedForm.statistics` receives it.
        n_classes : int
        shared : bool, default=False
            Pools the scatter over the classes.

        Returns
        -------
        Moments
            With one group for each column.
        """
        count, mean, scatter = np.zeros((3, n_classes, batch.X.shape[1]))
        gappy = has_gaps(batch.X)
        for k, (X, weight) in _by_class(batch, n_classes):
            if gappy:
                gaps = np.isnan(X)
                X[gaps], count[k] = 0, weight @ ~gaps
            else:
                count[k] = weight.sum()
            np.divide(weight @ X, count[k], out=mean[k], where=count[k] > 0)
            X -= mean[k]
            if gappy:
                X[gaps] = 0
            scatter[k] = weight @ np.square(X, out=X)
        return cls(
            count, mean[..., None], summed_if_shared(scatter, shared)[..., None, None], shared
        )

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of_rows(cls, batch: Batch, n_classes: int, shared: bool) -> "Moments":
        """Summarise complete rows, with the products of their columns."""
        size = batch.X.shape[1]
        count, mean = np.zeros((n_classes, 1)), np.zeros((n_classes, 1, size))
        scatter = np.zeros((1 if shared else n_classes, 1, size, size))
        weighted = (batch.weight != 1).any()
        for k, (X, weight) in _by_class(batch, n_classes):
            count[k] = weight.sum()
            mean[k] = weight @ X / count[k]
            X -= mean[k]
            if weighted:
                X *= np.sqrt(weight)[:, None]
            scatter[0 if shared else k] += X.T @ X
        return cls(count, mean, scatter, shared)

    def __add__(self, other: "Moments") -> "Moments":
        # The pairwise update of Chan, Golub and LeVeque, which no offset disturbs.
        count = self.count + other.count
        share = np.divide(other.count, count, out=np.zeros_like(count), where=count > 0)
        offset = other.mean - self.mean
        scatter = weighted_outer(self.count * share, offset, self.shared)
        scatter += self.scatter
        scatter += other.scatter
        mean = self.mean + share[..., None] * offset
        return Moments(count, mean, scatter, self.shared)

    def moved(self, classes: Array, positions: Array, columns: Columns) -> "Moments":
        """Put the classes and the one-column groups at other positions, or -1 for none."""

        def moved(values: Array, by_class: bool = True) -> Array:
            result = np.zeros(
                (columns.n_classes if by_class else 1, len(columns), *values.shape[2:])
            )
            result[np.ix_(classes if by_class else [0], positions[kept])] = values[:, kept]
            return result

        kept = positions >= 0
        scatter = moved(self.scatter, not self.shared)
        return Moments(moved(self.count), moved(self.mean), scatter, self.shared)

    @property
    def dof(self) -> Array:
        """The degrees of freedom of each scatter matrix: (classes or 1, groups)."""
        return summed_if_shared(np.maximum(self.count - 1, 0), self.shared)

    def describe(self, columns: Columns) -> Columns:
        """Add each column's mean, standard deviation and pooled within-class variance."""
        count = self.count[..., None]
        total = np.maximum(count.sum(0), 1e-300)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = (count * self.mean).sum(0) / total
            within = self.scatter.diagonal(0, -2, -1).sum(0) / total
            variance = within + (count * (self.mean - mean) ** 2).sum(0) / total
        if not (usable := (variance > 1e-290) & (variance < 1e290)).all():
            raise ValueError(
                f"The variance of column {listed(compress(columns.names, ~usable.ravel()))} is "
                "too large or too small for float64. Change its unit."
            )
        # A column that no class varies in, or no class has two rows of, still needs a scale.
        fallback = np.where(self.dof.sum(0)[:, None] > 0, _SHARE_OF_TOTAL_VARIANCE, 1) * variance
        within = np.where(within > rounding_noise(mean, variance), within, fallback)
        sd = np.sqrt(variance).ravel()
        return replace(columns, mean=mean.ravel(), sd=sd, within_variance=within.ravel())


def _by_class(batch: Batch, n_classes: int) -> list[tuple[int, tuple[Array, Array]]]:
    """Copy out the rows and weights of each class that has any."""
    groups = enumerate(members(batch.y, n_classes))
    return [(k, (batch.X.take(rows, 0), batch.weight[rows])) for k, rows in groups if len(rows)]
