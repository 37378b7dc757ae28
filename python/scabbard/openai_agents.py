"""Scabbard for the OpenAI Agents SDK: `agent = scabbard.openai_agents.protect(Agent(...))`."""

from collections.abc import Iterable
from typing import Any, TypeVar

from agents.sandbox import SandboxAgent
from agents.util._approvals import parse_function_tool_arguments

import scabbard
from agents import (
    Agent,
    AgentHookContext,
    AgentHooks,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunContextWrapper,
    Tool,
    ToolApprovalItem,
    TResponseInputItem,
)
from scabbard import Ask, Run
from scabbard._frameworks import Gate, ToolError, Unguarded
from scabbard._openai_tool import ToolGuard, asks

__all__ = ["Unguarded", "asked", "protect"]

_AgentT = TypeVar("_AgentT", bound=Agent[Any])


def protect(agent: _AgentT, run: Run | None = None, *, unguarded: Iterable[str] = ()) -> _AgentT:
    """Guards the agent in place, with those that it hands off to or uses as tools, and returns it.

    `run` defaults to `scabbard.current()` at each call. `unguarded` names what may act out of Scabbard's sight.
    """
    gate = Gate(run, unguarded)
    team = _team(agent)
    for member in team:
        gate.refuse_unseen(_unseen(member))
        if isinstance(member.hooks, _Hooks) and member.hooks.gate.given is not run:
            raise Unguarded(f"scabbard: {member.name} is bound to another run; give none, to use the current one")
    for member in team:
        _guard_agent(member, gate)
    return agent


def asked(interruption: ToolApprovalItem, run: Run | None = None) -> Ask | None:
    """Why this run paused the call, or None if it did not. The SDK's interruption has no room for that."""
    return asks.get(run or scabbard.current(), {}).get(interruption.call_id or "")


class _Hooks(AgentHooks[Any]):
    """Watches an agent's model calls, and passes every event on to the hooks that the agent had."""

    def __init__(self, gate: Gate, own: AgentHooks[Any] | None) -> None:
        self.gate = gate
        self.own = own or AgentHooks()

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        for member in _team(agent):
            if not isinstance(member.hooks, _Hooks) or any(map(_lacks_guard, member.tools)):
                raise Unguarded(f"scabbard: {member.name} was changed or added after protect(); call that again")
        if agent.mcp_servers and "get_mcp_tools" not in vars(agent):
            raise Unguarded(f"scabbard: {agent.name} was cloned after protect(); call that again")
        await self.gate.aadmit(_unseen(agent))
        self.gate.recall(str(item.get("call_id") or "") for item in input_items)
        await self.own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        for item in response.output:
            if item.type == "message":
                for part in item.content:
                    if part.type == "output_text":
                        part.text = self.gate.answer(part.text)
            elif item.type == "function_call" and parse_function_tool_arguments(item.arguments) is None:
                await _refuse_malformed(context, agent, item)
        await self.own.on_llm_end(context, agent, response)

    async def on_start(self, context: AgentHookContext[Any], agent: Agent[Any]) -> None:
        await self.own.on_start(context, agent)

    async def on_end(self, context: AgentHookContext[Any], agent: Agent[Any], output: Any) -> None:
        await self.own.on_end(context, agent, output)

    async def on_handoff(self, context: RunContextWrapper[Any], agent: Agent[Any], source: Agent[Any]) -> None:
        await self.own.on_handoff(context, agent, source)

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        await self.own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        await self.own.on_tool_end(context, agent, tool, result)


async def _refuse_malformed(context: RunContextWrapper[Any], agent: Agent[Any], item: Any) -> None:
    """The SDK would pause for arguments that it cannot parse, and have a person approve them."""
    if not item.arguments.strip():
        item.arguments = "{}"
        return
    for tool in agent.tools:
        if isinstance(tool, FunctionTool) and tool.name == item.name and isinstance(tool.on_invoke_tool, ToolGuard):
            verdict = await tool.on_invoke_tool.judge(item.call_id, item.arguments)
            if isinstance(verdict, ToolError):
                context.reject_tool(ToolApprovalItem(agent, item), rejection_message=verdict.text)
            return


def _guard_agent(agent: Agent[Any], gate: Gate) -> None:
    def guarded(tools: Iterable[Tool]) -> list[Tool]:
        return [
            ToolGuard(tool, gate).tool if isinstance(tool, FunctionTool) and _lacks_guard(tool) else tool
            for tool in tools
        ]

    async def get_mcp_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
        return guarded(await type(agent).get_mcp_tools(agent, run_context))

    agent.tools = guarded(agent.tools)
    agent.hooks = _Hooks(gate, agent.hooks.own if isinstance(agent.hooks, _Hooks) else agent.hooks)
    vars(agent)["get_mcp_tools"] = get_mcp_tools


def _lacks_guard(tool: Tool) -> bool:
    """An agent that serves as a tool needs none, for its own calls are judged."""
    return (
        isinstance(tool, FunctionTool)
        and tool._agent_instance is None
        and not isinstance(tool.on_invoke_tool, ToolGuard)
    )


def _team(first: Agent[Any]) -> list[Agent[Any]]:
    team = [first]
    for agent in team:
        others = [getattr(tool, "_agent_instance", None) for tool in agent.tools] + [*map(_target, agent.handoffs)]
        for other in others:
            if isinstance(other, Agent) and all(other is not known for known in team):
                team.append(other)
    return team


def _target(handoff: Agent[Any] | Handoff[Any, Any]) -> object:
    if not isinstance(handoff, Handoff):
        return handoff
    return handoff._agent_ref() if handoff._agent_ref else None


def _unseen(agent: Agent[Any]) -> list[str]:
    names = [tool.name for tool in agent.tools if not isinstance(tool, FunctionTool)]
    names += [way.tool_name for way in agent.handoffs if isinstance(way, Handoff) and _target(way) is None]
    # A stored prompt can bring hosted tools, and a sandbox agent gets tools as it starts.
    return names + ["prompt"] * (agent.prompt is not None) + [agent.name] * isinstance(agent, SandboxAgent)
