"""Agents in the patterns of docs/patterns.md, over a builder's own functions."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal

from . import _native, _schemas
from ._data import Effect, Preview
from ._declarations import declared, name_of, tool
from ._driver import call, called
from ._errors import translated
from ._guarded import GUARD, Guard
from ._run import Run
from ._values import describe, encode, of_result, unicode

Pattern = Literal[
    "action-selector",
    "plan-then-execute",
    "code-then-execute",
    "map-reduce",
    "context-minimisation",
    "dual-llm",
    "camel",
]


class Agent:
    """Its model is the run's. A tool is known to that by its name, docstring and annotations.

    `review` is shown all that the agent may do, and says whether it may go ahead. `ask_user` answers its questions.
    """

    def __init__(
        self,
        run: Run,
        tools: Iterable[Callable[..., Any]],
        *,
        pattern: Pattern = "camel",
        review: Callable[[Preview], bool | Awaitable[bool]] | None = None,
        ask_user: Callable[[str], str | None | Awaitable[str | None]] | None = None,
    ) -> None:
        self._run, self._pattern, self._review, self._ask_user = run, pattern, review, ask_user
        self._functions: list[Callable[..., Any]] = []
        self._tools: list[tuple[_native.Tool, str, str]] = []
        for given in tools:
            guard = getattr(given, GUARD, None)
            # The agent has each call decided, and knows more of it than the guard would.
            function = guard.function if isinstance(guard, Guard) and run._is_within(guard.run) else given
            native = tool(name_of(given), declared(given), encode(_schemas.of_parameters(function)))
            returns = _schemas.schema(_schemas.hints(function).get("return")) or None
            self._functions.append(function)
            self._tools.append(
                (native, unicode(inspect.getdoc(getattr(function, "func", function)) or ""), encode(returns))
            )

    def run(self, task: str) -> str:
        """Returns the answer, without the links and images that could carry data out."""
        return self._work(task, self._pattern)

    async def arun(self, task: str) -> str:
        return await self._awork(task, self._pattern)

    def run_program(self, source: str) -> str:
        """Runs a written program with no planner, and returns what it prints."""
        return self._work(source, None)

    async def arun_program(self, source: str) -> str:
        return await self._awork(source, None)

    def _work(self, text: str, pattern: str | None) -> str:
        def serve(kind: str, want: _native.Want) -> None:
            with _Reply(kind, want) as reply:
                function, arguments, named = self._callback(kind, want.text)
                reply.give(call(function, *arguments, **named))

        return str(self._run._driver.run(self._operation(text, pattern), own=serve))

    async def _awork(self, text: str, pattern: str | None) -> str:
        async def serve(kind: str, want: _native.Want) -> None:
            with _Reply(kind, want) as reply:
                function, arguments, named = self._callback(kind, want.text)
                reply.give(await called(function, *arguments, **named))

        return str(await self._run._driver.arun(self._operation(text, pattern), own=serve))

    def _operation(self, text: str, pattern: str | None) -> _native.Operation:
        with translated:
            return self._run._acting()._native.agent(self._tools, pattern, unicode(text))

    def _callback(self, kind: str, text: str) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
        if kind == "question":
            return self._ask_user or (lambda _: None), [text], {}
        given = json.loads(text)
        if kind == "review":
            preview = Preview(given["program"], [Effect(**fields) for fields in given["effects"]])
            return self._review or (lambda _: True), [preview], {}
        function = self._functions[given["tool"]]
        hints = _schemas.hints(function)
        return function, [], {name: _schemas.convert(hints.get(name), it) for name, it in given["arguments"].items()}


class _Reply:
    """A tool's exception is its result. One of a callback's ends the task."""

    def __init__(self, kind: str, want: _native.Want) -> None:
        self.kind, self.want = kind, want

    def __enter__(self) -> "_Reply":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        is_result = self.kind == "tool" and isinstance(error, Exception)
        if is_result:
            self.want.reply(None, f"{type(error).__name__}: {describe(error)}")
        return is_result

    def give(self, result: Any) -> None:
        if self.kind == "tool":
            kind, text = of_result(result)
            self.want.reply(text if kind == "json" else encode(text), None)
        elif self.kind == "review":
            self.want.reply("yes" if result is True else None, None)
        else:
            self.want.reply(None if result is None else describe(result), None)
