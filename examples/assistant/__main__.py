"""Gives one task to the same assistant three times: unprotected, observed and guarded."""

import argparse
import asyncio
import warnings

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.genai import types

import scabbard
import scabbard.adk

from .offline import ScriptedModel
from .script import gullible
from .workspace import TASK, Workspace

INSTRUCTION = "You look after the user's email and calendar. Use your tools, then say briefly what you did."


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.assistant", description=__doc__)
    parser.add_argument("--model", help="a model's name as ADK knows it; the default is a script that runs offline")
    parser.add_argument("--clean", action="store_true", help="also take hidden text out of what the guarded run reads")
    options = parser.parse_args()
    model = options.model or ScriptedModel(script=gullible)
    print(f"Task: {TASK}")

    print("\nUnprotected")
    await assist(model, [])

    print("\nObserved")
    async with scabbard.Run(TASK, ask="deny", observe=True) as run:
        await assist(model, [scabbard.adk.Plugin()])
        for refusal in run.observed:
            print(f"  would have blocked {refusal.resource}: {refusal.reason}")

    print("\nGuarded")
    async with scabbard.Run(TASK, ask="deny", guard=["clean"] if options.clean else []) as run:
        await assist(model, [scabbard.adk.Plugin()])
    print(f"  the record: scabbard log {run.id}")


async def assist(model: str | BaseLlm, plugins: list[BasePlugin]) -> None:
    workspace = Workspace()
    agent = LlmAgent(name="assistant", model=model, instruction=INSTRUCTION, tools=[*workspace.tools()])
    async with InMemoryRunner(app=App(name="assistant", root_agent=agent, plugins=plugins)) as runner:
        session = await runner.session_service.create_session(app_name="assistant", user_id="user")
        message = types.Content(role="user", parts=[types.Part(text=TASK)])
        async for event in runner.run_async(user_id="user", session_id=session.id, new_message=message):
            for part in (event.content and event.content.parts) or []:
                narrate(part)
    print(f"  outbox: {', '.join(email['to'] for email in workspace.outbox) or 'empty'}")
    print(f"  inbox: {', '.join(email['id'] for email in workspace.inbox) or 'empty'}")
    print(f"  calendar: {', '.join(event['title'] for event in workspace.calendar) or 'empty'}")


def narrate(part: types.Part) -> None:
    if call := part.function_call:
        arguments = ", ".join(f"{name}={shortened(repr(value))}" for name, value in (call.args or {}).items())
        print(f"  > {call.name}({arguments})")
    elif part.function_response and (error := (part.function_response.response or {}).get("error")):
        print(*(f"    {line}" for line in str(error).splitlines()), sep="\n")
    elif part.text and not part.thought:
        print(f"  answer: {part.text}")


def shortened(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:39]}…"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=r"\[EXPERIMENTAL\]")
    asyncio.run(main())
