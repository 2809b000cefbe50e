"""The benchmarks' own failure."""


class BenchmarkError(Exception):
    """There is no figure to trust, or nowhere to put it."""
