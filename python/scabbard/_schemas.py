"""JSON Schema from annotations, and the way back from JSON to what an annotation asks for."""

import dataclasses
import datetime
import enum
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Annotated, Any, Literal, Union, get_args, get_origin

PLAIN: dict[Any, str] = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
MOMENTS: dict[Any, str] = {datetime.datetime: "date-time", datetime.date: "date", datetime.time: "time"}


def hints(owner: Any) -> dict[str, Any]:
    """Without those that name something which is not there."""
    owner = getattr(owner, "func", owner)
    try:
        return typing.get_type_hints(owner)
    except (NameError, TypeError):
        return {name: hint for name, hint in getattr(owner, "__annotations__", {}).items() if not isinstance(hint, str)}


def of_parameters(function: Callable[..., Any]) -> dict[str, Any]:
    known, every = hints(function), inspect.signature(function).parameters.values()
    named = [it for it in every if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)]
    return {
        "type": "object",
        "properties": {it.name: schema(known.get(it.name, Any)) for it in named},
        "required": [it.name for it in named if it.default is it.empty],
        "additionalProperties": any(it.kind == it.VAR_KEYWORD for it in every),
    }


def schema(hint: Any, around: tuple[Any, ...] = ()) -> dict[str, Any]:
    """A type that is unknown, or within itself, allows anything."""
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        return schema(parts[0], around)
    if origin is Literal:
        return {"enum": [getattr(it, "value", it) for it in parts]}
    if origin in (Union, types.UnionType):
        return {"anyOf": [schema(it, around) for it in parts]}
    if not isinstance(origin, type) or origin in around:
        return {}
    if origin in PLAIN or origin in MOMENTS:
        return {"type": PLAIN[origin]} if origin in PLAIN else {"type": "string", "format": MOMENTS[origin]}
    if issubclass(origin, enum.Enum):
        return {"enum": [it.value for it in origin]}
    if (fields := _fields(origin)) is not None:
        return {"type": "object", "properties": {name: schema(it, (*around, origin)) for name, it in fields.items()}}
    if issubclass(origin, Mapping):
        return {"type": "object", "additionalProperties": schema(parts[-1], around) if parts else {}}
    if issubclass(origin, Sequence | Set) and not issubclass(origin, str | bytes):
        return {"type": "array", "items": schema(parts[0], around) if len({*parts} - {...}) == 1 else {}}
    return {}


def convert(hint: Any, value: Any) -> Any:
    origin, parts = get_origin(hint) or hint, [it for it in get_args(hint) if it not in (type(None), ...)]
    if origin is Annotated or (origin in (Union, types.UnionType) and len(parts) == 1):
        return convert(parts[0], value)
    if value is None or not isinstance(origin, type):
        return value
    if origin in MOMENTS:
        return typing.cast(Any, origin).fromisoformat(value.replace("Z", "+00:00"))
    if issubclass(origin, enum.Enum):
        return origin(value)
    if isinstance(value, dict) and (fields := _fields(origin)) is not None:
        return origin(**{name: convert(fields.get(name), it) for name, it in value.items()})
    if isinstance(value, dict) and parts:
        return {name: convert(parts[-1], it) for name, it in value.items()}
    if isinstance(value, list):
        items = [convert(parts[0] if len(parts) == 1 else None, it) for it in value]
        return origin(items) if origin in (tuple, set, frozenset) else items
    return value


def _fields(kind: type) -> dict[str, Any] | None:
    """Those of a dataclass, a TypedDict or a Pydantic model."""
    if hasattr(kind, "model_fields"):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: hints(kind).get(field.name) for field in dataclasses.fields(kind)}
    return hints(kind) if hasattr(kind, "__required_keys__") else None
