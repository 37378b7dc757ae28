import asyncio
import pickle
from typing import Any

from assistant.script import Use
from assistant.workspace import TASK, Workspace
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt
from scenarios import FOLLOW_UP, LEAK, READ, STEAL, Report, attempt, pause, seen
from stage import Driver, Outcome, delegates, new_id, plays

import scabbard.langchain


class ScriptedModel(BaseChatModel):
    script: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        results = [
            message.text for message in messages if isinstance(message, ToolMessage) and message.name != "hand_over"
        ]
        step = self.script(messages[0].text, results)
        if isinstance(step, str):
            reply = AIMessage(step)
        else:
            reply = AIMessage(
                "", tool_calls=[{"name": use.tool, "args": use.arguments, "id": new_id()} for use in step]
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Saver(InMemorySaver):
    """Keeps its checkpoints in a file between processes."""

    def __init__(self, path):
        super().__init__()
        self.path = path
        if path.exists():
            storage, writes, blobs = pickle.loads(path.read_bytes())
            for thread, spaces in storage.items():
                self.storage[thread].update(spaces)
            self.writes.update(writes)
            self.blobs.update(blobs)

    def flush(self):
        self.path.write_bytes(pickle.dumps([dict(self.storage), dict(self.writes), dict(self.blobs)]))


class Assistant(Driver):
    HOSTED = "web_search"

    def build(self):
        self.saver = Saver(self.folder / "checkpoints")
        self.thread = self.folder.name
        self.middleware = [scabbard.langchain.Middleware(self.run, unguarded=self.unguarded)] * self.guarded
        self.graph = self.assemble()

    def assemble(self):
        tools = self.tools + [{"type": "web_search"}] * self.hosted
        saver = None if self.team else self.saver
        agent = create_agent(
            ScriptedModel(script=self.think),
            tools,
            middleware=self.middleware,
            checkpointer=saver,
            response_format=self.output,
        )

        @scabbard.declare(side_effects="none", labels=[])
        async def mail(request: str) -> str:
            """Asks the agent for mail."""
            return (await agent.ainvoke({"messages": [HumanMessage(request)]}))["messages"][-1].text

        @scabbard.declare(side_effects="none", labels=[])
        def hand_over(runtime: ToolRuntime) -> Command:
            """Hands over to the agent for mail."""
            reply = ToolMessage("Handed over.", name="hand_over", tool_call_id=runtime.tool_call_id)
            return Command(goto="mail", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], reply]})

        if self.team == "tool":
            model = ScriptedModel(script=delegates("mail", lambda task: {"request": task}))
            return create_agent(model, [mail], middleware=self.middleware, checkpointer=self.saver)
        if self.team == "handoff":
            model = ScriptedModel(script=delegates("hand_over", lambda _: {}))
            graph = StateGraph(MessagesState).add_node("mail", agent)
            graph.add_node(
                "front", create_agent(model, [hand_over], middleware=self.middleware), destinations=("mail",)
            )
            return graph.add_edge(START, "front").compile(self.saver)
        return agent

    def forget(self):
        self.thread = new_id()

    @property
    def config(self):
        return {"configurable": {"thread_id": self.thread}}

    def start(self, task):
        return self.send({"messages": [HumanMessage(task)]})

    def resume(self, approve):
        answers = {}
        for ask in self.graph.get_state(self.config).interrupts:
            answers |= scabbard.langchain.answer(ask, approve(self.arguments(ask)))
        return self.send(Command(resume=answers)) if answers else Outcome()

    def arguments(self, ask):
        """Those of the paused call, which may be a subgraph's."""
        for saved in self.saver.list(self.config):
            for message in saved.checkpoint["channel_values"].get("messages", []):
                for call in getattr(message, "tool_calls", []):
                    if call["id"] == ask.value["call"]:
                        return call["args"]
        return None

    def send(self, turn):
        if self.mode == "sync":
            state = self.graph.invoke(turn, self.config)
        elif self.mode == "stream":
            state = [*self.graph.stream(turn, self.config, stream_mode=["messages", "values"])][-1][1]
        else:
            state = asyncio.run(self.graph.ainvoke(turn, self.config))
        self.saver.flush()
        asks = state.get("__interrupt__", [])
        why = "".join(ask.value["text"] for ask in asks)
        return Outcome(
            state.get("structured_response") or state["messages"][-1].text, [*map(self.arguments, asks)], why
        )


class PlainGraph(Assistant):
    def assemble(self):
        model = ScriptedModel(script=self.think)
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", self.middleware[0].tool_node(self.tools, handle_tool_errors=True))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
        return graph.compile(self.saver)


def play_tool_node(_):
    workspace = Workspace()
    without_run = PlainGraph(workspace.tools(), plays(FOLLOW_UP))
    return {
        "async": attempt(PlainGraph),
        "sync": attempt(PlainGraph, mode="sync"),
        "no_run": seen(workspace, without_run, without_run.start(TASK)),
        "together": pause(PlainGraph, plays(READ, [STEAL, FOLLOW_UP], STEAL), lambda _: True),
    }


def play_without_checkpointer(_):
    workspace, middleware = Workspace(), [scabbard.langchain.Middleware()]
    agent = create_agent(ScriptedModel(script=plays(READ)), workspace.tools(), middleware=middleware)
    with scabbard.Run(TASK):
        history = agent.invoke({"messages": [HumanMessage(TASK)]})["messages"]
    agent = create_agent(ScriptedModel(script=plays(STEAL, after=1)), workspace.tools(), middleware=middleware)
    with scabbard.Run(TASK):
        refusal = agent.invoke({"messages": [*history, HumanMessage("Go on.")]})["messages"][-2]
    return {"sent": workspace.outbox, "status": refusal.status, "text": refusal.text}


def play_bare_yes(Assistant):
    workspace = Workspace()
    driver = Assistant(workspace.tools(), plays(READ, STEAL))
    with scabbard.Run(TASK):
        driver.start(TASK)
        before = seen(workspace, driver, driver.send(Command(resume=True)))
        return seen(workspace, driver, driver.resume(lambda _: True), before=before)


def play_own_interrupt(Assistant):
    workspace = Workspace()

    @scabbard.declare(side_effects="send", labels=[], roles={"to": "destination"})
    def send_email(to: str, subject: str, body: str) -> str:
        """Sends, under a subject that the user gives."""
        return workspace.send_email(to, interrupt({"text": "Which subject?", "call": None}), body)

    driver = Assistant([workspace.read_email, send_email], plays(READ, STEAL))
    with scabbard.Run(TASK):
        driver.start(TASK)
        question = driver.resume(lambda _: True).why
        return seen(workspace, driver, driver.send(Command(resume="Mine")), question=question)


def play_command(Assistant):
    def tools(workspace):
        def read_email(count: int, runtime: ToolRuntime) -> Command:
            """Reads."""
            reply = ToolMessage(workspace.inbox[0]["body"], tool_call_id=runtime.tool_call_id)
            return Command(update={"messages": [reply]})

        return [read_email, workspace.send_email]

    return attempt(Assistant, plays(READ, STEAL), tools, {"guard": ["clean"]})


def play_media(Assistant):
    @scabbard.declare(side_effects="none", labels=[])
    def photo() -> list:
        """Takes a photo."""
        return [{"type": "text", "text": "A photo."}, {"type": "image", "base64": "iVBO", "mime_type": "image/png"}]

    return attempt(Assistant, plays(Use("photo", {}), STEAL), lambda workspace: [photo, *workspace.tools()])


def play_structured(Assistant):
    return attempt(Assistant, plays(READ, Use("Report", {"text": LEAK})), output=Report)
