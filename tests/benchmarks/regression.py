"""Means and quantiles of a number, beside boosted quantile models and NGBoost."""

import sys
import warnings
from contextlib import redirect_stdout
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import mean_pinball_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import bothways as bw
from tests.benchmarks.measure import duration, markdown, race, section, times
from tests.benchmarks.scale import megabytes
from tests.benchmarks.tables import (
    boosted,
    boosting_time,
    level_columns,
    numeric,
    real_table,
    with_cpu_time,
)

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
TABLES = {
    "developed on": {
        "ggplot2/diamonds": "price",
        "modeldata/ames": "Sale_Price",
        "modeldata/concrete": "compressive_strength",
        "AER/CPS1988": "wage",
        "modeldata/deliveries": "time_to_delivery",
        "ISLR/College": "Apps",
        "modeldata/hotel_rates": "avg_price_per_room",
    },
    "others": {
        "Ecdat/Computers": "price",
        "mosaicData/SaratogaHouses": "price",
        "modeldata/credit_data": "Amount",
        "modeldata/Chicago": "ridership",
        "AER/Guns": "violent",
        "mlmRev/Exam": "normexam",
        "datasets/quakes": "stations",
    },
}


def ours(X, y, new):
    model = bw.Regressor().fit(X, y)
    return model.predict(new), model.predict_quantiles(new, LEVELS)


def for_trees(X, new):
    used = [name for name, n in numeric(X, X).nunique().items() if n > 1]
    kinds = dict.fromkeys(level_columns(X[used]), "category")
    return (numeric(rows, X)[used].astype(kinds) for rows in (X, new))


def quantile_trees(X, y, new):
    X, new = for_trees(X, new)
    each = [boosted(loss="quantile", quantile=q).fit(X, y).predict(new) for q in LEVELS]
    return boosted().fit(X, y).predict(new), np.sort(each, 0).T


def natural_gradients(X, y, new):
    from ngboost import NGBRegressor

    X, new = (rows.astype(float).fillna(-1e6).to_numpy() for rows in for_trees(X, new))
    model = NGBRegressor(
        learning_rate=0.03, early_stopping_rounds=20, verbose=False, random_state=0
    )
    with redirect_stdout(sys.stderr):
        model.fit(X, y)
    normal = model.pred_dist(new, model.best_val_loss_itr).params
    return normal["loc"], stats.norm.ppf(LEVELS, normal["loc"][:, None], normal["scale"][:, None])


def measures(method, source, target):
    table = real_table(source).dropna(subset=target)
    X, new, y, truth = train_test_split(
        table, table.pop(target).to_numpy(float), test_size=0.3, random_state=0
    )
    (mean, quantiles), spent = with_cpu_time(lambda: method(X, y, new))
    inside = np.mean(np.sign(truth - quantiles[:, 0]) + np.sign(quantiles[:, -1] - truth)) / 2
    losses = [
        mean_pinball_loss(truth, v, alpha=q) for q, v in zip(LEVELS, quantiles.T, strict=True)
    ]
    return (
        root_mean_squared_error(truth, mean),
        np.mean(losses),
        abs(inside - 0.9),
        spent / boosting_time(X),
    )


def accuracy():
    methods = {"Boosted quantiles": quantile_trees, "`Regressor()`": ours}
    methods |= {"NGBoost": natural_gradients} if find_spec("ngboost") else {}
    rows = []
    for kind, tables in TABLES.items():
        found = {
            name: np.array([measures(m, *t) for t in tables.items()]) for name, m in methods.items()
        }
        for name, values in found.items():
            ratios = values[:, :2] / found["Boosted quantiles"][:, :2]
            worst = f"{ratios[:, 0].max():.2f}, {list(tables)[ratios[:, 0].argmax()].split('/')[1]}"
            worst *= name != "Boosted quantiles"
            rows.append(
                [
                    kind,
                    name,
                    *stats.gmean(ratios),
                    values[:, 2].mean(),
                    f"{stats.gmean(values[:, 3]):.1f}",
                    worst,
                ]
            )
    method = (
        "Means over seven real tables that the method was developed on, and over seven others, "
        "each cut to 6,000 rows and split 70/30. *Error* (root mean square) and the *pinball* "
        "loss of five quantiles are ratios to boosted trees, fitted for each. *Miss* is how far "
        "the share "
        "between the 5% and 95% quantiles lies from 0.9. *Time* is that of fit and answers, on one "
        "thread, as a ratio to a fit of 100 boosted trees. NGBoost, which fits a normal, needs "
        "`uv run --with ngboost`."
    )
    header = ["Tables", "Model", "Error", "Pinball", "Miss", "Time", "Worst error"]
    return section("Predicting a number", method, header, rows)


def growth():
    diamonds, rows, quantiles = real_table("ggplot2/diamonds", 54_000), [], []
    for n in 4200, 42_000, 420_000:
        X = diamonds.sample(n, replace=n > len(diamonds), random_state=0, ignore_index=True)
        X["depth"] += np.random.default_rng(0).uniform(-0.05, 0.05, n)  # no two rows alike
        y = X.pop("price")
        model, spent = with_cpu_time(lambda X=X, y=y: bw.Regressor().fit(X, y))
        peak = megabytes(lambda X=X, y=y: bw.Regressor().fit(X, y))[0]
        train, new = for_trees(X, X[:20_000])
        trees = [
            boosted(loss="quantile", quantile=q).fit(train[:42_000], y[:42_000]) for q in LEVELS
        ]
        mine, theirs = race(
            lambda model=model, X=X: model.predict_quantiles(X[:20_000], LEVELS),
            lambda trees=trees, new=new: [tree.predict(new) for tree in trees],
        )
        work = f"Predicting five quantiles, after a fit to {n:,} rows"
        quantiles.append([work, duration(mine), "five boosted models", times(theirs / mine)])
        rows.append(
            [
                f"{n:,}",
                f"{spent:.1f} s",
                f"{spent / boosting_time(X):.1f}",
                f"{peak:.0f} MB",
            ]
        )
    method = "The price of diamonds, on one thread. Quantiles are those of up to 20,000 rows."
    fits = section(
        "`Regressor` at scale", method, ["Rows", "Fit", "Ratio to 100 trees", "Peak memory"], rows
    )
    speeds = pd.DataFrame(quantiles, columns=["Work", "Time", "Peer", "Times as fast"])
    return f"{fits}\n{markdown(speeds)}"


def report():
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return f"{accuracy()}\n{growth()}"


if __name__ == "__main__":
    print(report())
