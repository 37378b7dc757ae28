"""Builds the WebAssembly guests, and sets them up in a project."""

import functools
import os
import subprocess
from pathlib import Path

from gateway import HARMLESS
from machine import PROGRAMS, TOOLS

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples/wasm"
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute() / "guests"
TARGET = "wasm32-unknown-unknown"
# Zig's own choice of stack is 16 MiB.
FOR_WASI = ["-target", "wasm32-wasi", "-Wl,-z,stack-size=262144"]
ACTS = "echo given read write spin work grow crash exit nap linger fetch dial hoard".split()


def build(command, folder, **variables):
    result = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def from_rust(folder, name):
    command = ["cargo", "build", "--release", "--frozen", "--target", TARGET, "--target-dir", BUILT]
    build([*command, "--config", EXAMPLE / ".cargo/config.toml"], folder, PATH=f"{TOOLS}/wasm/bin:{os.environ['PATH']}")
    return (BUILT / TARGET / f"release/{name}.wasm").read_bytes()


def from_c(*compiler):
    BUILT.mkdir(parents=True, exist_ok=True)
    output, caches = BUILT / f"probe-{os.getpid()}", ["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"]
    command = [*compiler, "-O2", "-s", "-Wall", "-Werror", "-o", output, ROOT / "tests/guests/probe.c"]
    build(command, BUILT, **dict.fromkeys(caches, str(BUILT / "zig")))
    content = output.read_bytes()
    output.unlink()
    return content


@functools.cache
def program(kind):
    """The example, or the probe as a module, a component or a native program."""
    return {
        "example": lambda: from_rust(EXAMPLE, "issues"),
        "component": lambda: from_rust(ROOT / "tests/guests/component", "probe"),
        "module": lambda: from_c(PROGRAMS / "python", "-m", "ziglang", "cc", *FOR_WASI),
        "native": lambda: from_c("cc"),
    }[kind]()


def probe(machine, kind="module", more="", scope=None):
    """Puts the probe and its manifest in the project, and returns its table."""
    file = "probe" if kind == "native" else "probe.wasm"
    machine.put(file, program(kind), 0o755 if kind == "native" else 0o644)
    tools = [{"name": name} | HARMLESS | (scope or {}).get(name, {}) for name in ACTS]
    machine.put("probe.json", {"server": {"name": "probe"}, "tools": tools})
    start = 'command = ["./probe"]' if kind == "native" else 'wasm = "probe.wasm"'
    return f'[servers.probe]\n{start}\nmanifest = "probe.json"\n{more}\n'
