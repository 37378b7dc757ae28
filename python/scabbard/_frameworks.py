"""What the framework integrations share: finding the run, and turning its errors into text for the model."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import scabbard
from scabbard import Ask, Call, Run


class Unguarded(scabbard.Error):
    """The agent is set up so that something would act without Scabbard seeing it."""


@dataclass(frozen=True)
class Request:
    """A tool call as the model made it."""

    name: str
    arguments: Any
    function: Callable[..., Any] | None
    schema: dict[str, Any] | None


@dataclass(frozen=True)
class Answer:
    """What a person said to a paused call."""

    approved: bool
    key: str | None


@dataclass(frozen=True)
class ToolError:
    """Text that the model gets in place of a result."""

    text: str


class Gate:
    """An integration's way to its run."""

    def __init__(self, run: Run | None, unguarded: Iterable[str]) -> None:
        self.given = run
        self.unguarded = frozenset([unguarded] if isinstance(unguarded, str) else unguarded)

    @property
    def run(self) -> Run:
        return scabbard.current() if self.given is None else self.given

    def recall(self, call_ids: Iterable[str | None]) -> None:
        """Takes on the labels of the runs that made these calls, for a history can be passed on with no session."""
        self.run.converse(*(f"call/{call_id}" for call_id in call_ids if call_id))

    def answer(self, text: str) -> str:
        """JSON is checked as data too, for its escapes hide a link from a search of the text."""
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            return self.run.answer(text)
        checked = self.answer_in(data)
        return self.run.answer(text if checked == data else json.dumps(checked, ensure_ascii=False))

    def answer_in(self, data: Any) -> Any:
        """The same for each string of a structured answer."""
        if isinstance(data, dict):
            return {self.answer_in(key): self.answer_in(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.answer_in(item) for item in data]
        return self.run.answer(data) if isinstance(data, str) else data

    def refuse_unseen(self, names: Iterable[str]) -> None:
        if refused := sorted(set(names) - self.unguarded):
            raise Unguarded(
                f"scabbard: cannot guard {', '.join(refused)}\n"
                "  why: the framework does not show Scabbard its calls, so they could not be judged\n"
                f"  allow it: unguarded={refused!r}, which lets it act unchecked and makes the run untrusted"
            )

    async def aadmit(self, names: list[str]) -> None:
        """Lets in what acts out of sight, if the user listed it. Whatever that brings back is a stranger's."""
        self.refuse_unseen(names)
        if names and "untrusted" not in self.run.labels:
            await self.run.aread("", ", ".join(names))

    def admit(self, names: list[str]) -> None:
        self.refuse_unseen(names)
        if names and "untrusted" not in self.run.labels:
            self.run.read("", ", ".join(names))

    async def abegin(self, request: Request, answer: Answer | None = None) -> Call | Ask | ToolError:
        try:
            return await self.run.abegin(request.name, request.arguments, **_options(request, answer))
        except scabbard.Paused as paused:
            return paused.ask
        except scabbard.Error as error:
            return _tell(error)

    def begin(self, request: Request, answer: Answer | None = None) -> Call | Ask | ToolError:
        try:
            return self.run.begin(request.name, request.arguments, **_options(request, answer))
        except scabbard.Paused as paused:
            return paused.ask
        except scabbard.Error as error:
            return _tell(error)


async def afinish(call: Call, value: Any) -> Any:
    """The checked value, or a `ToolError`."""
    try:
        return await call.afinish(value)
    except scabbard.Error as error:
        return _tell(error)


def finish(call: Call, value: Any) -> Any:
    try:
        return call.finish(value)
    except scabbard.Error as error:
        return _tell(error)


async def afail(call: Call, failure: BaseException | str) -> ToolError:
    try:
        return ToolError(str(await call.afail(failure)))
    except scabbard.Error as error:
        return _tell(error)


def fail(call: Call, failure: BaseException | str) -> ToolError:
    try:
        return ToolError(str(call.fail(failure)))
    except scabbard.Error as error:
        return _tell(error)


def unasked(ask: Ask, why: str) -> ToolError:
    """The refusal of a call that needs a person's yes where the framework cannot pause."""
    return ToolError(f"scabbard: blocked {ask.tool}, which needs the user's approval\n  not asked: {why}\n{ask}")


def _options(request: Request, answer: Answer | None) -> Mapping[str, Any]:
    answered = {} if answer is None else {"answer": answer.approved, "key": answer.key}
    return {"function": request.function, "schema": request.schema, **answered}


def _tell(error: scabbard.Error) -> ToolError:
    if isinstance(error, scabbard.Halted):
        raise error
    if isinstance(error, scabbard.ModelError):
        # Its message can quote a reply that the unchecked result shaped.
        return ToolError("scabbard: the tool ran, but its result is withheld, for the model that checks it failed")
    text = str(error)
    return ToolError(text if text.startswith("scabbard:") else f"scabbard: {text}")
