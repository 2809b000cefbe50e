"""The list of supported operators, made from the converters: `python -m` this to print it.

The first line of a converter's docstring is its note in the table.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from tvm_rnn.frontend import relax
from tvm_rnn.frontend.onnx import importer as onnx
from tvm_rnn.frontend.tflite import importer as tflite

_INTRODUCTION = """\
# Operators

Generated from the converters by `make docs`. Any other operator, type or option is refused, and all
of them are listed in one message. [Supported models](models.md) covers forms and arithmetic.
"""


def _table(converters: Mapping[str, Callable[..., object]], unremarkable: str) -> str:
    groups: dict[str, list[str]] = defaultdict(list)
    for name, converter in sorted(converters.items()):
        while isinstance(converter, partial):
            converter = converter.func
        groups[(converter.__doc__ or unremarkable).partition("\n")[0]].append(f"`{name}`")
    rows = (f"| {', '.join(names)} | {note} |\n" for note, names in groups.items())
    return "| Operators | Notes |\n|---|---|\n" + "".join(rows)


def operator_page() -> str:
    native = ", ".join(f"`{name}`" for name in sorted(relax.CONVERTERS))
    return (
        f"{_INTRODUCTION}\n"
        "## TensorFlow Lite and circle\n\nIntegers here are int32, int64 and uint32.\n\n"
        f"{_table(tflite.CONVERTERS, 'Any type.')}\n"
        f"## ONNX\n\n{_table(onnx.CONVERTERS, '')}\n"
        "## Relax\n\nIn a module that you build, these run on the project's own kernels:\n\n"
        f"{native}.\n\nOther operators and types go through TVM's own C generator, "
        "except floats other than float32.\n"
    )


if __name__ == "__main__":
    print(operator_page(), end="")
