"""The rules of a table of groups, and the hidden columns that its chain needs."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bothways._chain.groups.along import (
    Along,
    Carried,
    Constant,
    OneWay,
    count_broken,
    find_along,
    read_along,
)
from bothways._chain.groups.layout import Hidden, Layout
from bothways._chain.groups.model import with_constants
from bothways._chain.groups.summaries import Summary, find_summaries
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.finding import Texts, kept_by_all, with_found, with_hidden, with_listed
from bothways._chain.rules.kinds import ON, Check, Pivot, Rule
from bothways._chain.rules.lookups import with_common_entries
from bothways._chain.rules.near import is_a_heap
from bothways._chain.rules.parsing import written_names
from bothways._chain.rules.patterns import FEW_VALUES, spelt_cell
from bothways._chain.survey import ChainSurvey
from bothways._chain.veil import Veil
from bothways._data.panels import Panel, Panels
from bothways._data.schema import Schema
from bothways._regression.catalogue import FEW_ROWS
from bothways._util.arrays import Array, hiding
from bothways._util.messages import listed

_MOST_TIMES, _STRAY_TIMES = 64, 0.2  # of a schedule; and the share of them that few rows may have
_USUAL_STEPS = 4  # of a schedule, which most of its steps are


class Structure(NamedTuple):
    """A table's layout with its constants, the rules of a row, and those along a group."""

    layout: Layout
    rules: Rules
    one_way: list[OneWay]
    texts: tuple[str, ...]  # all of them, as a user would list them
    veil: Veil
    subjects: Array  # of the rows

    @classmethod
    def of(
        cls, panels: Panels, panel: Panel, depth: Array, texts: Texts, survey: ChainSurvey
    ) -> "Structure":
        """Find or read them in a `panel`, and hold them against all."""
        schema, grouping, (X, _, nesting) = panels.schema, panels.grouping, panel
        layout = Layout(grouping, depth, ("",) * len(depth), np.arange(len(depth)))
        unique, veil = survey.uniqueness, survey.veil
        amounts, time, is_auto = Amounts.of(schema, X), grouping.time, texts == "auto"
        read = {text: read_along(text, grouping, schema) for text in (unique if is_auto else texts)}
        along = [rule for rule in read.values() if rule]
        if is_auto:
            varying = [j for j in layout.having("", depth=layout.of_rows) if not schema.empty[j]]
            along = [
                *find_along(panel, amounts, varying, time),
                *find_summaries(panel, amounts, depth),
            ]
        along = _kept([r for r in along if _adds(r, layout, amounts)], panels, amounts, is_auto)
        constants = [rule for rule in along if isinstance(rule, Constant)]
        hidden = [
            Hidden(c.expression, "constant", c.column, c.depth, c.cells(amounts, X, nesting))
            for c in constants
        ]
        layout, amounts = layout.widened(amounts, hidden)
        carried = [rule for rule in along if isinstance(rule, Carried)]
        summaries = tuple(rule for rule in along if isinstance(rule, Summary))
        layout = replace(
            layout,
            expressions=tuple(c.expression for c in constants),
            summaries=summaries,
            carried=tuple((j, k) for j, k in carried),
        )
        names = written_names(amounts.schema)[layout.n_seen :]
        formulas = [c.formula(name) for c, name in zip(constants, names, strict=True)]
        rules = Rules(amounts, tuple(formulas), (None,) * len(formulas))
        wide = panels.through(prepared := partial(_with_constants, layout, rules))
        plain = [text for text, rule in read.items() if not rule]
        rules = with_listed(rules, plain, (panel := prepared(panel)).X, wide)
        if is_auto:
            subjects = nesting.codes(survey.census.depth)
            veil = veil.over(amounts, panel.X, subjects, layout.having("constant"))
            rules = kept_by_all(_with_found(layout, rules, panel, veil), wide)
        for text, rule in zip(rules.texts, rules.parsed, strict=True):
            _require_drawable(text, rule, layout, rules)
        one_way = [OneWay(time, ">")] if time is not None else []
        one_way += [r for r in along if isinstance(r, OneWay) and r.column not in rules.derived]
        directions = tuple((j, 1 if ">" in sign else -1) for j, sign in one_way if j != time)
        layout = replace(layout, directions=directions)
        own = [
            Constant(j, depth[j], name)
            for j, name in enumerate(written_names(schema))
            if depth[j] < layout.of_rows and j not in (*grouping.keys[depth[j]], *layout.summed)
        ]
        along = [*own, *summaries, *constants, *one_way, *carried]
        shown = [rule.text(grouping, schema) for rule in along]
        subjects = nesting.codes(survey.census.depth)
        census = replace(survey.census, rows=wide, X=panel.X, subjects=subjects)
        rules = with_common_entries(replace(rules, lenient=is_auto), census)
        texts_of_all = (*shown, *rules.texts[len(formulas) :])
        for own_depth in range(layout.of_rows + 1):
            cells, fixed = _of_depth(layout, panel, own_depth)
            rules = replace(rules, fixed=fixed | {j for j, _ in one_way})
            rules = with_hidden(rules, hiding(cells, layout.having("constant")), census, texts)
        rules = replace(rules, fixed=())
        wide_X = rules.widened(panel.X)
        veil = veil.over(
            rules.amounts, wide_X, census.subjects, range(layout.n_seen, wide_X.shape[1])
        )
        return cls(layout.beside(rules), rules, one_way, texts_of_all, veil, census.subjects)

    @property
    def stepped(self) -> list[int]:
        """The columns that are drawn as a start and then as steps, the time first."""
        rules, time = self.rules, self.layout.grouping.time
        return [
            j
            for j, _ in self.one_way
            if j == time or not (rules.schema.has_levels[j] or j in rules.conditional)
        ]

    def design(self, X: Array, panel: Panel, varying: list[int]) -> list[Hidden]:
        """Describe the sizes of the groups and, where rows have a time, their sequence."""
        nesting, amounts, of_rows = panel.nesting, self.rules.amounts, self.layout.of_rows
        names, time = amounts.schema.named(), self.layout.grouping.time
        hidden = [
            Hidden(f"size({names[key[0]]})", "size", key[0], d, nesting.sizes(d)[nesting.codes(d)])
            for d, key in enumerate(self.layout.grouping.keys[: of_rows - (time is not None)])
        ]
        if time is None:
            return hidden
        for j in self.stepped:
            now = amounts.of_cells(j, X[:, j])
            step = now - nesting.last_seen(now)
            hidden.append(Hidden(f"first({names[j]})", "start", j, of_rows - 1, X[:, j]))
            hidden.append(Hidden(f"step({names[j]})", "step", j, of_rows, step))
        for j, _ in self.layout.carried:
            if j not in self.stepped and not np.ptp(X[~nesting.follows, j]):
                hidden.append(Hidden(f"first({names[j]})", "start", j, of_rows - 1, X[:, j]))
        hidden += [
            Hidden(f"previous({names[j]})", "previous", j, of_rows, X[:, j]) for j in varying
        ]
        for j in (j for j in varying if j not in self.stepped and not self.rules.is_ruled(j)):
            before = np.where(nesting.follows, np.roll(X[:, j], 1), np.nan)
            if _is_sticky(amounts, j, X[:, j], before):
                sides = Pivot.beside(X[:, j], before, has_levels=amounts.schema.has_levels[j])
                hidden.append(
                    Hidden(f"{names[j]} == previous({names[j]})", "same", j, of_rows, sides)
                )
        is_first, codes = nesting.is_head[-2], nesting.codes(of_rows - 1)
        is_last, place = np.roll(is_first, -1), np.arange(len(X)) - codes.searchsorted(codes)
        marks = {"first": is_first, "only": is_last[is_first][codes], "last": is_last}
        hidden += [Hidden(f"is {role}", role, time, of_rows, 1.0 * v) for role, v in marks.items()]
        return [*hidden, Hidden("rows before", "place", time, of_rows, place)]

    def following(self, layout: Layout, rules: Rules, design: list[Hidden]) -> Rules:
        """Add the rules of a row that follows another."""
        names, texts = written_names(rules.schema), list[str]()
        steps, cells = (
            {hidden.source: hidden.cells for hidden in design if hidden.role == role}
            for role in ("step", "previous")
        )
        carried, tables = dict(layout.carried), dict[str, tuple[Array, None]]()
        texts += [f"{names[j]} == {names[layout.of('previous')[k]]}" for j, k in carried.items()]
        for j, sign in self.one_way:
            name, previous = names[j], names[layout.of("previous")[j]]
            texts.append(f"{name} {sign} {previous}")
            if j not in steps:
                continue
            step = names[layout.of("step")[j]]
            if j in carried or _goes_by_calendar(rules.schema, j, steps[j]):
                texts.append(f"{step} == {name} - {previous}")
                continue
            values = _schedule(rules.amounts, j, cells[j], self.veil)
            pairs = np.array([np.roll(cells[j], 1), cells[j]])[:, ~np.isnan(steps[j])]
            pairs = pairs[:, self.veil.is_common(j, pairs[0]) & self.veil.is_common(j, pairs[1])]
            if (
                values
                and pairs.size
                and (np.diff((pairs := np.unique(pairs, axis=1))[0]) > 0).all()
            ):
                # No one skips a time, so each has one that follows it.
                texts += [f"{step} == {name} - {previous}", f"{previous} -> {name}"]
                tables[texts[-1]] = pairs, None
            else:
                texts += [f"{step} {sign} 0", f"{name} == {previous} + {step}"]
                stays = f" or {step} == 0" * (sign != ">")
                texts += [f"{name} in [{', '.join(values)}]{stays}"] if values else []
        near, gates = dict(rules.near), layout.of("same")
        for j, sides in ((h.source, h.cells) for h in design if h.role == "same"):
            previous, codes = names[layout.of("previous")[j]], np.arange(rules.schema.sizes[j])
            texts.append(f"{previous} -> {names[j]}" if len(codes) else f"{names[j]} == {previous}")
            tables |= {texts[-1]: (np.array([codes, codes], float), None)} if len(codes) else {}
            near[texts[-1]] = gates[j], float(np.mean(sides[~np.isnan(sides)] == ON))
        rules = replace(
            rules, near=near, hidden={**rules.hidden, **{k: j for j, k in gates.items()}}
        )
        return replace(
            rules, texts=(*rules.texts, *texts), tables=(*rules.tables, *map(tables.get, texts))
        )


def _is_sticky(amounts: Amounts, j: int, cells: Array, before: Array) -> bool:
    """Say whether one of many values stays as it was far more often than it moves by a step."""
    values, count = np.unique(cells[seen := ~np.isnan(cells + before)], return_counts=True)
    if len(values) < FEW_VALUES:
        return False
    moves = np.abs(cells - before)[seen & (cells != values[count.argmax()])]
    n_beside = np.sum((moves > 0) & (moves < 1.5 * amounts.cell_step(j))) / 2
    return is_a_heap(np.sum(moves == 0), n_beside, len(moves), len(amounts.step))


def _goes_by_calendar(schema: Schema, j: int, steps: Array) -> bool:
    """Say whether dates keep no schedule. Drawn as steps, they would lose their days and hours."""
    counts = np.sort(np.unique(steps[~np.isnan(steps)], return_counts=True)[1])
    has_calendar = j in schema.dates and schema.dates[j].form.has_calendar
    return has_calendar and bool(2 * counts[-_USUAL_STEPS:].sum() < counts.sum())


def _schedule(amounts: Amounts, j: int, cells: Array, veil: Veil) -> list[str]:
    """Spell the few values that a number keeps to, where steps could land between them."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    is_common = veil.is_common(j, values)
    is_fixed = (
        len(values) <= _MOST_TIMES and np.mean((counts < FEW_ROWS) | ~is_common) < _STRAY_TIMES
    )
    has_room = np.ptp(values) > amounts.cell_step(j) * (len(values) - 0.5)
    if not (is_fixed and has_room and amounts.schema.has_numbers[j]):
        return []
    return [spelt_cell(amounts.schema, j, value) for value in values[is_common]]


def _with_constants(layout: Layout, rules: Rules, panel: Panel) -> Panel:
    return panel._replace(X=with_constants(layout, rules, panel.X, panel.nesting))


def _adds(rule: Along, layout: Layout, amounts: Amounts) -> bool:
    """Say whether a rule tells more than the groups and the time do."""
    if isinstance(rule, Summary | Carried):
        return True
    if isinstance(rule, OneWay):
        return rule.column != layout.grouping.time and layout.depth[rule.column] == layout.of_rows
    is_plain = rule.expression.strip("`") == written_names(amounts.schema)[rule.column].strip("`")
    if is_plain and layout.depth[rule.column] > rule.depth:
        text = rule.text(layout.grouping, amounts.schema)
        raise ValueError(f"The rule {text!r} is broken: the column varies within a group.")
    return not is_plain


def _kept(along: list[Along], panels: Panels, amounts: Amounts, is_auto: bool) -> list[Along]:
    broken = panels.over_groups(partial(count_broken, along, amounts)) if along else {}
    for rule in (rule for rule in along if broken[rule] and not is_auto):
        raise ValueError(
            f"The rule {rule.text(panels.grouping, panels.schema)!r} is broken {broken[rule]:,} "
            "times. Mend those rows, or drop the rule."
        )
    return [rule for rule in along if not broken[rule]]


def _of_depth(layout: Layout, panel: Panel, depth: int) -> tuple[Array, set[Any]]:
    """Return a row for each group, of what it holds; and the columns that no rule may give."""
    unknown = layout.depth > depth
    unknown[[j for j in layout.summed if layout.depth[j] == depth]] = True
    fixed: set[Any] = {*np.flatnonzero(layout.depth < depth).tolist(), layout.grouping.time}
    fixed |= {summary.source for summary in layout.summaries}.union(*layout.carried)
    return hiding(panel.X[panel.nesting.heads(depth)], np.flatnonzero(unknown)), fixed


def _with_found(layout: Layout, rules: Rules, panel: Panel, veil: Veil) -> Rules:
    """Seek the rules of each depth among its own groups, so that evidence is counted by those."""
    for depth in range(layout.of_rows + 1):
        X, fixed = _of_depth(layout, panel, depth)
        more = with_found(replace(rules, fixed=fixed), X, np.ones(len(X)), veil)
        rules = more.only(
            [
                k
                for k, rule in enumerate(more.parsed)
                if k < len(rules.texts) or _belongs(rule, depth, layout)
            ]
        )
    return rules


def _belongs(rule: Rule, depth: int, layout: Layout) -> bool:
    if isinstance(rule, Check):
        is_plain = all(j < layout.n_seen and j not in layout.summed for j in rule.columns)
        return is_plain and layout.depth[rule.columns].max() == depth
    return layout.depth[rule.target] == depth


def _require_drawable(text: str, rule: Rule, layout: Layout, rules: Rules) -> None:
    if not isinstance(rule, Check) and rule.target in rules.needs:
        is_time = rule.target == layout.grouping.time and rule.target in rules.derived
        if is_time or layout.depth[rule.columns].max() > layout.depth[rule.target]:
            raise ValueError(
                f"The rule {text!r} makes column {listed(rules.schema.named([rule.target]))} "
                "follow from others, but it is the time or a group's own, and is drawn first. "
                "Put another column alone on the left, or pass groups=None."
            )
