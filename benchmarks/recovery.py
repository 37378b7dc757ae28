"""What checkpoints cost, and how questions to the ledger scale."""

import os
import shutil
import time
from pathlib import Path

from machine import Machine
from ratio import Cost, compare, repeated
from web import Server

RUN = "scabbard run -- true"


def fill(machine: Machine, numbers: range) -> None:
    for number in numbers:
        machine.put(f"src/{number // 50}/{number}.txt", os.urandom(2000).hex())


def warm(machine: Machine, _: Path) -> tuple[float, str]:
    fill(machine, range(20_000))
    machine.sh("git -c gc.auto=0 add . && git -c gc.auto=0 commit -qm files && git gc -q")
    # Git reads again what changed in the second in which its index was written.
    time.sleep(1.1)
    status = "git -c core.preloadIndex=false status --porcelain"
    return compare(repeated(machine, RUN, 3), repeated(machine, status, 3), 9)


def from_nothing(machine: Machine, command: str) -> Cost:
    def cost() -> float:
        machine.sh(f"rm -rf {machine.state} ~/copy; sync")
        return repeated(machine, command)()

    return cost


def first(machine: Machine, _: Path) -> tuple[float, str]:
    fill(machine, range(20_000))
    return compare(from_nothing(machine, RUN), from_nothing(machine, "cp -a . ~/copy"), 5)


def growth(small: Machine, _: Path) -> tuple[float, str]:
    """The cost of a file among 200,000, against one among 20,000: the worse of a first and a warm run."""
    large = Machine(small.binary)
    try:
        fill(small, range(20_000))
        fill(large, range(200_000))
        cold, cold_detail = compare(from_nothing(large, RUN), from_nothing(small, RUN), 3)
        later, later_detail = compare(repeated(large, RUN), repeated(small, RUN), 5)
    finally:
        large.close()
    return max(cold, later) / 10, f"first {cold_detail}; warm {later_detail}"


def add_history(machine: Machine, events: int, each_run: int = 200) -> None:
    filler = shutil.copy(Path(os.environ["SCABBARD"]).parent / "examples/history", machine.root)
    machine.sh(f'{filler} {machine.state} "$PWD" {events} {each_run}')


def history(small: Machine, question: str) -> tuple[float, str]:
    """One incident of three runs, amid a million events and amid 100,000."""
    large, server = Machine(small.binary), Server()
    flags = ["--allow=api.test", f"--resolve=api.test=127.0.0.1:{server.port}"]
    incident = ["curl -s http://api.test/evil; echo 1 > MEMORY.md", "scabbard memory remember $(cat MEMORY.md)"]
    try:
        for machine, events in [(small, 100_000), (large, 1_000_000)]:
            add_history(machine, events // 2)
            for script in [*incident, "scabbard memory recall 1; touch late"]:
                machine.ok(script, *flags)
            add_history(machine, events // 2)
            if "api.test/evil" not in machine.sh(f"scabbard {question}"):
                raise LookupError(question)
        command = f"scabbard {question} >/dev/null 2>&1"
        return compare(repeated(large, command, 10), repeated(small, command, 10), 9)
    finally:
        large.close()
        server.close()
