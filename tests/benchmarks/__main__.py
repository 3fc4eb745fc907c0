"""Print every benchmark as Markdown. docs/performance.md has the command."""

import os
import platform
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

BENCHMARKS = (
    "joints",
    "outliers",
    "copies",
    "imputations",
    "jobs",
    "regression",
    "speed",
    "costs",
    "sampling",
    "scale",
    "small_data",
    "gaps",
    "calibration",
)
PACKAGES = ("bothways", "numpy", "scipy", "scikit-learn", "pymc", "nutpie", "bambi", "dask")


def machine():
    info = Path("/proc/cpuinfo")
    named = info.read_text().partition("model name")[2] if info.exists() else ""
    processor = named.partition(":")[2].partition("\n")[0].strip() or platform.processor()
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"{processor}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}; Python {platform.python_version()}, {versions}.\n"
    )


if __name__ == "__main__":
    print(machine())
    for name in sys.argv[1:] or BENCHMARKS:
        try:
            with redirect_stdout(sys.stderr):  # samplers print their progress
                report = import_module(f"tests.benchmarks.{name}").report()
            print(report.rstrip(), end="\n\n", flush=True)
        except pytest.skip.Exception as reason:
            print(f"Left out {name}: {reason}\n", flush=True)
