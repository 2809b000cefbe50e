"""A kernel that skips zeros as a function: the text of its template, and its outline."""

from tvm_rnn.code.expressions import Expr, Variable
from tvm_rnn.code.statements import Function, Loop, Parameter, Part
from tvm_rnn.code.templates import render
from tvm_rnn.ir.dtypes import FLOAT32, INT16, INT32, DType
from tvm_rnn.targets.cpus import Target
from tvm_rnn.targets.sparsity import Sparsity


def sparse_function(name: str, sparsity: Sparsity, input_type: DType, cpu: Target) -> Function:
    variant, block = sparsity.variant, sparsity.block
    loaded = INT16 if variant.staged else input_type

    def text(_inner_loop: str) -> str:
        return render(
            "module/sparse.c.j2",
            name=name,
            cpu=cpu,
            variant=variant,
            packing=variant.packing,
            rows=block.rows,
            width=block.width,
            blocks=variant.trip_blocks(block),
            trip_columns=variant.trip_columns(block),
            is_float=input_type.is_float,
            weight_type=variant.weight_type(input_type),
            input_type=loaded,
            sum_type=FLOAT32 if input_type.is_float else INT32,
        )

    # Passes differ in their trips, so the outline has those of all passes as one loop.
    key = f"{variant.template.partition('.')[0]} {loaded}"
    each_pass = [Part(f"{key} row", block.rows)]
    outline = [
        Part(f"{key} call"),
        Loop("pass", Variable("passes"), each_pass, unroll=1, overhead=f"{key} pass"),
        Loop("trip", Expr.number(sparsity.trips), [], unroll=1, overhead=f"{key} trip {block}"),
    ]
    parameters = [Parameter("", parameter) for parameter in ("w", "x", "y", "passes")]
    return Function(name, parameters, outline, text=text, is_assembly=variant.isa != "portable")
