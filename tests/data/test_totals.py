"""A row that holds the sums of the others is no observation."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bothways as bw


def costs(n=80):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"cost": rng.lognormal(5, 0.5, n).round(2), "days": rng.poisson(4, n)})
    return table.assign(ward=rng.choice(list("abc"), n))


def with_totals(table, columns=("cost",)):
    return pd.concat([table, table[list(columns)].sum().to_frame().T], ignore_index=True)


@pytest.mark.parametrize("model", [bw.Chain(), bw.Density(), bw.Imputer()], ids=repr)
@pytest.mark.parametrize("columns", [["cost"], ["cost", "days"]], ids=str)
def test_the_row_and_its_columns_are_named(model, columns):
    names = ", ".join(map(repr, columns))
    with pytest.raises(ValueError, match=f"Row 80 .*total of other rows in column {names}"):
        model.fit(with_totals(costs(), columns))


def test_it_is_found_in_any_place_container_and_role():
    table = with_totals(costs())
    shuffled, labels = table.sample(frac=1, random_state=0), np.arange(81) % 2
    for fit in (
        lambda: bw.Density().fit(shuffled),
        lambda: bw.Density().fit(pl.from_pandas(shuffled)),
        lambda: bw.Density().fit(dd.from_pandas(table, npartitions=3)),
        lambda: bw.Density().fit(table.assign(cost=-table["cost"].round())),
        lambda: bw.Density().fit(with_totals(costs(100_000))),
        lambda: bw.LogisticRegression().fit(table[["cost"]], labels),
        lambda: bw.NaiveBayes().partial_fit(table, labels),
        lambda: bw.Regressor().fit(table[["ward"]], table["cost"]),
    ):
        with pytest.raises(ValueError, match="total of other rows"):
            fit()


def test_further_summary_rows_do_not_hide_it():
    cost = costs()["cost"].to_numpy()
    first, second = cost[:30], cost[30:]
    for cells, row in (
        ([*cost, cost.sum(), cost.mean()], 80),
        ([*first, first.sum(), *second, second.sum(), cost.sum()], 30),
    ):
        with pytest.raises(ValueError, match=f"Row {row} .*total of other rows"):
            bw.Chain().fit(pd.DataFrame({"cost": cells}))


@pytest.mark.filterwarnings("ignore:Row .* lies so far out")
def test_long_tails_are_no_totals():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        table = np.column_stack([rng.pareto(1, (40, 3)), rng.poisson(rng.pareto(1, (40, 3)))])
        assert bw.GaussianNB().fit(table, np.arange(40) % 2).n_features_in_ == 6
