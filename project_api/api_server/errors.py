"""Failures that a method reports to the client."""


class ProjectError(Exception):
    """Bad input or a missing tool. The message names the cause and what to do about it."""


class TransportError(Exception):
    """A failure that clients tell by the name of its class."""


class IoTimeoutError(TransportError):
    """The device did not take or give bytes in time."""


class TransportClosedError(TransportError):
    """The transport was never opened, or the device has gone."""
