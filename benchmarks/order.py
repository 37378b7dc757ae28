"""Traces which functions a run, the gateway and a hook use, and writes the linker script that joins them."""

import re
import shutil
import struct
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costs import MEASURES
from machine import Machine, install_binary, scratch_folder
from web import issue_certificates

HERE = Path(__file__).parent
SCRIPT = HERE.parent / "crates/cli/order.ld"
WORK = ["start", "request", "memory", "call", "hook", "warm"]
ENTRY = struct.Struct("QII")
# One pattern stands for all that shares a path, if that brings no more unused bytes than this with it.
SLACK = 2048
# The standard library has names of another form, and is small. So is the code that the compiler takes for rare.
FRAME = """/* Written by scripts/order. */
SECTIONS {{ .text.used : {{
*(.text.unlikely.* .text._R* .text.main)
*(
{}
)
}} }} INSERT BEFORE .text;
"""


@dataclass
class Function:
    start: int
    size: int
    path: list[str]
    has_run: bool = False


def path_of(symbol: str) -> list[str]:
    """The pieces of a pattern for a mangled name, without the hash, which differs from build to build."""
    name = re.sub(r"17h[0-9a-f]{16}E.*", "17h", symbol)
    # An implementation's name begins with its whole length.
    name = re.sub(r"(?<=^_ZN)\d+(?=_\$LT\$)", lambda digits: "?" * len(digits[0]), name)
    return re.split(r"(?<=\.\.)|(?<=[a-z$])(?=\d+[a-zA-Z_])", name)


def functions_of(binary: Path) -> list[Function]:
    listed = subprocess.check_output(["nm", "--numeric-sort", "--print-size", "--defined-only", binary], text=True)
    found = re.findall(r"^(\w+) (\w+) [tT] (_ZN.*)", listed, re.MULTILINE)
    return list({start: Function(int(start, 16), int(size, 16), path_of(name)) for start, size, name in found}.values())


def trace(binary: Path, common: Path, functions: list[Function]) -> None:
    table, tracer = common / "table", common / "trace.so"
    table.write_bytes(b"".join(ENTRY.pack(function.start, 0, 0) for function in functions))
    table.chmod(0o666)
    subprocess.check_call(["cc", "-shared", "-fPIC", f'-DTABLE="{table}"', HERE / "order_trace.c", "-o", tracer])
    for name in WORK:
        machine = Machine(binary)
        machine.env["LD_PRELOAD"] = str(tracer)
        try:
            MEASURES[name].run(machine, common)
        finally:
            machine.close()
    for function, (_, _, has_run) in zip(functions, ENTRY.iter_unpack(table.read_bytes()), strict=True):
        function.has_run = bool(has_run)


def patterns(functions: list[Function], depth: int = 1) -> Iterator[str]:
    groups = defaultdict(list)
    for function in functions:
        groups["".join(function.path[:depth])].append(function)
    for start, group in sorted(groups.items()):
        if not any(it.has_run for it in group):
            continue
        if sum(it.size for it in group if not it.has_run) <= SLACK or all(len(it.path) <= depth for it in group):
            yield f".text.{start}*"
        else:
            yield from patterns(group, depth + 1)


def main() -> None:
    common = scratch_folder()
    binary = install_binary(common)
    issue_certificates(common)
    if not (functions := functions_of(binary)):
        sys.exit("this binary has no symbols; scripts/order builds one that has")
    trace(binary, common, functions)
    shutil.rmtree(common)
    if not (used := sum(it.size for it in functions if it.has_run)):
        sys.exit("no function was seen to run, so the script is unchanged")
    SCRIPT.write_text(FRAME.format("\n".join(patterns(functions))))
    print(f"{used >> 10} of {sum(it.size for it in functions) >> 10} KiB of code ran")


if __name__ == "__main__":
    main()
