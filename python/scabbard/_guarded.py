"""Wraps a function so that each of its calls is decided, and each result labelled."""

import functools
import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from . import _native
from ._call import Call
from ._declarations import ATTRIBUTE
from ._errors import BadArguments, Error, Halted, Refused
from ._values import of_arguments

if TYPE_CHECKING:
    from ._run import Run

GUARD = "__scabbard_guard__"
# The guard whose next call a framework's integration has had decided already, that call, and its arguments as JSON.
foreseen: ContextVar[list[tuple["Guard", Call, str]] | None] = ContextVar("foreseen", default=None)


class Guard:
    def __init__(self, run: "Run", function: Callable[..., Any], name: str, tool: _native.Tool) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Error(f"scabbard: {name} yields, so it would go on after its call\n  hint: have it return a list")
        self.run, self.function, self.name, self.tool = run, function, name, tool
        self.signature = inspect.signature(function)
        kinds = {it.kind: it.name for it in self.signature.parameters.values()}
        self.others = kinds.get(inspect.Parameter.VAR_KEYWORD)

    def wrap(self, entry: str | None) -> Callable[..., Any]:
        @functools.wraps(self.function)
        def guarded(*positional: Any, **named: Any) -> Any:
            if self.is_foreseen(positional, named):
                return self.function(*positional, **named)
            run, arguments = self.run._acting(), self.arguments(positional, named)
            call = run._called(run._driver.run(run._native.begin(self.tool, *arguments, False, None)), self.name)
            try:
                self.check_unchanged(call, arguments, self.arguments(positional, named))
                result = self.function(*positional, **named)
            except (BadArguments, Halted, Refused):
                call._abandon()
                raise
            except Exception as error:
                raise call.fail(error) from error
            except BaseException:
                call._abandon()
                raise
            # A plain function may hand on a coroutine, whose work is still to come.
            return self.finish(call, result) if inspect.isawaitable(result) else call.finish(result)

        @functools.wraps(self.function)
        async def guarded_async(*positional: Any, **named: Any) -> Any:
            if self.is_foreseen(positional, named):
                return await self.function(*positional, **named)
            run, arguments = self.run._acting(), self.arguments(positional, named)
            call = run._called(await run._driver.arun(run._native.begin(self.tool, *arguments, False, None)), self.name)

            async def work() -> Any:
                self.check_unchanged(call, arguments, self.arguments(positional, named))
                return await self.function(*positional, **named)

            return await self.finish(call, work())

        is_async = any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))
        wrapper = guarded_async if is_async else guarded
        wrapper.__dict__.update({GUARD: self, ATTRIBUTE: entry})
        wrapper.__name__ = self.name
        return wrapper

    async def finish(self, call: Call, work: Any) -> Any:
        try:
            result = await work
        except (BadArguments, Halted, Refused):
            call._abandon()
            raise
        except Exception as error:
            raise await call.afail(error) from error
        except BaseException:
            call._abandon()
            raise
        return await call.afinish(result)

    def arguments(self, positional: tuple[Any, ...], named: dict[str, Any]) -> tuple[str, bool]:
        try:
            return of_arguments(self.given(positional, named))
        except TypeError as error:
            return str(error), True

    def given(self, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        """A default is the author's choice, and the object of a method is no argument."""
        given = dict(self.signature.bind(*positional, **named).arguments)
        if positional and next(iter(given)) in ("self", "cls"):
            del given[next(iter(given))]
        others = given.pop(self.others, {}) if self.others else {}
        if others.keys() & given:
            raise TypeError("a name is given twice")
        return given | others

    def check_unchanged(self, call: Call, judged: tuple[str, bool], now: tuple[str, bool]) -> None:
        """Another thread or task may have changed a list while a person looked at it."""
        if judged != now:
            call.cancel()
            raise BadArguments(f"scabbard: the arguments of {self.name} changed while they were judged")

    def is_foreseen(self, positional: tuple[Any, ...], named: dict[str, Any]) -> bool:
        """A framework may add defaults, and a context of its own. Any other change has the call judged again."""
        waiting = foreseen.get()
        if not waiting or waiting[0][0] is not self or not waiting[0][1]._is_open:
            return False
        judged = json.loads(waiting.pop()[2])
        for name, value in self.given(positional, named).items():
            (text, is_bad), parameter = of_arguments({name: value}), self.signature.parameters.get(name)
            if name in judged:
                if is_bad or json.loads(text)[name] != judged[name]:
                    return False
            elif not is_bad and not (parameter and of_arguments({name: parameter.default})[0] == text):
                return False
        return True
