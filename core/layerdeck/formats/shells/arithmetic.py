"""Whole-number arithmetic, as in $(( 32 * 1024 ))."""

import ast
import operator
import re
from collections.abc import Callable

_LONGEST = 200
_LARGEST = 2**63
_MOST_BITS = 64


def _divide(left: int, right: int) -> int:
    """Shells round towards zero."""
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: lambda left, right: left - _divide(left, right) * right,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}


def _value(node: ast.expr, lookup: Callable[[str], str]) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return int(lookup(name))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand, lookup)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            first, second = _value(left, lookup), _value(right, lookup)
            grows = isinstance(op, ast.Pow | ast.LShift)
            if abs(first) < _LARGEST and (not grows or 0 <= second < _MOST_BITS):
                return _OPERATORS[type(op)](first, second)
    raise ValueError


def calculate(expression: str, lookup: Callable[[str], str]) -> str | None:
    """The result, or None if it is no plain sum or leaves 64 bits."""
    if len(expression) > _LONGEST:
        return None
    source = re.sub(r"[${}]", "", expression).strip()
    try:
        result = _value(ast.parse(source, mode="eval").body, lookup)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None
    return str(result) if abs(result) < _LARGEST else None
