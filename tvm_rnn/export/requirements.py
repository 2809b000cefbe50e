"""What a model's C needs from the platform."""

import re

from tvm_rnn.export.model import Model

_UNARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 exp10 expm1 fabs floor "
    "log log10 log1p log2 nearbyint rint round sin sinh sqrt tan tanh trunc"
)
_BINARY = "atan2 copysign fmax fmin fmod hypot nextafter pow"
#: libm's functions, and the type and number of the arguments that each takes.
LIBM = {
    stem + suffix: (c_type, arguments)
    for arguments, stems in enumerate((_UNARY, _BINARY, "fma"), start=1)
    for stem in stems.split()
    for suffix, c_type in (("f", "float"), ("", "double"))
}


def libm_functions(model: Model) -> list[str]:
    return sorted(LIBM.keys() & set(re.findall(r"\b(\w+)\(", model.code)))


def uses_fpu(model: Model) -> bool:
    """Helium counts even for integers: GCC offers it only with a floating-point ABI."""
    has_floats = any(port.tensor.dtype.kind == "f" for port in model.ports)
    return has_floats or bool(re.search("__ARM_FP|__ARM_FEATURE_MVE", model.code))
