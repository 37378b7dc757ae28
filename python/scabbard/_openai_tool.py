"""Guards one function tool of the OpenAI Agents SDK."""

import copy
import dataclasses
import json
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, parse_function_tool_arguments

import scabbard
from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from scabbard import Ask, Call, Run
from scabbard._blocks import as_text
from scabbard._frameworks import Answer, Gate, Request, ToolError, Unguarded, afail, afinish, unasked


@dataclasses.dataclass
class _Passage:
    """One call on its way through the SDK's approval, input guardrails, tool and output guardrails."""

    # None while the call waits for an approval that the tool itself requires.
    verdict: Call | Ask | ToolError | None
    started: bool = False
    failed: bool = False


asks: WeakKeyDictionary[Run, dict[str, Ask]] = WeakKeyDictionary()
_passages: ContextVar[Mapping[tuple["ToolGuard", Run, str], _Passage]] = ContextVar("scabbard_openai_passages")


class ToolGuard:
    """Stands around one function tool. The SDK can pause only before its guardrails, so judging begins there."""

    def __init__(self, tool: FunctionTool, gate: Gate) -> None:
        self._gate = gate
        self._original = tool
        self._inner = set_function_tool_failure_error_function(copy.copy(tool), self._describe_failure)
        self.tool = copy.copy(tool)
        self.tool.needs_approval = self._needs_approval
        self.tool.tool_input_guardrails = [
            *(tool.tool_input_guardrails or []),
            ToolInputGuardrail(self._before, "scabbard"),
        ]
        self.tool.tool_output_guardrails = [ToolOutputGuardrail(self._after, "scabbard")]
        self.tool.on_invoke_tool = self

    async def judge(self, call_id: str, arguments: Any, answer: Answer | None = None) -> Call | Ask | ToolError:
        self._gate.recall([call_id])
        function = getattr(self._original, "__wrapped__", None)
        request = Request(self.tool.qualified_name, arguments, function, self.tool.params_json_schema)
        return await self._gate.abegin(request, answer)

    async def _needs_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        own = await evaluate_function_tool_approval(self._original, context, json.dumps(arguments), call_id)
        verdict = await self.judge(call_id, arguments) if own.outcome == "invoke" else None
        self._enter(call_id, verdict)
        if isinstance(verdict, Ask):
            asks.setdefault(self._gate.run, {})[call_id] = verdict
        return verdict is None or isinstance(verdict, Ask)

    async def _before(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context = data.context
        passage = self._passage(context)
        approved = context.is_tool_approved(context.qualified_tool_name, context.tool_call_id) is True
        if passage is None or passage.started or (approved and not isinstance(passage.verdict, Call | ToolError)):
            parsed = parse_function_tool_arguments(context.tool_arguments or "{}")
            arguments = context.tool_arguments if parsed is None else parsed
            verdict = await self.judge(context.tool_call_id, arguments, self._answer(context) if approved else None)
            if isinstance(verdict, Ask):
                verdict = unasked(verdict, "an earlier approval does not cover it, and the SDK will not pause again")
            passage = self._enter(context.tool_call_id, verdict)
        if isinstance(passage.verdict, ToolError):
            return ToolGuardrailFunctionOutput.reject_content(passage.verdict.text)
        # What still waits gets here only if the SDK is set to run guardrails ahead of its pause.
        return ToolGuardrailFunctionOutput.allow()

    def _answer(self, context: ToolContext[Any]) -> Answer | None:
        """A yes to this very call. One to all calls of the tool was given without seeing this one."""
        if ask := asks.get(self._gate.run, {}).pop(context.tool_call_id, None):
            return Answer(True, ask.key)
        standing = context.is_tool_approved(context.qualified_tool_name, f"not {context.tool_call_id}")
        return None if standing else Answer(True, None)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        passage = self._passage(context)
        # An agent that is resumed, or a caller of `on_invoke_tool`, could get here without the guardrail.
        if passage is None or passage.started or not isinstance(passage.verdict, Call):
            raise Unguarded(f"scabbard: {self.tool.name} was called without being judged")
        passage.started = True
        try:
            return await self._inner.on_invoke_tool(context, arguments)
        except scabbard.Halted:
            raise
        except Exception as error:
            raise await passage.verdict.afail(error) from error
        except BaseException:
            # After a timeout or a cancellation the SDK still brings its own text to the output guardrail.
            passage.failed = True
            raise

    async def _describe_failure(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        """Leaves the words to the tool's own setting, and notes that they are an error's."""
        if isinstance(error, scabbard.Halted):
            return None
        if isinstance(context, ToolContext) and (passage := self._passage(context)):
            passage.failed = True
        describe = maybe_invoke_function_tool_failure_error_function
        return await describe(function_tool=self._original, context=context, error=error)

    async def _after(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        passage = self._passage(data.context)
        if passage is None or not isinstance(call := passage.verdict, Call):
            raise Unguarded(f"scabbard: {self.tool.name} was called without being judged")
        if _holds_media(data.output):
            await self._gate.run.aread("", f"media from {self.tool.name}")
        checked = await (afail(call, as_text(data.output)) if passage.failed else afinish(call, data.output))
        checked = checked.text if isinstance(checked, ToolError) else checked
        # The SDK stops at the first guardrail that changes a result, so the tool's own are run from here.
        for guardrail in self._original.tool_output_guardrails or []:
            outcome = await guardrail.run(dataclasses.replace(data, output=checked))
            if outcome.behavior["type"] != "allow":
                return outcome
        if checked is data.output:
            return ToolGuardrailFunctionOutput.allow()
        return ToolGuardrailFunctionOutput.reject_content(as_text(checked))

    def _enter(self, call_id: str, verdict: Call | Ask | ToolError | None) -> _Passage:
        passage = _Passage(verdict)
        _passages.set({**_passages.get({}), (self, self._gate.run, call_id): passage})
        return passage

    def _passage(self, context: ToolContext[Any]) -> _Passage | None:
        return _passages.get({}).get((self, self._gate.run, context.tool_call_id))


def _holds_media(output: object) -> bool:
    items = output if isinstance(output, list | tuple) else [output]
    kinds = (item.get("type") if isinstance(item, dict) else getattr(item, "type", None) for item in items)
    return any(kind in ("image", "file") for kind in kinds)
