"""Offload the cells that the pattern tables know, each with its loop, in the form of TVM's BYOC."""

import itertools
from typing import Any

import tvm
from tvm import ir, relax
from tvm_ffi import structural_map

from relay_patterns import pattern_table
from tvm_rnn.ir.graph import Model
from tvm_rnn.passes.recognise.plugins import register_custom_cells
from tvm_rnn.relax.to_relax import to_relax


def partition(model: Model) -> tvm.IRModule:
    """`model` is rolled and in normal form."""
    register_custom_cells()
    fuse = relax.transform.FuseOpsByPattern(pattern_table(), annotate_codegen=True)
    return _offload_layers(fuse(to_relax(model)))


def _offload_layers(mod: tvm.IRModule) -> tvm.IRModule:
    """A pattern sees one step, so TVM leaves the loop out. Its names are also too long for C."""
    builder, main = relax.BlockBuilder(mod), mod["main"]
    (block,) = main.body.blocks
    bindings, numbers = [], itertools.count()
    for binding in block.bindings:
        call = binding.value
        if any("Codegen" in mod[x].attrs for x in _callees(mod, call)):
            symbol = f"layer{next(numbers)}_rnn_mcu"
            attrs = {"Codegen": "rnn_mcu", "global_symbol": symbol}
            layer = builder.add_func(_as_function(call, mod).with_attr(attrs), symbol)
            call = builder.normalize(layer(*_variables(call)))
        bindings.append(relax.VarBinding(binding.var, call))
    body = builder.normalize(relax.SeqExpr([relax.DataflowBlock(bindings)], main.body.body))
    main = relax.Function(main.params, body, main.ret_ty, attrs=main.attrs)
    mod = builder.get()
    return tvm.IRModule({"main": main, **{x: mod[x] for x in _callees(mod, main)}})


def _as_function(call: Any, mod: tvm.IRModule) -> Any:
    """`RunCodegen` hands a function over without its module, so it must hold all that it calls."""
    renamed = {x: relax.Var(x.name, x.ty) for x in _variables(call)}
    definitions = []

    def localised(expr: Any) -> Any:
        return structural_map(expr, ((ir.GlobalVar, ir.Var), lambda x: renamed.get(x, x)))

    params = list(renamed.values())
    for name in _callees(mod, call):
        function = mod[name]
        if "Codegen" in function.attrs:  # it only defines a composite, and calls that
            function = function.body.blocks[0].bindings[0].value
        renamed[name] = relax.Var(name.name_hint, function.ty)
        definitions.append(relax.VarBinding(renamed[name], localised(function)))
    results = relax.Var("results", call.ty)
    block = relax.BindingBlock([*definitions, relax.VarBinding(results, localised(call))])
    function = relax.Function(params, relax.SeqExpr([block], results), call.ty)
    return relax.utils.copy_with_new_vars(function)


def _variables(call: Any) -> list[Any]:
    return list(dict.fromkeys(x for x in call.args if isinstance(x, ir.Var)))


def _callees(mod: tvm.IRModule, expr: Any) -> list[Any]:
    """The module's functions that `expr` needs, each after those that it needs itself."""
    direct = relax.analysis.all_global_vars(expr)
    return list(dict.fromkeys(x for name in direct for x in (*_callees(mod, mod[name]), name)))
