"""A warning for columns of whole numbers that name their rows, and measure nothing."""

import re

import numpy as np

from bothways._core.shortcuts import Trait
from bothways._data.disguised import are_packed_dates
from bothways._data.rows import Reservoir, Rows
from bothways._data.schema import Schema
from bothways._generative.network import Network
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed, warn

_FEWEST_ROWS = 50
_COLLISIONS = 12  # of values drawn evenly from the same range; to see none has a chance of 6e-6
_NAMED_SO = re.compile(r"(^|[\W_])(?i:id|key|index|rownames|unnamed)($|[\W_])|[a-z](Id|ID)$")


def warn_of_identifiers(network: Network, rows: Rows, schema: Schema) -> None:
    """Look at every column of a flexible model, and at those of others that are named so."""
    if schema.is_sparse or schema.n_rows < _FEWEST_ROWS:
        return
    suspects = {
        j for f in network.features.having(Trait.FLEXIBLE) for j in f.columns.index.tolist()
    }
    suspects |= {j for j, name in enumerate(schema.names or ()) if _NAMED_SO.search(str(name))}
    if not (numbers := sorted(j for j in suspects if not (schema.sizes[j] or j in schema.dates))):
        return
    X = rows.sum(lambda batch: Reservoir.of(batch._replace(X=dense(batch.X)))).batch.X
    if found := [j for j in numbers if _never_repeats(X[~np.isnan(X[:, j]), j])]:
        warn(
            f"Column {listed(schema.named(found))} looks like an identifier: its whole numbers "
            "never repeat. It is modelled as a measure, so generated values repeat and new rows "
            "are outliers. Drop it."
        )


def _never_repeats(cells: Array) -> bool:
    if (
        len(cells) < _FEWEST_ROWS
        or (cells % 1).any()
        or are_packed_dates(cells)
        or not (steps := np.diff(np.sort(cells))).all()
    ):
        return False
    # The median step serves ids in several blocks, or in steps of ten.
    spacing = np.median(steps) / np.gcd.reduce(np.minimum(steps, 2**62).astype(np.int64))
    return bool(len(cells) / (2 * spacing) > _COLLISIONS / np.log(2))
