"""Failures of the transport."""


class TransportError(Exception):
    """A failure that clients tell by the name of its class."""


class IoTimeoutError(TransportError):
    """The device did not take or give bytes in time."""


class TransportClosedError(TransportError):
    """The transport was never opened, or the device has gone."""
