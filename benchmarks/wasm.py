"""A WebAssembly tool against the same source as a sandboxed process. Both are behind the gateway."""

import shutil
import statistics
import subprocess
import time
from pathlib import Path

import calls
from machine import Machine
from ratio import Cost, compare
from wasm_guests import probe


class Client(calls.Client):
    def __init__(self, machine: Machine, kind: str) -> None:
        self.process, self.count = machine.popen([machine.binary, "mcp", "--config", f"{kind}.toml"]), 0
        self.request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})

    def call(self) -> float:
        word, began = f"word-{self.count}", time.perf_counter()
        if word not in self.request("tools/call", {"name": "echo", "arguments": {"it": word}}):
            raise subprocess.CalledProcessError(1, "echo")
        return time.perf_counter() - began


def set_up(machine: Machine) -> None:
    for kind in ("module", "native"):
        machine.put(f"{kind}.toml", probe(machine, kind))


def cold(machine: Machine, kind: str, keeps_code: bool = True) -> Cost:
    """From starting the gateway to the result of its first call."""

    def once() -> float:
        if not keeps_code:
            shutil.rmtree(machine.state / "compiled", ignore_errors=True)
        began = time.perf_counter()
        client = Client(machine, kind)
        client.call()
        taken = time.perf_counter() - began
        machine.finish(client.process)
        return taken

    return lambda: statistics.median(once() for _ in range(3))


def first_start(machine: Machine, _: Path) -> tuple[float, str]:
    set_up(machine)
    return compare(cold(machine, "module", keeps_code=False), cold(machine, "native"), 9)


def later_start(machine: Machine, _: Path) -> tuple[float, str]:
    set_up(machine)
    return compare(cold(machine, "module"), cold(machine, "native"), 9)


def call(machine: Machine, _: Path) -> tuple[float, str]:
    set_up(machine)
    return compare(Client(machine, "module").cost(), Client(machine, "native").cost(), 9)
