"""A generative model as a tuple of blocks: first the classes, then the families."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from bothways._arrays import Array, Params, take_columns
from bothways._data.rows import Batch, Sums
from bothways._generative.mixture import Product
from bothways._inference.draws import Coords, Draws
from bothways._messages import listed
from bothways._records import record
from bothways.families._block import Block
from bothways.families._family import Family


def columns_of(block: Block, batch: Batch) -> Batch:
    """Cut a batch down to one block's columns."""
    return Batch(take_columns(batch.X, block.columns.index), batch.y, batch.weight)


def is_sufficient(statistics: Sums | None) -> TypeGuard[Sums]:
    """Say whether statistics exist and have left no row out."""
    return statistics is not None and not any(own.partial for own in statistics)


@record("network")
class Network:
    """Blocks that are independent of each other given the class.

    The methods on statistics need every block to be conjugate.
    """

    family: Family
    blocks: tuple[Any, ...]
    classes: tuple[Hashable, ...]

    @property
    def is_conjugate(self) -> bool:
        return all(block.is_conjugate for block in self.blocks)

    @property
    def class_block(self) -> Any:
        return self.blocks[0]

    @property
    def family_blocks(self) -> tuple[Any, ...]:
        return self.blocks[1:]

    def with_alpha_at_least(self, least: float) -> "Network":
        return self.with_blocks(
            b.with_columns(alpha=max(b.columns.alpha, least)) for b in self.blocks
        )

    def with_blocks(self, blocks: Iterable[Block]) -> "Network":
        return replace(self, blocks=tuple(blocks))

    def coords(self) -> Coords:
        own = {dim: labels for block in self.blocks for dim, labels in block.coords().items()}
        return {"class": list(self.classes), **own}

    def facts(self) -> dict[str, str]:
        """List the columns of each family, for printing."""
        facts: dict[str, str] = {}
        for block in self.family_blocks:
            family = repr(block.family).replace("'auto'", f"{block.columns.alpha:.3g}")
            name = type(block.family).__name__
            name += f" {len(facts) + 1}" if name in facts else ""
            settings = family.removeprefix(type(block.family).__name__).removesuffix("()")
            facts[name] = f"{listed(block.columns.names)}  {settings}".rstrip()
        return facts

    def statistics(self, batch: Batch) -> Sums:
        """Summarise labelled rows."""
        return Sums(block.statistics(columns_of(block, batch)) for block in self.blocks)

    def described(self, statistics: Sums) -> "Network":
        """Derive the priors from the statistics of complete, labelled rows."""
        return self.with_blocks(block.described(s) for block, s in self.paired(statistics))

    def paired(self, statistics: Sums) -> Iterable[tuple[Any, Any]]:
        return zip(self.blocks, statistics, strict=True)

    def collect(self, params: Callable[[Any, Any], Params], statistics: Sums) -> Params:
        """Gather `params(block, its statistics)` under the model's variable names."""
        return {
            block.variable(name): value
            for block, own in self.paired(statistics)
            for name, value in params(block, own).items()
        }

    def mode(self, statistics: Sums) -> Params:
        return self.collect(lambda block, own: block.mode(own), statistics)

    def draw(self, statistics: Sums, n_draws: int, rng: np.random.Generator) -> Params:
        return self.collect(lambda block, own: block.draw(own, n_draws, rng), statistics)

    def admits(self, values: Params) -> bool:
        """Say whether values are possible parameters of every block."""
        return all(block.admits(own) for block in self.blocks if (own := block.own(values)))

    def standardised(self, values: Params) -> Params:
        """Return the values of the graph's free variables."""
        return {
            block.variable(name): value
            for block in self.blocks
            for name, value in block.standardised(block.own(values)).items()
        }

    def labelled(self, values: Params, chains: int = 1) -> Draws:
        """Label the values of a conjugate network's variables."""
        dims = {
            block.variable(name): own
            for block in self.blocks
            for name, own in (block.dims() | block.standardised_dims()).items()
        }
        return Draws(values, dims, self.coords(), chains)

    def distribution(self, values: Params) -> Product:
        """Return p(x, y) at each draw of the variables."""
        return Product([(b.columns.index, b.distribution(b.own(values))) for b in self.blocks])

    def partial_rows(self, X: Array) -> Array:
        """Mark the rows whose gaps end conjugacy in some block."""
        marks = [block.partial_rows(take_columns(X, block.columns.index)) for block in self.blocks]
        return np.any(marks, axis=0)
