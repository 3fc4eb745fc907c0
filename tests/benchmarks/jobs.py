"""The Imputer and the audit beside a boosted model for each column, and the judge of copies."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict, train_test_split
from threadpoolctl import threadpool_limits

import bothways as bw
from tests.benchmarks.measure import section
from tests.benchmarks.tables import level_columns, numeric, real_table, with_cpu_time
from tests.checks import spoiling

TABLES = [
    "ggplot2/diamonds",
    "modeldata/credit_data",
    "AER/CPS1988",
    "modeldata/mlc_churn",
    "AER/NMES1988",
    "mosaicData/SaratogaHouses",
]


def by_column(train, new):
    """Fill each column by trees that take the other columns' gaps as they are."""
    known, asked, filled = numeric(train, train), numeric(new, train), new.copy()
    for name in train:
        seen, gaps = train[name].notna().to_numpy(), new[name].isna().to_numpy()
        is_levels = name in level_columns(train)
        trees = HistGradientBoostingClassifier() if is_levels else HistGradientBoostingRegressor()
        trees.fit(known[seen].drop(columns=name), train[name][seen])
        filled.loc[gaps, name] = trees.predict(asked[gaps].drop(columns=name))
    return filled


def error(filled, hidden, truth):
    """Sum squared errors in standard deviations, and twice the shares of wrong levels."""
    total = 0
    for name, column in truth.items():
        right, guess = (v[hidden[name].isna() & column.notna()] for v in (column, filled[name]))
        if name in level_columns(truth):
            total += 2 * np.mean(right != guess)
        else:
            total += np.mean((right - guess) ** 2) / column.var()
    return total


def imputer(sources=TABLES):
    rows = []
    for source in sources:
        table = real_table(source)
        gappy = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
        train, new = train_test_split(gappy, test_size=0.3, random_state=0)
        ways = [
            lambda *t, s=s: bw.Imputer(strategy=s).fit(t[0]).transform(t[1])
            for s in ("median", "mean")
        ]
        found = [with_cpu_time(lambda f=f, t=(train, new): f(*t)) for f in (*ways, by_column)]
        errors = np.array([error(filled, new, table.loc[new.index]) for filled, _ in found])
        rows.append([source.split("/")[1], *errors[:2] / errors[2], found[0][1] / found[2][1]])
    rows.append(["geometric mean", *stats.gmean([row[1:] for row in rows])])
    method = (
        "Each table is cut to 6,000 rows and has 10% of its cells hidden. The fit takes 70% of the "
        "rows, and fills the others. Error is squared, or the share of wrong levels; it and the "
        "time on one thread are ratios to scikit-learn's boosted trees, fitted for each column."
    )
    header = ["Table", "Error, medians", "Error, means", "Time"]
    return section(
        "`Imputer`", method, header, [[r[0], *(f"{v:.2f}" for v in r[1:])] for r in rows]
    )


def spoilt(table, share=0.03):
    """Give some rows a wrong cell: another row's, in another unit, or with digits swapped."""
    rng, numbers = np.random.default_rng(0), table.select_dtypes("number").columns
    wrong, columns = table.astype(dict.fromkeys(numbers, float)), {}
    for k, row in enumerate(rng.choice(len(table), round(share * len(table)), replace=False)):
        value = table.at[row, name := rng.choice(numbers)]
        text = f"{value:g}"
        at = [i for i, letter in enumerate(text) if letter.isdigit()][:2]
        digits = np.array(list(text))
        digits[at] = digits[at[::-1]]
        ways = rng.choice(table[name]), value * rng.choice([0.1, 10, 2.54]), float("".join(digits))
        if ways[k % 3] != value and not np.isnan(value + ways[k % 3]):
            wrong.at[row, name], columns[row] = ways[k % 3], name
    return wrong, pd.Series(columns)


def residuals(table):
    """Return each row's largest robust residual of boosted trees that have not seen it."""
    X, sizes = numeric(table, table), {}
    for name in table.select_dtypes("number"):
        seen = X.dropna(subset=name)
        trees = HistGradientBoostingRegressor(loss="absolute_error")
        size = (seen[name] - cross_val_predict(trees, seen.drop(columns=name), seen[name])).abs()
        sizes[name] = size / size.quantile(0.75)
    return pd.DataFrame(sizes).max(axis=1).sort_index()


def audits(sources=TABLES[:1] + TABLES[3::2]):
    rows = []
    for source in sources:
        wrong, columns = spoilt(table := real_table(source))
        (report, ours), (sizes, theirs) = (
            with_cpu_time(lambda f=f, t=wrong: f(t)) for f in (bw.audit, residuals)
        )
        report, planted = report.set_index("row").sort_index(), wrong.index.isin(columns.index)
        precision = (average_precision_score(planted, v) for v in (-report["p"], sizes))
        blamed, clean = (report["column"][columns.index] == columns).mean(), bw.audit(table)["p"]
        shares = (f"{(clean <= level).mean():.1%}" for level in (0.01, 0.05, 0.25))
        rows.append(
            [
                source.split("/")[1],
                *(f"{v:.2f}" for v in (*precision, blamed)),
                *shares,
                f"{ours:.0f} s, {ours / theirs:.1f}",
            ]
        )
    method = (
        "In up to 6,000 rows, 3% get one wrong number: another row's, in another unit, or with its "
        "first digits swapped. Many of these are plausible. *Precision* is the average precision "
        "in finding those rows, beside that of the residuals of boosted trees, and *blamed* the "
        "share whose wrong cell is the one named. Then come the shares of the unspoilt table's "
        "rows at or below three levels, and the time on one thread, with its ratio to the trees."
    )
    header = ["Table", "Precision", "Trees", "Blamed", "0.01", "0.05", "0.25", "Time"]
    return section("`audit`", method, header, rows)


def normal(n_rows, rng):
    z = 0.6**0.5 * rng.normal(size=(n_rows, 1)) + 0.4**0.5 * rng.normal(size=(n_rows, 5))
    return pd.DataFrame(z)


def small_tables(levels=(0.001, 0.01, 0.05, 0.25), repeats=20):
    rows, rng = [], np.random.default_rng(0)
    for n in 40, 100, 400:
        tables = [normal(n, rng) for _ in range(repeats)]
        of_audit = [bw.audit(table)["p"] for table in tables]
        of_new = [bw.Chain().fit(table).outlier_pvalue(normal(1000, rng)) for table in tables]
        for name, p in ("`audit`", of_audit), ("`outlier_pvalue`", of_new):
            rows.append([name, n, *(f"{np.mean(np.array(p) < level):.2%}" for level in levels)])
    method = (
        f"The share of sound rows below each level, in {repeats} normal tables of five columns "
        "that correlate by 0.6. `outlier_pvalue` is a `Chain`'s, of 1,000 new rows."
    )
    return section("P-values on small tables", method, ["Of", "Rows", *map(str, levels)], rows)


def slight_errors(repeats=20):
    rows, rng, wrong = [], np.random.default_rng(0), np.arange(500) < 10
    for size in 3, 4, 5, 6:
        found = []
        for X in (normal(500, rng) for _ in range(repeats)):
            X.loc[wrong, 0] += size * 0.7
            fits = (sm.RLM(X[c], sm.add_constant(X.drop(columns=c))).fit() for c in X)
            scores = -bw.audit(X).sort_values("row")["p"], np.max([abs(f.sresid) for f in fits], 0)
            found.append([average_precision_score(wrong, score) for score in scores])
        rows.append([size, *(f"{v:.2f}" for v in np.mean(found, 0))])
    method = (
        "Ten of 500 such rows are off by so many residual standard deviations. The average "
        f"precision, over {repeats} tables, is beside that of Huber's regression of each column, "
        "which is the true model here."
    )
    return section("`audit` of slight errors", method, ["Error", "`audit`", "Huber"], rows)


SAMPLED = {
    "flat": dict.fromkeys(
        [
            *("openintro/ncbirths", "mosaicData/SaratogaHouses", "AER/CPS1988", "AER/HMDA"),
            *("datasets/quakes", "ISLR/College", "survival/flchain", "MASS/survey"),
        ]
    ),
    "groups": {
        "wooldridge/wagepan": "nr",
        "mlmRev/Exam": "school",
        "geepack/dietox": "Pig",
        "COUNT/rwm5yr": "id",
    },
}


def second_samples(repeats=12):
    rows = []
    for kind, sources in SAMPLED.items():
        passed = []
        for (source, groups), seed in product(sources.items(), range(repeats)):
            whole = spoiling.table(source)[:4000]
            real, *rest = spoiling.split(whole, groups, seed, [2, 3, 5][seed % 3])
            tables = (rest[0], real, rest[1]) if len(rest) == 2 else (pd.concat(rest), real)
            report = bw.check_copy(*tables, groups=groups)
            passed.append([report.fidelity_passed, report.disclosure_passed, report.passed])
        rows.append([kind, len(passed), *(f"{share:.0%}" for share in np.mean(passed, 0))])
    method = (
        "How often real rows pass as a copy of other real rows, on tables that the checks were not "
        "developed on. In turn the copy is as large as the real table, that with held-out rows, "
        "and four times as large. Groups are declared, and dealt whole."
    )
    header = ["Tables", "Trials", "Fidelity", "Disclosure", "Both"]
    return section("`check_copy`", method, header, rows)


def report():
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        parts = imputer, audits, slight_errors, small_tables, second_samples
        return "\n".join(part() for part in parts)


if __name__ == "__main__":
    print(report())
