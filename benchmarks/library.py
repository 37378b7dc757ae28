"""What a guarded call of a Python function costs, against what the gateway adds to a call."""

import json
from pathlib import Path

import calls
from installing import install_wheel
from machine import Machine
from ratio import compare

# The same tool, manifest and values as for the gateway. Each line of input asks for a round.
PROGRAM = """
import statistics, sys, time, scabbard
def once(count):
    key, began = f"key-{count:060}", time.perf_counter()
    assert echo(key=key) == {"key": key}
    return time.perf_counter() - began
with scabbard.Run(manifest="echo.json") as run:
    echo = run.tool(lambda key: {"key": key}, name="echo")
    for round, _ in enumerate(sys.stdin):
        print(statistics.median(once(500 * round + count) for count in range(500)), flush=True)
"""


def call(machine: Machine, _: Path, is_inside: bool = False) -> tuple[float, str]:
    through, direct = calls.Client(machine, True).cost(), calls.Client(machine, False).cost()
    around = [machine.binary, "run", f"--read={machine.root}/python", "--"] if is_inside else []
    program = machine.popen([*around, install_wheel(machine.root / "python"), "-c", PROGRAM])

    def guarded() -> float:
        print(file=program.stdin, flush=True)
        return float(json.loads(program.stdout.readline()))

    return compare(guarded, lambda: through() - direct(), 9)
