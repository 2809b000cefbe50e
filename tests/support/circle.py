"""Write .circle files."""

import flatbuffers
from circle_schema.v0_10 import circle

from model_generators.tflite.builder import single_operator


def as_circle(model):
    """The formats agree on the operators that both have."""
    return model[:4] + b"CIR0" + model[8:]


def circle_gru(inputs, output, activation="NONE", return_sequences=False, time_major=False):
    """A model of circle's own GRU operator: x, W, bias, R, bias and the state."""
    model = circle.Model.ModelT.InitFromPackedBuf(as_circle(single_operator("GRU", inputs, output)))
    (code,), (operator,) = model.operatorCodes, model.subgraphs[0].operators
    code.builtinCode = code.deprecatedBuiltinCode = circle.BuiltinOperator.BuiltinOperator.GRU
    code.customCode = None
    options = circle.GRUOptions.GRUOptionsT()
    activations = circle.ActivationFunctionType.ActivationFunctionType
    options.fusedActivationFunction = getattr(activations, activation)
    options.returnSequences, options.timeMajor = return_sequences, time_major
    operator.builtinOptionsType = circle.BuiltinOptions.BuiltinOptions.GRUOptions
    operator.builtinOptions = options
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"CIR0")
    return bytes(builder.Output())
