"""Tables of groups whose truth is known."""

from functools import cache

import numpy as np
import pandas as pd

import bothways as bw

CARRIED = 0.5  # the correlation of successive errors of sbp


def visits(n_patients=300, n_visits=6, seed=0):
    """Within patients, sbp rises by 2 with dose; between them it falls by 1."""
    rng, shape = np.random.default_rng(seed), (n_patients, n_visits)
    male, usual = rng.random((n_patients, 1)) < 0.5, rng.normal(size=(n_patients, 1))
    change, errors = rng.normal(size=(2, *shape))
    for k in range(1, n_visits):
        errors[:, k] = CARRIED * errors[:, k - 1] + (1 - CARRIED**2) ** 0.5 * errors[:, k]
    year = rng.integers(2000, 2010, (n_patients, 1)) + np.arange(n_visits)
    columns = {
        "patient": np.arange(n_patients)[:, None] + 101,
        "sex": np.where(male, "m", "f"),
        "height": (165 + 12 * male + 6 * rng.normal(size=male.shape)).round(3),
        "year": year,
        "age": year - rng.integers(1930, 1980, (n_patients, 1)),
        "dose": (10 + usual + change).round(2),
        "sbp": (120 + 2 * change - usual + 3 * (male + errors + rng.normal(size=male.shape))).round(
            1
        ),
        "cost": rng.poisson(3, shape).cumsum(1),
    }
    return pd.DataFrame({k: np.broadcast_to(v, shape).ravel() for k, v in columns.items()})


@cache
def fitted():
    return bw.Chain(groups="patient", time="year").fit(visits())


def clusters(sizes, seed=0):
    """A score that is its school's effect plus noise, both of variance 1."""
    rng, school = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    score = rng.normal(size=len(sizes))[school] + rng.normal(size=len(school))
    return pd.DataFrame({"school": school, "score": score})


def pupils(n_schools=60, seed=0):
    """Eight pupils in each school, numbered from 1 in each, with three tests each."""
    rng, shape = np.random.default_rng(seed), (n_schools, 8, 3)
    school, pupil, test = np.indices(shape)
    score = sum(rng.normal(size=(*shape[:k], 1, 1)[:3]) for k in (1, 2, 3))
    columns = {
        "school": school,
        "pupil": pupil + 1,
        "test": test,
        "budget": rng.normal(100, 10, n_schools).round(1)[school],
        "born": rng.normal(size=shape[:2]).round(2)[school, pupil],
        "score": score.round(2),
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def within_and_between(table, y="sbp", x="dose", groups="patient"):
    means = table.groupby(groups)[x].transform("mean")
    terms = np.column_stack([table[x] - means, means, np.ones(len(table))])
    return np.linalg.lstsq(terms, table[y])[0][:2]


def intraclass(table, column, groups="patient"):
    """Return the correlation of two different rows of a group."""
    z = (table[column] - table[column].mean()) / table[column].std(ddof=0)
    by = z.groupby([table[name] for name in np.atleast_1d(groups)])
    return ((by.sum() ** 2).sum() - z @ z) / (by.size() * (by.size() - 1)).sum()


def serial(table, column, groups="patient"):
    return table[column].corr(table.groupby(groups)[column].shift())
