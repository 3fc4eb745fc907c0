"""Whether posteriors have the right width, and check_independence its stated false-alarm rate."""

import numpy as np
import pandas as pd
from scipy import stats

import bothways as bw
from tests.benchmarks.measure import markdown
from tests.calibration import CASES, N_RANKED, coverage, narrowed, simulate, uniformity
from tests.support import hide

N_SIMULATIONS = {"exact": 400, "laplace-mh": 150, "gibbs": 50, "hmc": 150}
N_TABLES, N_ROWS = 200, 60
COLUMNS = {  # given the generator and the classes; with the inference, and the share hidden
    "Gaussian": (lambda rng, y: y + rng.standard_normal(N_ROWS), "map", 0),
    "Log-normal": (lambda rng, y: (1 + y) * rng.lognormal(size=N_ROWS), "map", 0),
    "Mostly zeros": (
        lambda rng, y: rng.lognormal(size=N_ROWS) * (rng.random(N_ROWS) < 0.1),
        "map",
        0,
    ),
    "Categorical, 20% gaps": (
        lambda rng, y: rng.binomial(2, 0.2 + 0.4 * y).astype(str),
        "posterior",
        0.2,
    ),
}


def ranks():
    for case, (engine, _) in CASES.items():
        truth, draws = simulate(case, N_SIMULATIONS[engine], seed=1)
        yield {
            "Model": case,
            "Engine": engine,
            "Simulations": len(truth),
            "80% coverage": coverage(truth, draws),
            "p-value": uniformity(truth, draws),
            "p-value, 30% too narrow": f"{uniformity(truth, narrowed(draws, 0.7)):.0e}",
        }


def false_alarms():
    rng, y = np.random.default_rng(0), np.arange(N_ROWS) % 2
    for name, (column, inference, share) in COLUMNS.items():
        smallest = np.empty(N_TABLES)
        for i in range(N_TABLES):
            X = hide(pd.DataFrame({c: column(rng, y) for c in "abcd"}), share, seed=i)
            model = bw.NaiveBayes(inference=inference, random_state=0).fit(X, y)
            smallest[i] = model.check_independence(X, y, level=1).p_value.min()
        yield {
            "Columns": name,
            "Fit": inference,
            "Alarms at 0.05": f"{(smallest <= 0.05).sum()} of {N_TABLES}",
            "Alarms at 0.2": f"{(smallest <= 0.2).sum()} of {N_TABLES}",
            "p-value of uniformity": stats.kstest(smallest, "uniform").pvalue,
        }


def report() -> str:
    return "\n\n".join(
        [
            "## Calibration",
            "Parameters are drawn from a fixed prior and rows from them, and the true values are "
            f"ranked among {N_RANKED} posterior draws. The p-value tests that the ranks of five to "
            "seven quantities are uniform (Bonferroni, so it is often 1); the last column repeats "
            "it with the draws shrunk towards their mean.",
            markdown(pd.DataFrame(ranks())),
            f"False alarms of `check_independence` on {N_ROWS} rows of four columns that "
            "are independent within classes. Each table's smallest p-value should be uniform.",
            markdown(pd.DataFrame(false_alarms())),
        ]
    )


if __name__ == "__main__":
    print(report())
