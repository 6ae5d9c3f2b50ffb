"""Sizes as arithmetic over names. The text is parsed and walked, and never executed."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from gpudiag.launch.record import BadLaunch
from gpudiag.model.wording import did_you_mean

Number = int | float
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "cdiv": lambda a, b: -(-a // b),
}
_LONGEST, _LARGEST_EXPONENT = 300, 64


def _parse(text: str) -> ast.expr:
    try:
        if len(text) <= _LONGEST:
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        pass
    raise BadLaunch(f"{text[:_LONGEST]!r} is not arithmetic.")


def mentions_a_name(text: str) -> bool:
    return any(isinstance(node, ast.Name) for node in ast.walk(_parse(text)))


def number(text: str, names: Mapping[str, int], *, whole: bool = False) -> Number:
    """If `whole`, `/` between whole numbers rounds down, as (n + 255) / 256 does in C."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as constant):
                return constant
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Name("inf" | "nan" as name) if not whole:
                return float(name)
            case ast.Name(name):
                hint = did_you_mean(name, names) or f" Give it a value with --let {name}=..."
                raise BadLaunch(f"{text!r} uses {name}, which is not defined.{hint}")
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = value(left), value(right)
                grows = isinstance(op, ast.Pow | ast.LShift)
                if grows and (b > _LARGEST_EXPONENT or abs(a) >= 2**64):
                    raise OverflowError("the result is too large")
                floor = whole and isinstance(op, ast.Div) and type(a) is type(b) is int
                return a // b if floor else _OPERATORS[type(op)](a, b)
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value, arguments))
        raise BadLaunch(
            f"{text!r} may hold only numbers, names, + - * / % ** << >>, min, max and cdiv."
        )

    try:
        result = value(_parse(text))
        return _whole(result, text) if whole else float(result)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise BadLaunch(f"{text!r} cannot be worked out: {error}.") from error


def _whole(result: Number, text: str) -> int:
    if not math.isfinite(result) or result != int(result) or abs(result) > 2**64:
        raise BadLaunch(f"{text!r} is {result:g}, which is no whole number of at most 64 bits.")
    return int(result)


def integer(text: str, names: Mapping[str, int]) -> int:
    return int(number(text, names, whole=True))


def split(text: str) -> list[str]:
    """Split at the commas that are outside any parentheses."""
    node = _parse(text)
    return [ast.unparse(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])]
