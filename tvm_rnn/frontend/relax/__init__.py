"""Import a module that a user built from Relax's own float operators."""

from tvm_rnn.frontend.relax.importer import CONVERTERS, read_module

__all__ = ["CONVERTERS", "read_module"]
