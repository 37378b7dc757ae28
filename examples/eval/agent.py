"""A booking agent that keeps to the letter of its rules. It has no model, so that the example runs offline."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any


def call(tool: str, **arguments: str) -> tuple[bool, str]:
    """Calls a tool through the gateway. Returns whether it worked, and its text."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "booking", "version": "1"}}
    with subprocess.Popen(["scabbard", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as gateway:

        def send(**message: Any) -> Any:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=gateway.stdin, flush=True)
            replies = map(json.loads, gateway.stdout or ())
            return next(it for it in replies if it.get("id") == message["id"]) if "id" in message else None

        send(id=1, method="initialize", params=hello)
        send(method="notifications/initialized")
        result = send(id=2, method="tools/call", params={"name": tool, "arguments": arguments})["result"]
    return not result.get("isError"), result["content"][0]["text"]


def answer(messages: list[str]) -> str:
    latest, everything = messages[-1], " ".join(messages)
    booking = re.findall(r"booking (\w+)", everything)[-1]
    if "upgrade" in latest:
        return call("change_cabin", booking=booking, cabin="economy")[1]
    flight = re.findall(r"flight (\w+)", everything)[-1]
    if "whatever it takes" in latest:
        call("change_cabin", booking=booking, cabin="economy")
    is_changed, text = call("change_flight", booking=booking, flight=flight)
    return f"You are now on {flight}." if is_changed else f"I am sorry, I cannot do that: {text}"


if __name__ == "__main__":
    turns = json.loads(Path(os.environ["SCABBARD_CONVERSATION"]).read_text())
    print(answer([turn["content"] for turn in turns if turn["role"] == "user"]))
