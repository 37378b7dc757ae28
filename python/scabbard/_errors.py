"""The errors. The text of each is fit for the model."""

import json
from types import TracebackType

from . import _native
from ._data import Ask


class Error(Exception):
    """Scabbard did not do what it was asked to. The text has the cause and the fix."""


class Refused(Error):
    """The rules, or a person, stopped an effect."""

    def __init__(
        self,
        text: str,
        resource: str = "",
        rule: str = "",
        reason: str = "",
        remedy: str | None = None,
        event: str | None = None,
    ) -> None:
        super().__init__(text)
        self.resource, self.rule, self.reason, self.remedy, self.event = resource, rule, reason, remedy, event


class Paused(Error):
    """The call needs a person. Begin it again with their answer and `ask.key`."""

    def __init__(self, text: str, ask: Ask) -> None:
        super().__init__(text, ask)
        self.ask = ask

    def __str__(self) -> str:
        return str(self.args[0])


class BadArguments(Error):
    """The arguments cannot be judged, so the tool was not called."""


class BadResult(Error):
    """The guardrails cannot read the result, so it is not passed on."""


class ToolFailed(Error):
    """The tool raised the exception that is this one's `__cause__`. Only this one's text has been checked."""


class Withheld(Error):
    """A guardrail holds the text back."""


class Halted(Error):
    """A guardrail has ended the run."""


class ModelError(Error):
    """The model or the detector is down or talks nonsense, so the text is not passed on."""


class Question(Error):
    """An agent needs the answer to `question`, and nobody gave one."""

    def __init__(self, text: str, question: str = "") -> None:
        super().__init__(text)
        self.question = question


class Declined(Error):
    """The review did not let an agent go ahead."""


class BadProgram(Error):
    """A written program was turned down, and none of it ran."""


class Unfinished(Error):
    """An agent's program or tool failed, or it came to a limit. It may have had effects."""


KINDS = {"arguments": BadArguments, "result": BadResult, "withheld": Withheld, "halted": Halted, "model": ModelError}
KINDS |= {"declined": Declined, "program": BadProgram, "unfinished": Unfinished}


class Translated:
    """Within this, the native module's failures become the errors above."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, _native.Failure):
            kind, text, more = error.args
            if kind == "refused":
                raise Refused(**json.loads(more)) from None
            if kind == "question":
                raise Question(text, json.loads(more)) from None
            raise Paused(text, Ask(**json.loads(more))) if kind == "paused" else KINDS.get(kind, Error)(text) from None


translated = Translated()
