"""Scabbard as an approver of tool calls in Inspect. Each sample is one run."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

from inspect_ai.approval import Approval, Approver, approver
from inspect_ai.model import ChatMessage, ChatMessageTool
from inspect_ai.solver import TaskState
from inspect_ai.tool import ToolCall, ToolCallView
from inspect_ai.util import store

import scabbard


class _Sample:
    """An approver is shown no results, so they are taken from the history that comes with the next call."""

    def __init__(self, history: Sequence[ChatMessage], options: dict[str, Any]) -> None:
        # Inspect also puts tools' images and other agents' words in the user's messages.
        task = "\n".join(it.text for it in history if it.role == "user" and it.source == "input")
        self.run = scabbard.Run(task or None, **options)
        self.open: dict[str, scabbard.Call] = {}
        self.escalated: dict[str, tuple[ToolCall, str]] = {}
        self.seen: set[str | None] = set()

    async def decide(self, call: ToolCall) -> Approval:
        try:
            self.open[call.id] = await self.run.abegin(call.function, call.arguments)
        except scabbard.Paused as paused:
            self.escalated[call.id] = call, paused.ask.key
            return Approval(decision="escalate", explanation=str(paused.ask))
        except scabbard.Error as error:
            return Approval(decision="reject", explanation=str(error))
        return Approval(decision="approve")

    async def catch_up(self, history: Sequence[ChatMessage]) -> None:
        for message in history:
            if isinstance(message, ChatMessageTool) and message.id not in self.seen:
                self.seen.add(message.id)
                await self.take(message)

    async def take(self, result: ChatMessageTool) -> None:
        id, is_rejected = result.tool_call_id or "", result.error is not None and result.error.type == "approval"
        if id in self.escalated:
            asked, key = self.escalated.pop(id)
            with contextlib.suppress(scabbard.Refused, scabbard.Paused):
                self.open[id] = await self.run.abegin(asked.function, asked.arguments, answer=not is_rejected, key=key)
        call = self.open.pop(id, None)
        if is_rejected:
            return call.cancel() if call else None
        is_text = isinstance(result.content, str) or all(part.type == "text" for part in result.content)
        if not (call and is_text):
            await self.run.aread("", f"the tool {result.function}")
        if call:
            await (call.afail(result.error.message) if result.error else call.afinish(result.text))


_samples: dict[int, _Sample] = {}


@approver(name="scabbard")
def scabbard_approver(**options: Any) -> Approver:
    """`options` are those of `scabbard.Run`. What the rules ask about goes to the next approver, if there is one."""

    async def approve(message: str, call: ToolCall, view: ToolCallView, history: list[ChatMessage]) -> Approval:
        own = store()
        if id(own) not in _samples:
            _samples[id(own)] = _Sample(history, options)
            weakref.finalize(own, _end, id(own))
        sample = _samples[id(own)]
        try:
            await sample.catch_up(history)
        except scabbard.Error as error:
            # The model has read a result that a guardrail would have held back.
            return Approval(decision="terminate", explanation=str(error))
        return await sample.decide(call)

    return approve


async def close(state: TaskState) -> None:
    """For a task's `cleanup`. It records the last results, and ends the sample's run at once."""
    try:
        if sample := _samples.get(id(state.store)):
            await sample.catch_up(state.messages)
    finally:
        _end(id(state.store))


def _end(key: int) -> None:
    if sample := _samples.pop(key, None):
        sample.run.close()
