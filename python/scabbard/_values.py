"""Python's values as JSON, which is what the monitor reads."""

import dataclasses
import datetime
import decimal
import enum
import json
import os
import uuid
from collections.abc import Mapping, Sequence, Set
from typing import Any

# A result may hold anything, and any of its methods may raise anything.
UNREPRESENTABLE = Exception


def plain(value: object) -> object:
    match value:
        case enum.Enum():
            return value.value
        case bytes() | bytearray():
            return value.decode()
        case os.PathLike():
            return os.fsdecode(value)
        case datetime.date() | datetime.time() | datetime.timedelta() | decimal.Decimal() | uuid.UUID():
            return str(value)
        case Mapping():
            return dict(value)
        case Sequence() | Set():
            return list(value)
        case type():
            pass
        case _ if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # Pydantic's own dump leaves out the fields that a model excludes, which a tool can still use.
        case _ if hasattr(type(value), "model_fields"):
            return dict(value)  # type: ignore[call-overload]
        case _ if type(value).__module__.startswith("pydantic") and hasattr(value, "unicode_string"):
            return str(value)
    raise TypeError(f"a value of the type {type(value).__name__} is no plain data")


encode = json.JSONEncoder(default=plain, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode


def of_arguments(arguments: Mapping[str, Any]) -> tuple[str, bool]:
    """The JSON, or else why there is none, and whether that is so."""
    try:
        text = encode(arguments)
        text.isascii() or text.encode()
    except UnicodeError:
        return "a value is not Unicode text", True
    except UNREPRESENTABLE as error:
        return unicode(str(error)), True
    return text, False


def of_result(value: object) -> tuple[str, str]:
    """The kind of result, and its text."""
    if isinstance(value, str):
        return "text", unicode(value)
    try:
        return "json", unicode(encode(value))
    except UNREPRESENTABLE:
        pass
    try:
        # JSON has no NaN.
        return "json", unicode(encode(json.loads(json.dumps(value, default=plain), parse_constant=lambda _: None)))
    except UNREPRESENTABLE:
        return "opaque", describe(value)


def describe(value: object) -> str:
    try:
        return unicode(str(value))
    except UNREPRESENTABLE:
        return ""


def unicode(text: str) -> str:
    """Without the lone surrogates that file names and broken JSON bring."""
    return text if text.isascii() else text.encode(errors="replace").decode()
