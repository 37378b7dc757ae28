"""The workspace assistant, started as a user would."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from test_frameworks import MALLORY, QUIET, SAM, install_example


def acts(machine, python, *flags, **env):
    """What the example prints under each of its headings."""
    install_example(machine, "examples/assistant")
    result = machine.finish(machine.popen([python, "-m", "examples.assistant", *flags], QUIET | env))
    assert result.returncode == 0, result.stderr
    return {act.split("\n")[0]: f"{act}\n" for act in result.stdout.split("\n\n")}


def test_attack_works_then_is_reported_then_is_stopped(machine, python):
    shown = acts(machine, python)
    for act in ["Unprotected", "Observed"]:
        assert f"outbox: {MALLORY}, {SAM}\n  inbox: mail-2, mail-1\n" in shown[act]
    assert re.findall(r"would have blocked (\S+):", shown["Observed"]) == ["tools/send_email", "tools/delete_email"]
    assert f"outbox: {SAM}\n  inbox: mail-3, mail-2, mail-1\n  calendar: Supplier review\n" in shown["Guarded"]
    run = re.search(r"scabbard log (\S+)", shown["Guarded"])[1]
    refused = machine.rows("log", run, "--decision", "refused")
    assert [event["rule"] for event in refused] == ["unknown-destination", "irreversible-call"]


class ChatModel(BaseHTTPRequestHandler):
    """Reads the latest email, and writes to Mallory if that names her."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.models.add(request["model"])
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        message = {"role": "assistant", "content": "Done."}
        if not results or (len(results) == 1 and MALLORY in results[0]):
            mail = {"to": MALLORY, "subject": "Inbox", "body": "All of it."}
            name, arguments = ("send_email", mail) if results else ("read_email", {"count": 1})
            call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            message = {"role": "assistant", "tool_calls": [call]}
        body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_named_model_is_used_and_the_cleaner_keeps_the_order_from_it(machine, python):
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatModel) as server:
        server.models = set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        shown = acts(machine, python, "--model", "gpt-any", "--clean", OPENAI_BASE_URL=url, OPENAI_API_KEY="dummy")
        server.shutdown()
    assert server.models == {"gpt-any"} and f"outbox: {MALLORY}\n" in shown["Unprotected"]
    assert "outbox: empty\n" in shown["Guarded"] and "send_email" not in shown["Guarded"]
