"""Scabbard for LangChain and LangGraph: `create_agent(..., middleware=[scabbard.langchain.Middleware()])`."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt, interrupt
from pydantic import TypeAdapter

import scabbard
from scabbard import Ask, Call, Run
from scabbard._blocks import Blocks, as_text
from scabbard._frameworks import Answer, Gate, Request, ToolError, Unguarded, afail, afinish, fail, finish, unasked

__all__ = ["Middleware", "Unguarded", "answer"]

_Result = ToolMessage | Command[Any]


class Middleware(AgentMiddleware[Any, Any, Any]):
    """Judges an agent's tool calls. Put it last, so that it sees the arguments that the tool gets.

    `run` defaults to `scabbard.current()` at each call. `unguarded` names the hosted tools that may act unchecked.
    """

    def __init__(self, run: Run | None = None, *, unguarded: Iterable[str] = ()) -> None:
        super().__init__()
        self._gate = Gate(run, unguarded)

    @property
    def name(self) -> str:
        return "scabbard"

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any) -> ToolNode:
        """A guarded `ToolNode`, for a graph of your own."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        self._converse(request.runtime, request.state)
        self._gate.admit(_hosted(request))
        return self._answer(handler(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        self._converse(request.runtime, request.state)
        await self._gate.aadmit(_hosted(request))
        return self._answer(await handler(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]) -> _Result:
        wanted = self._prepare(request)
        call = self._gate.begin(wanted, _replay(request)) if isinstance(wanted, Request) else wanted
        if not isinstance(call, Call):
            return _stop(request, call)
        try:
            result = handler(request)
        except ParentCommand as handoff:
            self._check(call, request, handoff.args[0])
            raise
        except (GraphBubbleUp, scabbard.Halted):
            call.cancel()
            raise
        except Exception as error:
            return _stop(request, fail(call, error))
        return self._check(call, request, result)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        wanted = self._prepare(request)
        call = await self._gate.abegin(wanted, _replay(request)) if isinstance(wanted, Request) else wanted
        if not isinstance(call, Call):
            return _stop(request, call)
        try:
            result = await handler(request)
        except ParentCommand as handoff:
            await self._acheck(call, request, handoff.args[0])
            raise
        except (GraphBubbleUp, scabbard.Halted):
            call.cancel()
            raise
        except Exception as error:
            return _stop(request, await afail(call, error))
        return await self._acheck(call, request, result)

    def _answer(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        for holder, key in _texts(response):
            holder[key] = self._gate.answer(holder[key])
        if response.structured_response is not None:
            shape = TypeAdapter(type(response.structured_response))
            data = shape.dump_python(response.structured_response, mode="json", by_alias=True)
            if (checked := self._gate.answer_in(data)) != data:
                response.structured_response = shape.validate_python(checked)
        return response

    def _converse(self, runtime: Any, state: object) -> None:
        if (thread := getattr(runtime.execution_info, "thread_id", None)) is not None:
            self._gate.run.converse(f"langgraph/{thread}")
        else:
            self._gate.recall(call["id"] for reply in _replies(state) for call in reply.tool_calls)

    def _prepare(self, request: ToolCallRequest) -> Request | ToolError:
        self._converse(request.runtime, request.state)
        tool = request.tool
        if tool is None:
            # A middleware further in could still find a tool of that name, and run it unjudged.
            known = ", ".join(tool.name for tool in request.runtime.tools)
            return ToolError(f"scabbard: there is no such tool\n  use one of: {known}")
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        schema = convert_to_openai_tool(tool)["function"].get("parameters")
        return Request(tool.name, request.tool_call["args"], function, schema)

    def _check(self, call: Call, request: ToolCallRequest, result: _Result) -> _Result:
        output = _Output(request, result)
        if output.blocks.media:
            self._gate.run.read("", f"media from {request.tool_call['name']}")
        value = output.blocks.value
        return output.put(fail(call, as_text(value)) if output.failed else finish(call, value))

    async def _acheck(self, call: Call, request: ToolCallRequest, result: _Result) -> _Result:
        output = _Output(request, result)
        if output.blocks.media:
            await self._gate.run.aread("", f"media from {request.tool_call['name']}")
        value = output.blocks.value
        return output.put(await (afail(call, as_text(value)) if output.failed else afinish(call, value)))


def answer(asked: Interrupt, approved: bool) -> dict[str, Any]:
    """What to pass as `Command(resume=...)` for an interrupt of Scabbard's. Join several with `|`."""
    key, call = asked.value["scabbard"]["key"], asked.value["call"]
    return {asked.id: {"scabbard": key, "call": call, "approved": approved}}


class _Output:
    """The message with which a tool answers its call, wherever in the result that is."""

    def __init__(self, request: ToolCallRequest, result: _Result) -> None:
        self._result = result
        self._messages = list(_fields_of_messages(result, request.tool_call["id"]))
        contents = [message["content"] for message in self._messages]
        blocks = [block for content in contents for block in (content if isinstance(content, list) else [content])]
        self.blocks = Blocks(blocks, lambda text: {"type": "text", "text": text})
        self.failed = any(message.get("status") == "error" for message in self._messages)

    def put(self, checked: Any) -> _Result:
        for message in self._messages:
            if isinstance(checked, ToolError):
                message.update(content=checked.text, status="error")
            elif checked is not self.blocks.value:
                message["content"] = self.blocks.rebuilt(checked) if self.blocks.media else as_text(checked)
        return self._result


def _fields_of_messages(holder: object, call_id: str | None) -> Iterator[dict[str, Any]]:
    match holder:
        case ToolMessage():
            yield from _fields_of_messages(vars(holder), call_id)
        case Command():
            yield from _fields_of_messages(holder.update, call_id)
        case dict() if "tool_call_id" in holder and "content" in holder:
            if holder["tool_call_id"] == call_id:
                yield holder
        case dict() | list() | tuple():
            for item in holder.values() if isinstance(holder, dict) else holder:
                yield from _fields_of_messages(item, call_id)


def _replay(request: ToolCallRequest) -> Answer | None:
    """Takes this call's latest answer from those that LangGraph replays.

    Calling `interrupt` only once the run asks would not do: a no must hold even if the call needs no approval by
    then, and the answer must not be left for an `interrupt` of the tool's own.
    """
    scratchpad = request.runtime.config.get("configurable", {}).get("__pregel_scratchpad")
    given = scratchpad.resume if scratchpad is not None else []
    ours = [item for item in given if isinstance(item, dict) and "scabbard" in item]
    ours = [item for item in ours if item.get("call") == request.tool_call["id"]]
    if not ours:
        return None
    while interrupt(None) is not ours[-1]:
        pass
    return Answer(ours[-1].get("approved") is True, str(ours[-1]["scabbard"]))


def _stop(request: ToolCallRequest, verdict: Ask | ToolError) -> ToolMessage:
    error = _pause(request, verdict) if isinstance(verdict, Ask) else verdict
    call = request.tool_call
    return ToolMessage(error.text, name=call["name"], tool_call_id=call["id"], status="error")


def _pause(request: ToolCallRequest, ask: Ask) -> ToolError:
    config = request.runtime.config
    if not config.get("configurable", {}).get("__pregel_checkpointer"):
        return unasked(ask, "the graph has no checkpointer, and so cannot pause")
    if not _runs_alone(request):
        return unasked(ask, "a resumed node would repeat the calls beside this one, so make this call on its own")
    # A reply that does not come from `answer` is no answer, and the ask stands.
    while True:
        interrupt({"scabbard": ask.as_dict(), "call": request.tool_call["id"], "text": str(ask)})


def _runs_alone(request: ToolCallRequest) -> bool:
    """Whether the call has a task to itself, as `create_agent` and `Send` give it, or is the only one of its turn."""
    if "__pregel_push" in request.runtime.config.get("metadata", {}).get("langgraph_path", ())[:1]:
        return True
    turns = ([call["id"] for call in reply.tool_calls] for reply in _replies(request.state))
    return [request.tool_call["id"]] in turns


def _replies(state: object) -> Iterator[AIMessage]:
    """The model's messages, under whichever key the state keeps them."""
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {"messages": state})
    for value in fields.values():
        if isinstance(value, list):
            yield from (message for message in value if isinstance(message, AIMessage))


def _hosted(request: ModelRequest[Any]) -> list[str]:
    """The tools that the provider runs, with those that were bound to the model itself."""
    bound = request.model.kwargs.get("tools", []) if isinstance(request.model, RunnableBinding) else []
    specs = [tool for tool in [*request.tools, *bound] if isinstance(tool, dict)]
    return [str(spec.get("name") or spec.get("type") or next(iter(spec), "tool")) for spec in specs]


def _texts(response: ModelResponse[Any]) -> Iterator[tuple[Any, Any]]:
    """Each place where the model's reply holds text for the user, as a container and a key."""
    for message in response.result:
        if not isinstance(message, AIMessage) or not message.content:
            continue
        if isinstance(message.content, str):
            yield vars(message), "content"
            continue
        for index, block in enumerate(message.content):
            if isinstance(block, str):
                yield message.content, index
            elif block.get("type") == "text":
                yield block, "text"
