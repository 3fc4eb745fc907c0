"""The preset of GenerativeClassifier that fits real tables."""

from typing import Any, Literal

from bothways._estimators.generative import GenerativeClassifier
from bothways._storage.models import storable
from bothways.families import Family, Mixture, Tree


@storable
class MixtureOfTrees(GenerativeClassifier):
    """A joint for mixed, skewed and dependent columns: in each class, a mixture of trees.

    Generated numbers keep their column's sign, resolution and heaps.

    Parameters
    ----------
    components : int or "auto", default="auto"
        The number in each class; "auto" grows with the square root of the rows.
    bins : int, default=20
        About how many bins a column of numbers gets.
    alpha : float or "auto", default="auto"
        The rows' worth of prior on each row of each table; "auto" chooses for each column.
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def __init__(
        self,
        components: int | Literal["auto"] = "auto",
        bins: int = 20,
        alpha: float | Literal["auto"] = "auto",
        *,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        self.components = components
        self.bins = bins
        self.alpha = alpha
        self._set_shared(class_prior, inference, random_state)

    def _family(self) -> Family:
        return Mixture(Tree(self.bins, self.alpha), self.components)
