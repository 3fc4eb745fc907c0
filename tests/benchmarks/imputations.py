"""How often intervals pooled from multiple imputations cover the truth."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit
from sklearn.impute import IterativeImputer
from threadpoolctl import threadpool_limits

import bothways as bw
from tests.benchmarks.measure import section
from tests.benchmarks.tables import boosting_time, level_columns, real_table, with_cpu_time
from tests.chain.analyses import STUDIES, cox_errors, relative_errors
from tests.support import credit_table

N_TABLES, N_ROWS, N_IMPUTATIONS = 100, 500, 10
QUANTITIES = [
    "Mean log income",
    "Share single",
    "Slope on age, adjusted for job",
    "Part-time gap, adjusted for age",
]
POPULATIONS = {
    "developed on": [
        (
            "AER/CPS1988",
            "log_wage ~ education + experience + parttime",
            ["experience", "education", "parttime", "ethnicity", "region", "wage"],
        ),
        (
            "openintro/yrbss",
            "weight ~ height + age + gender",
            ["height", "age", "gender", "physically_active_7d", "weight"],
        ),
        (
            "ggplot2/diamonds",
            "log_price ~ x + depth + I(color == 'I') + I(cut == 'Ideal')",
            ["table", "x", "depth", "color", "cut", "price"],
        ),
    ],
    "others": [
        (
            "Ecdat/Computers",
            "log_price ~ speed + ram + cd + trend",
            ["trend", "speed", "ram", "cd", "hd", "price"],
        ),
        (
            "mlmRev/Chem97",
            "score ~ gcsescore + gender + age",
            ["gcsescore", "gender", "age", "score"],
        ),
        (
            "modeldata/credit_data",
            "Amount ~ Price + Time + Age + Records",
            ["Time", "Price", "Age", "Records", "Job", "Amount"],
        ),
    ],
}


def estimates(X):
    """Return each quantity, and its variance, by least squares."""
    income, ones = np.log(np.maximum(X["income"].to_numpy(float), 1000)), np.ones((len(X), 1))
    both = np.column_stack([ones, X["age"], X["job"] == "part"]).astype(float)
    found = []
    for design, outcome in [
        (ones, income),
        (ones, (X["marital"] == "single") * 1.0),
        (both, income),
    ]:
        coef, squares, *_ = np.linalg.lstsq(design, outcome)
        variance = squares / (len(X) - len(coef)) * np.linalg.inv(design.T @ design).diagonal()
        found += list(zip(coef, variance, strict=True))[len(coef) > 1 :]
    return np.array(found).T


def by_chain(X, y, rng):
    table = X if y is None else X.assign(status=y)
    return bw.Chain().fit(table).imputations(table, m=N_IMPUTATIONS, random_state=rng)


def by_posterior(estimator):
    def impute(X, y, rng):
        model = estimator(inference=bw.Posterior(100, 1), random_state=rng).fit(X, y)
        return model.imputations(X, y, m=N_IMPUTATIONS, random_state=rng)

    return impute


def by_regressions(X, y, rng):
    """Run scikit-learn's imputer on marks for the levels, and take the highest mark."""
    table, levels = X if y is None else X.assign(status=y), level_columns(X)
    marks = pd.get_dummies(table, prefix_sep="=", dtype=float)
    own = {name: [c for c in marks if c.startswith(f"{name}=")] for name in levels}
    for name in levels:
        marks.loc[X[name].isna(), own[name]] = np.nan
    for seed in rng.integers(2**31, size=N_IMPUTATIONS):
        imputer = IterativeImputer(sample_posterior=True, random_state=seed).set_output(
            transform="pandas"
        )
        filled = imputer.fit_transform(marks)
        yield filled.assign(
            **{c: filled[own[c]].idxmax(axis=1).str.removeprefix(f"{c}=") for c in levels}
        )


def covered(impute, seed, truth):
    (X, y), rng = credit_table(N_ROWS, seed), np.random.default_rng([1, seed])
    older = (X["age"] - 38) / 12
    chances = {
        "income": expit(older - 0.8),
        "marital": expit(-older - 1),
        "job": 0.15,
        "debt": 0.15,
    }
    gappy = X.assign(**{name: X[name].mask(rng.random(N_ROWS) < p) for name, p in chances.items()})
    pooled = bw.pool(map(estimates, impute(gappy, y, rng)))
    return (pooled["lower"] < truth) & (truth < pooled["upper"])


def simulated():
    truth, rows = estimates(credit_table(2_000_000, N_TABLES)[0])[0], []
    posteriors = {f"`{m.__name__}`": by_posterior(m) for m in (bw.NaiveBayes, bw.MixtureOfTrees)}
    for name, impute in (IMPUTERS | posteriors).items():
        shares = np.mean([covered(impute, seed, truth) for seed in range(N_TABLES)], axis=0)
        rows.append([name, *(f"{s:.0%}" for s in (*shares, shares.mean()))])
    method = (
        f"Coverage of nominal 95% intervals, pooled by Rubin's rules from {N_IMPUTATIONS} "
        f"imputations, on {N_TABLES} simulated credit tables of {N_ROWS} rows. Income is missing "
        "more often among the old and marital status among the young, each in about a third of "
        "the rows; job and debt are missing in 15%. `IterativeImputer` samples its posterior."
    )
    return section("Multiple imputation", method, ["Model", *QUANTITIES, "All"], rows)


def on_population(impute, source, formula, columns, repeats=30):
    """The first of `columns` has no gaps, and decides those of the others."""

    def analysis(rows):
        fit = smf.ols(formula, rows).fit(cov_type="HC0")
        outcome = fit.model.endog
        return np.append(outcome.mean(), fit.params[1:]), np.append(
            outcome.var() / len(rows), fit.bse[1:] ** 2
        )

    population = real_table(source, 100_000)[columns].dropna()
    if formula.startswith("log_"):
        name = formula.split()[0]
        population[name] = np.log(population.pop(name.removeprefix("log_")))
    truth, found = analysis(population)[0], []
    for seed in range(repeats):
        rng, whole = (
            np.random.default_rng(seed),
            population.sample(1000, replace=True, random_state=seed, ignore_index=True),
        )
        rank = whole[columns[0]].rank(pct=True)
        chances = {
            c: 0.08 + 0.34 * (rank if k % 2 else 1 - rank)
            for k, c in enumerate(whole.columns[:0:-1], 1)
        }
        X = whole.assign(**{c: whole[c].mask(rng.random(1000) < p) for c, p in chances.items()})
        tables, spent = with_cpu_time(lambda X=X, rng=rng: list(impute(X, None, rng)))
        pooled, (best, variance) = bw.pool(map(analysis, tables)), analysis(whole)
        covers = (pooled["lower"] < truth) & (truth < pooled["upper"])
        found.append(
            [
                (pooled["estimate"] - best) / variance**0.5,
                covers,
                pooled["se"] / variance**0.5,
                0 * best + spent,
            ]
        )
    errors, covers, widths, spent = np.mean(found, 0)
    return np.abs(errors).mean(), covers.mean(), widths.mean(), spent[0] / boosting_time(whole)


def real():
    rows = []
    for kind, populations in POPULATIONS.items():
        for name, impute in IMPUTERS.items():
            found = np.array([on_population(impute, *each) for each in populations])
            rows.append(
                [
                    kind,
                    name,
                    *(f"{v:.2f}" for v in found[:, :3].mean(0)),
                    f"{stats.gmean(found[:, 3]):.1f}",
                ]
            )
    method = (
        "Thirty samples of 1,000 rows from each of three real populations that `Chain` was "
        "developed on, and from three others, with a quarter of the cells missing at random. "
        "A mean and the slopes of a regression are pooled from 10 imputations. *Bias* is the "
        "distance of "
        "the average estimate from that of the whole rows, in their standard errors; noise alone "
        "gives about 0.1. *Coverage* is that of 95% intervals, and *width* their ratio to those "
        "of the whole rows. *Time* is a ratio to a fit of 100 boosted trees."
    )
    return section(
        "Imputing real tables",
        method,
        ["Tables", "Model", "Bias", "Coverage", "Width", "Time"],
        rows,
    )


def products(repeats=(40, 100), m=5):
    rows = []
    for name in *STUDIES, "Cox":
        row = [name, "`time ~ x + z`" if name == "Cox" else f"`{STUDIES[name][0]}`"]
        for is_given, n in enumerate(repeats):
            if name == "Cox":
                found = [[cox_errors(s, "time ~ x + z" if is_given else None, m)] for s in range(n)]
            else:
                found = [
                    relative_errors(name, s, is_given, m)
                    for s in range(n // (1 + (name == "groups")))
                ]
            errors, *covers = np.swapaxes(found, 0, 1)
            worst = np.abs(errors.mean(0)).argmax()
            row.append(f"{errors.mean(0)[worst]:+.1%} ± {stats.sem(errors)[worst]:.1%}")
            row.append(f"{np.mean(covers):.1%}" if covers else "")
        rows.append(row)
    method = (
        "Simulated studies of 800 rows, in which two predictors each lack 30% at random: "
        f"{repeats[0]} for the default and {repeats[1]} with `analysis`, and half as many of "
        f"groups. From {m} imputations, the *bias* is that of the worst term beside the whole "
        "rows' estimate, with its standard error. *Coverage* is that of all terms' 95% intervals."
    )
    header = ["Study", "Analysis", "Bias", "Coverage", "Bias, `analysis`", "Coverage, `analysis`"]
    return section("Squares and products", method, header, rows)


IMPUTERS = {"`Chain`": by_chain, "`IterativeImputer`": by_regressions}


def report():
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return f"{real()}\n{products()}\n{simulated()}"


if __name__ == "__main__":
    print(report())
