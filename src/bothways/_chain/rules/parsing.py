"""Rules as text, in pandas' style. They are parsed with `ast`, and nothing in them is run."""

import ast
import keyword
import re
from itertools import pairwise
from typing import Any

import numpy as np

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.expressions import (
    COMPARISONS,
    OPPOSITE,
    Among,
    Column,
    Comparison,
    Condition,
    Either,
    Expression,
    Operation,
    columns_in,
)
from bothways._chain.rules.kinds import Applies, Calendar, Check, Formula, Lookup, Rule, Unique
from bothways._data.descriptions import about
from bothways._data.schema import Schema
from bothways._data.table import recode
from bothways._util.messages import distinct, listed, no_such_column

_LONGEST = 20_000
_QUOTED = re.compile(
    r"""`((?:[^`]|``)*)`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|->|\bif\b|[&|]|[^\W\d]\w*|\d[\w.]*"""
)
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_GRAMMAR = "A rule holds columns, numbers, + - * / **, log, exp, comparisons, in, and, or and not"


def written_names(schema: Schema) -> list[str]:
    """Spell each column's name as a rule does."""
    return [
        name
        if name.isidentifier() and not keyword.iskeyword(name)
        else f"`{name.replace('`', '``')}`"
        for name in distinct(schema.named())
    ]


def read_rule(text: str, amounts: Amounts, *, is_hidden: bool = False) -> Rule:
    """Parse a rule. A lookup comes without its table. A hidden one is the chain's own."""
    try:
        if len(text) > _LONGEST:
            raise ValueError(f"It is longer than {_LONGEST:,} characters.")
        return _Reader(amounts).rule(text, is_hidden)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        cause = f"{_GRAMMAR}. Put odd names in backticks."
    except ValueError as fault:
        cause = str(fault)
    raise ValueError(f"rules holds {text[:200]!r}, which cannot be read. {cause}")


class _Reader:
    def __init__(self, amounts: Amounts) -> None:
        self.amounts, self.schema = amounts, amounts.schema
        self.position = {name: j for j, name in enumerate(distinct(self.schema.named()))}

    def rule(self, text: str, is_hidden: bool) -> Rule:
        first, *rest = re.split("\0", _QUOTED.sub(self._token, text))
        left = _parsed(first)
        match rest, left:
            case ["->", right], _:
                if (key := self.column(left)) == (target := self.column(_parsed(right))):
                    raise ValueError("It needs two columns.")
                return Lookup(key, target, np.empty((2, 0)))
            case ["if", right], _:
                return Applies(self.column(left), self.check(_parsed(right)))
            case [], ast.Call(func=ast.Name(id="unique"), args=[name], keywords=[]):
                return Unique(self.column(name, modelled=False))
            case [], ast.Call(func=ast.Name(id="calendar"), args=[date, *parts]) if is_hidden:
                radices = [*self.amounts.radices(j := self.column(date)).values()][1 - len(parts) :]
                return Calendar(j, tuple(map(self.column, parts)), tuple(radices), np.empty(0))
            case [], ast.Compare(left=name, comparators=[value]) if is_hidden:
                sides = self.expression(name), self.expression(value)
                return Formula(self.column(name), Operation("-", sides))
            case [], _:
                return self.formula(check := self.check(left)) or check
        raise ValueError("It may have one '->' or one 'if'.")

    def _token(self, match: re.Match[str]) -> str:
        """Number the columns, so that any name parses, and mark where the rule splits."""
        word, name = match[0], match[1] and match[1].replace("``", "`")
        if word in ("->", "if"):
            return f"\0{word}\0"
        is_call = match.string[match.end() :].lstrip().startswith("(")
        if name is None and (not word.isidentifier() or keyword.iskeyword(word) or is_call):
            return {"&": " and ", "|": " or "}.get(word, word)
        if (name := word if name is None else name) not in self.position:
            raise no_such_column([name], self.position)
        return f" _{self.position[name]} "

    def column(self, node: ast.expr, *, modelled: bool = True) -> int:
        if not isinstance(node, ast.Name):
            raise ValueError("Beside '->', before 'if' and in unique() stands a column alone.")
        if self.schema.empty[j := int(node.id[1:])] and modelled:
            raise ValueError(f"Column {listed(self.schema.named([j]))} is empty, or an identifier.")
        return j

    def formula(self, check: Check) -> Formula | None:
        match check.conditions:
            case [Comparison(left, "==", right)] if len(check.columns) > 1:
                used = columns_in(left) + columns_in(right)
                alone = [side.j for side in (left, right) if isinstance(side, Column)]
                if not (once := [j for j in alone + used[::-1] if used.count(j) == 1]):
                    raise ValueError("A formula needs a column that occurs in it once.")
                return Formula(once[0], Operation("-", (left, right)))
        return None

    def check(self, node: ast.expr) -> Check:
        if not (check := Check(self.conditions(node, True))).columns:
            raise ValueError("It names no column.")
        return check

    def conditions(self, node: ast.expr, truth: bool) -> tuple[Condition, ...]:
        """Return what holds together, where a node has this truth."""
        match node:
            case ast.UnaryOp(op=ast.Not() | ast.Invert()):
                return self.conditions(node.operand, not truth)
            case ast.Name():
                return self.conditions(ast.Compare(node, [ast.NotEq()], [ast.Constant(0)]), truth)
            case ast.BoolOp():
                parts, together = node.values, isinstance(node.op, ast.And)
            case ast.Compare(
                ops=[ast.In() | ast.NotIn() as op],
                comparators=[ast.List() | ast.Tuple() | ast.Set() as among],
            ):
                parts = [ast.Compare(node.left, [ast.Eq()], [each]) for each in among.elts]
                together, truth = False, truth == isinstance(op, ast.In)
            case ast.Compare(ops=[op]) if type(op) in _SIGNS:
                sign = _SIGNS[type(op)]
                return (
                    self.comparison(
                        node.left, sign if truth else OPPOSITE[sign], node.comparators[0]
                    ),
                )
            case ast.Compare(ops=[_, _, *_]):
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                parts, together = [ast.Compare(a, [op], [b]) for op, (a, b) in pairs], True
            case _:
                raise SyntaxError
        options = tuple(self.conditions(part, truth) for part in parts)
        flat = tuple(condition for option in options for condition in option)
        if together == truth:
            return flat
        levels = [c for c in flat if isinstance(c, Among)]
        if len(levels) == len(flat) == len(options) and len({c.j for c in levels}) == 1:
            return (Among(levels[0].j, np.any([c.allowed for c in levels], 0)),)
        return (Either(options),)

    def comparison(self, left: ast.expr, sign: str, right: ast.expr) -> Condition:
        for name, other, order in (left, right, 1), (right, left, -1):
            if not (isinstance(name, ast.Name) and isinstance(other, ast.Constant)):
                continue
            if self.schema.has_levels[j := self.column(name)]:
                sides = self._levels_beside(j, other.value, sign)
                return Among(j, COMPARISONS[sign](*sides[::order]))
            if j in self.schema.dates and isinstance(other.value, str):
                with about(self.schema.named([j])[0]):
                    cell = np.array([self.schema.dates[j].cell(other.value)])
                first, second = (Column(j), float(self.amounts.of_cells(j, cell)[0]))[::order]
                return Comparison(first, sign, second)
        if isinstance(left, ast.Name) and isinstance(right, ast.Name):
            pair = [*map(self.column, (left, right))]
            if self.schema.sizes[pair[0]] == 2 and len({*map(self.schema.levels, pair)}) == 1:
                return Comparison(Column(pair[0]), sign, Column(pair[1]))
        return Comparison(self.expression(left), sign, self.expression(right))

    def _levels_beside(self, j: int, value: Any, sign: str) -> tuple[Any, Any]:
        levels, name = self.schema.levels(j), listed(self.schema.named([j]))
        if self.amounts.has_amounts(j) and isinstance(value, int | float):
            return np.array(levels, float), value
        self.schema.require_names(j, [value])
        if (code := recode([value], levels)[0]) < 0:
            raise ValueError(f"Column {name} has no level {value!r}; it has {listed(levels)}.")
        if sign not in ("==", "!=") and not self.schema.ordered[j]:
            raise ValueError(f"The levels of column {name} have no order.")
        return np.arange(len(levels)), code

    def expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int() | float() as value):
                return float(value)
            case ast.Name():
                if not (self.amounts.has_amounts(j := self.column(node)) or self.schema.ordered[j]):
                    raise ValueError(f"Column {listed(self.schema.named([j]))} holds no numbers.")
                return Column(j)
            case ast.UnaryOp(op=ast.USub()):
                inner = self.expression(node.operand)
                return -inner if isinstance(inner, float) else Operation("*", (-1.0, inner))
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                operands = self.expression(node.left), self.expression(node.right)
                return Operation(_ARITHMETIC[type(node.op)], operands)
            case ast.Call(func=ast.Name(id="log" | "exp" as name), args=[operand], keywords=[]):
                return Operation(name, (self.expression(operand),))
        raise SyntaxError


def _parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body
