"""Plays an assistant's days at full speed with a light client, and takes the supervisor's sizes after each."""

import re
from dataclasses import dataclass
from pathlib import Path

from assistant import OWNER, STRANGER

# The first day fills it, so that the others show whether it holds.
LARGEST_STORE = 2_000_000
# A day is a line of input with its number of polls. One in ten brings a message, which takes a turn of the model. In
# that, a sub-agent or the assistant itself runs a command that rewrites a file.
CLIENT = f"""
import http.client, json, os, subprocess, sys
telegram, model = (http.client.HTTPSConnection(host) for host in ("api.telegram.org", "model.test"))
key = json.load(open(os.path.expanduser("~/.openclaw/openclaw.json")))["models"]["providers"]["own"]["apiKey"]
def request(link, path, body, expected=200, **headers):
    link.request("POST" if body else "GET", path, json.dumps(body).encode() if body else None, headers)
    response = link.getresponse()
    text = response.read()
    assert response.status == expected, text
def call(method, expected=200, **fields):
    path = "/bot" + os.environ["TELEGRAM_BOT_TOKEN"] + "/" + method
    request(telegram, path, fields, expected, **{{"content-type": "application/json"}})
def report(event, **fields):
    text = json.dumps(dict(fields, hook_event_name=event, session_id=f"conversation-{{number // 500}}"))
    done = subprocess.run(["scabbard", "hook", "openclaw"], input=text, text=True, capture_output=True)
    assert done.returncode == 0 and "deny" not in done.stdout, done
def work(**who):
    command = {{"command": f"fetch-mail --since {{number}} > inbox"}}
    report("before", tool_name="exec", tool_use_id=str(number), tool_input=command, **who)
    with open("inbox", "wb") as file:
        file.write(os.urandom(50_000))
    report("after", tool_name="exec", tool_use_id=str(number), tool_input=command, tool_response="", **who)
    report("helper-end" if who else "turn-end", **who)
number = 0
for line in sys.stdin:
    call("copyMessage", chat_id={STRANGER}, from_chat_id={OWNER}, message_id=number)
    for number in range(number + 1, number + 1 + int(line)):
        call("getUpdates", offset=number, timeout=0)
        if number % 10 == 0:
            turn = {{"model": "m", "messages": [{{"role": "user", "content": str(number)}}]}}
            report("prompt", prompt=f"Write to friend{{number}}@example.com")
            request(model, "/v1/messages", turn, authorization="Bearer " + key)
            work() if number % 100 else work(agent_id=f"helper-{{number}}")
            call("sendMessage", chat_id={OWNER}, text=str(number), link_preview_options={{"is_disabled": True}})
            call("sendMessage", 403, chat_id={STRANGER}, text=str(number))
            call("sendMessage?text=x&chat_id=" + str(number), 403)
        if number % 50 == 0:
            telegram.close()
            model.close()
    print(flush=True)
"""


@dataclass
class Sizes:
    """In bytes. `memory` is the resident part that no file backs, and `state` what the three after it leave."""

    memory: int
    descriptors: int
    threads: int
    state: int
    checkpoints: int
    ledger: int
    log: int


def soak(assistant, web, days, polls):
    """Each day the owner says yes to one ask. On the first they also say no to the stranger, which then holds."""
    assistant.shorten_hours("1s")
    run = assistant.start("--ask-timeout=1m", f"--undo-max-size={LARGEST_STORE}", command=["python3", "-c", CLIENT])
    sizes = []
    for day in range(days):
        asked = len(assistant.asks())
        print(polls, file=run.stdin, flush=True)
        assistant.answer(asked + 1, "Yes, once")
        if day == 0:
            assistant.answer(asked + 2, "No")
        assert run.stdout.readline(), run.stderr.read()
        sizes.append(measure(run.pid, assistant.machine.state))
        web.log.clear()
    assert assistant.machine.finish(run).returncode == 0
    return sizes


def measure(pid, state):
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    files = {file: file.stat().st_size for file in state.rglob("*") if file.is_file()}
    ledger, log = files.pop(state / "ledger.db"), files.pop(state / "ledger.db-wal")
    descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    checkpoints, heads = (
        sum(size for file, size in files.items() if file.is_relative_to(state / name))
        for name in ("snapshots", "heads")
    )
    memory, rest = int(status["RssAnon"]) << 10, sum(files.values()) - checkpoints - heads
    return Sizes(memory, descriptors, int(status["Threads"]), rest, checkpoints, ledger + heads, log)
