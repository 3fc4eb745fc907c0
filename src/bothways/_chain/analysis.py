"""An analysis' formula, as statsmodels spells it. It is parsed, and nothing in it is run.

A link needs at least its terms, so each product brings those of its parts, and none is removed.
"""

import ast
import re
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

from bothways._data.schema import Schema
from bothways._data.table import recode
from bothways._regression.terms import FUNCTIONS, Expression, columns_of
from bothways._util.messages import listed, no_such_column

_LONGEST, _MOST_TERMS = 5000, 200
_TOKEN = re.compile(r"""`([^`]*)`|'[^']*'|"[^"]*"|:""")
_OPERATIONS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_UNCHANGED = "I", "center", "standardize", "scale"  # but for a line, which the link has anyway
_GRAMMAR = (
    "It reads + - * : / **, C(), I(), Q(), comparisons, and NumPy's log, exp, sqrt and their kin."
)


class Factor(NamedTuple):
    """One side of a product: a number or, if it `has_levels`, an indicator of each value."""

    expression: Expression
    has_levels: bool
    text: str


type Product = tuple[Factor, ...]


class Analysis(NamedTuple):
    """A regression that imputations must suit."""

    outcome: int
    terms: list[Product]

    def leading(self, first: list[int], usual: list[int], schema: Schema) -> list[int]:
        """List the `first` columns, the predictors in their `usual` order, and then the outcome.

        Other columns come later, or they would take a part of its effects over.
        """
        read = {j for term in self.terms for factor in term for j in columns_of(factor.expression)}
        if self.outcome in first and (late := read - {*first[: first.index(self.outcome)]}):
            raise ValueError(
                f"order or time puts the outcome of analysis before its predictor "
                f"{listed(schema.named(sorted(late)))}. List that first in order."
            )
        return [*dict.fromkeys([*first, *(j for j in usual if j in read), self.outcome])]


def read_analysis(formula: Any, schema: Schema, groups: Sequence[int]) -> Analysis | None:
    """Parse the argument `analysis`. The names of `groups` have their effects already."""
    if formula is None:
        return None
    if not (isinstance(formula, str) and formula.count("~") and len(formula) <= _LONGEST):
        raise ValueError(f"analysis must be a formula such as 'y ~ x * z'; got {formula!r:.200}.")
    reader, sides = _Reader(schema, groups), _TOKEN.sub(_as_python, formula).split("~", 1)
    try:
        left, right = (ast.parse(f"({side})", mode="eval").body for side in sides)
        outcome, terms = columns_of(reader.factor(left).expression), reader.terms(right)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"analysis cannot be read: {formula[:200]!r}. {_GRAMMAR}") from None
    read = {j for term in terms for factor in term for j in columns_of(factor.expression)}
    if len(outcome) != 1 or outcome[0] in read:
        raise ValueError(f"analysis needs one column before '~', and not after; got {formula!r}.")
    return Analysis(outcome[0], sorted(terms, key=len))


def _as_python(token: re.Match[str]) -> str:
    return "@" if token[0] == ":" else token[0] if token[1] is None else f"Q({token[1]!r})"


def _text(node: ast.expr) -> str:
    return ast.unparse(node).replace(" @ ", ":")


class _Reader:
    def __init__(self, schema: Schema, groups: Sequence[int]) -> None:
        self.schema, self.groups = schema, groups
        self.position = {str(name): j for j, name in enumerate(schema.named())}

    def terms(self, node: ast.expr) -> list[Product]:
        match node:
            case ast.Constant(value=0 | 1) | ast.UnaryOp(op=ast.USub()):
                return []
            case ast.BinOp(op=ast.Sub()):
                self.terms(node.right)
                return self.terms(node.left)
            case ast.BinOp(op=ast.Add()):
                return _distinct([*self.terms(node.left), *self.terms(node.right)])
            case ast.BinOp(op=ast.Mult() | ast.MatMult() | ast.Div()):
                names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
                if any(self.position.get(name) in self.groups for name in names):
                    raise ValueError(
                        f"analysis holds the term {_text(node)!r}, but groups have no slopes of "
                        "their own. To model their names as levels, pass groups=None."
                    )
                pairs = product(*([(), *self.terms(side)] for side in (node.left, node.right)))
                return _distinct([first + second for first, second in pairs])
            case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int(n))) if 0 < n <= 3:
                each = self.terms(node.left)
                return _distinct([sum(c, ()) for k in range(n) for c in combinations(each, k + 1)])
            case ast.Name(id=name) | ast.Call(ast.Name(id="C"), [ast.Name(id=name), *_]) if (
                self.position.get(name) in self.groups
            ):
                return []
        return [(self.factor(node),)]

    def factor(self, node: ast.expr) -> Factor:
        try:
            match node:
                case ast.Call(ast.Name(id="C"), [inner, *_]):
                    return self.factor(inner)._replace(has_levels=True)
            if (j := self._column(node)) is not None:
                return Factor(("column", j), bool(self.schema.has_levels[j]), _text(node))
            return Factor(self._expression(node), False, _text(node))
        except ValueError as fault:
            raise ValueError(f"analysis holds the term {_text(node)!r}. {fault}") from None

    def _column(self, node: ast.expr) -> int | None:
        match node:
            case ast.Name(id=name) | ast.Call(ast.Name(id="Q"), [ast.Constant(value=str(name))]):
                if (j := self.position.get(name)) is None:
                    raise no_such_column([name], self.position)
                if self.schema.empty[j]:
                    raise ValueError(f"Column {listed([name])} is empty, or an identifier.")
                return j
        return None

    def _expression(self, node: ast.expr) -> Expression:
        if (j := self._column(node)) is not None:
            levels = self.schema.levels(j)
            if j in self.schema.dates or any(isinstance(level, str) for level in levels):
                raise ValueError(f"Column {listed(self.schema.named([j]))} holds no numbers.")
            return "column", j, *map(float, levels)
        match node:
            case ast.Constant(value=int() | float() as value):
                return float(value)
            case ast.Compare(
                name, [ast.Eq() | ast.NotEq() as op], [ast.Constant(value=str(level))]
            ):
                return _OPERATIONS[type(op)], *self._level(name, level)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATIONS
            ):
                return _OPERATIONS[type(op)], self._expression(left), self._expression(right)
            case ast.UnaryOp(op=ast.USub()):
                return "negative", self._expression(node.operand)
            case ast.Set([inner]):  # as formulaic spells I()
                return self._expression(inner)
            case ast.Call(ast.Name(id=name), [inner], []) if name in _UNCHANGED:
                return self._expression(inner)
            case ast.Call(
                ast.Name(id=name) | ast.Attribute(ast.Name(id="np" | "numpy"), name), args, []
            ) if name in FUNCTIONS and len(args) == FUNCTIONS[name].nin:
                return name, *map(self._expression, args)
        raise ValueError(_GRAMMAR)

    def _level(self, name: ast.expr, level: str) -> tuple[Expression, float]:
        if (j := self._column(name)) is None:
            raise ValueError(_GRAMMAR)
        self.schema.require_names(j, [level])
        if (code := recode([level], levels := self.schema.levels(j))[0]) < 0:
            raise ValueError(f"Its column has no level {level!r}; it has {listed(levels)}.")
        return ("column", j), float(code)


def _distinct(terms: list[Product]) -> list[Product]:
    found = {frozenset(term): tuple(dict.fromkeys(term)) for term in terms if term}
    if len(found) > _MOST_TERMS:
        raise ValueError(f"analysis has over {_MOST_TERMS} terms, which is the limit.")
    return [*found.values()]
