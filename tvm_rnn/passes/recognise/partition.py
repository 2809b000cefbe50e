"""The passes from an imported module to one whose cells are composite functions."""

from __future__ import annotations

from dataclasses import replace

import tvm
from tvm import relax

from relay_patterns import pattern_table
from tvm_rnn import limits
from tvm_rnn.frontend.relax import read_module
from tvm_rnn.ops.scan import count_operators, everywhere
from tvm_rnn.passes.recognise.extensions import register_custom_cells
from tvm_rnn.passes.roll import normalise, quantised
from tvm_rnn.passes.roll.mapped import roll_mapped
from tvm_rnn.passes.roll.narrow import narrow_integers
from tvm_rnn.passes.roll.rowwise import pull_producers
from tvm_rnn.passes.roll.stable import stabilise
from tvm_rnn.passes.roll.unrolled import roll_unrolled
from tvm_rnn.relax.to_relax import to_relax


def partition_for_rnn_mcu(mod: tvm.IRModule) -> tvm.IRModule:
    """Roll unrolled steps into `rnn.scan` loops, and offload every cell that a pattern knows.

    `mod` comes from `import_model`, or is built from Relax's own float32 operators with static
    shapes and constant weights. In the result each cell is a function whose `Composite` attribute
    is `rnn_mcu.gru`, `rnn_mcu.lstm` or `rnn_mcu.rnn`, inside one whose `Codegen` is `rnn_mcu`.
    """
    model = read_module(mod)
    graph = narrow_integers(stabilise(model.graph))
    graph = normalise.split_gates(normalise.merge_duplicates(graph))
    graph = quantised.normalise_integers(graph)
    graph = roll_mapped(roll_unrolled(normalise.merge_duplicates(graph)))
    graph = pull_producers(everywhere(graph, normalise.reveal_constants))
    graph = everywhere(graph, normalise.split_gates)
    # Chaining moves biases, so it waits until a folded first step has been matched as written.
    graph = everywhere(graph, normalise.chain_products)
    limits.check_scheduled(count_operators(graph))
    register_custom_cells()
    fuse = relax.transform.FuseOpsByPattern(pattern_table(), annotate_codegen=True)
    return fuse(to_relax(replace(model, graph=graph)))
