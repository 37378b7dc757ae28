"""The plain values that a run gives back."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Ask:
    """A question for a person. `str()` has all that they must see, safe for a terminal. Fields may hold anything."""

    key: str
    run: str
    action: str
    resource: str
    rules: list[str]
    reasons: list[str]
    sources: list[str]
    details: list[str]
    spans: list[str]
    text: str

    @property
    def tool(self) -> str | None:
        return self.resource.partition("/")[2] if self.action == "tool.call" else None

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Output:
    """How a command went. `status` is as `scabbard run` would exit."""

    status: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Record:
    """One thing that was remembered."""

    id: str
    content: str
    run: str | None
    created: str
    confidence: int | None
    labels: list[str]


@dataclass(frozen=True)
class Effect:
    """A call that an agent may make. `open` names the arguments that are not yet `fixed`, where `*` is any."""

    tool: str
    side_effects: str
    fixed: dict[str, Any]
    open: list[str]
    line: int | None
    is_conditional: bool
    is_repeated: bool
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Preview:
    """All that an agent may do next, and its program if it has one."""

    program: str | None
    effects: list[Effect]
