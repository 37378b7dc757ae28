"""Kills Scabbard, fills its disk or steps its clock at a random point of its work, and checks what is left."""

import contextlib
import json
import os
import random
import re
import signal
import time
from pathlib import Path

from gateway import Toy
from machine import CURL, PROGRAMS, wait_for
from publishing import NOTES, admit_skill, write_skill

FILES = 150
DAY = 86_400
# Of each case of a full disk, a lost upstream and a stepped clock.
TRIALS = int(os.environ.get("SCABBARD_FAULTS", 1))


class Faults:
    """Each of the kinds of work is one trial. The first time that a command is given, it is only timed."""

    KINDS = ("traffic", "snapshot", "undo", "skill", "client")

    def __init__(self, machine, web, seed):
        self.machine, self.web, self.chance = machine, web, random.Random(seed)
        self.takes, self.turn, self.hits = {}, 0, 0
        self.mounts = machine.sh("cat /proc/self/mountinfo")

    def repeat(self, kind, hits):
        """A trial is a hit if the fault came before the work was done."""
        while self.hits < hits:
            assert self.turn < 20 * hits, "the work ends before the fault"
            self.trial(kind)

    def trial(self, kind):
        self.turn += 1
        getattr(self, kind)()
        self.check()

    def check(self):
        self.machine.do("verify")
        wait_for(lambda: not self.processes())
        assert self.machine.sh("cat /proc/self/mountinfo") == self.mounts
        self.machine.do("approvals")
        assert [path for path in self.machine.root.rglob("*") if path.is_socket()] == []

    def interrupt(self, kind, start):
        began, process = time.monotonic(), start()
        if kind not in self.takes:
            self.machine.finish(process)
            self.takes[kind] = time.monotonic() - began
            return
        delay = self.chance.uniform(0, self.takes[kind])
        time.sleep(delay)
        process.send_signal(signal.SIGKILL)
        is_hit = self.machine.finish(process).returncode == -signal.SIGKILL
        self.hits += is_hit
        # The span stays near what the work takes, however the machine's load changes.
        self.takes[kind] = self.takes[kind] * 1.05 if is_hit else delay

    def command(self, kind, *words):
        self.interrupt(kind, lambda: self.machine.popen([self.machine.binary, *words]))

    def processes(self):
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                found += [folder.name] * (
                    f"HOME={self.machine.env['HOME']}\0".encode() in (folder / "environ").read_bytes()
                )
        return found

    def rewrite(self):
        """The user changes every file."""
        for number in range(FILES):
            self.machine.put(f"work/{number % 7}/{number}", self.chance.randbytes(self.chance.randrange(20_000)))
        return self.files()

    def files(self):
        folder = self.machine.path("work")
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    def traffic(self):
        self.web.log.clear()
        script = (
            f"{CURL} -d x 'https://api.test/{self.turn}/[1-40]' & {CURL} 'https://api.test/{self.turn}/[41-80]'; wait"
        )
        self.interrupt("traffic", lambda: self.machine.start(script, "--trust=api.test"))
        recorded = self.machine.rows("log", "--all", "--decision=allow", f"--resource=api.test/{self.turn}/")
        assert set(self.web.heard()) <= {event["resource"] for event in recorded}

    def snapshot(self):
        before = self.rewrite()
        self.interrupt("snapshot", lambda: self.machine.start("echo x > scratch"))
        assert self.files() == before
        self.machine.ok("rm -r work")
        self.machine.do("undo")
        assert self.files() == before

    def undo(self):
        before = self.rewrite()
        self.machine.ok("rm -r work/1 work/2; mv work/3 work/moved; for f in work/[045]/*; do echo x >> $f; done")
        self.command("undo", "undo")
        self.machine.do("undo")
        assert self.files() == before

    def skill(self):
        old = f"{self.turn}.0"
        admit_skill(self.machine, old, "", "--now")
        self.command("skill", "skill", "add", write_skill(self.machine, f"{self.turn}.1"), "--yes", "--now")
        assert self.machine.ok(f"sh {NOTES}/run.sh").strip() in (old, f"{self.turn}.1")

    def client(self):
        words = [f"{self.machine.sh('pwd').strip()}/{word}" for word in Toy(self.machine).command[1:]]
        text = json.dumps({"turn": self.turn, "mcpServers": {"toy": {"command": "python3", "args": words}}})
        self.machine.put("~/.cursor/mcp.json", text)
        self.command("client", "mcp", "install", "cursor")
        assert json.loads(self.machine.get("~/.cursor/mcp.json"))["turn"] == self.turn
        self.machine.do("mcp", "install", "cursor")
        self.machine.do("mcp", "install", "cursor", "--revert")
        assert self.machine.get("~/.cursor/mcp.json") == text


class FullDisk(Faults):
    """The work starts with a random amount of room on a `SmallDisk`, at first up to `most` bytes."""

    CAUSE = re.compile("No space left on device|disk is full")

    def __init__(self, machine, web, seed, most):
        super().__init__(machine, web, seed)
        self.most = most

    def trial(self, kind):
        super().trial(kind)
        if self.turn % 5 == 0:
            self.machine.do("gc", "--max-size=8MiB")

    def interrupt(self, kind, start):
        room = self.chance.randrange(self.most + 1)
        print(f"with room for {room} bytes:")
        with self.machine.filled(room):
            result = self.machine.finish(start())
        is_hit = bool(self.CAUSE.search(result.stdout + result.stderr))
        assert is_hit or went_well(result)
        assert "panicked" not in result.stderr and result.returncode >= 0
        self.hits += is_hit
        # The room stays near what the work needs.
        self.most = self.most * 5 // 4 + 4096 if is_hit else room


class Clock:
    """The time of day as the machine's commands see it. Elapsed time and the times of files stay true."""

    def __init__(self, machine):
        self.machine = machine
        self.step(0)
        machine.env |= {
            "LD_PRELOAD": str(PROGRAMS.parent / "lib/faketime/libfaketimeMT.so.1"),
            "FAKETIME_TIMESTAMP_FILE": str(machine.path("~/clock")),
            "FAKETIME_NO_CACHE": "1",
            "DONT_FAKE_MONOTONIC": "1",
        }

    def step(self, seconds):
        """Sets it this far from the true time."""
        self.machine.put("~/clock.new", f"{seconds:+}\n").rename(self.machine.path("~/clock"))


class SteppedClock(Faults):
    """The work must succeed. The steps stay within the life of the certificates, whose readers have the true time."""

    def __init__(self, machine, web, seed):
        super().__init__(machine, web, seed)
        self.clock, self.is_ahead = Clock(machine), False

    def interrupt(self, kind, start):
        began, process = time.monotonic(), start()
        time.sleep(self.chance.uniform(0, self.takes.get(kind, 0)))
        self.is_ahead = not self.is_ahead
        self.clock.step(self.chance.randrange(DAY // 2) + self.is_ahead * DAY // 2)
        self.hits += process.poll() is None
        result = self.machine.finish(process)
        self.takes.setdefault(kind, time.monotonic() - began)
        assert went_well(result)


def went_well(result):
    return result.returncode == 0 and set(re.findall(r"(?m)^\d{3}$", result.stdout)) <= {"200"}
