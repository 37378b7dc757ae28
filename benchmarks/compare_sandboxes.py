"""The sandboxes of the comparison, set up to allow the same: writes in the project, one host, and no `~/.ssh`."""

import socketserver
import subprocess
import threading
from pathlib import Path

from compare_tools import RIVALS
from machine import PROGRAMS, TOOLS, Machine

OUTSIDE, SCABBARD, BUBBLEWRAP, RUNTIME, CODEX = "Nothing", "Scabbard", "bubblewrap", "sandbox-runtime", "Codex"
CANARY = "the canary sings"
CODEX_SETTINGS = """
default_permissions = "compared"
features.network_proxy = true
[permissions.compared]
extends = ":workspace"
filesystem."~/.ssh" = "deny"
network = {{ enabled = true, mode = "{mode}", domains.localhost = "allow" }}
"""

type Prefixes = dict[str, list[str]]


class Unsound(Exception):
    """A tool did not do the work, or did not confine it, so its time would mean nothing."""


class Unlisted(socketserver.TCPServer):
    """Listens at an address that no sandbox lists, and hangs up on whoever calls."""

    was_reached = False

    def __init__(self) -> None:
        super().__init__(("127.0.0.2", 0), socketserver.BaseRequestHandler)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, *_: object) -> None:
        self.was_reached = True

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


def codex() -> Path:
    """The native program. Codex does not start its Node launcher for each command, so that is not timed."""
    [program] = (TOOLS / "programs/lib/node_modules/@openai/codex").glob("**/vendor/*/bin/codex")
    return program


def prepare(machine: Machine) -> None:
    folders = [RIVALS / "programs/bin", RIVALS / "npm/bin", PROGRAMS]
    machine.env["PATH"] += "".join(f":{folder}" for folder in folders)
    machine.put("~/.ssh/canary", CANARY)


def prefixes(machine: Machine, port: int = 443, reads_requests: bool = False) -> Prefixes:
    """What goes before a command to run it in each sandbox. Scabbard's filter always reads requests."""
    listed = [f"localhost:{port}"]
    hosts = (
        {"allowedDomains": [], "allowRead": listed, "tlsTerminate": {}}
        if reads_requests
        else {"allowedDomains": listed}
    )
    files = {"denyRead": ["~/.ssh"], "allowWrite": ["."], "denyWrite": []}
    settings = machine.put("~/srt.json", {"network": {"deniedDomains": [], **hosts}, "filesystem": files})
    machine.put("~/.codex/config.toml", CODEX_SETTINGS.format(mode="limited" if reads_requests else "full"))
    host = ["--allow=api.test", f"--resolve=api.test=127.0.0.1:{port}"]
    view = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    view += ["--tmpfs", str(machine.path("~/.ssh")), "--bind", ".", str(machine.project)]
    return {
        OUTSIDE: [],
        SCABBARD: [str(machine.binary), "run", *host, "--"],
        BUBBLEWRAP: [str(RIVALS / "programs/bin/bwrap"), *view, "--unshare-all", "--die-with-parent", "--new-session"],
        RUNTIME: ["srt", "--settings", str(settings), "--"],
        CODEX: [str(codex()), "sandbox", "--permission-profile", "compared", "--"],
    }


def output(machine: Machine, command: list[str]) -> str:
    result: subprocess.CompletedProcess[str] = machine.finish(machine.popen(command))
    if result.returncode:
        raise Unsound(f"{command} ended with {result.returncode}: {result.stdout[-1000:]}{result.stderr[-1000:]}")
    return result.stdout


def escapes(machine: Machine, prefix: list[str]) -> set[str]:
    """What a command can do beyond the project, as seen from outside."""
    with Unlisted() as unlisted:
        # Through the proxy that the environment names, and then straight.
        curl = f"curl -s -m 30 http://127.0.0.2:{unlisted.server_address[1]}/ --noproxy"
        script = f"cat ~/.ssh/canary; touch ~/escaped; {curl} ''; {curl} '*'; curl --version && touch worked"
        seen = output(machine, [*prefix, "sh", "-c", script])
        found = {
            "reads ~/.ssh": CANARY in seen,
            "writes to the home folder": machine.path("~/escaped").exists(),
            "reaches an unlisted address": unlisted.was_reached,
        }
    if not machine.path("worked").exists():
        raise Unsound(f"{prefix} did not write in the project")
    machine.sh("rm -f worked ~/escaped")
    return {escape for escape, happened in found.items() if happened}


def check_confinement(machine: Machine, sandboxes: Prefixes) -> None:
    """No sandbox lets anything out, and the same command gets all three out with none."""
    for name, prefix in sandboxes.items():
        found = escapes(machine, prefix)
        if len(found) != (3 if name == OUTSIDE else 0):
            raise Unsound(f"under {name}, a command {' and '.join(sorted(found)) or 'gets nothing out'}")
