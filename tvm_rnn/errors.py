"""The one exception that reports a user's mistake rather than a bug."""

from collections.abc import Iterator
from contextlib import contextmanager


class TvmRnnError(Exception):
    """Bad input or a missing tool. The message names the cause and what to do about it."""


@contextmanager
def on_os_error(failure: str, advice: str = "") -> Iterator[None]:
    """Report an OSError in the block as "<failure>: <its cause>. <advice>"."""
    try:
        yield
    except OSError as error:
        raise TvmRnnError(f"{failure}: {error.strerror or error}. {advice}".rstrip()) from error
