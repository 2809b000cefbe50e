"""The ways in which a study ends without figures."""


class BenchmarkError(Exception):
    """There is no figure to trust, or nowhere to put it."""


class SkippedError(Exception):
    """Something optional that the study needs is absent. The run goes on without it."""
