"""Finds the commands in the manual, and types them as a reader would."""

import contextlib
import os
import re
import select
import shlex
import signal
from dataclasses import dataclass
from pathlib import Path

from gateway import Client
from machine import wait_for

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")
COMMAND = re.compile(r"(?<![\w./-])scabbard(?: |$)")
# The other lines that later ones rely on. Those that install, build or start a service are not typed.
PREPARES = re.compile(r"cd |export |openssl |cp -r examples/|mkdir ")
# There `scabbard` names an image.
CONTAINER = re.compile(r"(podman|docker) ")
# The commands that go on until they are stopped, each with the sign that it is up.
STAYS = {
    r"scabbard console\b": lambda machine, output: "/signin?token=" in output,
    r"scabbard serve(?! t)": lambda machine, output: "\nhttp" in output,
    r"scabbard playbook watch\b": lambda machine, output: "watching for" in output,
    r"scabbard team link$": lambda machine, output: (machine.state / "team/link.lock").exists(),
}
# These are typed on a terminal, where each question gets a yes.
ASKS = re.compile(r"scabbard ((skill|mcp) (add|update)|sync)|--draft-plan")
GATEWAY = re.compile(r"scabbard mcp( --|$)")


def lines(page):
    """The lines of a page's blocks that are typed, whole and without their comments."""
    for language, block in FENCE.findall(page.read_text()):
        is_shell = language in ("sh", "bash", "shell", "console")
        for line in re.sub(r"\s*\\\n\s*", " ", block).splitlines():
            line = re.sub(r"(^|\s+)# .*", "", line).strip().removeprefix("$ ")
            line = re.sub(r"^cargo run (--release )?-- ", "scabbard ", line)
            if is_shell and not CONTAINER.match(line) and (COMMAND.search(line) or PREPARES.match(line)):
                yield line
            elif COMMAND.match(line):
                yield line


def mentions(page):
    """The commands within a page's prose."""
    return re.findall(r"`(scabbard [^`]+)`", FENCE.sub("", page.read_text()))


def parse(machine, line):
    """Has the command read a line's subcommands, flags and values, and do nothing. Returns its complaint, if any."""
    words = shlex.split(re.sub(r"[][]", "", line))
    words = words[1 : words.index("--") if "--" in words else None]
    result = machine.scabbard(*words, "--help")
    return result.stderr if result.returncode else ""


@dataclass
class Outcome:
    status: int
    output: str


class Shell:
    """Keeps its folder and its variables from one line to the next."""

    def __init__(self, machine):
        self.machine, self.folder, self.going = machine, None, []

    def start(self, script, **options):
        return self.machine.popen(["bash", "-eo", "pipefail", "-c", script], cwd=self.folder, **options)

    def type(self, line):
        if sign := next((sign for pattern, sign in STAYS.items() if re.search(pattern, line)), None):
            return self.leave_going(line, sign)
        if ASKS.search(line):
            return self.agree(line)
        process = self.start(f"{line}\nenv -0 > ~/.variables" if PREPARES.match(line) else line)
        if GATEWAY.search(line):
            client = Client(process)
            assert client.names(), "the gateway offers no tool"
            return Outcome(output=client.close(), status=process.returncode)
        result = self.machine.finish(process)
        if PREPARES.match(line) and result.returncode == 0:
            self.machine.env |= dict(pair.split("=", 1) for pair in self.machine.get("~/.variables").split("\0")[:-1])
            self.folder = self.machine.env["PWD"]
        return Outcome(result.returncode, result.stdout + result.stderr)

    def agree(self, line):
        outer, inner = os.openpty()
        process = self.machine.popen(
            ["setsid", "--wait", "--ctty", "bash", "-ec", line],
            cwd=self.folder,
            stdin=inner,
            stdout=inner,
            stderr=inner,
        )
        os.close(inner)
        output, answers = b"", 0
        # Reading fails once the command has closed its terminal.
        with open(outer, "r+b", buffering=0) as terminal, contextlib.suppress(OSError):
            while select.select([terminal], [], [], 120)[0]:
                output += terminal.read(4096)
                if output.count(b"[y/N]") > answers:
                    answers += 1
                    terminal.write(b"y\n")
        return Outcome(process.wait(60), output.decode())

    def leave_going(self, line, sign):
        log = self.machine.put(f"~/.output-{len(self.going)}", "")
        with log.open("a") as file:
            process = self.start(f"exec {line}", stdout=file, stderr=file)
        self.going.append((line, process, log))
        wait_for(lambda: sign(self.machine, log.read_text()) or process.poll() is not None, 120)
        return Outcome(0 if process.poll() is None else process.returncode or 1, log.read_text())

    def stop(self):
        """Each command that was left going must still be, and must end on a signal."""
        for line, process, log in reversed(self.going):
            assert process.poll() is None, f"{line}\n{log.read_text()}"
            process.terminate()
            assert process.wait(60) in (0, -signal.SIGTERM), f"{line}\n{log.read_text()}"
