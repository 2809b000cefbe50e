"""The ONNX importer. Only this package needs the `onnx` library."""
