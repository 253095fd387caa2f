"""The numbers in a message, and the comparisons of them that make a sign."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from badgrad.records.errors import BookError

# A number, a number's name, or [operator, left, right], which diagnose.js can read too.
Formula = float | str | list[Any]
UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
QUANTITY = r"(-?\d+(?:\.\d+)?)([kmgt]?)"
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Eq": operator.eq,
    "And": operator.and_,
}


def parse(condition: str, patterns: Iterable[str]) -> Formula:
    names = set(re.findall(r"\(\?P<(\w+)>", " ".join(patterns)))

    def convert(node: ast.expr) -> Formula:
        match node:
            case ast.Constant(int(value) | float(value)):
                return value
            case ast.Name(name) if name in names:
                return name
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op).__name__ in _OPERATORS
            ):
                return [type(op).__name__, convert(left), convert(right)]
            case ast.BoolOp(ast.And() as op, [first, *rest]):
                second = ast.BoolOp(op, rest) if rest[1:] else rest[0]
                return ["And", convert(first), convert(second)]
        raise BookError(f"{ast.unparse(node)!r} is neither a captured number nor a known step.")

    try:
        return convert(ast.parse(condition, mode="eval").body)
    except SyntaxError as error:
        raise BookError(f"{condition!r} is not a comparison.") from error


def read_numbers(patterns: Iterable[str], text: str) -> dict[str, float]:
    """Each named group's value, from the first pattern that captures it. Sizes are in bytes."""
    numbers: dict[str, float] = {}
    for match in filter(None, (re.search(pattern, text) for pattern in patterns)):
        for name, written in match.groupdict().items():
            if quantity := re.match(QUANTITY, written or ""):
                numbers.setdefault(name, float(quantity[1]) * UNITS.get(quantity[2], 1))
    return numbers


def evaluate(formula: Formula, numbers: Mapping[str, float]) -> Any:
    """A number that the message lacks is NaN, so every comparison with it is false."""
    if isinstance(formula, list):
        name, left, right = formula
        return _OPERATORS[name](evaluate(left, numbers), evaluate(right, numbers))
    return numbers.get(formula, math.nan) if isinstance(formula, str) else formula
