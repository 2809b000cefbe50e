"""Compare what an ONNX model compiles to with ONNX Runtime."""

from model_generators.onnx.net import onnx_runtime
from tests.support.harness import assert_same, compile_to


def check(directory, net, cpu=None, *, content=None, reference=None, tolerance=2e-5, **options):
    """`content` is compiled and `reference` is run; each defaults to the one before, then `net`."""
    content = content or net.content()
    expected = onnx_runtime(reference or content, net.feeds)
    compiled = compile_to(directory, content, cpu=cpu, **options)
    got = compiled.run([net.feeds[port["name"]] for port in compiled.metadata["inputs"]])
    producers = {name: node for node in net.nodes for name in node.output}
    for port, actual, wanted in zip(net.outputs, got, expected, strict=True):
        try:
            assert_same([actual], [wanted], tolerance)
        except AssertionError as error:
            raise AssertionError(f"{producers.get(port.name)}{error}") from None
    return compiled
