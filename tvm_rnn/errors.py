"""The one exception that reports a user's mistake rather than a bug."""


class TvmRnnError(Exception):
    """Bad input or a missing tool. The message names the cause and what to do about it."""
