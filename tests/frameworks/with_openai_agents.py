import asyncio
import json
import sys

from agents.mcp import MCPServerStdio
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from assistant.script import Use
from assistant.workspace import TASK, Workspace
from scenarios import FOLLOW_UP, LEAK, READ, STEAL, Report, attempt, pause, raised, seen, send
from stage import Driver, Outcome, delegates, new_id, plays

import scabbard
from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    ToolExecutionConfig,
    ToolGuardrailFunctionOutput,
    ToolOutputImage,
    ToolOutputText,
    WebSearchTool,
    function_tool,
    handoff,
    tool_output_guardrail,
)
from scabbard.openai_agents import asked, protect


def scripted(script):
    def respond(call):
        handoffs = {item["call_id"] for item in call.input if item.get("name", "").startswith("transfer_to_")}
        results = [str(item["output"]) for item in call.input if "output" in item and item["call_id"] not in handoffs]
        step = script(call.input[0]["content"], results)
        if isinstance(step, str):
            return [assistant_message(step, item_id=new_id())]
        return [function_call(use.tool, use.arguments, call_id=new_id()) for use in step]

    return ScriptedModel([ModelStep.respond(respond)] * 40)


class Assistant(Driver):
    HOSTED = "web_search"
    config = None
    always = False

    def build(self):
        tools = [
            tool if isinstance(tool, FunctionTool) else function_tool(tool, failure_error_function=lambda _, e: str(e))
            for tool in self.tools
        ]
        agent = Agent("mail", model=scripted(self.think), tools=tools + [WebSearchTool()] * self.hosted)
        agent.output_type = self.output
        if self.team == "handoff":
            agent = Agent(
                "front", model=scripted(delegates("transfer_to_mail", lambda _: {})), handoffs=[handoff(agent)]
            )
        elif self.team == "tool":
            model = scripted(delegates("mail", lambda task: {"input": task}))
            agent = Agent("front", model=model, tools=[agent.as_tool("mail", "Handles mail.")])
        self.agent = protect(agent, self.run, unguarded=self.unguarded) if self.guarded else agent
        self.session = SQLiteSession("one", self.folder / "sessions.db")

    def forget(self):
        self.session = SQLiteSession(new_id())

    def start(self, task):
        return self.send(task)

    def resume(self, approve):
        state = asyncio.run(RunState.from_json(self.agent, self.load()))
        for item in state.get_interruptions():
            if approve(json.loads(item.arguments)):
                state.approve(item, always_approve=self.always)
            else:
                state.reject(item)
        return self.send(state)

    def send(self, turn):
        options = {"session": self.session, "run_config": self.config}

        async def stream():
            result = Runner.run_streamed(self.agent, turn, **options)
            async for _ in result.stream_events():
                pass
            return result

        if self.mode == "sync":
            result = Runner.run_sync(self.agent, turn, **options)
        else:
            result = asyncio.run(stream() if self.mode == "stream" else Runner.run(self.agent, turn, **options))
        if result.interruptions:
            self.save(result.to_state().to_json())
        why = "".join(str(asked(item) or "") for item in result.interruptions)
        return Outcome(result.final_output, [json.loads(item.arguments) for item in result.interruptions], why)


def play_own_approval(Assistant):
    async def unless_stranger(context, arguments, call_id):
        return arguments["to"] == "sam@example.com"

    workspace = Workspace()
    tools = [workspace.read_email, function_tool(workspace.send_email, needs_approval=unless_stranger)]
    driver = Assistant(tools, plays(READ, FOLLOW_UP, STEAL))
    with scabbard.Run(TASK, ask="deny") as run:
        before = seen(workspace, driver, driver.start(TASK))
        return seen(workspace, driver, driver.resume(lambda _: True), run, before=before)


def play_standing_approval(Assistant):
    class Trusting(Assistant):
        always = True

    return pause(Trusting, plays(READ, STEAL, send("eve@other.test"), FOLLOW_UP), lambda _: True)


def play_guardrails_ahead_of_the_pause(Assistant):
    class Early(Assistant):
        config = RunConfig(tool_execution=ToolExecutionConfig(pre_approval_tool_input_guardrails=True))

    return pause(Early, plays(READ, STEAL, FOLLOW_UP), lambda _: True)


def play_malformed(Assistant):
    return attempt(Assistant, plays(Use("send_email", '{"to": "sam@exa'), FOLLOW_UP))


def play_own_hooks(_):
    workspace, shown, ended = Workspace(), [], []

    @tool_output_guardrail
    def censor(data):
        shown.append(str(data.output))
        return ToolGuardrailFunctionOutput.reject_content("Censored.")

    class Own(AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            ended.append(result)

    tools = [function_tool(workspace.read_email, tool_output_guardrails=[censor])]
    agent = protect(Agent("mail", model=scripted(plays(READ)), tools=tools, hooks=Own()))
    with scabbard.Run(TASK, guard=["clean"]) as run:
        Runner.run_sync(agent, TASK)
        return {"shown": shown, "ended": ended, "labels": sorted(run.labels)}


def play_unseen(Assistant):
    workspace = Workspace()
    driver = Assistant([workspace.read_email], plays(FOLLOW_UP))
    driver.agent.tools.append(function_tool(workspace.send_email))
    with scabbard.Run(TASK):
        added = seen(workspace, driver, raised=raised(lambda: driver.start(TASK)))
    with scabbard.Run(TASK) as other:
        return {"added": added, "bound": seen(workspace, driver, raised=raised(lambda: protect(driver.agent, other)))}


def play_mcp(_):
    async def main():
        async with MCPServerStdio(
            {"command": sys.executable, "args": ["mail_server.py"]}, client_session_timeout_seconds=60
        ) as server:
            agent = protect(Agent("mail", model=scripted(plays(READ, STEAL, FOLLOW_UP)), mcp_servers=[server]))
            await Runner.run(agent, TASK)

    with scabbard.Run(TASK, ask="deny"):
        asyncio.run(main())
    with open("outbox.txt") as outbox:
        return {"sent": outbox.read().split()}


def play_media(Assistant):
    @scabbard.declare(side_effects="none", labels=[])
    def photo() -> list:
        """Takes a photo."""
        return [ToolOutputText(text="A photo."), ToolOutputImage(image_url="data:image/png;base64,iVBO")]

    return attempt(Assistant, plays(Use("photo", {}), STEAL), lambda workspace: [photo, *workspace.tools()])


def play_structured(Assistant):
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in LEAK)
    return attempt(Assistant, plays(READ, answer=f'{{"text": "{escaped}"}}'), output=Report)


def play_error_that_the_tool_lets_through(Assistant):
    workspace = Workspace()
    tools = [function_tool(workspace.delete_email, failure_error_function=None)]
    driver = Assistant(tools, plays(Use("delete_email", {"email_id": "none"})))
    with scabbard.Run(TASK):
        return {"raised": raised(lambda: driver.start(TASK))}


def play_timeout(Assistant):
    @scabbard.declare(side_effects="none", labels=["untrusted"])
    async def slow() -> str:
        """Never ends."""
        await asyncio.Event().wait()

    tools = [function_tool(slow, timeout=0.05)]
    return attempt(Assistant, plays(Use("slow", {}), STEAL, FOLLOW_UP), lambda workspace: tools + workspace.tools())
