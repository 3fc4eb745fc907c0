"""Whether generated rows can stand in for real ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bothways._chain.rules.finding import rules_among
from bothways._chain.survey import MOST_COLUMNS, ChainSurvey
from bothways._checks import measures
from bothways._checks.margins import column_distances, pair_distances
from bothways._checks.measures import Measure
from bothways._checks.report import CopyReport
from bothways._checks.tables import Sampled, Scale
from bothways._data.fresh import forgetting
from bothways._data.reading import read_table
from bothways._data.target import NO_LABELS
from bothways._estimators.chain import Chain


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
    if (width := len((real := read_table(real)).dtypes)) > MOST_COLUMNS:
        raise ValueError(
            f"real has {width:,} columns, and the limit is {MOST_COLUMNS}. Select some."
        )
    survey = Chain(groups=None, min_count=1)._read(real, NO_LABELS, None)[0]
    assert isinstance(survey, ChainSurvey)
    named = [i.column for i in survey.identifiers]
    survey = replace(survey, schema=forgetting(survey.schema, named))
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
