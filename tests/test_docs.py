"""The manual's code runs and gives its figures, its links work, and its API is complete."""

import re
import sys
from decimal import Decimal

import matplotlib.pyplot as plt
import pytest

import bothways as bw
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CLAIM = r'-?\d+(?:\.\d+)?(?:e\d+)?|"[^"]*"'


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def claims(lines):
    """Read the figures and quoted words that open the comment after a `print`, by line number."""
    found = (re.search(rf"print\(.*\)  # ((?:(?:{CLAIM})(?:, )?)+)", line) for line in lines)
    return {n: re.findall(CLAIM, match[1]) for n, match in enumerate(found, start=1) if match}


def bears_out(value, claim):
    if claim.startswith('"'):
        return str(value) == claim.strip('"')
    return abs(value - float(claim)) <= 0.6 * 10.0 ** Decimal(claim).as_tuple().exponent


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_give_their_figures_without_warnings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, printed = "\n".join(code_blocks(page)), {}

    def record(*values, **settings):
        printed[sys._getframe(1).f_lineno] = values
        print(*values, **settings)

    exec(compile(code, page.name, "exec"), {"__name__": "manual", "print": record})
    plt.close("all")
    assert printed
    assert [
        (printed[line], claimed)
        for line, claimed in claims(code.splitlines()).items()
        if not all(bears_out(*pair) for pair in zip(printed[line], claimed, strict=True))
    ] == []


def test_a_wrong_figure_would_be_caught():
    assert claims(["x = 1", 'print(a, b)  # "em", 0.73: why', "print(c)  # which?"]) == {
        2: ['"em"', "0.73"]
    }
    assert [bears_out(0.732, claim) for claim in ("0.73", "0.7", "0.74", "0.730")] == [1, 1, 0, 0]


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((.*?)\)", page.read_text())
    ]

    def exists(page, file, _, anchor):
        if not anchor:
            return (page.parent / file).exists()
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file).read_text())
        return anchor in [
            heading.lower().replace(" ", "-").replace("`", "") for heading in headings
        ]

    assert [link for page, link in links if not exists(page, *link.partition("#"))] == []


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


def table_rows(text):
    """Read every row of every Markdown table as a dict, by the table's own header."""
    for table in re.findall(r"(?:^\|.*\|\n)+", text, re.MULTILINE):
        header, _, *rows = (
            [c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines()
        )
        yield from (dict(zip(header, row, strict=True)) for row in rows)


def unfounded(text):
    """List the headlines whose two figures are not those of one measured column."""
    measured = list(table_rows((ROOT / "docs" / "measurements.md").read_text()))
    cells = {cell for row in measured for cell in row.items()}
    quoted = [row for row in table_rows(text) if "Its figure" in row]
    assert quoted

    def is_measured(row):
        ours, theirs = row["bothways"], row["Its figure"]
        columns = [column for column, figure in cells if figure == ours]
        return any(theirs == "1" or (column, theirs) in cells for column in columns)

    return [row for row in quoted if not is_measured(row)]


def test_the_headline_figures_are_those_that_were_measured():
    assert unfounded(text := (ROOT / "README.md").read_text()) == []
    assert unfounded(text.replace("| 0.9", "| 0.09"))
