"""Count the operations that a run of the generated C performs, without running it.

Shapes are static, so the trips of nearly every loop follow from constants. The walker reads each
statement once, with calls inlined and constants folded, and multiplies by those trips. It skips
what it does not understand, since a plug-in's kernel may be any C.
"""

from __future__ import annotations

import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

from tvm_rnn.lower.emit.assembly import Assembly
from tvm_rnn.lower.emit.c_outline import Outline

_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*"|\d(?:[eEp][-+]|[\w.])*|\w+(?:##\w+)?|->|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S'
)
_TYPE = re.compile(
    r"const|static|volatile|struct|union|unsigned|void|char|int|long|float|double|\w+_t|rnn_[iuf]32"
)
_PRECEDENCE = {
    symbol: level
    for level, symbols in enumerate(
        ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"), 1
    )
    for symbol in symbols.split()
}
_ASSIGNMENTS = {f"{symbol}=" for symbol in ("", "<<", ">>", *"+-*/%&|^")}
_FOLDS: Mapping[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_},
    **{"<": operator.lt, ">": operator.gt, ">=": operator.ge, "==": operator.eq},
}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
#: Guesses for what depends on the data.
_UNKNOWN_TRIPS, _UNKNOWN_SHARE = 4, 0.5
_MAX_CALL_DEPTH = 12


class _Kind(IntEnum):
    """The result of an operator has the later kind of its operands."""

    INT = 0
    WIDE = 1
    FLOAT = 2


@dataclass(frozen=True)
class _Operand:
    kind: _Kind = _Kind.INT
    number: int | None = None
    #: Made of constants and loop counters, which compilers fold into addresses.
    is_free: bool = False


_Scope = dict[str, _Operand]


def count_operations(outline: Outline) -> Mapping[int | None, Mapping[str, float]]:
    """By the number of the layer, or None outside all: how often each operation happens."""
    run = _Run(outline)
    run.call(outline.entry, [])
    return run.counts


class _Run:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._numbers = {k: _Operand(number=n, is_free=True) for k, n in outline.numbers.items()}
        self._assemblies = {name: Assembly.of(body) for name, body in outline.functions.items()}
        self._layer: int | None = None
        self._times, self._depth = 1.0, 0
        self.counts: dict[int | None, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def count(self, operation: str, amount: float = 1) -> None:
        self.counts[self._layer][operation] += amount * self._times

    @contextmanager
    def repeated(self, times: float) -> Iterator[None]:
        before, self._times = self._times, self._times * times
        yield
        self._times = before

    def call(self, name: str, arguments: list[_Operand]) -> _Operand:
        outline = self._outline
        body = outline.functions.get(name) or outline.inlined.get(name)
        if name in ("RNN_LAYER_BEGIN", "RNN_LAYER_END"):
            self._layer = arguments[0].number if name.endswith("BEGIN") else None
            return _Operand()
        if body is None or self._depth > _MAX_CALL_DEPTH:
            return self._external(name, arguments)
        result, parameters = outline.signatures[name]
        scope = dict(self._numbers)
        for index, parameter in enumerate(parameters):
            *types, variable = re.findall(r"\w+", parameter) or [""]
            given = arguments[index] if index < len(arguments) else _Operand()
            scope[variable] = replace(given, kind=_kind(types)) if types else given
        if name in outline.functions:
            self.count("call")
        if assembly := self._assemblies.get(name):
            for operation, amount in assembly.operations(scope["passes"].number or 1).items():
                self.count(operation, amount)
            return _Operand()
        self._depth += 1
        value = _Walker(self, _tokens(body), scope).statements()
        self._depth -= 1
        return _Operand(_kind(result.split())) if result else value

    def _external(self, name: str, arguments: list[_Operand]) -> _Operand:
        if name in ("memcpy", "memset", "memmove") and arguments:
            self.count("call")
            self.count("byte", arguments[-1].number or 0)
        elif name in ("fabsf", "sqrtf"):
            self.count("float divide" if name == "sqrtf" else "float")
        elif re.fullmatch(r"[a-z]\w*f", name):
            self.count("libm")
        elif not name.startswith(("RNN_", "_Pragma", "_Align", "__extension")):
            self.count("intrinsic")
        return _Operand(_Kind.FLOAT if name.endswith(("f", "f32")) else _Kind.INT)


class _Walker:
    """Reads the body of one function or macro."""

    def __init__(self, run: _Run, tokens: tuple[str, ...], scope: _Scope) -> None:
        self._run, self._tokens, self._scope, self._at = run, tokens, scope, 0
        self._trips: dict[str, int] = {}

    def statements(self) -> _Operand:
        """Up to the closing brace. The result is that of the last one."""
        value = _Operand()
        while self._peek() and not self._accept("}"):
            value = self._statement()
        return value

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead] if self._at + ahead < len(self._tokens) else ""

    def _next(self) -> str:
        self._at += 1
        return self._peek(-1)

    def _accept(self, token: str) -> bool:
        is_there = self._peek() == token
        self._at += is_there
        return is_there

    def _skip_group(self) -> tuple[str, ...]:
        start, depth = self._at, 0
        while token := self._next():
            depth += (token in _CLOSERS) - (token in _CLOSERS.values())
            if depth <= 0:
                break
        return self._tokens[start + 1 : self._at - 1]

    def _statement(self) -> _Operand:
        value, start = _Operand(), self._at
        if self._accept("{"):
            return self.statements()
        if self._accept("for"):
            self._for()
        elif self._accept("if"):
            self._if()
        elif self._accept("while"):
            with self._run.repeated(_UNKNOWN_TRIPS):
                self._run.count("loop")
                self._unary()
                self._statement()
        elif self._accept("RNN_STRIDED_LOOP"):
            pass
        elif _TYPE.fullmatch(self._peek()):
            self._declaration()
        else:
            self._accept("return")
            value = self._sequence()
            self._accept(";")
        self._at = max(self._at, start + 1)
        return value

    def _declaration(self) -> None:
        kind = self._type()
        while self._peek() not in ("", ";", "}"):
            name = self._next()
            while self._peek() == "[":
                self._skip_group()
            value = self._expression() if self._accept("=") else _Operand()
            self._scope[name] = replace(value, kind=kind)
        self._accept(";")

    def _type(self) -> _Kind:
        words = []
        while _TYPE.fullmatch(self._peek()) or self._peek() == "*":
            words.append(self._next())
            if words[-1] in ("struct", "union"):
                self._skip_group()
        return _kind(words)

    def _for(self) -> None:
        self._accept("(")
        self._statement()
        counter, relation, trips = self._peek(), self._peek(1), _UNKNOWN_TRIPS
        first, end = self._scope.get(counter, _Operand()).number, None
        with self._run.repeated(0):
            if relation in ("<", ">"):
                self._at += 2
                bound = self._expression().number
            else:
                bound = None
                self._sequence()
            self._accept(";")
            self._sequence()
            self._accept(")")
        second = self._scope.get(counter, _Operand()).number
        if first is not None and second is not None and bound is not None and second != first:
            trips = max(math.ceil((bound - first) / (second - first)), 0)
            end = first + trips * (second - first)
        self._scope[counter], self._trips[counter] = _Operand(is_free=True), trips
        with self._run.repeated(trips):
            self._run.count("loop")
            self._statement()
        self._scope[counter] = _Operand(number=end, is_free=True)

    def _if(self) -> None:
        start = self._at
        known = self._unary().number
        condition = "".join(self._tokens[start : self._at])
        if known is not None:
            share = float(bool(known))
        elif (match := re.fullmatch(r"\((\w+)(?:>0|%([1-9])==0)\)", condition)) and (
            trips := self._trips.get(match[1])
        ):
            share = (math.ceil(trips / int(match[2])) if match[2] else trips - 1) / trips
        else:
            share = 0 if self._peek() == "return" else _UNKNOWN_SHARE
        self._run.count("choice", known is None)
        with self._run.repeated(share):
            self._statement()
        if self._accept("else"):
            with self._run.repeated(1 - share):
                self._statement()

    def _sequence(self) -> _Operand:
        return self._list()[-1]

    def _list(self) -> list[_Operand]:
        values = [self._expression()]
        while self._accept(","):
            values.append(self._expression())
        return values

    def _expression(self) -> _Operand:
        start = self._at
        value = self._binary(1)
        if self._accept("?"):
            self._run.count("choice", not value.is_free)
            with self._run.repeated(_UNKNOWN_SHARE):
                first = self._sequence()
                self._accept(":")
                second = self._expression()
            return _Operand(max(first.kind, second.kind), is_free=value.is_free and first.is_free)
        if self._peek() in _ASSIGNMENTS:
            is_variable, symbol = self._at == start + 1, self._next()[:-1]
            new = self._expression()
            if symbol == "+" and not new.is_free:  # often part of the multiplication before it
                self._run.count("float accumulate" if value.kind == _Kind.FLOAT else "accumulate")
            elif symbol:
                new = self._operate(symbol, value, new)
            if is_variable:
                self._scope[self._tokens[start]] = replace(new, kind=value.kind)
            return new
        return value

    def _binary(self, lowest: int) -> _Operand:
        value = self._unary()
        while (level := _PRECEDENCE.get(self._peek(), 0)) >= lowest:
            symbol = self._next()
            value = self._operate(symbol, value, self._binary(level + 1))
        return value

    def _operate(self, symbol: str, a: _Operand, b: _Operand) -> _Operand:
        kind = max(a.kind, b.kind)
        if a.is_free and b.is_free:
            if a.number is None or b.number is None or symbol not in _FOLDS:
                return _Operand(kind, is_free=True)
            return _Operand(kind, int(_FOLDS[symbol](a.number, b.number)), is_free=True)
        if symbol in "/%":
            self._run.count("float divide" if kind == _Kind.FLOAT else "divide")
        elif kind == _Kind.FLOAT:
            self._run.count("float")
        elif kind == _Kind.WIDE:
            self._run.count("wide multiply" if symbol == "*" else "wide")
        else:
            self._run.count("multiply" if symbol == "*" and not b.is_free else "integer")
        return _Operand(kind)

    def _unary(self) -> _Operand:
        if self._peek() in ("", ")", "]", "}", ";", ",", ":"):
            return _Operand()
        if self._peek() == "{":  # an initialiser, or GCC's statements within an expression
            return self._statement()
        token = self._next()
        if token == "&":
            with self._run.repeated(0):
                return self._unary()
        if token == "*":
            self._run.count("access")
            return self._unary()
        if token in ("-", "~"):
            zero = _Operand(number=-(token == "~"), is_free=True)
            return self._operate("-", zero, self._unary())
        if token in ("!", "+", "++", "--"):
            name, value = self._peek(), self._unary()
            return self._step(name, token) if len(token) == 2 else replace(value, number=None)
        if token == "(" and _TYPE.fullmatch(self._peek()):
            return self._cast()
        return self._postfix(token, self._primary(token))

    def _cast(self) -> _Operand:
        kind = self._type()
        is_pointer = self._peek(-1) == "*"
        self._accept(")")
        value = self._unary()
        if (kind == _Kind.FLOAT) != (value.kind == _Kind.FLOAT) and not is_pointer:
            self._run.count("float", not value.is_free)
        return replace(value, kind=kind)

    def _primary(self, token: str) -> _Operand:
        if token == "(":
            value = self._sequence()
            self._accept(")")
            return value
        if token == "__asm__":
            template = "".join(self._skip_group()[:1])
            self._run.count("intrinsic", len(re.findall(r"\w[^;]*", template)))
            return _Operand()
        if token == "sizeof" and self._peek() == "(":
            bits = re.search(r"int(\d+)_t", "".join(self._skip_group()))
            return _Operand(number=int(bits[1]) // 8 if bits else 4, is_free=True)
        if token[0].isdigit():
            if whole := re.fullmatch(r"(0x[\da-f]+|[1-9]\d*|0)[ul]*", token, re.IGNORECASE):
                return _Operand(number=int(whole[1], 0), is_free=True)
            return _Operand(_Kind.FLOAT, is_free=True)
        if self._accept("("):
            arguments = self._list()
            self._accept(")")
            return self._run.call(token, arguments)
        return self._scope.get(token, _Operand(is_free=token.isupper()))

    def _postfix(self, name: str, value: _Operand) -> _Operand:
        while self._peek() in ("[", "->", ".", "++", "--"):
            token = self._next()
            if token == "[":
                self._run.count("access" if self._sequence().is_free else "lookup")
                self._accept("]")
                value = _Operand(value.kind)
            elif token in ("++", "--"):
                value = self._step(name, token)
            else:
                self._next()
                self._run.count("member", token == "->" and self._peek() not in ("[", ")", ","))
                value = _Operand()
        return value

    def _step(self, name: str, token: str) -> _Operand:
        one = _Operand(number=1, is_free=True)
        self._scope[name] = self._operate(token[0], self._scope.get(name, _Operand()), one)
        return self._scope[name]


def _kind(types: list[str]) -> _Kind:
    if {"float", "double", "rnn_f32"}.intersection(types):
        return _Kind.FLOAT
    return _Kind.WIDE if {"int64_t", "uint64_t"}.intersection(types) else _Kind.INT


@lru_cache(maxsize=256)
def _tokens(body: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(body))
