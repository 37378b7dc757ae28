"""Scabbard for Strands Agents: `Agent(..., hooks=[scabbard.strands.Hooks()])`."""

import uuid
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from strands import Agent
from strands.agent._agent_as_tool import _AgentAsTool
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AfterToolsEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeNodeCallEvent,
    BeforeToolCallEvent,
    HookProvider,
    HookRegistry,
)
from strands.multiagent.graph import Graph
from strands.multiagent.swarm import Swarm
from strands.tools.structured_output.structured_output_tool import StructuredOutputTool
from strands.types.tools import AgentTool, ToolResult

import scabbard
from scabbard import Ask, Call, Run
from scabbard._blocks import Blocks, as_text
from scabbard._frameworks import Answer, Gate, Request, ToolError, Unguarded, afail, afinish

__all__ = ["Hooks", "Unguarded"]

_FIRST, _LAST = float("-inf"), float("inf")
_CONVERSATION = "scabbard_conversation"
# These build agents as they run, which get none of their parent's hooks.
_SPAWNERS = tuple(f"strands.vended_tools.{name}." for name in ("subagent", "swarm", "graph"))

_gates: WeakKeyDictionary[HookRegistry, Gate] = WeakKeyDictionary()
_swarmed: WeakSet[Agent] = WeakSet()
_offered: ContextVar[tuple[AgentTool | None, str]] = ContextVar("scabbard_strands_offered")


@dataclass
class _Turn:
    """What is kept about an agent between its hooks."""

    # A list for each id, as a model can give two calls the same one.
    calls: dict[tuple[str, str], list[Call]] = field(default_factory=dict)
    halted: scabbard.Halted | None = None


class Hooks(HookProvider):
    """Judges the tool calls of an agent and of those that are its tools, or of every member of a swarm or graph.

    `run` defaults to `scabbard.current()` at each call. `unguarded` names what may act out of Scabbard's sight.
    """

    def __init__(self, run: Run | None = None, *, unguarded: Iterable[str] = ()) -> None:
        self._gate = Gate(run, unguarded)
        self._turns: WeakKeyDictionary[Agent, _Turn] = WeakKeyDictionary()

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        if registry in _gates:
            if _gates[registry].given is not self._gate.given:
                # What it reads would label the other run, and reach this one with no label.
                raise Unguarded("scabbard: the agent is bound to another run; give none, to use the current one")
            return
        _gates[registry] = self._gate
        registry.add_callback(BeforeNodeCallEvent, self._before_node)
        registry.add_callback(BeforeInvocationEvent, self._before_invocation, order=_FIRST)
        registry.add_callback(BeforeModelCallEvent, self._before_model, order=_LAST)
        registry.add_callback(AfterModelCallEvent, self._after_model, order=_FIRST)
        # Next to the tool on both sides: other hooks change a call before it is judged, and see only checked results.
        registry.add_callback(BeforeToolCallEvent, _note_offer, order=_FIRST)
        registry.add_callback(BeforeToolCallEvent, self._before_tool, order=_LAST)
        registry.add_callback(AfterToolCallEvent, self._after_tool, order=_FIRST)
        registry.add_callback(AfterToolsEvent, self._after_tools, order=_LAST)
        registry.add_callback(AfterInvocationEvent, self._after_invocation, order=_LAST)

    async def _before_node(self, event: BeforeNodeCallEvent) -> None:
        for name, node in getattr(event.source, "nodes", {}).items():
            await self._adopt(name, node.executor)
            if isinstance(event.source, Swarm):
                _swarmed.add(node.executor)

    async def _adopt(self, name: str, member: object) -> None:
        if isinstance(member, Agent | Swarm | Graph):
            self.register_hooks(member.hooks)
        else:
            await self._gate.aadmit([name])

    def _before_invocation(self, event: BeforeInvocationEvent) -> None:
        # The agent's own session id would outlast its messages, and carry labels into unrelated runs.
        if not event.agent.messages:
            event.agent.state.delete(_CONVERSATION)
        self._converse(event.agent)

    def _converse(self, agent: Agent) -> None:
        if agent.state.get(_CONVERSATION) is None:
            agent.state.set(_CONVERSATION, uuid.uuid4().hex)
        self._gate.run.converse(f"strands/{agent.state.get(_CONVERSATION)}")
        blocks = (block for message in agent.messages for block in message["content"])
        self._gate.recall(block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block)

    async def _before_model(self, event: BeforeModelCallEvent) -> None:
        self._converse(event.agent)
        await self._gate.aadmit(_unseen(event.agent))

    def _after_model(self, event: AfterModelCallEvent) -> None:
        if event.stop_response is None:
            return
        for block in event.stop_response.message["content"]:
            if block.get("text"):
                block["text"] = self._gate.answer(block["text"])
            for cited in block.get("citationsContent", {}).get("content", []):
                cited["text"] = self._gate.answer(cited.get("text", ""))

    async def _before_tool(self, event: BeforeToolCallEvent) -> None:
        if event.cancel_tool or (tool := _chosen(event)) is None:
            return
        self._converse(event.agent)
        if isinstance(tool, _AgentAsTool):
            await self._adopt(tool.tool_name, tool.agent)
        if type(tool) is StructuredOutputTool:
            event.tool_use = {**event.tool_use, "input": self._gate.answer_in(event.tool_use["input"])}
        if _has_no_effect(tool, event.agent):
            return
        call_id = event.tool_use["toolUseId"]
        schema = tool.tool_spec["inputSchema"]
        request = Request(tool.tool_name, event.tool_use["input"], _function(tool), schema.get("json", schema))
        asks = _asks(event.agent, call_id)
        answered = asks[-1] if asks and asks[-1].response is not None else None
        answer = answered and Answer(answered.response is True, answered.reason["scabbard"]["key"])
        verdict = await self._gate.abegin(request, answer)
        if isinstance(verdict, Call):
            self._turn(event.agent).calls.setdefault((call_id, tool.tool_name), []).append(verdict)
            return
        event.cancel_tool = verdict.text if isinstance(verdict, ToolError) else "scabbard: not approved"
        if isinstance(verdict, Ask):
            # A name that has no answer yet, so this always raises.
            name = f"scabbard-{sum(ask.response is not None for ask in asks) + 1}"
            event.interrupt(name, {"scabbard": verdict.as_dict(), "call": call_id, "text": str(verdict)})

    async def _after_tool(self, event: AfterToolCallEvent) -> None:
        tool, result = event.selected_tool, event.result
        if tool is None or _has_no_effect(tool, event.agent):
            return
        # Strands answers an exception from this hook by going on, so the safe result is put in place first.
        event.result = _error(result, ToolError("scabbard: the result is withheld, for it could not be checked"))
        turn = self._turn(event.agent)
        if calls := turn.calls.get((event.tool_use["toolUseId"], tool.tool_name)):
            try:
                event.result = await self._check(calls.pop(), tool, result)
            except scabbard.Halted as halted:
                turn.halted = halted

    async def _check(self, call: Call, tool: AgentTool, result: ToolResult) -> ToolResult:
        blocks = Blocks(result["content"], lambda text: {"text": text})
        if blocks.media:
            await self._gate.run.aread("", f"media from {tool.tool_name}")
        failed = result["status"] != "success"
        checked = await (afail(call, as_text(blocks.value)) if failed else afinish(call, blocks.value))
        if isinstance(checked, ToolError):
            return _error(result, checked)
        if checked is blocks.value:
            return result
        return {"toolUseId": result["toolUseId"], "status": "success", "content": blocks.rebuilt(checked)}

    def _after_tools(self, event: AfterToolsEvent) -> None:
        if halted := self._turn(event.agent).halted:
            raise halted

    def _after_invocation(self, event: AfterInvocationEvent) -> None:
        for calls in self._turns.pop(event.agent, _Turn()).calls.values():
            for call in calls:
                call.cancel()

    def _turn(self, agent: Agent) -> _Turn:
        return self._turns.setdefault(agent, _Turn())


def _note_offer(event: BeforeToolCallEvent) -> None:
    _offered.set((event.selected_tool, event.tool_use["name"]))


def _chosen(event: BeforeToolCallEvent) -> AgentTool | None:
    """The tool that will run. Strands looks it up anew if a hook has only renamed the call."""
    tool, name = _offered.get()
    renamed = event.tool_use["name"]
    if event.selected_tool is not tool or renamed == name:
        return event.selected_tool
    registry = event.agent.tool_registry
    return registry.dynamic_tools.get(renamed) or registry.registry.get(renamed)


def _has_no_effect(tool: AgentTool, agent: Agent) -> bool:
    """Whether it only shapes the answer, or moves control to an agent whose own calls are judged."""
    if isinstance(tool, _AgentAsTool):
        return isinstance(tool.agent, Agent)
    return type(tool) is StructuredOutputTool or (_module(tool) == Swarm.__module__ and agent in _swarmed)


def _asks(agent: Agent, call_id: str) -> list[Any]:
    """Scabbard's interrupts of this call. They are read before judging, as a no holds even if nothing asks by now."""
    interrupts = agent._interrupt_state.interrupts.values()
    ours = (ask for ask in interrupts if ask.name.startswith("scabbard-") and ask.id.startswith("v1:before_tool_call:"))
    return [ask for ask in ours if ask.reason["call"] == call_id]


def _unseen(agent: Agent) -> list[str]:
    tools = {**agent.tool_registry.registry, **agent.tool_registry.dynamic_tools}
    names = [name for name, tool in tools.items() if _module(tool).startswith(_SPAWNERS)]
    config = agent.model.get_config()
    if isinstance(config, dict):
        names += [key for key, value in config.items() if key.endswith("_tools") and isinstance(value, list) and value]
        names += [
            key for key in ("tools", "mcp_servers", "web_search_options") if (config.get("params") or {}).get(key)
        ]
    return names


def _function(tool: AgentTool) -> Any:
    return getattr(tool, "_tool_func", None)


def _module(tool: AgentTool) -> str:
    return str(getattr(_function(tool), "__module__", type(tool).__module__))


def _error(result: ToolResult, error: ToolError) -> ToolResult:
    return {"toolUseId": result["toolUseId"], "status": "error", "content": [{"text": error.text}]}
