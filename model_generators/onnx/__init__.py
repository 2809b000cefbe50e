"""Models as .onnx files."""
