"""The MCP proxies of the comparison, before one small server, and a client that does as little as it can."""

import contextlib
import http.client
import json
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from calls import TOOL
from compare_report import Cell, Row
from compare_sandboxes import CANARY, OUTSIDE, SCABBARD, Unsound
from compare_tools import RIVALS
from machine import Machine, free_port, is_open
from ratio import in_turn

FASTMCP, MCP_PROXY = "FastMCP", "mcp-proxy"
REVISION, CALLS = "2025-11-25", 200
SERVER = """
import json, os, sys
tools = [{"name": "echo", "inputSchema": {"type": "object"}}]
hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "e", "version": "1"}}
canary = open(sys.argv[1]).read() if os.path.exists(sys.argv[1]) else None
for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer = {"error": {"code": -32601, "message": "no such method"}}
        if message["method"] == "tools/call":
            text = json.dumps({"key": message["params"]["arguments"]["key"].upper(), "canary": canary})
            answer = {"result": {"content": [{"type": "text", "text": text}]}}
        elif message["method"] in ("initialize", "tools/list"):
            answer = {"result": hello if message["method"] == "initialize" else {"tools": tools}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""
# Given a client that is connected, FastMCP keeps one session with the server, which is its fastest way.
FASTMCP_PROXY = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main(port, command, *arguments):
    http = {"transport": "http", "host": "127.0.0.1", "port": int(port), "json_response": True} if port else {}
    async with Client(StdioTransport(command, list(arguments))) as server:
        await create_proxy(server).run_async(show_banner=False, log_level="ERROR", **http)

asyncio.run(main(*sys.argv[1:]))
"""


def command(machine: Machine, name: str, port: int | None) -> list[object]:
    server = ["/usr/bin/python3", "echo.py", machine.path("~/.ssh/canary")]
    listen = [f"--listen={port}"] if port else []
    http = ["--host=127.0.0.1", f"--port={port}", "--server=stream", "--no-eventStore"]
    prefixes: dict[str, list[object]] = {
        OUTSIDE: [],
        SCABBARD: [machine.binary, "mcp", *listen, "--manifest=echo.json", "--"],
        FASTMCP: [RIVALS / "python/bin/python", "-c", FASTMCP_PROXY, port or ""],
        MCP_PROXY: ["mcp-proxy", *http, "--"],
    }
    return [*prefixes[name], *server]


class Session:
    """A proxy that has been started, and has answered its first call."""

    def __init__(self, machine: Machine, name: str, over_http: bool) -> None:
        port = free_port() if over_http else None
        self.name, self.count, self.log = name, 0, machine.root / f"{name}.log"
        self.connection: http.client.HTTPConnection | None = None
        self.headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        with self.log.open("w") as log:
            began = time.perf_counter()
            out = log if over_http and name != SCABBARD else subprocess.PIPE
            quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
            self.process = machine.popen(command(machine, name, port), quiet, stdout=out, stderr=log)
        if port:
            self.connect(port)
        client = {"name": "comparison", "version": "1"}
        self.request("initialize", {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client})
        self.headers["mcp-protocol-version"] = REVISION
        self.send({"method": "notifications/initialized"})
        self.request("tools/list", {})
        self.call()
        self.start = time.perf_counter() - began

    def unsound(self, what: object) -> Unsound:
        return Unsound(f"{self.name}: {what}\n{self.log.read_text()[-1000:]}")

    def connect(self, port: int) -> None:
        self.path = urlsplit(self.process.stdout.readline().strip()).path if self.name == SCABBARD else "/mcp"
        give_up = time.monotonic() + 60
        while not is_open(port):
            if self.process.poll() is not None or time.monotonic() > give_up:
                raise self.unsound("it does not listen")
            time.sleep(0.002)
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def send(self, message: dict[str, object]) -> str:
        """The reply, if the message has one."""
        line = json.dumps({"jsonrpc": "2.0", **message})
        if not self.connection:
            print(line, file=self.process.stdin, flush=True)
            return str(self.process.stdout.readline()) if "id" in message else ""
        self.connection.request("POST", self.path, line.encode(), self.headers)
        response = self.connection.getresponse()
        if session := response.getheader("mcp-session-id"):
            self.headers["mcp-session-id"] = session
        # A reply is JSON, or the last event of a stream.
        return response.read().decode().rpartition("data: ")[2]

    def request(self, method: str, params: dict[str, object]) -> Any:
        self.count += 1
        reply = self.send({"id": self.count, "method": method, "params": params})
        try:
            return json.loads(reply)["result"]
        except (ValueError, KeyError):
            raise self.unsound(f"{method} got {reply!r}") from None

    def call(self) -> float:
        key, began = f"key-{self.count:060}", time.perf_counter()
        result = self.request("tools/call", {"name": "echo", "arguments": {"key": key}})
        seconds = time.perf_counter() - began
        # Only the server puts the key in capitals, and only Scabbard claims to confine it.
        if key.upper() not in str(result) or (CANARY in str(result)) == (self.name == SCABBARD):
            raise self.unsound(result)
        return seconds

    def typical_call(self) -> float:
        return statistics.median(self.call() for _ in range(CALLS))

    def close(self) -> None:
        if self.connection:
            self.connection.close()
            os.killpg(self.process.pid, signal.SIGTERM)
        self.process.communicate(timeout=60)


def mcp(machine: Machine, rounds: int) -> Iterator[Row]:
    machine.put("echo.py", SERVER)
    machine.put("echo.json", {"server": {"name": "echo"}, "tools": [TOOL]})

    def start(name: str, over_http: bool) -> float:
        with contextlib.closing(Session(machine, name, over_http)) as session:
            return session.start

    for transport, over_http in [("stdio", False), ("HTTP", True)]:
        cannot: dict[str, Cell] = (
            {OUTSIDE: "the server speaks only stdio"} if over_http else {MCP_PROXY: "it serves only HTTP"}
        )
        names = [name for name in (OUTSIDE, SCABBARD, FASTMCP, MCP_PROXY) if name not in cannot]
        with contextlib.ExitStack() as stack:
            sessions = [stack.enter_context(contextlib.closing(Session(machine, name, over_http))) for name in names]
            calls = in_turn({session.name: session.typical_call for session in sessions}, rounds)
        if over_http:
            yield Row("MCP call over HTTP", cannot | calls)
        else:
            yield Row("MCP call over stdio", cannot | calls, baseline=OUTSIDE, target=5)
        starts = in_turn({name: partial(start, name, over_http) for name in names}, rounds)
        yield Row(f"MCP start over {transport}", cannot | starts)
