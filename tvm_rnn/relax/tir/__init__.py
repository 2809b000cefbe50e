"""Compile `foreign` nodes with TVM's own C generator, into functions that need no runtime."""

from tvm_rnn.relax.tir.module import compile_foreign

__all__ = ["compile_foreign"]
