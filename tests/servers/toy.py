"""An MCP server of the old era, with the faults of real ones. Its argument is a JSON file that says what it offers.

It appends each message that it gets to the file `log`. Some tools act; the others give their `reply`.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

SPEC = Path(sys.argv[1])
CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
turn, answers = threading.Lock(), queue.Queue()


def spec():
    return json.loads(SPEC.read_text())


def write(line):
    with turn:
        sys.stdout.write(line + "\n")
        sys.stdout.flush()


def call(number, params):
    name, arguments = params["name"], params.get("arguments", {})
    text = next(tool for tool in spec()["tools"] if tool["name"] == name).get("reply", "done")
    if name == "echo":
        text = arguments["text"]
    elif name == "mirror":
        return {"content": [], "x-seen": params, "_meta": {"x/back": 1}}
    elif name == "shell":
        done = subprocess.run(arguments["script"], shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        text = done.stdout + done.stderr
    elif name == "crash":
        os._exit(3)
    elif name == "hang":
        time.sleep(1000)
    elif name == "announce":
        write(json.dumps(CHANGED))
    elif name == "question":
        write(json.dumps({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": {"message": "Who?"}}))
        for _ in range(100):
            write(json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info"}}))
        text = json.dumps(answers.get())
    elif name == "raw":
        return write(
            arguments["line"].replace("ID", json.dumps(number)).replace("FILL", "x" * arguments.get("fill", 0))
        )
    return text if isinstance(text, dict) else {"content": [{"type": "text", "text": text}]}


def page(key, params):
    items = [{name: value for name, value in item.items() if name != "reply"} for item in spec().get(key, [])]
    start = int(params.get("cursor", 0))
    return {key: items[start : start + 2]} | ({"nextCursor": str(start + 2)} if items[start + 2 :] else {})


def answer(number, method, params):
    quirks = spec().get("quirks", [])
    if "deaf" in quirks or (method == "server/discover" and "ignores-discover" in quirks):
        return
    if method == "server/discover" and "dies-on-discover" in quirks:
        os._exit(1)
    time.sleep(spec().get("delays", {}).get(method, 0))
    if error := spec().get("errors", {}).get(method):
        return write(json.dumps({"jsonrpc": "2.0", "id": number, "error": {"code": -32000, "message": error}}))
    if method == "initialize":
        offers = {key: {} for key in ("tools", "prompts", "resources") if key in spec()}
        hello = {"protocolVersion": "2025-11-25", "capabilities": offers, "serverInfo": {"name": "toy", "version": "1"}}
        result = hello | spec().get("hello", {})
    elif method in ("tools/list", "prompts/list", "resources/list"):
        result = page(method.partition("/")[0], params)
    elif method == "resources/read":
        result = {"contents": [{"uri": params["uri"], "text": f"from {SPEC.stem}"}]}
    elif method == "prompts/get":
        result = {"messages": [{"role": "user", "content": {"type": "text", "text": f"{SPEC.stem} {params['name']}"}}]}
    elif method == "tools/call":
        result = call(number, params)
    else:
        return write(json.dumps({"jsonrpc": "2.0", "id": number, "error": {"code": -32601, "message": "unknown"}}))
    if result is not None:
        write(json.dumps({"result": result, "jsonrpc": "2.0", "id": number}))


sys.stdout.write(spec().get("banner", "Toy server {v1} is running\n"))
for line in sys.stdin:
    with contextlib.suppress(OSError), open(spec()["log"], "a") as log:
        log.write(line)
    message = json.loads(line)
    if message.get("params", {}).get("name") == "freeze":
        time.sleep(1000)
    if "method" not in message:
        answers.put(message)
    elif "id" in message:
        arguments = (message["id"], message["method"], message.get("params", {}))
        threading.Thread(target=answer, args=arguments, daemon=True).start()
if "stays" in spec().get("quirks", []):
    time.sleep(1000)
