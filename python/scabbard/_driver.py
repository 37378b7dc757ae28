"""Steps a native operation to its end, and calls the approver and the detector when it wants them."""

import asyncio
import inspect
import json
import select
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from ._data import Ask
from ._errors import Error, translated
from ._native import Operation
from ._values import unicode

Answer = bool | Literal["once", "run", "always", "stop"]
Approver = Callable[[Ask], Answer | Awaitable[Answer]]
Detector = Callable[[str], bool | str | None | Awaitable[bool | str | None]]


@dataclass(frozen=True)
class Driver:
    approver: Approver | None
    detector: Detector | None

    def run(self, operation: Operation, seconds: float | None = None) -> Any:
        deadline, failures = None if seconds is None else time.monotonic() + seconds, list[Exception]()
        try:
            while (step := _step(operation, failures))[0] != "done":
                if step[0] == "wait":
                    _wait(step[1], deadline)
                    continue
                try:
                    result = self._callback(*step)()
                    _reply(operation, step[0], _finish(result) if inspect.isawaitable(result) else result)
                except Exception as error:
                    _fail(operation, error, failures)
        except BaseException:
            operation.close()
            raise
        return step[1]

    async def arun(self, operation: Operation) -> Any:
        failures = list[Exception]()
        try:
            while (step := _step(operation, failures))[0] != "done":
                if step[0] == "wait":
                    await _readable(step[1])
                    continue
                try:
                    # One that is no coroutine may wait for a person.
                    result = await asyncio.to_thread(self._callback(*step))
                    _reply(operation, step[0], await result if inspect.isawaitable(result) else result)
                except Exception as error:
                    _fail(operation, error, failures)
        except BaseException:
            operation.close()
            raise
        return step[1]

    def _callback(self, kind: str, text: str) -> Callable[[], object]:
        approver, detector = self.approver, self.detector
        if kind == "approve" and approver:
            return lambda: approver(Ask(**json.loads(text)))
        if kind == "detect" and detector:
            return lambda: detector(text)
        raise Error(f"scabbard: the run has nothing to {kind} with")


def _step(operation: Operation, failures: list[Exception]) -> tuple[str, Any]:
    try:
        with translated:
            return operation.step()
    except Error as error:
        raise error from (failures[-1] if failures else None)


def _reply(operation: Operation, kind: str, result: object) -> None:
    if kind == "approve" and (isinstance(result, bool) or result in ("once", "run", "always", "stop")):
        operation.reply("once" if result is True else result if isinstance(result, str) else None, None)
    elif kind == "detect" and (result is None or isinstance(result, bool | str)):
        operation.reply("it was flagged" if result is True else unicode(result) if result else None, None)
    else:
        raise TypeError(f"{result!r} is no answer to give when asked to {kind}")


def _fail(operation: Operation, error: Exception, failures: list[Exception]) -> None:
    """An approver that fails has said no, and a detector that fails has passed nothing."""
    failures.append(error)
    operation.reply(None, f"it raised {type(error).__name__}")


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


def _finish(work: Awaitable[object]) -> object:
    """Awaits on a thread of its own, for this one may be an event loop's."""
    done: Future[object] = Future()

    async def whole() -> None:
        try:
            done.set_result(await work)
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=asyncio.run, args=[whole()], daemon=True).start()
    return done.result()
