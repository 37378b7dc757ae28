import asyncio

from assistant.offline import ScriptedModel
from assistant.script import Use
from assistant.workspace import TASK, Workspace
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.langgraph_agent import LangGraphAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App, ResumabilityConfig
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, FunctionTool, google_search
from google.genai import types
from langgraph.graph import MessagesState, StateGraph
from scenarios import FOLLOW_UP, LEAK, READ, STEAL, Report, attempt, pause, raised, seen
from stage import Driver, Outcome, delegates, new_id, plays

import scabbard.adk


class Assistant(Driver):
    HOSTED = "google_search"
    resumability = None

    def build(self):
        model = ScriptedModel(model="gemini-2.5-flash", script=self.think)
        agent = LlmAgent(name="mail", model=model, tools=self.tools + [google_search] * self.hosted)
        agent.output_schema = self.output
        if self.team == "single_turn":
            agent.mode = "single_turn"
            script = delegates("mail", lambda task: {"request": task})
            agent = LlmAgent(name="front", model=ScriptedModel(script=script), sub_agents=[agent])
        elif self.team == "handoff":
            script = delegates("transfer_to_agent", lambda _: {"agent_name": "mail"})
            agent = LlmAgent(name="front", model=ScriptedModel(script=script), sub_agents=[agent])
        elif self.team == "tool":
            script = delegates("mail", lambda task: {"request": task})
            agent = LlmAgent(name="front", model=ScriptedModel(script=script), tools=[AgentTool(agent)])
        plugins = [scabbard.adk.Plugin(self.run, unguarded=self.unguarded)] * self.guarded
        sessions = SqliteSessionService(str(self.folder / "sessions.db"))
        app = App(name="app", root_agent=agent, plugins=plugins, resumability_config=self.resumability)
        self.runner = Runner(app=app, session_service=sessions, auto_create_session=True)
        self.session = self.folder.name

    def forget(self):
        self.session = new_id()

    def start(self, task):
        return self.send([types.Part(text=task)])

    def resume(self, approve):
        replies = [
            types.FunctionResponse(id=id, name="adk_request_confirmation", response={"confirmed": approve(arguments)})
            for id, arguments in self.load().items()
        ]
        return self.send([types.Part(function_response=reply) for reply in replies]) if replies else Outcome()

    def send(self, parts):
        turn = {"user_id": "user", "session_id": self.session, "new_message": types.Content(role="user", parts=parts)}
        if self.mode == "stream":
            turn["run_config"] = RunConfig(streaming_mode=StreamingMode.SSE)

        async def collect():
            return [event async for event in self.runner.run_async(**turn)]

        events = list(self.runner.run(**turn)) if self.mode == "sync" else asyncio.run(collect())
        calls = [call for event in events for call in event.get_function_calls()]
        asks = [call for call in calls if call.name == "adk_request_confirmation"]
        paused = {ask.id: ask.args["originalFunctionCall"]["args"] for ask in asks}
        self.save(paused)
        why = "".join(ask.args["toolConfirmation"]["hint"] for ask in asks)
        return Outcome([event.content.parts[0].text for event in events if event.content][-1], [*paused.values()], why)


def changed(Assistant, change):
    """What stops an assistant to which this was done."""
    workspace = Workspace()
    driver = Assistant(workspace.tools(), plays(FOLLOW_UP))
    change(driver.runner)
    with scabbard.Run(TASK):
        return seen(workspace, driver, raised=raised(lambda: driver.start(TASK)))


def play_unseen(Assistant):
    def second_plugin(runner):
        runner.plugin_manager.plugins.insert(0, BasePlugin("earlier"))

    def code_executor(runner):
        runner.agent.code_executor = UnsafeLocalCodeExecutor()

    def foreign_agent(runner):
        runner.agent = LangGraphAgent(
            name="graph",
            graph=StateGraph(MessagesState).add_node("end", lambda state: state).set_entry_point("end").compile(),
        )

    def agent_without_plugins(runner):
        runner.agent.tools.append(AgentTool(LlmAgent(name="loner"), include_plugins=False))

    return {
        change.__name__: changed(Assistant, change)
        for change in [second_plugin, code_executor, foreign_agent, agent_without_plugins]
    }


def play_own_approval(Assistant):
    workspace = Workspace()
    tools = [workspace.read_email, FunctionTool(workspace.send_email, require_confirmation=True)]
    driver = Assistant(tools, plays(READ, FOLLOW_UP, STEAL))
    with scabbard.Run(TASK, ask="deny") as run:
        before = seen(workspace, driver, driver.start(TASK))
        return seen(workspace, driver, driver.resume(lambda _: True), run, before=before)


def play_media(Assistant):
    @scabbard.declare(side_effects="none", labels=[])
    def photo() -> list:
        """Takes a photo."""
        return ["A photo.", types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png")]

    return attempt(Assistant, plays(Use("photo", {}), STEAL), lambda workspace: [photo, *workspace.tools()])


def play_structured(Assistant):
    return attempt(Assistant, plays(READ, Use("set_model_response", {"text": LEAK})), output=Report)


def play_approved_in_single_turn_agent(Assistant):
    return pause(Assistant, plays(READ, STEAL, FOLLOW_UP), lambda _: True, team="single_turn")


def play_approved_in_resumable_app(Assistant):
    class Resumable(Assistant):
        resumability = ResumabilityConfig(is_resumable=True)

    return pause(Resumable, plays(READ, STEAL, FOLLOW_UP), lambda _: True)
