"""What Scabbard costs, against baselines that are timed in turn with it. docs/performance.md has the method."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import calls
import fleet
import hooks
import library
import recovery
import wasm
from aged import aged
from assistant import Assistant
from machine import PROGRAMS, TOKEN, Machine, install_binary, scratch_folder, wait_for
from ratio import compare, repeated
from soak import soak
from web import HOSTS, Server, issue_certificates, start_nginx

MIB = 1 << 20
# Forking a large process under load would cost more than what is timed.
TIMER = """
import os, sys, time
for arguments in (["--version"], ["kill", "--all"]):
    time.sleep(0.5)
    began, aside = time.perf_counter(), [(os.POSIX_SPAWN_DUP2, 2, 1)]
    os.waitpid(os.posix_spawn(sys.argv[1], ["scabbard", *arguments], os.environ, file_actions=aside), 0)
    print((time.perf_counter() - began) * 1000)
"""


@dataclass
class Measure:
    run: Callable[[Machine, Path], tuple[float, str]]
    target: float
    unit: str = "x"


def start_up(machine: Machine, _: Path) -> tuple[float, str]:
    bwrap = f"{PROGRAMS}/bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all --die-with-parent true"
    return compare(repeated(machine, "scabbard run --no-undo -- true", 20), repeated(machine, bwrap, 20), 9)


def file_work(machine: Machine, _: Path) -> tuple[float, str]:
    recovery.fill(machine, range(10_000))
    search = "from=$(date +%s%N); for _ in $(seq 10); do grep -rq missing src || :; done; expr $(date +%s%N) - $from"
    return compare(lambda: int(machine.ok(search)) / 1e9, lambda: int(machine.sh(search)) / 1e9, 30, min)


def serve(machine: Machine, certificates: Path, http2: bool) -> int:
    machine.put("~/www/small", "x")
    machine.put("~/www/large", os.urandom(MIB) * 200)
    port: int = start_nginx(machine, certificates, http2)
    machine.env["SSL_CERT_FILE"] = str(certificates / "authority.pem")
    machine.flags += ["--allow", "api.test", "--resolve", f"api.test=127.0.0.1:{port}"]
    return port


def fetch(machine: Machine, certificates: Path, path: str) -> tuple[float, str]:
    curl = f"curl -fs --http1.1 -o /dev/null -w '%{{time_total}}\\n' 'https://api.test/{path}'"
    # Offered HTTP/2, the proxy would take it, and the two sides would not be doing the same thing.
    direct = f"{curl} --connect-to api.test:443:127.0.0.1:{serve(machine, certificates, http2=False)}"

    def typical(times: str) -> float:
        return statistics.median(map(float, times.split()))

    return compare(lambda: typical(machine.ok(curl)), lambda: typical(machine.sh(direct)), 9)


def request(machine: Machine, certificates: Path) -> tuple[float, str]:
    return fetch(machine, certificates, "small?[1-500]")


def memory(machine: Machine, certificates: Path) -> tuple[float, str]:
    serve(machine, certificates, http2=True)
    machine.sh("truncate -s 2G ~/www/huge")
    both = "for version in --http1.1 --http2; do curl -fs $version -o /dev/null https://api.test/$name; done"
    script = f"for name in large huge; do {both}; echo; read _; done"
    run = machine.start(script, "--secret", "KEY@api.test", env={"KEY": TOKEN})
    peaks = []
    for _ in range(2):
        run.stdout.readline()
        peaks.append(calls.peak(run.pid))
        print(file=run.stdin, flush=True)
    if run.wait() or sum(event["output_size"] for event in machine.rows("log", "--action=net.result")) < 4096 * MIB:
        raise subprocess.CalledProcessError(run.returncode, script)
    return max(peaks), f"{peaks[0]:.1f} MiB after 200 MiB, {peaks[1]:.1f} MiB after 2 GiB"


def kill(machine: Machine, certificates: Path) -> tuple[float, str]:
    serve(machine, certificates, http2=False)
    busy = "curl -s https://api.test/small > up$$; curl -s 'https://api.test/small?[1-9999999]' >/dev/null"

    def sample() -> tuple[float, float]:
        machine.sh("rm -f up*")
        runs = [machine.start(busy.replace("$$", str(number))) for number in range(20)]
        wait_for(lambda: len(list(machine.project.glob("up*"))) == len(runs))
        start, end = map(float, machine.sh(f"python3 -c '{TIMER}' {machine.binary}").split())
        if {run.wait() for run in runs} != {137}:
            raise subprocess.CalledProcessError(1, busy)
        return start, end

    starts, kills = zip(*(sample() for _ in range(15)), strict=True)
    start, middle = statistics.median(starts), statistics.median(kills)
    return (
        middle,
        f"slowest {max(kills):.1f} ms; starting the binary under that load {start:.1f} ms, {middle / start:.1f}x",
    )


def rules(_: Machine, __: Path) -> tuple[float, str]:
    program = Path(os.environ["SCABBARD"]).parent / "examples/rules"
    indexed, everything = map(float, subprocess.check_output([program]).split())
    return (
        indexed / everything,
        f"{indexed:.0f} µs against {everything:.0f} µs, {everything / indexed:.1f} times as fast",
    )


def week(machine: Machine, certificates: Path) -> tuple[float, str]:
    web = Server(certificates)
    machine.env["SSL_CERT_FILE"] = str(certificates / "authority.pem")
    machine.flags += [f"--resolve={host}=127.0.0.1:{web.port}" for host in HOSTS]
    # OpenClaw polls every 30 seconds.
    with contextlib.closing(web), contextlib.closing(Assistant(machine, web)) as assistant:
        days = soak(assistant, web, days=7, polls=2880)
    second, last = days[1], days[-1]
    return last.memory / second.memory, (
        f"from the second day to the seventh: {second.memory / MIB:.1f} to {last.memory / MIB:.1f} MiB, "
        f"{second.descriptors} to {last.descriptors} descriptors, {second.threads} to {last.threads} threads, "
        f"{second.state} to {last.state} bytes of state, "
        f"{second.checkpoints / MIB:.1f} to {last.checkpoints / MIB:.1f} MiB of checkpoints; "
        f"ledger {(last.ledger - second.ledger) / 5 / MIB:.1f} MiB a day"
    )


MEASURES = {
    "start": Measure(start_up, 3),
    "files": Measure(file_work, 1.05),
    "request": Measure(request, 4),
    "download": Measure(lambda machine, certificates: fetch(machine, certificates, "large"), 2.5),
    "memory": Measure(memory, 30, " MiB"),
    "call": Measure(calls.call, 5),
    "aged-start": Measure(aged(start_up), 3),
    "aged-request": Measure(aged(request), 4),
    "aged-call": Measure(aged(calls.call), 5),
    "gateway": Measure(calls.memory, 30, " MiB"),
    "library": Measure(library.call, 1),
    "joined": Measure(lambda machine, common: library.call(machine, common, is_inside=True), 1),
    "wasm-new": Measure(wasm.first_start, 10),
    "wasm-cold": Measure(wasm.later_start, 1.5),
    "wasm-warm": Measure(wasm.call, 1.5),
    "hook": Measure(hooks.round_trip, 5),
    "step": Measure(hooks.step, 1.5),
    "week": Measure(week, 1.05),
    "kill": Measure(kill, 50, " ms"),
    "rules": Measure(rules, 0.1),
    "warm": Measure(recovery.warm, 4),
    "first": Measure(recovery.first, 1.5),
    "growth": Measure(recovery.growth, 1.25),
    "why": Measure(lambda machine, _: recovery.history(machine, "why late"), 2),
    "revoke": Measure(lambda machine, _: recovery.history(machine, "revoke api.test/evil --repair --dry-run"), 2),
    "ingest": Measure(fleet.ingest, 5),
    "fleet": Measure(fleet.revocation, 1000, " ms"),
    "console": Measure(fleet.console, 500, " ms"),
}


def main(names: list[str]) -> int:
    if unknown := set(names) - MEASURES.keys():
        sys.exit(f"there is no measure {unknown.pop()}; choose from {', '.join(MEASURES)}")
    common = scratch_folder()
    binary = install_binary(common)
    issue_certificates(common)
    missed = 0
    for name in names or MEASURES:
        measure, machine = MEASURES[name], Machine(binary)
        try:
            figure, detail = measure.run(machine, common)
        finally:
            machine.close()
        missed += figure > measure.target
        print(f"{name:12} {figure:5.2f}{measure.unit}, target {measure.target}{measure.unit} ({detail})", flush=True)
    shutil.rmtree(common)
    return min(missed, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
