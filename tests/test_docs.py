"""The manual's code runs, its links lead somewhere, and its API page is complete."""

import re

import matplotlib.pyplot as plt
import pytest

import bothways as bw
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_run_without_warnings(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(code_blocks(page)), page.name, "exec"), {"__name__": "manual"})
    plt.close("all")
    assert capsys.readouterr().out


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((.*?)\)", page.read_text())
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_public_name_is_listed_and_has_a_docstring():
    public = {
        name: getattr(module, name)
        for module in (bw, bw.families, bw.plots, bw.testing)
        for name in module.__all__
    }
    for estimator in [value for value in public.values() if hasattr(value, "fit")]:
        for base in estimator.__mro__:
            if base.__module__.startswith("bothways"):
                own = {n: v for n, v in vars(base).items() if not re.match(r"_|set_\w+_request", n)}
                public |= own
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    assert set(public) - listed - {"fit_transform"} == set()
    assert [name for name, value in public.items() if not value.__doc__] == []
