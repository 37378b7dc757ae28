"""One call of a tool, from its decision to its result."""

import json
from typing import Any

from . import _native
from ._driver import Driver
from ._errors import ToolFailed, translated
from ._values import describe, of_result


class Call:
    """Proof that a call was allowed. End it with `finish` or `fail`, and give the model only what those return."""

    def __init__(self, native: _native.Call, name: str, driver: Driver) -> None:
        self._native, self._name, self._driver, self._is_open = native, name, driver, True

    @property
    def event(self) -> str:
        """The id of the decision in the ledger."""
        return self._native.event

    def finish(self, result: Any) -> Any:
        """Labels the run. Returns `result` itself, or plain data if a guardrail has changed it."""
        return _checked(self._driver.run(self._end(*of_result(result))), result)

    async def afinish(self, result: Any) -> Any:
        kind, text = of_result(result)
        return _checked(await self._driver.arun(self._end(kind, text), len(text)), result)

    def fail(self, error: BaseException | str) -> ToolFailed:
        """The same for a failure, whose text is the tool's output too."""
        text = _text(error)
        return self._failure(_checked(self._driver.run(self._end("error", text)), text), error)

    async def afail(self, error: BaseException | str) -> ToolFailed:
        text = _text(error)
        return self._failure(_checked(await self._driver.arun(self._end("error", text), len(text)), text), error)

    def cancel(self) -> None:
        """Ends a call whose tool has not run. It does nothing to one that has ended."""
        self._is_open = False
        self._driver.run(self._native.cancel())

    def _abandon(self) -> None:
        self._is_open = False
        with translated:
            self._native.abandon()

    def _end(self, kind: str, text: str) -> _native.Operation:
        self._is_open = False
        return self._native.finish(kind, text)

    def _failure(self, text: str, error: BaseException | str) -> ToolFailed:
        failure = ToolFailed(f"the tool {self._name} failed: {text}")
        failure.__cause__ = error if isinstance(error, BaseException) else None
        return failure


def _checked(changed: str | None, original: Any) -> Any:
    return original if changed is None else json.loads(changed)


def _text(error: BaseException | str) -> str:
    return describe(error) if isinstance(error, str) else f"{type(error).__name__}: {describe(error)}"
