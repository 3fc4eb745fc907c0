"""A fit as a document of plain values and public names, and back.

The keys written here are the file format. A new key needs a default in its constructor.
"""

from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from bothways._chain.groups.state import GroupedState
from bothways._chain.model import Links
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.state import ChainState
from bothways._core.columns import Columns
from bothways._core.factor import Factor
from bothways._core.factors import Factors
from bothways._data.calendar import Ticks
from bothways._data.descriptions import DateColumn
from bothways._data.rows import Batch
from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._data.target import Target
from bothways._data.times import Form
from bothways._generative.classes import class_factor
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._inference.draws import Draws
from bothways._inference.fitted import Fitted
from bothways._inference.settings import Sampling
from bothways._joint.state import JointState
from bothways._link.state import RegressionState
from bothways._logistic.design import Design
from bothways._logistic.model import Logit
from bothways._logistic.state import LogisticState
from bothways._queries.ranks import ScoreTail
from bothways._storage.constants import flattened, with_records
from bothways._storage.records import Shelf, unshelved
from bothways._util.records import field_values

type Document = dict[str, Any]
type AnyState = (
    GenerativeState | LogisticState | JointState | RegressionState | ChainState | GroupedState
)

_SUMMARIES = "stem alpha mean sd within_variance n_classes n_components class_dim"
_FOUND = "prefix arguments dtypes separable axes"
_TERMS = "column level mean variance total_weight smoothed gappy"
_LOGIT = "alpha fit_intercept coef_prior class_weight normal units"
_BESIDE_COEF = "standard_errors n_steps root root_terms"
_JOINT = "conditional inputs seed"
_RULES = "texts tables lenient hidden near"
_LINKS = "order gap_shares log_kept suffix"
_GROUPS = "by_size texts gap_depths rows_a_group lengths"
_CHAIN = "engine points roots strengths given rare novelty unit stats rules_are_found"
_REGRESSION = "unit engine points root stats ratios n_censored"


def _pick(source: Any, keys: str) -> Document:
    """Take fields from an object, which must have them, or from a document, which may be older."""
    if isinstance(source, dict):
        return {key: source[key] for key in keys.split() if key in source}
    return {key: getattr(source, key) for key in keys.split()}


def describe(fit: Fitted[AnyState]) -> Document:
    """Write a fit in public terms."""
    parts = {"columns": _columns(fit.schema), "target": field_values(fit.target)}
    return parts | {"model": _model(fit.state)} | _pick(fit, "fingerprint")


def _columns(schema: Schema) -> Document:
    kinds = [Kind(code).name.lower() for code in schema.kind]
    dates = {j: _dates(column) for j, column in schema.dates.items()}
    return field_values(schema) | {"kind": kinds, "dates": dates}


def _schema(columns: Document) -> Schema:
    kind = np.array([Kind[name.upper()] for name in columns["kind"]], np.int8)
    dates = {j: _rebuilt_dates(**c) for j, c in columns.get("dates", {}).items()}
    fields: Document = columns | {"kind": kind, "dates": dates}
    return Schema(**fields)


def _dates(column: DateColumn) -> Document:
    nested = {"form": column.form._asdict(), "unit": column.unit and column.unit._asdict()}
    return field_values(column) | nested


def _rebuilt_dates(form: Document, unit: Document | None, **fields: Any) -> DateColumn:
    return DateColumn(Form(**form), unit=Ticks(**unit) if unit else None, **fields)


def _model(state: AnyState) -> Document:
    if isinstance(state, JointState):
        marginal, by_class = _model(state.marginal), state.marginal.network.has_classes
        return {"kind": "joint", "marginal": marginal, "by_class": by_class} | _pick(state, _JOINT)
    if isinstance(state, GroupedState):
        records = (shelf := Shelf()).put((state.approximation, state.gaps))
        entry: Document = {"kind": "groups", "columns": _columns(state.alone.links.rules.schema)}
        entry |= {"chains": [*map(_model, state.chains)], "records": records}
        return entry | {"shelf": shelf.entries} | _pick(state, _GROUPS)
    sampling = state.sampling and field_values(state.sampling)
    if isinstance(state, RegressionState):
        records = (shelf := Shelf()).put((state.outcome, state.link))
        entry = {"kind": "regression", "columns": _columns(state.schema), "sampling": sampling}
        return entry | {"records": records, "shelf": shelf.entries} | _pick(state, _REGRESSION)
    if isinstance(state, ChainState):
        links, shelf = state.links, Shelf()
        records = shelf.put((links.links, links.proposal, state.gaps, state.identifiers))
        rules = _pick(links.rules, _RULES) | _pick(links.rules.amounts, "step scale offset")
        entry = {"kind": "chain", "sampling": sampling, "rules": rules} | _pick(links, _LINKS)
        entry |= {"columns": _columns(links.rules.schema)} if links.rules.hidden else {}
        return entry | {"records": records, "shelf": shelf.entries} | _pick(state, _CHAIN)
    shared = {"engine": state.engine, "sampling": sampling, "draws": field_values(state.stored)}
    if isinstance(state, LogisticState):
        smooths = {
            "smooths": (shelf := Shelf()).put(state.model.design.smooths),
            "shelf": shelf.entries,
        }
        terms = {"kind": "logistic", "terms": _pick(state.model.design, _TERMS) | smooths}
        return shared | terms | _pick(state.model, _LOGIT) | _pick(state, _BESIDE_COEF)
    return shared | {
        "kind": "generative",
        "family": state.network.family,
        "class_prior": state.network.fixed_classes,
        "factors": [_factor(factor) for factor in state.network.features],
        "statistics": _plain(state.statistics),
        "counted": _plain(state.counted),
        "coupled": state.coupled,
        "held_out": state.held_out and state.held_out._asdict(),
    }


def _factor(factor: Factor) -> Document:
    columns, parts = factor.columns, factor.columns.learnt.parts
    summaries = _pick(columns, _SUMMARIES) | {"constants": flattened(columns)}
    entry = {"family": factor.family, "columns": columns.index, "summaries": summaries}
    return entry | ({"parts": [*map(_factor, parts)]} if parts else {}) | _pick(factor, _FOUND)


def _plain(statistics: Any) -> Any:
    named = field_values(statistics) if is_dataclass(statistics) else statistics
    return {k: _plain(v) for k, v in named.items()} if isinstance(named, dict) else named


def restore(document: Document) -> Fitted[AnyState]:
    """Rebuild a fit through its constructors."""
    schema, target = _schema(document["columns"]), Target(**document["target"])
    state = _state(document["model"], schema, tuple(target.coordinate))
    return Fitted(schema, target, state, **_pick(document, "fingerprint"))


def _state(model: Document, schema: Schema, labels: tuple[Any, ...]) -> AnyState:
    if model["kind"] == "joint":
        marginal = _state(model["marginal"], schema, labels if model.get("by_class") else (0,))
        assert isinstance(marginal, GenerativeState)
        return JointState(marginal=marginal, schema=schema, **_pick(model, _JOINT))
    if model["kind"] == "groups":
        approximation, gaps = unshelved(model["shelf"], model["records"])
        chains: Any = (
            _state(chain, _schema(model["columns"]), labels) for chain in model["chains"]
        )
        return GroupedState(approximation, tuple(chains), gaps=gaps, **_pick(model, _GROUPS))
    sampling = model["sampling"] and Sampling(**model["sampling"])
    if model["kind"] == "regression":
        outcome, link = unshelved(model["shelf"], model["records"])
        return RegressionState(
            _schema(model["columns"]), outcome, link, sampling=sampling, **_pick(model, _REGRESSION)
        )
    if model["kind"] == "chain":
        each, proposal, gaps, identifiers = unshelved(model["shelf"], model["records"])
        schema = _schema(model["columns"]) if "columns" in model else schema
        amounts = Amounts(schema, **_pick(model["rules"], "step scale offset"))
        rules = Rules(amounts, **_pick(model["rules"], _RULES))
        links = Links(rules, links=each, proposal=proposal, **_pick(model, _LINKS))
        return ChainState(
            links, sampling=sampling, gaps=gaps, identifiers=identifiers, **_pick(model, _CHAIN)
        )
    engine, draws = model["engine"], Draws(**model["draws"])
    if model["kind"] == "logistic":
        terms = model["terms"]
        smooths = unshelved(terms["shelf"], terms["smooths"])
        design = Design(schema, smooths=smooths, **_pick(terms, _TERMS))
        logit = Logit(design, labels, **_pick(model, _LOGIT))
        return LogisticState(logit, engine, sampling, draws, **_pick(model, _BESIDE_COEF))
    columns = Columns.of(schema, np.arange(schema.n_columns), len(labels), labels=labels)
    classes = class_factor(len(labels), model["class_prior"])
    network = Network(
        model["family"], labels, classes, _factors(model["factors"], columns), schema.sizes
    )
    nothing = network.factors.where(lambda f: f.is_conjugate).statistics(
        Batch.empty(schema.n_columns)
    )
    statistics, counted = (_like(nothing, model.get(key, {})) for key in ("statistics", "counted"))
    held_out = ScoreTail(**model["held_out"]) if model.get("held_out") else None
    return GenerativeState(
        network, engine, sampling, statistics, draws, model["coupled"], counted, held_out
    )


def _factors(entries: list[Document], table: Columns) -> Factors:
    def rebuilt(entry: Document) -> Factor:
        columns = table.take(entry["columns"], **entry["summaries"])
        factor = Factor(entry["family"], columns, **_pick(entry, _FOUND))
        if "parts" not in entry:
            return replace(factor, columns=with_records(factor))
        parts = entry["family"]._record(_factors(entry["parts"], columns.as_table()))
        return replace(factor, columns=replace(columns, constants=parts))

    return Factors(map(rebuilt, entries))


def _like(template: Any, plain: Any) -> Any:
    """Give stored statistics the types that their closed form gives those of no rows."""
    if is_dataclass(template) and not isinstance(template, type):
        return replace(template, **{k: _like(getattr(template, k), v) for k, v in plain.items()})
    if isinstance(template, dict):
        return type(template)({k: _like(template.get(k), v) for k, v in plain.items()})
    return plain
