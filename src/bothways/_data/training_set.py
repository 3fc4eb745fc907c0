"""The way into a fit: a surveyed training set is checked as a whole, and encoded."""

from collections.abc import Container
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from bothways._data.rows import Rows
from bothways._data.target import NO_TARGET, Target
from bothways._data.totals import refuse_totals
from bothways._data.training import Survey
from bothways._data.validation import MOST_INTEGER_LEVELS, validate, warn_of_packed_dates
from bothways._util.messages import listed, warn


def training_rows(
    sample: Any, survey: Survey, classifies: bool = True, ignored: Container[int] = ()
) -> tuple[Survey, Rows]:
    """Check a whole training set by its survey, and encode it."""
    if not classifies:
        survey = replace(survey, target=NO_TARGET, n_unlabelled=0)
    require_classes(survey, 1)
    survey = replace(survey, schema=survey.schema.with_units())
    validate(survey.schema, survey.target, survey.faults, ignored)
    if classifies:
        if len(survey.target.classes) == 1:  # as in a bootstrap sample that misses a rare class
            survey = replace(survey, target=survey.named)
        require_classes(survey, 2)
        _validate_classes(survey.target, survey.schema.n_rows)
    rows = sample.encode(survey.schema, survey.target)
    refuse_totals(survey.schema, rows)
    warn_of_packed_dates(survey.schema, rows)
    return survey, rows


def require_classes(survey: Survey, fewest: int) -> None:
    """Refuse labels that show too few classes."""
    if not len(classes := survey.target.classes):
        if survey.n_unlabelled:
            raise ValueError("Input y contains NaN or None only: no row has a label.")
    elif len(classes) < fewest:
        raise ValueError(f"y has one class only ({listed(classes)}), and a classifier needs two.")


def _validate_classes(target: Target, n_rows: int) -> None:
    """Warn of many numbers that each have few rows, unless they count up as codes do."""
    classes = target.classes
    if len(classes) <= MOST_INTEGER_LEVELS or target.categories or not isinstance(classes[0], Real):
        return
    codes = classes[0] in (0, 1) and classes[-1] - classes[0] < len(classes)
    if len(classes) > (n_rows / 2 if codes else np.sqrt(n_rows)):
        warn(
            f"{target.name!r} holds {len(classes):,} different numbers in {n_rows:,} rows, and "
            "each is taken for a class. A number is for a Regressor to predict, or for a Density "
            "that has it as a column. If these are classes, give them a categorical dtype."
        )
