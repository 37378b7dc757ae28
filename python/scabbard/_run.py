"""A run: one piece of an agent's work, with its labels, plan and chain in the ledger."""

import asyncio
import atexit
import functools
import inspect
import json
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native, _prompt
from ._call import Call
from ._data import Output, Record
from ._declarations import Declaration, F, declared, entry_of, name_of, tool
from ._driver import LONG_TEXT, Approver, Detector, Driver, in_thread
from ._errors import Error, Refused, translated
from ._guarded import GUARD, Guard, foreseen
from ._values import encode, of_arguments, unicode

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path = str | os.PathLike[str]
Manifest = Path | Mapping[str, Any]
# In seconds, or with a unit, such as "5m".
Time = float | str

_entered: ContextVar[tuple["Run", ...]] = ContextVar("scabbard.entered", default=())
_going: "weakref.WeakSet[Run]" = weakref.WeakSet()


def current() -> "Run":
    """The run of the innermost `with` block around this code."""
    if not (runs := _entered.get()):
        raise Error("scabbard: no run is going here\n  hint: do this within `with scabbard.Run(...)`, or pass the run")
    return runs[-1]


class Run:
    """It begins at once, and ends with its `with` block or with `close`. docs/library.md explains the arguments."""

    def __init__(
        self,
        task: str | None = None,
        *,
        ask: Literal["deny", "wait", "prompt"] | None = None,
        approver: Approver | None = None,
        ask_timeout: Time | None = None,
        manifest: Manifest | Sequence[Manifest] = (),
        plan: Path | None = None,
        grant: Iterable[str] = (),
        policy: Iterable[Path] | Path = (),
        pack: str | None = None,
        autonomy: int | None = None,
        observe: bool = False,
        untrusted: Iterable[Path] | Path = (),
        private: bool = True,
        conversation: str | None = None,
        guard: Iterable[str] = (),
        detector: Detector | None = None,
        model: str | None = None,
        model_url: str | None = None,
        model_api: str | None = None,
        model_key: str | None = None,
        model_timeout: Time | None = None,
        read: Iterable[Path] | Path = (),
        write: Iterable[Path] | Path = (),
        allow: Iterable[str] = (),
        trust: Iterable[str] = (),
        secret: Iterable[str] = (),
        env: Iterable[str] = (),
        timeout: Time | None = None,
        config: Path | None = None,
        folder: Path | None = None,
        name: str | None = None,
        quiet: bool = False,
    ) -> None:
        if approver and ask:
            raise Error("scabbard: a run has `ask` or an `approver`, and not both\n  hint: leave one out")
        ask = "deny" if ask == "prompt" and not _prompt.has_terminal() else ask
        self._driver = Driver(_prompt.on_terminal if ask == "prompt" else approver, detector)
        self._parent: Run | None = None
        self._tools: dict[str, _native.Tool] = {}
        lists = {"grant": grant, "policy": policy, "untrusted": untrusted, "guard": guard, "read": read}
        lists |= {"write": write, "allow": allow, "trust": trust, "secret": secret, "env": env}
        times = {"ask_timeout": ask_timeout, "model_timeout": model_timeout, "timeout": timeout}
        options = {
            **{key: _each(value) for key, value in lists.items()},
            **{key: _time(value) for key, value in times.items()},
            **{"task": task, "ask": ask, "plan": plan, "pack": pack, "observe": observe, "config": config},
            **{"model": model, "model_url": model_url, "model_api": model_api, "model_key": model_key},
            **{"autonomy": None if autonomy is None else str(autonomy), "quiet": quiet},
        }
        manifests = [encode(it) if isinstance(it, Mapping) else it for it in _each(manifest)]
        wish = {"options": options, "name": name, "manifests": manifests, "folder": folder, "private": private}
        wish |= {"approver": bool(self._driver.approver), "detector": bool(detector), "program": _program()}
        with translated:
            self._native = _native.Run(unicode(encode(wish)))
        _going.add(self)
        if conversation is not None:
            self.converse(conversation)

    @property
    def id(self) -> str:
        return self._native.id

    @property
    def labels(self) -> frozenset[str]:
        with translated:
            return frozenset(self._native.labels())

    @property
    def plan(self) -> list[str]:
        with translated:
            return self._native.plan()

    @property
    def observed(self) -> list[Refused]:
        """What would have been refused, with `observe=True`."""
        with translated:
            return [Refused(**fields) for fields in json.loads(self._native.observed())]

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **declaration: "Unpack[Declaration]") -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, **declaration: "Unpack[Declaration]") -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, **declaration: "Unpack[Declaration]") -> Any:
        """Guards a function, sync or async. Without a declaration, `declare` or a manifest gives it."""
        if function is None:
            return functools.partial(self.tool, name=name, **declaration)
        if (
            isinstance(guard := getattr(function, GUARD, None), Guard)
            and self._is_within(guard.run)
            and not declaration
        ):
            own = name or guard.name
            return Guard(self, guard.function, own, tool(own, declared(function), _schema(function))).wrap(
                declared(function)
            )
        own, entry = name or name_of(function), entry_of(function, declaration) if declaration else declared(function)
        self._tools[own] = tool(own, entry, _schema(function))
        return Guard(self, function, own, self._tools[own]).wrap(entry)

    def begin(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        function: object = None,
        schema: Mapping[str, Any] | None = None,
        answer: bool | None = None,
        key: str | None = None,
    ) -> Call:
        """Has a call decided that you then make yourself. After `Paused`, begin again with `answer` and `key`."""
        native = self._driver.run(self._begin(name, arguments, function, schema, answer, key))
        return self._called(native, name, function, arguments)

    async def abegin(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        function: object = None,
        schema: Mapping[str, Any] | None = None,
        answer: bool | None = None,
        key: str | None = None,
    ) -> Call:
        native = await self._driver.arun(self._begin(name, arguments, function, schema, answer, key))
        return self._called(native, name, function, arguments)

    def hear(self, text: str) -> None:
        """Takes in more of the user's own words, which may name destinations and targets."""
        with translated:
            self._native.hear(unicode(text))

    def read(self, text: str, source: str = "a stranger's text") -> str:
        """Labels the run for untrusted text, and returns that as the guardrails leave it."""
        return str(json.loads(self._driver.run(self._native.read(unicode(text), unicode(source)))))

    async def aread(self, text: str, source: str = "a stranger's text") -> str:
        return str(json.loads(await self._driver.arun(self._native.read(unicode(text), unicode(source)), len(text))))

    def answer(self, text: str) -> str:
        """The final answer, without the links and images that could carry data out."""
        with translated:
            return self._native.answer(unicode(text))

    async def aanswer(self, text: str) -> str:
        return await in_thread(self.answer, text) if len(text) > LONG_TEXT else self.answer(text)

    def converse(self, *ids: str) -> None:
        """The run shares its labels with the other runs of a conversation that has any of these ids."""
        with translated:
            self._native.converse([unicode(it) for it in ids])

    def propose(self, steps: Iterable[str]) -> list[str]:
        """Replaces the plan. Unless that only narrows it, a person must agree. Returns the difference."""
        return list(json.loads(self._driver.run(self._native.propose(_each(steps)))))

    async def apropose(self, steps: Iterable[str]) -> list[str]:
        return list(json.loads(await self._driver.arun(self._native.propose(_each(steps)))))

    def draft_plan(self, tools: Iterable[Callable[..., Any] | str] | None = None) -> list[str]:
        """Has the model draft steps for `propose` from the task alone. The default is the tools of `tool`."""
        return list(json.loads(self._driver.run(self._draft(tools))))

    async def adraft_plan(self, tools: Iterable[Callable[..., Any] | str] | None = None) -> list[str]:
        return list(json.loads(await self._driver.arun(self._draft(tools))))

    def delegate(
        self,
        task: str | None = None,
        *,
        tools: Iterable[Callable[..., Any] | str] | None = None,
        grant: Iterable[str] = (),
    ) -> "Run":
        """Starts a child that can call only `tools`. Within its `with` block, this run's tools act for the child."""
        names = None if tools is None else [it if isinstance(it, str) else name_of(it) for it in _each(tools)]
        child = Run.__new__(Run)
        child._driver, child._parent, child._tools = self._driver, self, {}
        with translated:
            child._native = self._native.delegate(task and unicode(task), names, _each(grant))
        return child

    def remember(self, text: str, *, expires: Time | None = None, private: bool = False) -> str:
        """Stores a record with the run's labels, and returns its id. No other run can recall a `private` one."""
        with translated:
            return self._native.remember(unicode(text), _time(expires), private)

    def recall(self, query: str, limit: int = 10) -> list[Record]:
        """The records that fit the words best. The run takes on their labels."""
        return _records(self._driver.run(self._native.recall(unicode(query), limit)))

    async def arecall(self, query: str, limit: int = 10) -> list[Record]:
        return _records(await self._driver.arun(self._native.recall(unicode(query), limit)))

    def command(self, command: str | Sequence[Path], *, input: str = "", timeout: float | None = None) -> Output:
        """Runs a command in a sandbox; a string goes to `sh`. After `timeout` it is killed, with a TimeoutError."""
        return _output(*self._driver.run(self._command(command, input), timeout))

    async def acommand(self, command: str | Sequence[Path], *, input: str = "", timeout: float | None = None) -> Output:
        try:
            return _output(*await asyncio.wait_for(self._driver.arun(self._command(command, input)), timeout))
        except asyncio.TimeoutError:
            raise TimeoutError from None

    def close(self) -> None:
        """Ends the run and its children. Every later call is refused."""
        self._close(None)

    def __enter__(self) -> "Run":
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        _entered.set(tuple(run for run in _entered.get() if run is not self))
        self._close(error)

    async def __aenter__(self) -> "Run":
        return self.__enter__()

    async def __aexit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        _entered.set(tuple(run for run in _entered.get() if run is not self))
        await in_thread(self._close, error)

    def _close(self, error: BaseException | None) -> None:
        with translated:
            self._native.close(int(error is not None))

    def _acting(self) -> "Run":
        """The run that a call counts for: the innermost child of this one that the caller is in, or else this."""
        return next((run for run in reversed(_entered.get()) if run._is_within(self)), self)

    def _is_within(self, other: "Run") -> bool:
        return self is other or (self._parent is not None and self._parent._is_within(other))

    def _begin(
        self,
        name: str,
        arguments: Mapping[str, Any],
        function: object,
        schema: Mapping[str, Any] | None,
        answer: bool | None,
        key: str | None,
    ) -> _native.Operation:
        described, is_bad = of_arguments(schema) if schema else (None, True)
        own = tool(unicode(name), declared(function), None if is_bad else described)
        resumed = None if answer is None else (answer is True, key)
        return self._acting()._native.begin(own, *of_arguments(arguments), True, resumed)

    def _called(self, native: _native.Call, name: str, function: object = None, arguments: object = None) -> Call:
        call = Call(native, name, self._driver)
        if isinstance(guard := getattr(function, GUARD, None), Guard) and self._is_within(guard.run):
            foreseen.set([(guard, call, encode(arguments))])
        return call

    def _draft(self, tools: Iterable[Callable[..., Any] | str] | None) -> _native.Operation:
        def one(it: Callable[..., Any] | str) -> _native.Tool:
            return tool(it, None, None) if isinstance(it, str) else tool(name_of(it), declared(it), _schema(it))

        return self._native.draft_plan(list(self._tools.values() if tools is None else map(one, _each(tools))))

    def _command(self, command: str | Sequence[Path], input: str) -> _native.Operation:
        words = ["sh", "-c", command] if isinstance(command, str) else [os.fspath(word) for word in command]
        return self._acting()._native.command(words, input.encode(errors="surrogateescape"))


def _each(values: Any) -> list[Any]:
    """One value, where a list is expected, is not a list of its letters or keys."""
    return [values] if isinstance(values, str | os.PathLike | Mapping) else list(values or ())


def _time(value: Time | None) -> str | None:
    return value if value is None or isinstance(value, str) else f"{round(value * 1000)}ms"


def _schema(function: Callable[..., Any]) -> str:
    named = inspect.signature(function).parameters.values()
    names = [it.name for it in named if it.kind != it.VAR_KEYWORD and it.name not in ("self", "cls")]
    return encode({"properties": dict.fromkeys(names, True)})


def _records(text: str) -> list[Record]:
    return [Record(**fields) for fields in json.loads(text)]


def _output(status: int, stdout: bytes, stderr: bytes) -> Output:
    return Output(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


@functools.cache
def _program() -> str | None:
    """The `scabbard` that came with this module. One on the PATH could be of another version."""
    import importlib.metadata

    for distribution in importlib.metadata.distributions(name="scabbard-runtime"):
        files = (file for file in distribution.files or () if file.name == "scabbard")
        return next((os.path.realpath(str(file.locate())) for file in files), None)
    return None


@atexit.register
def _close_all() -> None:
    for run in list(_going):
        run.close()
