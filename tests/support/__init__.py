"""Seeded .tflite models, and the runtimes that say what they compute."""
