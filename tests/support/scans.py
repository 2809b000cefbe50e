"""The loops that a model has once it is imported."""

import tvm_rnn
from tvm_rnn.frontend.relax import read_module
from tvm_rnn.ops import Scan


def imported(directory, content):
    (directory / "imported").write_bytes(content)
    return read_module(tvm_rnn.import_model(directory / "imported"))


def scans(graph):
    return [node.op for node in graph.nodes if isinstance(node.op, Scan)]


def imported_scans(directory, content):
    """The trips of each."""
    return [scan.steps for scan in scans(imported(directory, content).graph)]
