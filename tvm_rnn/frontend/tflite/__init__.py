"""The TensorFlow Lite importer."""
