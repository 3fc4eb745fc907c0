"""Whether generated rows can stand in for real ones."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bothways._chain.learning import ChainSurvey
from bothways._chain.rules.finding import rules_among
from bothways._checks import measures
from bothways._checks.margins import column_distances, pair_distances
from bothways._checks.measures import Measure
from bothways._checks.tables import Sampled, Scale
from bothways._data.reading import read_table
from bothways._data.target import NO_LABELS
from bothways._estimators.chain import Chain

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


def check_copy(copy: Any, real: Any, held_out: Any = None) -> CopyReport:
    """Compare any generator's rows with real ones, and with what a second real sample would score.

    A check fails if chance alone would go as far about once in 1,000 times, and it is far enough
    to matter. Passing is no guarantee of privacy.

    Parameters
    ----------
    copy : table of shape (n_generated, n_features)
        It may lack the identifiers.
    real : table of shape (n_rows, n_features)
        The rows that the generator learnt from.
    held_out : table of shape (n_held_out, n_features), optional
        Real rows that it did not see. They make `detection`, `copies` and `nearer` surer.

    Returns
    -------
    report
        It prints in twenty lines, and has `passed`, a list of `faults`, and:

        - `slopes`: the share of clear adjusted slopes that lie in the real rows' 95% interval.
        - `detection`: the AUC of boosted trees telling its rows from real ones; 0.5 is perfect.
        - `broken`: the share of rows that break a rule which every real row keeps, and
          `broken_rules`, a Series of that share for each.
        - `copies`: the share of rows that equal a real one, less that of other real rows.
        - `nearer`: the share that lie nearer to `real` than to `held_out`; 0.5 is perfect.
        - `worst_columns` and `worst_pairs`: DataFrames, worst first, of the share of rows that
          would have to move (`distance`), its `usual` size, and whether it `differs`.
    """
    survey = Chain()._read(real := read_table(real), NO_LABELS, None)[0]
    assert isinstance(survey, ChainSurvey)
    known, made = Sampled.read(real, survey, "real"), Sampled.read(copy, survey, "copy")
    unseen = None if held_out is None else Sampled.read(held_out, survey, "held_out")

    schema, used = survey.schema, np.flatnonzero(~survey.schema.empty)
    scale, sizes, names = Scale(schema.sizes, known.cells), schema.sizes[used], schema.named(used)
    tables = [known, made, *([unseen] if unseen else [])]
    ours, theirs, *others = (scale.numbers(t.cells, t.new)[:, used] for t in tables)
    exact = (np.where(t.new, -1, t.cells) for t in tables)
    broken, by_rule = _broken(survey, known, made, unseen)
    found = {
        "slopes": measures.slopes(ours, theirs, sizes),
        "detection": measures.detection(others[0] if others else ours, theirs),
        "broken": broken,
        "copies": measures.copies(*exact),
        "nearer": measures.nearer(ours, theirs, *others),
    }
    title = f"A copy of {len(made.cells):,} rows, beside {len(known.cells):,} real ones."
    columns, pairs = (f(ours, theirs, sizes, names) for f in (column_distances, pair_distances))
    return CopyReport(columns, pairs, by_rule, found, title)


def _broken(
    survey: ChainSurvey, real: Sampled, copy: Sampled, held_out: Sampled | None
) -> tuple[Measure, pd.Series]:
    """Real rows break some rules too: those that half of them keep are held against the rest."""
    rules, half = rules_among(survey.schema, real.cells, []), len(real.cells) // 2
    if held_out:
        rules = rules.only(np.flatnonzero(~rules.breaks(held_out.cells).any(1)).tolist())
    marks = dict(zip(rules.texts, rules.breaks(copy.cells), strict=True))
    for text, j in zip(survey.uniqueness, copy.repeats, strict=True):
        marks |= {} if real.repeats[j].any() else {text: copy.repeats[j]}
    of_half = rules_among(survey.schema, real.cells[:half], [])
    usual = of_half.breaks(real.cells[half:]).any(0).mean() / 2  # twice the rows halve it
    table = pd.DataFrame(marks, range(len(copy.cells)), dtype=bool)
    sd = np.sqrt((usual + 1 / half) * (1 / half + 1 / len(table)))
    by_rule = table.mean().astype(float).sort_values(ascending=False, kind="stable")
    return Measure.beyond(table.any(axis=1).mean(), usual, sd, 0.01), by_rule.rename("broken")
