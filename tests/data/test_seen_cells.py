"""Filling a table changes none of its seen cells, nor their dtypes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bothways as bw
from tests.support import hide

pytestmark = pytest.mark.filterwarnings("ignore:.*identifier")

N, rng = 200, np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": [Decimal(10**18 + int(k)) for k in rng.choice(10**15, N, replace=False)],
        "price": hide(
            pd.Series([Decimal(int(k)).scaleb(-2) for k in rng.integers(9999, size=N)]), 0.2
        ),
        "fine": hide(pd.Series([Decimal(f"{v:.25f}") for v in rng.random(N)]), 0.2, 1),
        "large": hide(pd.Series(2**60 + rng.integers(40, size=N), dtype="Int64"), 0.2, 2),
        "hash": hide(pd.Series(rng.integers(2**64, size=N, dtype="uint64"), dtype="UInt64"), 0.1),
        "whole": rng.integers(1000, size=N),
        "single": hide(pd.Series(rng.normal(size=N), dtype="float32"), 0.2, 3),
        "moment": hide(pd.Series(pd.to_datetime(rng.integers(10**18, size=N))), 0.2, 4),
        "x": hide(pd.Series(rng.normal(size=N)), 0.2, 5),
    }
)
ARROW = pa.Table.from_pandas(TABLE, preserve_index=False).replace_schema_metadata()
HELD = {
    "objects": TABLE,
    "arrow": ARROW,
    "arrow in pandas": ARROW.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow(ARROW),
}
FILLS = {
    "imputations": lambda X: bw.Chain().fit(X).imputations(X, m=1, random_state=0)[0],
    "Imputer": lambda X: bw.Imputer().fit_transform(X),
    "median": lambda X: bw.Density().fit(X).impute(X, strategy="median"),
}


def cells(column):
    return column.to_pylist() if isinstance(column, pa.ChunkedArray) else column.to_list()


def dtypes(table):
    return table.schema.types if isinstance(table, pa.Table) else list(table.dtypes)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("container", HELD)
def test_every_digit_and_dtype_stays(container, fill):
    filled = FILLS[fill](table := HELD[container])
    assert dtypes(filled) == dtypes(table)
    for name in TABLE:
        pairs = [*zip(cells(table[name]), cells(filled[name]), strict=True)]
        assert all(repr(own) == repr(new) for own, new in pairs if not pd.isna(own)), name
        assert name == "hash" or not any(pd.isna(new) for _, new in pairs), name
    assert {price.as_tuple().exponent for price in cells(filled["price"])} == {-2}


@pytest.mark.parametrize("container", HELD)
def test_new_rows_have_the_decimals_of_training(container):
    table = HELD[container]
    table = table.select(["price", "x"]) if container == "arrow" else table[["price", "x"]]
    rows = bw.Chain().fit(table).sample(500, random_state=0, gaps=False)
    assert dtypes(rows) == dtypes(table)
    assert float(np.mean(cells(rows["price"]))) == pytest.approx(50, abs=6)


def test_decimals_of_over_38_digits_keep_their_dtype():
    table = HELD["arrow in pandas"][["price", "x"]]
    table = table.astype({"price": pd.ArrowDtype(pa.decimal256(76, 38))})
    assert dtypes(bw.Imputer().fit_transform(table)) == dtypes(table)


def test_a_column_without_gaps_stays_whole_beside_means():
    table = TABLE[["whole", "x"]]
    filled = bw.Density(bw.families.Gaussian("full")).fit(table).impute(table)
    assert filled["whole"].equals(table["whole"])
