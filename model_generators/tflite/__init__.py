"""Models as .tflite files."""
