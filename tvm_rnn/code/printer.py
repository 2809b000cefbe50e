"""The tree of generated code as C text."""

from __future__ import annotations

from enum import IntEnum

from tvm_rnn.code.c_text import literal
from tvm_rnn.code.expressions import (
    Address,
    Affine,
    Call,
    Cast,
    Choice,
    Element,
    Expr,
    Infix,
    Kind,
    Literal,
    Member,
    Negation,
    Variable,
)


class _Binding(IntEnum):
    """How tightly an expression holds together."""

    LOOSE = 0
    SUM = 1
    PRODUCT = 2
    ATOM = 3


_ARITHMETIC = dict.fromkeys("+-", _Binding.SUM) | dict.fromkeys("*/%", _Binding.PRODUCT)
#: What the other operators take without brackets. Few readers know the ranks of `>>` and `&`.
_OPERANDS = {"<": _Binding.SUM, "==": _Binding.SUM, "||": _Binding.LOOSE, "=": _Binding.LOOSE}


def print_expr(x: Expr) -> str:
    match x:
        case Literal(value):
            return literal(value, x.kind == Kind.DOUBLE)
        case Variable(name):
            return name
        case Member(pointer, name):
            return f"{print_expr(pointer)}->{name}"
        case Affine():
            return _affine(x)
        case Element(array, index):
            return f"{print_expr(array)}[{print_expr(index)}]"
        case Address(array, index):
            base, offset = print_expr(array), print_expr(index)
            return base if offset == "0" else f"&{base}[{offset}]"
        case Call(function, arguments):
            return f"{function}({', '.join(map(print_expr, arguments))})"
        case Infix(symbol, left, right):
            binding = _ARITHMETIC.get(symbol) or _OPERANDS.get(symbol, _Binding.ATOM)
            tighter = binding + (symbol in _ARITHMETIC)
            return f"{_operand(left, binding)} {symbol} {_operand(right, tighter)}"
        case Negation(value):
            return f"-({print_expr(value)})"
        case Cast(c_type, value) if c_type.startswith("rnn_"):
            return f"({c_type})({print_expr(value)})"
        case Cast(c_type, value):
            return f"({c_type}){_operand(value, _Binding.ATOM)}"
        case Choice():
            return "{} ? {} : {}".format(*map(print_expr, x.operands))
    raise TypeError(x)


def _operand(x: Expr, needed: int) -> str:
    binding = _Binding.LOOSE if isinstance(x, Choice | Affine) else _Binding.ATOM
    if isinstance(x, Infix):
        binding = _ARITHMETIC.get(x.symbol, _Binding.LOOSE)
    return print_expr(x) if binding >= needed else f"({print_expr(x)})"


def _affine(x: Affine) -> str:
    """Without the parts that are zero."""
    text = str(x.offset) if x.offset else ""
    for counter, stride in x.terms:
        if stride:
            product = _operand(counter, _Binding.ATOM) + f" * {abs(stride)}" * (abs(stride) != 1)
            sign = "-" if stride < 0 else "+"
            text = f"{text} {sign} {product}" if text else f"{sign.strip('+')}{product}"
    return text or "0"
