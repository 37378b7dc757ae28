"""What a hook costs its client, and what the checkpoint after a tool call adds."""

import json
import statistics
from pathlib import Path

from machine import Machine
from ratio import compare
from recovery import fill

ROUNDS = 300
LINE = "cd src && cargo test --workspace 2>&1 | tail -n 20"
# It stands for the client. Each line that it reads is a command and a report, and it answers with the seconds taken.
CLIENT = """
import json, os, shutil, sys, time
for command, report in map(json.loads, sys.stdin):
    program, (near, far) = shutil.which(command[0]), os.pipe()
    os.write(far, report.encode())
    os.close(far)
    began, given = time.perf_counter(), [(os.POSIX_SPAWN_DUP2, near, 0)]
    _, status = os.waitpid(os.posix_spawn(program, command, os.environ, file_actions=given), 0)
    print(time.perf_counter() - began if status == 0 else "failed", flush=True)
    os.close(near)
"""
HOOK = ["scabbard", "hook", "claude", "--timeout", "23h"]


class Client:
    def __init__(self, machine: Machine, sandboxed: bool) -> None:
        start = [machine.binary, "run", "--"] if sandboxed else []
        self.machine, self.calls = machine, 0
        self.process = machine.popen([*start, "python3", "-c", CLIENT])

    def time(self, command: list[str], event: str = "PreToolUse") -> float:
        """A refusal would be printed in the figure's place, and fail here."""
        self.calls += event == "PreToolUse"
        call = {"tool_name": "Bash", "tool_use_id": str(self.calls), "tool_input": {"command": f"{LINE} -{self.calls}"}}
        report = {"hook_event_name": event, "session_id": "bench", "cwd": str(self.machine.project)} | call
        print(json.dumps([command, json.dumps(report)]), file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def step(self) -> float:
        self.time(HOOK)
        self.machine.put("src/0/0.txt", str(self.calls))
        return self.time(HOOK, "PostToolUse")

    def end(self, action: str, at_least: int) -> None:
        self.time(HOOK, "SessionEnd")
        self.machine.finish(self.process)
        if len(self.machine.rows("log", "--action", action)) < at_least:
            raise LookupError(f"the ledger has too few {action} events")


def round_trip(machine: Machine, _: Path) -> tuple[float, str]:
    """The worse of a hook in a sandbox and an installed one."""
    fill(machine, range(1000))
    figures, details = [], []
    for name, sandboxed in (("sandboxed", True), ("installed", False)):
        client = Client(machine, sandboxed)
        wrapped = ["sh", "-c", " ".join(HOOK) + " || exit 2"]
        samples = [[client.time(command) for command in (HOOK, wrapped, ["true"])] for _ in range(ROUNDS + 1)]
        hook, in_shell, true = (statistics.median(side) for side in zip(*samples[1:], strict=True))
        client.end("exec", 2 * ROUNDS)
        figures.append(hook / true)
        details.append(
            f"{name} {hook * 1000:.3f} ms against {true * 1000:.3f} ms, {in_shell / true:.2f}x with its shell"
        )
    return max(figures), "; ".join(details)


def step(small: Machine, _: Path) -> tuple[float, str]:
    """The report after a call that changed one file among 200,000, against one among 20,000."""
    large = Machine(small.binary)
    try:
        for machine, trees in ((small, 1), (large, 10)):
            fill(machine, range(20_000))
            machine.sh(f"for tree in $(seq 2 {trees}); do cp -a src src$tree; done")
        clients = Client(large, True), Client(small, True)
        result = compare(clients[0].step, clients[1].step, 50)
        for client in clients:
            client.end("checkpoint", 50)
        return result
    finally:
        large.close()
