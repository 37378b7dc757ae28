"""What the MCP gateway costs. The client and the server do as little as they can, so that neither hides it."""

import json
import statistics
import subprocess
import time
from pathlib import Path

from machine import Machine
from ratio import Cost, compare

SERVER = """
import json, sys
tools = [{"name": "echo", "inputSchema": {"type": "object"}}]
hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "e", "version": "1"}}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        text = json.dumps(message["params"].get("arguments"))
        results = {"initialize": hello, "tools/list": {"tools": tools}}
        result = results.get(message["method"], {"content": [{"type": "text", "text": text}]})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
# Each result labels the run and vouches for a new value, so that all that the gateway keeps is in use.
OUTPUT = {"labels": ["untrusted"], "trusted_fields": ["/key"]}
TOOL = {"name": "echo", "side_effects": "none", "other_parameters": "content", "output": OUTPUT}


class Client:
    def __init__(self, machine: Machine, through_gateway: bool) -> None:
        machine.put("echo.py", SERVER)
        machine.put("echo.json", {"server": {"name": "echo"}, "tools": [TOOL]})
        gateway = [machine.binary, "mcp", "--manifest", "echo.json", "--"] if through_gateway else []
        self.process, self.count = machine.popen([*gateway, "python3", "echo.py"]), 0
        self.request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})

    def request(self, method: str, params: dict[str, object]) -> str:
        self.count += 1
        message = {"jsonrpc": "2.0", "id": self.count, "method": method, "params": params}
        print(json.dumps(message), file=self.process.stdin, flush=True)
        return str(self.process.stdout.readline())

    def call(self) -> float:
        key, began = f"key-{self.count:060}", time.perf_counter()
        if key not in self.request("tools/call", {"name": "echo", "arguments": {"key": key}}):
            raise subprocess.CalledProcessError(1, "echo")
        return time.perf_counter() - began

    def cost(self) -> Cost:
        return lambda: statistics.median(self.call() for _ in range(500))


def peak(process: int) -> float:
    """The most that a process has had resident, in MiB."""
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def call(machine: Machine, _: Path) -> tuple[float, str]:
    return compare(Client(machine, True).cost(), Client(machine, False).cost(), 9)


def memory(machine: Machine, _: Path) -> tuple[float, str]:
    client, peaks = Client(machine, True), {}
    for calls in (1_000, 100_000, 200_000):
        while client.count < calls:
            client.call()
        peaks[calls] = peak(client.process.pid)
    return max(peaks.values()), ", ".join(f"{size:.1f} MiB after {calls:,}" for calls, size in peaks.items())
