"""Timing, and the Markdown that every benchmark reports in."""

import time
import warnings

import pandas as pd
from threadpoolctl import threadpool_limits


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(*functions, budget=2.0):
    """Return each function's best time. They take turns, so that all meet the same machine."""
    best = [seconds(function) for function in functions]
    for _ in range(int(min(max(budget / sum(best), 2), 300))):
        best = [min(so_far, seconds(f)) for so_far, f in zip(best, functions, strict=True)]
    return best


def duration(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def times(ratio):
    return f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}" if ratio >= 2 else f"{ratio:.2f}"


def markdown(table):
    def cell(value):
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    header, *lines = (
        f"| {' | '.join(map(cell, row))} |" for row in [table, *table.to_numpy(object)]
    )
    return "\n".join([header, "|" + "---|" * table.shape[1], *lines])


def section(title, method, header, rows):
    return f"## {title}\n\n{method}\n\n{markdown(pd.DataFrame(rows, columns=header))}\n"


def on_one_thread(sections, names):
    """Report some sections, or all: each is a title, a method, a header and a function for rows."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        chosen = (sections[name] for name in names or sections)
        return "\n".join(section(*head, list(rows())) for *head, rows in chosen)
