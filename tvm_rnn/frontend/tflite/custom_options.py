"""The attributes of custom and Flex operators, as far as they are plain numbers."""

import struct
from typing import Any

from flatbuffers import flexbuffers
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

#: Only these custom operators are known to hold a FlexBuffer; the format of others is their own.
_WITH_ATTRIBUTES = {"LSTMBlockCell"}

# Field numbers of TensorFlow's NodeDef and AttrValue messages.
_NODE_ATTRIBUTE, _KEY, _VALUE = 5, 1, 2
_INTEGER, _FLOAT, _BOOLEAN = 3, 4, 5


def read_custom_options(custom_code: str, raw: bytes) -> dict[str, Any]:
    if raw and custom_code in _WITH_ATTRIBUTES:
        # Not `Loads`: nested vectors may share their items, and so be endless.
        found = flexbuffers.GetRoot(raw).AsMap
        entries = ((found.Keys[i].AsKey, found.Values[i]) for i in range(min(len(found), len(raw))))
        return {key: item.Value for key, item in entries if item.IsNumeric or item.IsBool}
    if not raw or not custom_code.startswith("Flex"):
        return {}
    node = bytes(flexbuffers.GetRoot(raw).AsVector[1].AsStringBytes)
    pairs = [dict(_fields(entry)) for number, entry in _fields(node) if number == _NODE_ATTRIBUTE]
    return {str(pair[_KEY], "utf-8"): _number(pair.get(_VALUE, b"")) for pair in pairs}


def _number(attribute: bytes) -> float | None:
    fields = dict(_fields(attribute))
    if _FLOAT in fields:
        return float(struct.unpack("<f", struct.pack("<I", fields[_FLOAT]))[0])
    number = fields.get(_INTEGER, fields.get(_BOOLEAN))
    return number - 2**64 * (number >= 2**63) if isinstance(number, int) else None


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """The number and the content of each field of a protobuf message."""
    try:
        fields = UnknownFieldSet(Empty.FromString(message))
    except DecodeError as error:
        raise ValueError(str(error)) from error
    return [(field.field_number, field.data) for field in fields]
