"""How often intervals pooled from multiple imputations cover the truth."""

import warnings

import numpy as np
from scipy import stats
from scipy.special import expit

import bothways as bw
from tests.benchmarks.measure import section
from tests.support import credit_table

N_TABLES, N_ROWS, N_IMPUTATIONS = 100, 500, 10
QUANTITIES = [
    "Mean log income",
    "Share single",
    "Slope on age, adjusted for job",
    "Part-time gap, adjusted for age",
]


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


def covered(estimator, seed, truth):
    (X, y), rng = credit_table(N_ROWS, seed), np.random.default_rng([1, seed])
    older = (X["age"] - 38) / 12
    chances = {
        "income": expit(older - 0.8),
        "marital": expit(-older - 1),
        "job": 0.15,
        "debt": 0.15,
    }
    gappy = X.assign(**{name: X[name].mask(rng.random(N_ROWS) < p) for name, p in chances.items()})
    model = estimator(inference=bw.Posterior(100, 1), random_state=rng).fit(gappy, y)
    tables = (
        model.sample(given=gappy.assign(status=y), random_state=rng)[0]
        for _ in range(N_IMPUTATIONS)
    )
    values, variances = np.swapaxes([estimates(table) for table in tables], 0, 1)
    # Rubin's rules.
    within, between = variances.mean(0), (1 + 1 / N_IMPUTATIONS) * values.var(0, ddof=1)
    dof = (N_IMPUTATIONS - 1) * (1 + within / between) ** 2
    return np.abs(values.mean(0) - truth) < stats.t.ppf(0.975, dof) * np.sqrt(within + between)


def report():
    truth = estimates(credit_table(2_000_000, N_TABLES)[0])[0]
    rows = []
    with warnings.catch_warnings(action="ignore"):
        for model in bw.NaiveBayes, bw.MixtureOfTrees:
            shares = np.mean([covered(model, seed, truth) for seed in range(N_TABLES)], axis=0)
            rows.append([f"`{model.__name__}`", *(f"{s:.0%}" for s in (*shares, shares.mean()))])
    method = (
        f"Coverage of nominal 95% intervals, pooled by Rubin's rules from {N_IMPUTATIONS} "
        f"imputations, on {N_TABLES} simulated credit tables of {N_ROWS} rows. Income is missing "
        "more often among the old and marital status among the young, each in about a third of "
        "the rows; job and debt are missing in 15%."
    )
    return section("Multiple imputation", method, ["Model", *QUANTITIES, "All"], rows)


if __name__ == "__main__":
    print(report())
