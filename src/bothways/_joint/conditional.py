"""Any classifier, fitted to and asked about encoded rows."""

import warnings
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from bothways._data.decoding import dates_as_days, decode
from bothways._data.rows import Batch
from bothways._data.schema import Schema
from bothways._util.arrays import Array, Matrix
from bothways._util.messages import listed
from bothways._util.scores import log
from bothways._util.weighting import fit_clone, takes_weights, weighs_only_its_last_step


def fit_conditional(conditional: Any, batch: Batch, schema: Schema, classes: Array) -> Any:
    """Fit a clone to complete rows. A class without any gets one of weight zero."""
    # Only repeated rows reach a pipeline's transformers.
    repeats = weighs_only_its_last_step(conditional) and not (batch.weight % 1).any()
    if takes_weights(conditional) and not repeats:
        if (absent := np.setdiff1d(np.arange(len(classes)), batch.y)).size:
            X = batch.take(np.append(np.arange(len(batch.y)), 0 * absent)).X
            batch = Batch(X, np.append(batch.y, absent), np.append(batch.weight, 0 * absent))
    else:
        batch = repeated(conditional, batch)
        if len(np.unique(batch.y)) < len(classes):
            raise ValueError(f"Only one class has any weight, and {conditional!r} needs two.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*differ only in case")  # said once already
        table = _table_for(conditional, batch.X, schema, np.flatnonzero(~schema.empty))
        fitted = fit_clone(conditional, table, classes[batch.y], batch.weight)
    if list(known := getattr(fitted, "classes_", classes)) != classes.tolist():
        raise ValueError(
            f"conditional has the classes {listed(known)}, but y has {listed(classes)}. One that "
            "is fitted already must have just those of y."
        )
    return fitted


def only_adds_rows_up(conditional: Any) -> bool:
    """Say whether a fit is known to choose nothing by held-out rows, or by the evidence.

    To one that does, several completions of a row would be so many rows that agree.
    """
    if isinstance(conditional, Pipeline):
        return only_adds_rows_up(conditional[-1])
    return type(conditional) is LogisticRegression or getattr(conditional, "_is_plain", False)


def repeated(conditional: Any, batch: Batch) -> Batch:
    """Spell whole weights out as rows."""
    if (batch.weight % 1).any():
        raise ValueError(
            f"{conditional!r} takes no sample_weight, so weights must be whole numbers."
        )
    return batch.spelt_out()


def log_conditional(conditional: Any, X: Matrix, schema: Schema, inputs: Array) -> Array:
    """Return log P(y | x) as (classes, rows)."""
    table = _table_for(conditional, X, schema, inputs)
    with np.errstate(divide="ignore"), warnings.catch_warnings():
        # A completion may hold a level that is known to the marginal alone.
        warnings.filterwarnings("ignore", ".*which training never saw")
        if hasattr(conditional, "predict_log_proba"):
            return np.asarray(conditional.predict_log_proba(table), float).T
        return log(np.asarray(conditional.predict_proba(table), float)).T


def _table_for(conditional: Any, X: Matrix, schema: Schema, inputs: Array) -> Any:
    if schema.dates and not any(
        map(_reads_dates, [conditional, *conditional.get_params().values()])
    ):
        X, schema = dates_as_days(X, schema)
    return decode(X, schema, inputs.tolist())


def _reads_dates(part: Any) -> bool:
    """Say whether this is ours, was fitted by the user, or is a transformer of theirs."""
    library = type(part).__module__.partition(".")[0]
    own = library == "bothways" or isinstance(part, FrozenEstimator | FunctionTransformer)
    return own or (library != "sklearn" and hasattr(part, "transform"))
