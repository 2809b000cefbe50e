"""Seeded models for the tests and the benchmarks, written without TensorFlow or PyTorch."""
