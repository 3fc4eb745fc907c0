"""Run benchmarks, and write their parts of the manual."""

import os
import platform
import re
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT

BENCHMARKS = {
    "measurements.md": [
        *("copies", "imputations", "groups", "regression", "survival", "jobs", "joints"),
        *("outliers", "small_data", "gaps", "speed", "sampling", "scale", "cluster"),
    ],
    "contributing/benchmarks.md": ["calibration", "proportion", "costs"],
}
PAGES = {name: page for page, names in BENCHMARKS.items() for name in names}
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


def record(name, report):
    """Replace one benchmark's part of its page, and the machine that ends the introduction."""
    page = ROOT / "docs" / PAGES[name]
    opening, *pieces = re.split(r"<!-- (\w+) -->\n", page.read_text())
    parts = dict(zip(pieces[::2], pieces[1::2], strict=True)) | {name: report}
    written = (f"<!-- {n} -->\n\n{parts[n].strip()}\n" for n in PAGES if n in parts)
    page.write_text("\n".join([opening.strip().rpartition("\n")[0], machine(), *written]))


if __name__ == "__main__":
    for name in sys.argv[1:] or PAGES:
        try:
            record(name, import_module(f"tests.benchmarks.{name}").report())
        except pytest.skip.Exception as reason:
            print(f"Left out {name}: {reason}")
