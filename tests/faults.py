"""Kills Scabbard at a random moment of its work, and checks what is left."""

import contextlib
import json
import random
import signal
import time
from pathlib import Path

from gateway import Toy
from machine import CURL, wait_for
from publishing import NOTES, admit_skill, write_skill

FILES = 150


class Faults:
    """Each of the kinds of work is one trial. The first time that a command is given, it is only timed."""

    KINDS = ("traffic", "snapshot", "undo", "skill", "client")

    def __init__(self, machine, web, seed):
        self.machine, self.web, self.chance = machine, web, random.Random(seed)
        self.takes, self.turn, self.kills = {}, 0, 0
        self.mounts = Path("/proc/self/mountinfo").read_text()

    def trial(self, kind):
        self.turn += 1
        getattr(self, kind)()
        self.machine.do("verify")
        wait_for(lambda: not self.processes())
        assert Path("/proc/self/mountinfo").read_text() == self.mounts
        self.machine.do("approvals")
        assert [path for path in self.machine.root.rglob("*") if path.is_socket()] == []

    def interrupt(self, kind, start):
        began, process = time.monotonic(), start()
        if kind in self.takes:
            time.sleep(self.chance.uniform(0, self.takes[kind]))
            process.send_signal(signal.SIGKILL)
        self.machine.finish(process)
        self.takes.setdefault(kind, time.monotonic() - began)
        self.kills += process.returncode == -signal.SIGKILL

    def command(self, kind, *words):
        self.interrupt(kind, lambda: self.machine.popen([self.machine.binary, *words]))

    def processes(self):
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                found += [folder.name] * (f"HOME={self.machine.home}\0".encode() in (folder / "environ").read_bytes())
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
        words = [str(self.machine.path(word)) for word in Toy(self.machine).command[1:]]
        text = json.dumps({"turn": self.turn, "mcpServers": {"toy": {"command": "python3", "args": words}}})
        self.machine.put("~/.cursor/mcp.json", text)
        self.command("client", "mcp", "install", "cursor")
        assert json.loads(self.machine.get("~/.cursor/mcp.json"))["turn"] == self.turn
        self.machine.do("mcp", "install", "cursor")
        self.machine.do("mcp", "install", "cursor", "--revert")
        assert self.machine.get("~/.cursor/mcp.json") == text
