"""Arithmetic and conditions on columns, as trees that are walked and never run as code."""

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bothways._util.arrays import Array, level_codes

type Values = Callable[[int], Array]  # the amounts of a column

OPERATIONS: Mapping[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "log": np.log,
    "exp": np.exp,
}
# The first operand, and the second, from the result and the other one.
_INVERSES: Mapping[str, tuple[Callable[..., Array], ...]] = {
    "+": (np.subtract, np.subtract),
    "-": (np.add, lambda result, first: first - result),
    "*": (np.divide, np.divide),
    "/": (np.multiply, lambda result, first: first / result),
    "**": (lambda result, n: result ** (1 / n), lambda result, b: np.log(result) / np.log(b)),
    "log": (np.exp,),
    "exp": (np.log,),
}
OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS = _ORDERS | {"==": operator.eq, "!=": operator.ne}


class Column(NamedTuple):
    """A column's amounts."""

    j: int


class Operation(NamedTuple):
    """One of `OPERATIONS`."""

    name: str
    operands: tuple["Expression", ...]


type Expression = float | Column | Operation


def columns_in(expression: Expression) -> list[int]:
    """List the columns, as often as they occur."""
    if isinstance(expression, Operation):
        return [j for operand in expression.operands for j in columns_in(operand)]
    return [expression.j] if isinstance(expression, Column) else []


def addends(expression: Expression) -> list[int]:
    """List the columns of a plain sum of columns; of anything else, none."""
    if isinstance(expression, Operation) and expression.name == "+":
        first, second = map(addends, expression.operands)
        return first + second if first and second else []
    return [expression.j] if isinstance(expression, Column) else []


def evaluate(expression: Expression, values: Values) -> Array:
    """Return an expression's amounts: NaN where a column has a gap, or where it has no value."""
    if not isinstance(expression, Operation):
        return values(expression.j) if isinstance(expression, Column) else np.array(expression)
    with np.errstate(all="ignore"):
        return OPERATIONS[expression.name](*(evaluate(e, values) for e in expression.operands))


def solve(expression: Expression, j: int, result: Array, values: Values) -> Array:
    """Return the amounts of a column that occurs once, at which an expression has a result."""
    while isinstance(expression, Operation):
        at = next(k for k, operand in enumerate(expression.operands) if j in columns_in(operand))
        others = (evaluate(e, values) for k, e in enumerate(expression.operands) if k != at)
        with np.errstate(all="ignore"):
            result = _INVERSES[expression.name][at](result, *others)
        expression = expression.operands[at]
    return result


class Comparison(NamedTuple):
    """Two expressions, and how they must compare."""

    left: Expression
    sign: str
    right: Expression

    @property
    def columns(self) -> list[int]:
        return columns_in(self.left) + columns_in(self.right)

    def fails(self, X: Array, values: Values) -> Array:
        """Mark the rows where it is known to be false."""
        left, right = evaluate(self.left, values), evaluate(self.right, values)
        with np.errstate(invalid="ignore"):
            are_close = (left == right) | (np.abs(left - right) < 1e-14 * np.abs(left))
            apart = np.where(are_close, 0, left - right)
        return ~COMPARISONS[self.sign](apart, 0) & ~np.isnan(apart)

    def about(self, j: int) -> "Comparison | None":
        """Put a column alone on the left, if it stands alone on either side."""
        for form in self, Comparison(self.right, _MIRRORED[self.sign], self.left):
            if form.left == Column(j) and j not in columns_in(form.right):
                return form
        return None


class Among(NamedTuple):
    """A column of levels holds one that is `allowed`."""

    j: int
    allowed: Array

    @property
    def columns(self) -> list[int]:
        return [self.j]

    def fails(self, X: Array, values: Values) -> Array:
        return ~np.append(self.allowed, True)[level_codes(X[:, self.j])]


class Either(NamedTuple):
    """One of some options holds, each of which is conditions that hold together."""

    options: tuple[tuple["Condition", ...], ...]

    @property
    def columns(self) -> list[int]:
        return [j for option in self.options for part in option for j in part.columns]

    def fails(self, X: Array, values: Values) -> Array:
        return np.all([any_fails(option, X, values) for option in self.options], 0)


type Condition = Comparison | Among | Either


def any_fails(conditions: tuple[Condition, ...], X: Array, values: Values) -> Array:
    """Mark the rows where some condition is known to be false."""
    failing = np.zeros(len(X), bool)
    for condition in conditions:
        failing |= condition.fails(X, values)
    return failing
