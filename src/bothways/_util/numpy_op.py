"""A NumPy function of a graph's data, as a node of that graph."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from bothways._util.arrays import Array, Tensor


class InNumPy(Op):
    """Suits what follows from the data alone, such as a basis. Its gradient counts as 0.

    But `pulled` may give that by its one input, from that input and the gradient by its first
    output. A sampler asks for the same values at every step, so the last ones are kept.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Array]],
        *ndims: int,
        name: str,
        pulled: Callable[[Array, Array], Sequence[Array]] | None = None,
    ) -> None:
        self.function, self.ndims, self.name, self.pulled = function, ndims, name, pulled
        self._last: tuple[list[Any], list[Array]] = [], []

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if self.pulled is None or isinstance(cotangents[0].type, DisconnectedType):
            return [pt.zeros_like(x, "float64") for x in inputs]
        return [InNumPy(self.pulled, inputs[0].ndim, name="pulled")(*inputs, cotangents[0])]

    def __str__(self) -> str:
        return self.name

    def make_node(self, *inputs: Tensor) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * ndim) for ndim in self.ndims]
        return Apply(self, [*map(pt.as_tensor, inputs)], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        (known, found), key = self._last, [(x.shape, x.tobytes()) for x in inputs]
        if key != known:
            found = [np.asarray(value, float) for value in self.function(*inputs)]
            self._last = key, found
        for cell, value in zip(output_storage, found, strict=True):
            cell[0] = np.array(value, order="C")  # later nodes may overwrite it


@numba_funcify.register(InNumPy)
def _in_object_mode(op: InNumPy, node: Apply, **_: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # that it does so, which is the intent
        return generate_fallback_impl(op, node)
