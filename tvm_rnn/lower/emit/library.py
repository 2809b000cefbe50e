"""What the generated C takes from newlib and libgcc. The figures are those of Debian's GCC 12."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from tvm_rnn.lower.emit.code_size import Core, core_of
from tvm_rnn.targets.cpus import Target


class _Function(NamedTuple):
    """Bytes with all that it calls, but arithmetic. Each is the largest among such cores."""

    without_fpu: int
    with_fpu: int


_LIBM = {
    name: _Function(*sizes)
    for names, sizes in {
        "floorf ceilf roundf rintf nearbyintf truncf nextafterf": (184, 196),
        "sqrtf sqrt": (560, 536),
        "fmodf atanf hypotf": (732, 504),
        "expf logf log2f log1pf asinf acosf": (1148, 752),
        "expm1f log10f atan2f tanhf atanhf fmod": (1292, 1036),
        "sinhf coshf asinhf acoshf expm1 log1p tanh": (2184, 1940),
        "powf exp2f exp log": (2944, 2956),
        "erff erfcf": (3464, 2756),
        "sinf cosf tanf": (4888, 4160),
        "erfc": (5196, 5380),
    }.items()
    for name in names.split()
}
#: The others set errno, whose block of initialised data takes flash and RAM.
_NO_ERRNO = {"floorf", "ceilf", "roundf", "rintf", "nearbyintf", "truncf", "nextafterf"}
_NO_ERRNO |= {"atanf", "atan2f", "tanf"}
#: newlib has other versions of these for a double-precision FPU, and only those set it.
_ERRNO_WITH_DOUBLES = {"sinf", "cosf", "erff", "erfcf", "erfc"}
_ERRNO_BYTES = 1080

#: The routines that stand in for instructions, by `Core`, and the signs of their use: a function
#: that matches every pattern of a row may call any of that row's routines.
_FLOAT, _DOUBLE, _INT64, _DIVISION = r"\bfloat\b|rnn_f32", r"\bdouble\b", r"int64_t", r" [/%] "
_ARITHMETIC = {
    (_FLOAT,): (3924, 1632, 0, 0),
    (_DOUBLE,): (8524, 2568, 2568, 2568),
    (_DIVISION,): (748, 0, 0, 0),
    (_INT64,): (168, 0, 0, 0),
    (_INT64, _DIVISION): (2048, 924, 968, 968),
    (_INT64, r"\(float\)"): (3816, 0, 540, 540),
}
#: A typical model calls this share of a row.
_USUAL_SHARE = 0.75
#: memcpy and memset with their `__aeabi_` forms, which a compiler may call for any loop. Every
#: application has them already, so they count only towards the bound.
_STRING_BYTES = 640

#: The deepest stacks: of reducing a large angle, of the rest of libm, and of any other routine.
_ANGLE_STACK, _LIBM_STACK, _ROUTINE_STACK = 552, 192, 108
_USUAL_STACK = 32


@dataclass(frozen=True)
class LibraryUse:
    flash: int
    ram: int
    stack: int
    max_flash: int
    max_stack: int


def library_use(definitions: Collection[str], cpu: Target) -> LibraryUse:
    """`definitions` has the text of each function and macro that the model reaches."""
    called = {name for text in definitions for name in re.findall(r"(\w+)\(", text)} & _LIBM.keys()
    rows = [
        sizes
        for signs, sizes in _ARITHMETIC.items()
        if any(all(re.search(sign, text) for sign in signs) for text in definitions)
    ]
    core = core_of(cpu)
    weakest = core if cpu.name else Core.THUMB1
    quiet = _NO_ERRNO if "double" in cpu.fpus or not cpu.name else _NO_ERRNO | _ERRNO_WITH_DOUBLES
    errno = _ERRNO_BYTES if called - quiet else 0
    libm = errno + sum(
        _LIBM[name].with_fpu if core >= Core.DSP else _LIBM[name].without_fpu for name in called
    )
    arithmetic = round(_USUAL_SHARE * sum(sizes[core] for sizes in rows))
    most_arithmetic = sum(sizes[weakest] for sizes in rows)
    if called:
        max_stack = _ANGLE_STACK if called & {"sinf", "cosf", "tanf"} else _LIBM_STACK
    else:
        max_stack = _ROUTINE_STACK if most_arithmetic else 0
    return LibraryUse(
        flash=libm + arithmetic,
        ram=errno,
        stack=_USUAL_STACK if called or arithmetic else 0,
        max_flash=libm + most_arithmetic + _STRING_BYTES,
        max_stack=max_stack,
    )
