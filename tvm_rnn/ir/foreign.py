"""Float operators that have no `rnn.*` form. TVM's own C generator compiles them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax

from tvm_rnn.ir.graph import Value, apply


@dataclass(frozen=True)
class CFunction:
    """C for a `foreign` node, in its attribute `function`.

    `define(name)` gives a static function of that name. It takes a pointer to each input, each
    result and each scratch buffer, in that order; all are packed.
    """

    define: Callable[[str], str]
    scratch: tuple[tuple[str, int], ...] = ()  # type and number of elements


def foreign(
    name: str, inputs: Sequence[Value], body: Callable[[Any, list[Any]], Any]
) -> list[Value]:
    """`body(block_builder, operands)` returns a Relax tensor or tuple. Constants reach it as such."""
    variable = [x for x in inputs if not x.is_constant]
    params = {
        x: relax.Var(f"x{i}", relax.TensorType(list(x.shape), x.dtype))
        for i, x in enumerate(variable)
    }
    builder = relax.BlockBuilder()
    with builder.function("main", list(params.values())):
        with builder.dataflow():
            operands = [relax.const(x.array) if x.is_constant else params[x] for x in inputs]
            result = builder.emit_output(body(builder, operands))
        builder.emit_func_output(result)
    fields = result.ty.fields if isinstance(result.ty, tvm.ir.TupleType) else [result.ty]
    types = [(tuple(int(n) for n in field.shape.values), str(field.dtype)) for field in fields]
    attrs = {"role": name, "module": tvm.ir.save_json(builder.get())}
    return apply("foreign", list(params), types, attrs)
