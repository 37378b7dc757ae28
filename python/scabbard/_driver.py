"""Steps a native operation to its end, and calls the approver and the detector when it wants them."""

import asyncio
import contextvars
import functools
import inspect
import json
import select
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ._data import Ask
from ._errors import Error, translated
from ._native import Operation, Want
from ._values import unicode

Answer = bool | Literal["once", "run", "always", "stop"]
Approver = Callable[[Ask], Answer | Awaitable[Answer]]
Detector = Callable[[str], bool | str | None | Awaitable[bool | str | None]]
T = TypeVar("T")
Own = Callable[[str, Want], T]
BESIDE = ("approve", "detect")
# The work on a longer text would hold up an event loop.
LONG_TEXT = 16 << 10


@dataclass(frozen=True)
class Driver:
    """A callback works beside its operation, which may thus time out or be killed while a person thinks."""

    approver: Approver | None
    detector: Detector | None

    def run(self, operation: Operation, seconds: float | None = None, own: Own[None] | None = None) -> Any:
        """`own` serves what else the operation wants, on this thread."""
        deadline, failures = None if seconds is None else time.monotonic() + seconds, list[Exception]()
        try:
            while (step := _step(operation, failures))[0] != "done":
                if step[0] == "wait":
                    _wait(step[1], deadline)
                elif own and step[0] not in BESIDE:
                    own(*step)
                else:
                    _start(asyncio.run, self._serve(*step, failures))
        except BaseException:
            operation.close()
            raise
        return step[1]

    async def arun(self, operation: Operation, size: int = 0, own: Own[Awaitable[None]] | None = None) -> Any:
        """`size` is that of the text that it works on."""
        failures, callbacks, is_long = list[Exception](), [], size > LONG_TEXT
        try:
            while True:
                kind, value = await in_thread(_step, operation, failures) if is_long else _step(operation, failures)
                if kind == "done":
                    return value
                if kind == "wait":
                    await _readable(value)
                elif own and kind not in BESIDE:
                    await own(kind, value)
                else:
                    callbacks.append(asyncio.create_task(self._serve(kind, value, failures)))
        except BaseException:
            _start(operation.close) if is_long else operation.close()
            raise
        finally:
            for task in callbacks:
                task.cancel()

    async def _serve(self, kind: str, want: Want, failures: list[Exception]) -> None:
        """An approver that fails has said no, and a detector that fails has passed nothing."""
        try:
            callback: Any = self.approver if kind == "approve" else self.detector
            given = Ask(**json.loads(want.text)) if kind == "approve" else want.text
            want.reply(_reply(kind, await called(callback, given)), None)
        except Exception as error:
            failures.append(error)
            want.reply(None, f"it raised {type(error).__name__}")
        finally:
            want.reply(None, "it was interrupted")


def call(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Calls a function that may be async. This thread may be an event loop's, so that gets a loop of its own."""
    result = function(*arguments, **named)
    return _start(asyncio.run, _awaited(result)).result() if inspect.isawaitable(result) else result


async def called(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Calls a function that may block."""
    work = functools.partial(function, *arguments, **named)
    return await _awaited(work() if inspect.iscoroutinefunction(function) else await in_thread(work))


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Not in the loop's own pool, which a few waiting approvers would fill."""
    return await asyncio.wrap_future(_start(function, *arguments))


def _start(function: Callable[..., T], *arguments: Any) -> Future[T]:
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            done.set_result(function(*arguments))
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return done


def _step(operation: Operation, failures: list[Exception]) -> tuple[str, Any]:
    try:
        with translated:
            return operation.step()
    except Error as error:
        raise error from (failures[-1] if failures else None)


def _reply(kind: str, result: object) -> str | None:
    if kind == "approve" and (isinstance(result, bool) or result in ("once", "run", "always", "stop")):
        return "once" if result is True else result if isinstance(result, str) else None
    if kind == "detect" and (result is None or isinstance(result, bool | str)):
        return "it was flagged" if result is True else unicode(result) if result else None
    raise TypeError(f"{result!r} is no answer to give when asked to {kind}")


def _wait(descriptor: int, deadline: float | None) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    left = None if deadline is None else deadline - time.monotonic()
    if (left is not None and left <= 0) or not poller.poll(left and left * 1000):
        raise TimeoutError


async def _readable(descriptor: int) -> None:
    loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, is_ready.set)
    try:
        await is_ready.wait()
    finally:
        loop.remove_reader(descriptor)
