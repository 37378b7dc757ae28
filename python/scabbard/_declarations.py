"""What a function is declared to do, as the entry of a manifest."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from . import _native
from ._errors import Error, translated
from ._values import encode

if TYPE_CHECKING:
    from typing_extensions import Unpack

F = TypeVar("F", bound=Callable[..., Any])
Role = Literal["destination", "target", "amount", "content"]
Field = str | Mapping[str, Any]
ATTRIBUTE = "__scabbard__"


class Declaration(TypedDict, total=False):
    """What is left out is inferred from the names, or else assumed to be the worst."""

    side_effects: Literal["none", "write", "send", "irreversible"]
    labels: Sequence[Literal["untrusted", "private", "secret"]]
    roles: Mapping[str, Role]
    trusted_fields: Sequence[Field]
    trusted_links: Sequence[Field]
    secret_fields: Sequence[Field]
    readers: Sequence[Field]
    constraints: Mapping[str, Mapping[str, Any]]
    scope: Mapping[str, Any]


def declare(**declaration: "Unpack[Declaration]") -> Callable[[F], F]:
    """Says what a function does, for a framework's integration or for `Run.tool`. It guards nothing by itself."""

    def attach(function: F) -> F:
        setattr(function, ATTRIBUTE, entry_of(function, declaration))
        return function

    return attach


def entry_of(function: Callable[..., Any], declaration: Declaration) -> str:
    name, given = name_of(function), dict[str, Any](declaration)
    if unknown := given.keys() - Declaration.__annotations__:
        raise Error(f"scabbard: a tool has no `{min(unknown)}`\n  hint: use {', '.join(Declaration.__annotations__)}")
    parameters = {key: dict(schema) for key, schema in given.pop("constraints", {}).items()}
    for key, role in given.pop("roles", {}).items():
        parameters.setdefault(key, {})["role"] = role
    # A misspelt name would leave the real parameter to a guess.
    known = inspect.signature(function).parameters
    if (unknown := parameters.keys() - known) and all(it.kind != it.VAR_KEYWORD for it in known.values()):
        raise Error(f"scabbard: {name} has no parameter `{min(unknown)}`\n  hint: use {', '.join(known)}")
    own = {key: given.pop(key) for key in ("side_effects", "scope") if key in given}
    entry = encode(own | {"parameters": parameters, "output": given})
    tool(name, entry, None)
    return entry


def declared(function: object) -> str | None:
    entry = getattr(function, ATTRIBUTE, None)
    return entry if isinstance(entry, str) else None


def name_of(function: object) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


@functools.lru_cache(1024)
def tool(name: str, entry: str | None, schema: str | None) -> _native.Tool:
    with translated:
        return _native.Tool(name, entry, schema)
