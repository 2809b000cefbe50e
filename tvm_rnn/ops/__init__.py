"""The operators, a small family to a file."""

from tvm_rnn.ops.core import *  # noqa: F403
