"""Imports run one way."""

import ast
import re
from graphlib import TopologicalSorter

from tests.support import ROOT

PACKAGE = ROOT / "src" / "bothways"


def imports():
    modules = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")
        found = (
            n.module for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)
        )
        modules[name] = {m.removeprefix("bothways.") for m in found if m.startswith("bothways.")}
    del modules["__init__"]
    return modules


def test_no_module_imports_from_a_later_layer():
    rows = re.findall(
        r"^\| (`.*?) \|", (ROOT / "docs/contributing/architecture.md").read_text(), re.MULTILINE
    )
    layer = {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}
    upward = [
        (module, used)
        for module, uses in imports().items()
        for used in uses
        if layer[used.split(".")[0]] > layer[module.split(".")[0]]
    ]
    assert upward == []


def test_there_is_no_cycle():
    assert set(TopologicalSorter(imports()).static_order()) == set(imports())
