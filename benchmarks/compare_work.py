"""What the sandboxes of the comparison are given to do. Each measure checks that it was done."""

import contextlib
import re
import shlex
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import recovery
from compare_report import Cell, Row
from compare_sandboxes import BUBBLEWRAP, OUTSIDE, SCABBARD, Prefixes, Unsound, check_confinement, output, prefixes
from compare_tools import PYGMENTS, RIVALS
from machine import TOOLS, Machine
from ratio import in_turn
from web import issue_certificates, start_nginx

STARTS, FILES, REQUESTS, AT_ONCE = 5, 10_000, 300, 50
# Pygments has this many, without those of contrast, which need another package.
TESTS = 5192


def confined(machine: Machine, port: int = 443, reads_requests: bool = False) -> Prefixes:
    sandboxes = prefixes(machine, port, reads_requests)
    check_confinement(machine, sandboxes)
    return sandboxes


def each[T](sandboxes: Prefixes, measure: Callable[[list[str]], T], rounds: int) -> dict[str, list[T]]:
    return in_turn({name: partial(measure, prefix) for name, prefix in sandboxes.items()}, rounds)


def timed(machine: Machine, command: list[str]) -> tuple[float, str]:
    began = time.perf_counter()
    printed = output(machine, command)
    return time.perf_counter() - began, printed


def start(machine: Machine, rounds: int) -> Iterator[Row]:
    def cost(prefix: list[str]) -> float:
        line = shlex.join([*prefix, "/bin/echo", "ran"])
        seconds, printed = timed(machine, ["sh", "-ec", "; ".join([line] * STARTS)])
        if printed != "ran\n" * STARTS:
            raise Unsound(f"{line} printed {printed!r}")
        return seconds / STARTS

    yield Row("Start and end", each(confined(machine), cost, rounds))


def files(machine: Machine, rounds: int) -> Iterator[Row]:
    sandboxes = confined(machine)
    recovery.fill(machine, range(FILES))
    search = "for _ in $(seq 10); do grep -rL missing src | wc -l; done"
    script = f"from=$(date +%s%N); {search}; expr $(date +%s%N) - $from"

    def cost(prefix: list[str]) -> float:
        *counts, nanoseconds = map(int, output(machine, [*prefix, "sh", "-ec", script]).split())
        if counts != [FILES] * 10:
            raise Unsound(f"{prefix} searched {counts} files")
        return nanoseconds / 1e9

    yield Row(f"Search {FILES:,} files ten times", each(sandboxes, cost, rounds), min, OUTSIDE, 1.05)


def serve(machine: Machine) -> int:
    """The rivals cannot be given an address for a name, so the server is `localhost` to them."""
    folder = machine.root
    issue_certificates(folder)
    again = "openssl req -x509 -subj /CN=server -key server.key -out server.pem -CA authority.pem -CAkey authority.key"
    extensions = "-addext subjectAltName=DNS:api.test,DNS:localhost -addext basicConstraints=CA:false"
    subprocess.run(f"{again} {extensions}".split(), cwd=folder, check=True, capture_output=True)
    machine.env["SSL_CERT_FILE"] = machine.env["NODE_EXTRA_CA_CERTS"] = str(folder / "authority.pem")
    machine.put("~/www/small", "x")
    return int(start_nginx(machine, folder, http2=False))


def request(machine: Machine, rounds: int) -> Iterator[Row]:
    port = serve(machine)

    def curl(name: str) -> str:
        host = "api.test" if name == SCABBARD else f"localhost:{port}"
        return f"curl -sS --http1.1 --noproxy '' https://{host}/small"

    def cost(name: str, prefix: list[str]) -> float:
        script = f"{curl(name)}'?[1-{REQUESTS}]' -w ' %{{http_code}} %{{time_total}}\\n'"
        replies = [line.rpartition(" ") for line in output(machine, [*prefix, "sh", "-c", script]).splitlines()]
        if [reply for reply, _, _ in replies] != ["x 200"] * REQUESTS:
            raise Unsound(f"under {name}, the replies begin {replies[:3]}")
        return statistics.median(float(seconds) for _, _, seconds in replies)

    for title, reads_requests in [("Request, default filter", False), ("Request, each one judged", True)]:
        sandboxes = confined(machine, port, reads_requests)
        del sandboxes[BUBBLEWRAP]
        for name, prefix in sandboxes.items():
            # nginx answers a POST with 405. Scabbard refuses one once the run has read from the host.
            status = f"{curl(name)} -o /dev/null -w '%{{http_code}} '"
            statuses = output(machine, [*prefix, "sh", "-c", f"{status}; {status} -d x"]).split()
            judges = name == SCABBARD or (reads_requests and name != OUTSIDE)
            if statuses != ["200", "403" if judges else "405"]:
                raise Unsound(f"under {name}, a GET and a POST get {statuses}")
        cells: dict[str, Cell] = {BUBBLEWRAP: "it has no network filter"}
        cells |= in_turn({name: partial(cost, name, prefix) for name, prefix in sandboxes.items()}, rounds)
        yield Row(title, cells, baseline=OUTSIDE, target=4)


def check_out(machine: Machine, project: str) -> None:
    machine.sh(f"cp -R {shlex.quote(str(RIVALS / 'projects' / project))}/. .")
    machine.put(".gitignore", "/target\n/.pytest_cache\n__pycache__\n")
    machine.sh("git -c gc.auto=0 add . && git -c gc.auto=0 commit -qm project")


def in_project(script: str) -> list[str]:
    """Temporary files go to the project, for some sandboxes have `/tmp` in memory and others on disk or read-only."""
    return ["sh", "-ec", f'mkdir -p target/tmp; export TMPDIR="$PWD/target/tmp"; {script}']


def build(machine: Machine, rounds: int) -> Iterator[Row]:
    check_out(machine, "crate")
    machine.env["PATH"] = f"{TOOLS / 'rust/toolchain/bin'}:{machine.env['PATH']}"

    def cost(prefix: list[str]) -> float:
        machine.sh("rm -rf target")
        seconds, _ = timed(machine, [*prefix, *in_project("cargo build --quiet --frozen")])
        if machine.sh("target/debug/app") != "built\n":
            raise Unsound(f"{prefix} built something else")
        return seconds

    sandboxes = confined(machine)
    cost([])
    yield Row("cargo build", each(sandboxes, cost, rounds), min, OUTSIDE, 1.05)


def suite(machine: Machine, rounds: int) -> Iterator[Row]:
    check_out(machine, f"pygments-{PYGMENTS}")
    machine.env["PATH"] = f"{RIVALS / 'python/bin'}:{machine.env['PATH']}"
    pytest = "python -m pytest -q --ignore tests/contrast"

    def cost(prefix: list[str]) -> float:
        seconds, printed = timed(machine, [*prefix, *in_project(pytest)])
        counts = re.search(r"(\d+) passed, (\d+) skipped", printed)
        if not counts or int(counts[1]) + int(counts[2]) != TESTS or int(counts[2]) > 20:
            raise Unsound(f"{prefix} ended its tests with {printed[-200:]}")
        return seconds

    sandboxes = confined(machine)
    # No one pays for compiling the modules.
    output(machine, in_project(f"{pytest} --collect-only"))
    yield Row("Test suite", each(sandboxes, cost, rounds), min, OUTSIDE, 1.05)


def own_memory(processes: list[int]) -> int:
    """The resident bytes of these processes and all below them, without the pages of files, which runs share."""
    children, sizes = defaultdict(list), {}
    for file in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            fields = {name: int(value) for name, value in re.findall(r"(?m)^(\w+):\s+(\d+)\b", file.read_text())}
            children[fields["PPid"]].append(fields["Pid"])
            sizes[fields["Pid"]] = 1024 * (fields.get("RssAnon", 0) + fields.get("RssShmem", 0))

    def size(process: int) -> int:
        return sizes[process] + sum(map(size, children[process]))

    return sum(map(size, processes))


def at_once(machine: Machine, rounds: int) -> Iterator[Row]:
    sandboxes = confined(machine)
    projects = [f"~/code/{number}" for number in range(AT_ONCE)]
    for project in projects:
        machine.sh(f"git clone -q . {project}")

    def cost(prefix: list[str]) -> tuple[float, float]:
        """Each run waits until all are up, so that all are alive together."""
        began, runs = time.perf_counter(), []
        for project in projects:
            # bubblewrap is told the project by name.
            words = [word.replace(str(machine.project), str(machine.path(project))) for word in prefix]
            runs.append(machine.popen([*words, "sh", "-ec", "echo up; read word; echo $word > done"], cwd=project))
        for run in runs:
            if run.stdout.readline() != "up\n":
                raise Unsound(f"one of {AT_ONCE} runs of {prefix} did not start: {machine.finish(run).stderr}")
        starting = time.perf_counter() - began
        memory = own_memory([run.pid for run in runs])
        began = time.perf_counter()
        for run in runs:
            print("done", file=run.stdin, flush=True)
        results = [machine.finish(run) for run in runs]
        ending = time.perf_counter() - began
        for project, result in zip(projects, results, strict=True):
            if result.returncode or machine.get(f"{project}/done") != "done\n":
                raise Unsound(f"one of {AT_ONCE} runs of {prefix} did not finish: {result.stderr}")
            machine.path(f"{project}/done").unlink()
        return starting + ending, memory

    samples = each(sandboxes, cost, rounds)
    yield Row(f"{AT_ONCE} runs at once", {name: [it[0] for it in taken] for name, taken in samples.items()})
    sizes = {name: [it[1] for it in taken] for name, taken in samples.items()}
    yield Row(f"Memory of those {AT_ONCE}", sizes, is_size=True)
