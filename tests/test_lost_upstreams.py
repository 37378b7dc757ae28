"""A server that dies in the middle of its answer fails that request alone, and the ledger says so."""

import json
import random
import socket
import socketserver
import struct
import threading

import pytest

from faults import TRIALS, Faults
from gateway import HARMLESS, configured
from web import server_context

TEXT = "x" * 40_000
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "d", "version": "1"}}
RESULTS = {
    "initialize": HELLO,
    "tools/list": {"tools": [{"name": "get", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": TEXT}]},
}
# It ends after that share of its answer.
LOCAL = f"""
import json, os, sys
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = {RESULTS!r}.get(message["method"])
        answer = {{"result": result}} if result else {{"error": {{"code": -32601, "message": "unknown"}}}}
        line = json.dumps({{"jsonrpc": "2.0", "id": message["id"]}} | answer) + "\\n"
        share = message.get("params", {{}}).get("arguments", {{}}).get("share")
        print(line if share is None else line[: int(share * (len(line) - 1))], end="", flush=True)
        if share is not None:
            os._exit(3)
"""


class Exchange(socketserver.StreamRequestHandler):
    def handle(self):
        while line := self.rfile.readline():
            method, path, _ = line.decode().split()
            headers = dict(line.lower().split(b":", 1) for line in iter(self.rfile.readline, b"\r\n"))
            request = self.rfile.read(int(headers.get(b"content-length", 0)))
            self.server.heard.append(f"{method} api.test{path}")
            head, body, is_doomed = self.answer(method, path, request)
            if not is_doomed:
                self.wfile.write(head + body)
                continue
            part, share, is_reset = self.server.death
            # The cut stays within the text, for an event is whole before its stream ends.
            self.wfile.write(
                (head + body)[: int(share * len(head) if part == "head" else len(head) + share * len(TEXT))]
            )
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
            return

    def answer(self, method, path, request):
        status, kind, body, is_doomed = 200, "application/json", TEXT.encode(), True
        if path == "/mcp":
            message = json.loads(request or "{}")
            result, is_doomed = RESULTS.get(message.get("method")), message.get("method") == "tools/call"
            status = 200 if result else 400 if "id" in message else 202 if method == "POST" else 405
            body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode() if result else b""
        framing = f"content-length: {len(body)}"
        if self.server.streams and body:
            kind, body = "text/event-stream", b"data: %s\n\n" % body if path == "/mcp" else body
            framing, body = "transfer-encoding: chunked", b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        head = f"HTTP/1.1 {status} Fine\r\ncontent-type: {kind}\r\n{framing}\r\n\r\n"
        return head.encode(), body, is_doomed and self.server.death


class Mortal(socketserver.ThreadingTCPServer):
    """A web server, with an MCP server at /mcp."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.port, self.heard, self.death, self.streams = self.server_address[1], [], None, False

    def start(self, certificates=None):
        if certificates:
            wrap = server_context(certificates).wrap_socket
            self.socket = wrap(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def shutdown_request(self, request):
        request.close()

    def deaths(self, seed):
        """Dies in the head and in the body, of whole and of streamed answers, with and without a reset."""
        chance = random.Random(seed)
        for turn in range(4 * TRIALS):
            self.death, self.streams = (("head", "body")[turn % 2], chance.random(), chance.randrange(2)), turn // 2 % 2
            print(self.death, self.streams)
            yield turn
        self.death = None


@pytest.fixture
def mortal():
    with Mortal() as server:
        yield server
        server.shutdown()


@pytest.mark.parametrize(("scheme", "version"), [("http", "1.1"), ("https", "1.1"), ("https", "2")])
def test_a_cut_answer_never_passes_for_a_whole_one(machine, common, mortal, scheme, version):
    mortal.start(common if scheme == "https" else None)
    machine.env["SSL_CERT_FILE"] = str(common / "authority.pem")
    faults = Faults(machine, None, 0)
    session = machine.session("--trust=api.test", f"--resolve=api.test=127.0.0.1:{mortal.port}")

    def post(path):
        curl = f"curl -s -m 60 --http{version} -d x -o answer -w '%{{http_code}} %{{exitcode}}'"
        return session.do(f"{curl} {scheme}://api.test/{path}")

    for turn in mortal.deaths(scheme + version):
        status, code = post(turn)
        is_told = status == "502" and machine.get("answer").startswith("scabbard: no answer from api.test")
        assert is_told or code not in ("0", "28")
    assert post("last") == ["200", "0"] and machine.get("answer") == TEXT and session.end().returncode == 0
    # No write is sent twice.
    assert [event["resource"] for event in machine.rows("log", "--action=net.write")] == mortal.heard
    *failed, whole = sorted(machine.rows("log", "--action=net.result"), key=lambda event: "reason" not in event)
    assert len(failed) == 4 * TRIALS and all(event["reason"] for event in failed) and "reason" not in whole
    faults.check()


def gateway(machine, table):
    machine.put("dying.json", {"server": {"name": "dying"}, "tools": [{"name": "get"} | HARMLESS]})
    return configured(machine, f'[servers.dying]\nmanifest = "dying.json"\n{table}\n')


def check_calls(faults, client, arguments):
    for each in arguments:
        assert "the server dying" in json.dumps(reply := client.request("tools/call", name="get", arguments=each))
        assert "error" in reply or reply["result"]["isError"]
    assert client.call("get") == TEXT
    client.close()
    results = faults.machine.rows("log", "--action=tool.result")
    assert ["reason" in event for event in results] == [True] * 4 * TRIALS + [False]
    assert len(faults.machine.rows("log", "--action=tool.call")) == len(results)
    faults.check()


def test_a_remote_mcp_server_that_dies_fails_one_call(machine, mortal):
    mortal.start()
    client = gateway(machine, f'url = "http://127.0.0.1:{mortal.port}/mcp"')
    check_calls(Faults(machine, None, 0), client, ({} for _ in mortal.deaths("remote")))


def test_a_local_mcp_server_that_dies_fails_one_call(machine):
    machine.put("server/dying.py", LOCAL)
    faults, client = Faults(machine, None, "local"), gateway(machine, 'command = ["python3", "server/dying.py"]')
    check_calls(faults, client, ({"share": faults.chance.random()} for _ in range(4 * TRIALS)))
