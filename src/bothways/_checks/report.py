"""What `check_copy` found, as values, text and HTML."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bothways._checks.measures import Measure

_NAMED, _LONGEST_NAME = 3, 70
_MEANINGS = {
    "slopes": ("clear regression slopes that are kept", "regressions give other slopes"),
    "detection": ("AUC of telling its rows from real ones", "its rows can be told from real ones"),
    "broken": ("rows that break a rule of the real ones", "rows break rules"),
    "copies": ("rows that repeat a real one, beyond chance", "it repeats real rows"),
    "nearer": ("rows that lie too near a real one", "its rows lie too near real ones"),
}


def _measure(name: str) -> Any:
    return property(lambda report: report._measures[name].value, doc=f"The {_MEANINGS[name][0]}.")


@dataclass(frozen=True, repr=False, eq=False)
class CopyReport:
    """What `check_copy` found. Print it."""

    worst_columns: pd.DataFrame
    worst_pairs: pd.DataFrame
    broken_rules: pd.Series
    _measures: dict[str, Measure]
    _title: str

    slopes, detection, broken = _measure("slopes"), _measure("detection"), _measure("broken")
    copies, nearer = _measure("copies"), _measure("nearer")

    @property
    def faults(self) -> list[str]:
        """The checks that fail: "columns", "pairs", or the names of measures."""
        tables = {"columns": self.worst_columns, "pairs": self.worst_pairs}
        failed = [name for name, table in tables.items() if table["differs"].any()]
        return failed + [name for name, measure in self._measures.items() if measure.fails]

    @property
    def passed(self) -> bool:
        """Whether there are no `faults`."""
        return not self.faults

    def _verdict(self) -> str:
        said = {"columns": "columns differ", "pairs": "pairs of columns go together differently"}
        said |= {name: fault for name, (_, fault) in _MEANINGS.items()}
        found = "; ".join(said[name] for name in self.faults)
        return (
            f"It fails: {found}."
            if found
            else "It passes: no check sets it far from a real sample."
        )

    def _scores(self) -> list[tuple[str, str, str, str, str]]:
        def shown(value: float) -> str:
            return "none" if np.isnan(value) else f"{round(value, 2) + 0:.2f}"

        return [("", "copy", "real", "", "")] + [
            (name, shown(m.value), shown(m.usual), m.verdict, _MEANINGS[name][0])
            for name, m in self._measures.items()
        ]

    def _worst(self) -> list[tuple[str, list[str]]]:
        def lines(table: pd.DataFrame) -> list[str]:
            return [
                f"{' and '.join(map(_short, names))}: {distance:.0%} of rows are out of place, "
                f"against {usual:.0%} by chance"
                for *names, distance, usual, _ in table[table["differs"]][:_NAMED].to_numpy()
            ]

        def heading(kind: str, marks: pd.Series, verb: str) -> str:
            return f"{kind} that {verb}: {marks.sum():,} of {len(marks):,}"

        rules = self.broken_rules[self.broken_rules > 0]
        return [
            (
                heading("Columns", self.worst_columns["differs"], "differ"),
                lines(self.worst_columns),
            ),
            (
                heading("Pairs", self.worst_pairs["differs"], "go together differently"),
                lines(self.worst_pairs),
            ),
            (
                heading("Rules", self.broken_rules > 0, "are broken"),
                [
                    f"{_short(rule)}: by {share:.1%} of rows"
                    for rule, share in rules[:_NAMED].items()
                ],
            ),
        ]

    def __repr__(self) -> str:
        scores = ["  {:<10}{:>5}{:>6}  {:<8}{}".format(*line).rstrip() for line in self._scores()]
        worst = ["\n  ".join([heading, *lines]) for heading, lines in self._worst()]
        return "\n".join([self._title, self._verdict(), *scores, *worst])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            start = f'<{tag} style="text-align: left">'
            return "".join(f"{start}{html.escape(text)}</{tag}>" for text in texts)

        head, *body = self._scores()
        rows = "".join(
            f"<tr>{row}</tr>" for row in (tagged("th", head), *(tagged("td", b) for b in body))
        )
        worst = "".join(
            f"{tagged('p', [h])}<ul>{tagged('li', lines)}</ul>" for h, lines in self._worst()
        )
        start = f"<p>{self._title} <b>{self._verdict()}</b></p>"
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{start}<table>{rows}</table>{worst}</div>'
        )


def _short(name: object) -> str:
    text = " ".join(str(name).splitlines())
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."
