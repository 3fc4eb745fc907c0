"""Does an analysis of generated rows give the real rows' answer? Beside synthpop-py."""

import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score, train_test_split
from threadpoolctl import threadpool_limits

import bothways as bw
from tests.benchmarks.measure import section
from tests.benchmarks.scale import megabytes
from tests.benchmarks.tables import boosting_time, level_columns, numeric, real_table, with_cpu_time

N_GENERATED = 20_000
# Each table's rules, in numbers, as its documentation gives them. No model is told of them.
TABLES = {
    "developed on": {
        "ggplot2/diamonds": [],
        "openintro/loans_full_schema": [
            "abs(paid_principal + paid_interest + paid_late_fees - paid_total) > 0.02",
            "balance > loan_amount",
            "open_credit_lines > total_credit_lines",
        ],
        "nycflights13/flights": ["abs(100 * hour + minute - sched_dep_time) > 0", "minute > 59"],
        "causaldata/nhefs": [
            "abs(wt82 - wt71 - wt82_71) > 0.01",
            "smokeyrs > age",
            "censored * wt82 > 0",
        ],
        "AER/GSS7402": ["agefirstbirth > age", "agefirstbirth > 0 and kids == 0"],
        "ISLR/Wage": ["abs(log(wage) - logwage) > 0.001"],
        "survival/jasa": ["futime < 0", "`wait.time` >= 0 and transplant == 0"],
    },
    "others": {
        "openintro/ncbirths": ["visits < 0", "gained < 0"],
        "modeldata/attrition": [
            "YearsAtCompany > TotalWorkingYears",
            "YearsInCurrentRole > YearsAtCompany",
        ],
        "AER/PSID1976": ["hours == 0 and wage > 0"],
        "ISLR/OJ": [
            "abs(PriceCH - DiscCH - SalePriceCH) > 0.011",
            "abs(SalePriceMM - SalePriceCH - PriceDiff) > 0.011",
        ],
        "survival/flchain": ["futime < 0", "age < 50"],
        "modeldata/Sacramento": [],
    },
}
IDENTIFIERS = ["seqn", "id"]


def chain(X, groups="auto"):
    return bw.Chain(groups=groups).fit(X).sample(N_GENERATED, random_state=0)


def in_days(generate):
    """Give a generator that takes no dates or identifiers what it can read."""

    def adapted(X):
        X, dates = (
            X.drop(columns=IDENTIFIERS, errors="ignore"),
            X.select_dtypes(["datetime", "datetimetz"]),
        )
        rows = generate(X.assign(**numeric(dates, dates).set_axis(X.index)))
        return rows.assign(
            **{c: dates[c].min() + pd.to_timedelta(rows[c].astype(float), "D") for c in dates}
        )

    return adapted


def trees(X):
    levels = dict.fromkeys(level_columns(X), "category")
    return bw.Density().fit(X.astype(levels)).sample(N_GENERATED, random_state=0)


def synthpop(X, n=N_GENERATED):
    from synthpop import Synthesiser

    return Synthesiser(random_seed=0).fit(X.reset_index(drop=True)).generate(n)


def slopes_kept(real, generated, levels):
    """Return the share of clear adjusted slopes that lie within the real rows' interval."""
    tables = [
        t.assign(**(t[levels] == 0).astype(float).where(t[levels].notna()))
        for t in (real, generated)
    ]
    ends = tables[0].quantile(0.01), tables[0].quantile(0.99)
    real, generated = (t.clip(*ends, axis=1) for t in tables)
    rng = np.random.default_rng(1)
    kept = []
    for _ in range(400):
        names = rng.choice(real.columns[real.std() > 0], 4, replace=False)
        rows, copy = (t[names].dropna().assign(one=1.0).to_numpy() for t in (real, generated))
        if (
            len(rows) < 50
            or not rows[:, :4].std(0).all()
            or np.linalg.cond(np.corrcoef(rows[:, :4].T)) > 1e3
        ):
            continue
        slope = (solver := np.linalg.pinv(rows[:, 1:])) @ rows[:, 0]
        se = np.linalg.norm(solver * (rows[:, 0] - rows[:, 1:] @ slope), axis=1)
        inside = np.abs(np.linalg.lstsq(copy[:, 1:], copy[:, 0])[0] - slope) < 1.96 * se
        kept += [*inside[:3][(np.abs(slope) > 3 * se)[:3]]]
    return np.mean(kept)


def nearer_to_training(train, test, generated):
    def ranks(rows):
        return np.column_stack(
            [
                np.where(
                    rows[c].isna(),
                    -0.5,
                    np.sort(train[c].dropna()).searchsorted(rows[c]) / len(train),
                )
                for c in train
            ]
        )

    own, other = (
        cdist(ranks(generated[:2000]), ranks(t), "cityblock").min(1)
        for t in (train[: len(test)], test)
    )
    return np.mean(np.sign(other - own) + 1) / 2


def measures(generate, source, wrong):
    X, held_out = train_test_split(real_table(source), test_size=0.3, random_state=0)
    rows, spent = with_cpu_time(lambda: generate(X))
    like = X.drop(columns=IDENTIFIERS, errors="ignore")
    train, test, generated = (numeric(t, like) for t in (X, held_out, rows))
    assert not any(train.eval(rule, engine="python").any() for rule in wrong)
    both = pd.concat([test, generated[: len(test)]]).to_numpy(), np.arange(2).repeat(len(test))
    copies = [len(t.merge(train.drop_duplicates())) / len(t) for t in (generated, test)]
    return [
        slopes_kept(train, generated, level_columns(like)),
        cross_val_score(
            LGBMClassifier(n_jobs=1, verbose=-1), *both, cv=3, scoring="roc_auc"
        ).mean(),
        np.any([generated.eval(rule, engine="python") for rule in wrong], 0).mean()
        if wrong
        else np.nan,
        copies[0] - copies[1],
        nearer_to_training(train, test, generated),
        spent / boosting_time(like),
    ]


def quality():
    models = {
        "`Chain()`": chain,
        "`Chain(groups=None)`": lambda X: chain(X, None),
        "`Density()`": in_days(trees),
        "synthpop-py": in_days(synthpop),
    }
    rows = []
    for kind, tables in TABLES.items():
        for name, generate in models.items():
            found = np.array([measures(generate, *table) for table in tables.items()])
            means = [
                f"{value:.2f}".replace("-0.00", "0.00") for value in np.nanmean(found[:, :5], 0)
            ]
            rows.append(
                [kind, name, *means, f"{stats.gmean(found[:, 5]):.1f}", f"{found[:, 0].min():.2f}"]
            )
    method = (
        "Means over seven real tables that `Chain` was developed on, and over six others, each cut "
        "to 6,000 rows and split 70/30. *Slopes* is the share of clear slopes, in 400 random "
        "regressions on three columns, that 20,000 generated rows put inside the real rows' 95% "
        "interval. *Detection* is the AUC of LightGBM telling them from test rows. *Broken* rows "
        "break a rule of the table, of which no model is told. *Copies* equal a training row, "
        "beyond the share of test rows that do, and *nearer* ones lie nearer to a training row "
        "than to any of as many test rows. For detection and nearer, 0.5 is perfect. *Time* is "
        "that of fit and sample, on one thread, as a ratio to a fit of 100 boosted trees."
    )
    header = [
        "Tables",
        "Model",
        "Slopes",
        "Detection",
        "Broken",
        "Copies",
        "Nearer",
        "Time",
        "Worst slopes",
    ]
    return section("Copies of a table", method, header, rows)


def correlated(n_rows, n_columns):
    """Skewed amounts, whole numbers and levels that share a few causes."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n_rows, 4)) @ rng.normal(size=(4, n_columns)) / 2 + rng.normal(
        size=(n_rows, n_columns)
    )
    kinds = (
        lambda v: np.exp(v / 2).round(2),
        lambda v: (10 * v).round(),
        lambda v: np.array(list("abc"))[np.digitize(v, [-0.5, 1])],
    )
    return pd.DataFrame({f"x{j}": kinds[j % 3](z[:, j]) for j in range(n_columns)})


def growth():
    rows = []
    for shape in (4200, 20), (42_000, 20), (420_000, 20), (4200, 200):
        X = correlated(*shape)
        model, spent = with_cpu_time(lambda X=X: bw.Chain().fit(X))
        peak = megabytes(lambda X=X: bw.Chain().fit(X))[0]
        rate = 50_000 / with_cpu_time(lambda model=model: model.sample(50_000))[1]
        rows.append(
            [
                "{:,} x {}".format(*shape),
                f"{spent:.1f} s",
                f"{spent / boosting_time(X):.0f}",
                f"{peak:.0f} MB",
                f"{rate:,.0f}",
            ]
        )
    header = ["Table", "Fit", "Ratio to 100 trees", "Peak memory", "Generated rows a second"]
    return section(
        "`Chain` at scale",
        "Simulated amounts, whole numbers and levels, on one thread.",
        header,
        rows,
    )


def report():
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return f"{quality()}\n{growth()}"


if __name__ == "__main__":
    print(report())
