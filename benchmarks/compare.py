"""Puts Scabbard beside other sandboxes and MCP proxies. docs/comparison.md has the method."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import compare_proxies
import compare_work
from compare_report import Row, plot, rewrite, tables
from compare_sandboxes import Unsound, codex, prepare
from compare_tools import CONDA, CRATES, NPM, PYGMENTS, PYPI
from machine import TOOLS, Machine, install_binary, scratch_folder

PAGE = Path(__file__).parent.parent / "docs/comparison.md"
# Each measure, and its rounds.
MEASURES = {
    "start": (compare_work.start, 5),
    "files": (compare_work.files, 7),
    "request": (compare_work.request, 5),
    "build": (compare_work.build, 3),
    "suite": (compare_work.suite, 2),
    "fifty": (compare_work.at_once, 2),
    "mcp": (compare_proxies.mcp, 3),
}


def setting(binary: Path) -> str:
    """The machine and the versions."""
    machine = Machine(binary)
    try:
        programs = [binary, codex(), TOOLS / "programs/bin/node", TOOLS / "rust/toolchain/bin/rustc"]
        scabbard, codex_cli, node, rust = (
            re.findall(r"\d+\.\d+\.\d+", machine.finish(machine.popen([program, "--version"])).stdout)[0]
            for program in programs
        )
        disk = subprocess.check_output(["df", "--output=fstype", machine.root], text=True).split()[-1]
    finally:
        machine.close()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = ".".join(os.uname().release.split(".")[:2])
    return (
        f"Measured on {os.process_cpu_count()} cores ({processor[1] if processor else os.uname().machine}), "
        f"Linux {kernel} and {disk}, with Scabbard {scabbard}, bubblewrap {CONDA['bubblewrap']},\n"
        f"sandbox-runtime {NPM['@anthropic-ai/sandbox-runtime']}, Codex {codex_cli}, FastMCP {PYPI['fastmcp']}, "
        f"mcp-proxy {NPM['mcp-proxy']}, Node {node}, Rust {rust}, regex {CRATES['regex']} and Pygments {PYGMENTS}."
    )


def measure(binary: Path, name: str, rounds: int) -> list[Row]:
    machine, began = Machine(binary), time.monotonic()
    try:
        prepare(machine)
        rows = list(MEASURES[name][0](machine, rounds))
    except Unsound as fault:
        sys.exit(f"{name} cannot be compared, and nothing was written: {fault}")
    finally:
        machine.close()
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    for row in rows:
        print(f"  {row.title}: {'; '.join(f'{it} {row.text(it)}' for it in row.names())}", file=sys.stderr)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench compare", description=__doc__)
    about = f"some of {', '.join(MEASURES)}; with none, all run, and the table and the plot in docs/ are rewritten"
    parser.add_argument("measures", nargs="*", choices=MEASURES, metavar="MEASURE", help=about)
    parser.add_argument("--rounds", type=int, help="take this many rounds of every measure")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    common = scratch_folder()
    try:
        binary = install_binary(common)
        where, names = setting(binary), arguments.measures or MEASURES
        rows = [row for name in names for row in measure(binary, name, arguments.rounds or MEASURES[name][1])]
    finally:
        shutil.rmtree(common)
    figures = f"{tables(rows)}\n\n{where}"
    print(figures)
    if not arguments.measures:
        PAGE.write_text(rewrite(PAGE.read_text(), figures))
        PAGE.with_suffix(".svg").write_text(plot(rows))
    return int(any(row.is_missed() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
