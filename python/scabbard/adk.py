"""Scabbard for Google's Agent Development Kit: `App(..., plugins=[scabbard.adk.Plugin()])`."""

import json
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from google.adk.agents import BaseAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.llm.task._finish_task_tool import FinishTaskTool
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.exit_loop_tool import exit_loop
from google.adk.tools.set_model_response_tool import SetModelResponseTool
from google.adk.tools.tool_context import ToolContext
from google.adk.tools.transfer_to_agent_tool import transfer_to_agent
from google.genai import types

from scabbard import Ask, Call, Run
from scabbard._frameworks import Answer, Gate, Request, ToolError, Unguarded, afail, afinish, unasked

__all__ = ["Plugin", "Unguarded"]

_CONFIRMATION = "adk_request_confirmation"
# By name, for importing them needs optional packages.
_FOREIGN_AGENTS = {"RemoteA2aAgent", "ManagedAgent", "LangGraphAgent", "AntigravityAgent"}


class Plugin(BasePlugin):
    """Judges every tool call of an app and its sub-agents. It must be the first plugin.

    `run` defaults to `scabbard.current()` at each call. `unguarded` names what may act out of Scabbard's sight.
    """

    def __init__(self, run: Run | None = None, *, unguarded: Iterable[str] = ()) -> None:
        super().__init__(name="scabbard")
        self._gate = Gate(run, unguarded)
        self._calls: WeakKeyDictionary[ToolContext, Call] = WeakKeyDictionary()

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if invocation_context.plugin_manager.plugins[0] is not self:
            raise Unguarded("scabbard: put its plugin first, for an earlier one can keep a tool's result from it")
        session = invocation_context.session
        self._gate.run.converse(json.dumps(["adk", session.app_name, session.user_id, session.id]))

    async def before_agent_callback(self, *, agent: BaseAgent, callback_context: CallbackContext) -> None:
        if _FOREIGN_AGENTS & {kind.__name__ for kind in type(agent).__mro__}:
            await self._gate.aadmit([agent.name])
        if getattr(agent, "code_executor", None) is not None:
            await self._gate.aadmit(["code_execution"])

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        unseen = [name for tool in llm_request.config.tools or [] for name in _hosted(tool)]
        tools = llm_request.tools_dict.values()
        unseen += [tool.name for tool in tools if isinstance(tool, AgentTool) and not tool.include_plugins]
        await self._gate.aadmit(unseen)

    async def after_model_callback(self, *, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        if llm_response.partial or llm_response.content is None:
            return
        # In place, for returning a response would skip the callbacks after this one.
        for part in llm_response.content.parts or []:
            if part.text and not part.thought:
                part.text = self._gate.answer(part.text)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        if type(tool) in (SetModelResponseTool, FinishTaskTool):
            answer = self._gate.answer_in(tool_args)
            tool_args.clear()
            tool_args.update(answer)
            return None
        if _has_no_effect(tool):
            return None
        request = Request(tool.name, tool_args, getattr(tool, "func", None), _schema(tool))
        verdict = await self._gate.abegin(request, _answer(tool_context))
        if isinstance(verdict, Call):
            self._calls[tool_context] = verdict
            return None
        return {"error": (_pause(verdict, tool_context) if isinstance(verdict, Ask) else verdict).text}

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: Any
    ) -> Any:
        call = self._calls.pop(tool_context, None)
        if call is None:
            return None
        if _waits_for_confirmation(tool, tool_context):
            call.cancel()
            return None
        if _holds_media(result):
            await self._gate.run.aread("", f"media from {tool.name}")
        failure = _failure(result)
        checked = await (afinish(call, result) if failure is None else afail(call, failure))
        if isinstance(checked, ToolError):
            return {"error": checked.text}
        return None if checked is result else checked

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> dict[str, Any] | None:
        call = self._calls.pop(tool_context, None)
        return None if call is None else {"error": (await afail(call, error)).text}


def _has_no_effect(tool: BaseTool) -> bool:
    """Whether it only moves control among agents whose own calls come here, or is ADK's stand-in for no tool."""
    if isinstance(tool, AgentTool):
        return tool.include_plugins and type(tool).__module__.startswith("google.adk.")
    steers = getattr(tool, "func", None) in (transfer_to_agent, exit_loop)
    return steers or type(tool) is BaseTool


def _hosted(tool: object) -> list[str]:
    if not isinstance(tool, types.Tool):
        return [getattr(tool, "__name__", type(tool).__name__)]
    return [kind for kind, setting in tool if setting is not None and kind != "function_declarations"]


def _schema(tool: BaseTool) -> dict[str, Any] | None:
    declaration = tool._get_declaration()
    if declaration is None:
        return None
    if declaration.parameters is not None:
        return declaration.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return declaration.parameters_json_schema


def _pause(ask: Ask, context: ToolContext) -> ToolError:
    if context.get_invocation_context()._parent_invocation_id is not None:
        return unasked(ask, "ADK cannot pause an agent that runs as a tool")
    if context.tool_confirmation is not None:
        return unasked(ask, "ADK confirms a call only once, so make the call again")
    context.request_confirmation(hint=str(ask), payload={"scabbard": ask.as_dict()})
    context.actions.skip_summarization = True
    return ToolError(f"scabbard: {ask.tool} waits for the user's approval")


def _answer(context: ToolContext) -> Answer | None:
    """The answer to Scabbard's own ask. A yes to a question of the tool's is none."""
    if context.tool_confirmation is None:
        return None
    for event in reversed(context.session.events):
        for request in event.get_function_calls():
            asked = request.args or {}
            if request.name != _CONFIRMATION or asked["originalFunctionCall"].get("id") != context.function_call_id:
                continue
            match asked["toolConfirmation"].get("payload"):
                case {"scabbard": {"key": str(key)}}:
                    return Answer(context.tool_confirmation.confirmed, key)
            return None
    return None


def _waits_for_confirmation(tool: BaseTool, context: ToolContext) -> bool:
    """Whether ADK held the tool back for `require_confirmation`, so that the result is ADK's own words."""
    requested = context.actions.requested_tool_confirmations.get(context.function_call_id or "")
    return requested is not None and requested.hint.startswith(f"Please approve or reject the tool call {tool.name}()")


def _holds_media(result: object, depth: int = 2) -> bool:
    """ADK finds media no deeper than this."""
    if isinstance(result, dict | list | tuple):
        items = result.values() if isinstance(result, dict) else result
        return depth > 0 and any(_holds_media(item, depth - 1) for item in items)
    return isinstance(result, types.Part) and result.text is None


def _failure(result: object) -> str | None:
    """The text of a result that reports an error, in ADK's form or in MCP's."""
    match result:
        case {"error": str(text), **rest} if not rest:
            return text
        case {"isError": True} | {"is_error": True}:
            return json.dumps(result, ensure_ascii=False, default=str)
    return None
