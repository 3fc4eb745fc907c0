"""Timing, and the Markdown that every benchmark reports in."""

import time

import pandas as pd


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

    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def section(title, method, header, rows):
    return f"## {title}\n\n{method}\n\n{markdown(pd.DataFrame(rows, columns=header))}\n"
