"""The server with 200 simulated machines, and the console with a million events."""

import json
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from machine import Machine
from publishing import admit_skill
from recovery import add_history
from team import Api, Console, Member, Postgres, Server, Simulated, chain

MACHINES, BATCHES, IN_A_BATCH, ROUNDS = 200, 3, 500, 3


def fleet(host: Machine) -> tuple[Postgres, Api, list[Simulated]]:
    """Every second machine talks to the second server."""
    postgres = Postgres(host)
    servers = [Server(host, postgres.url) for _ in range(2)]
    admins = [Api(server.url, servers[0].admin.token) for server in servers]
    return postgres, admins[0], [Simulated(admins[place % 2], f"machine-{place}") for place in range(MACHINES)]


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def ingest(host: Machine, _: Path) -> tuple[float, str]:
    """The batches are signed beforehand. The other table has the same columns and indexes."""
    postgres, admin, machines = fleet(host)
    postgres.sql("CREATE TABLE copied (LIKE scabbard.events INCLUDING ALL)", user="postgres")
    rows, samples = host.path("~/rows"), []

    def send(machine: Simulated, batches: list[bytes]) -> None:
        for batch in batches:
            machine.api.must("POST", "/machine/v1/events", batch)

    def checked(statement: str) -> None:
        assert (said := postgres.sql(statement, user="postgres")) == "", said

    for turn in range(ROUNDS):
        chains = (chain(f"{turn:04x}{place:08x}", BATCHES * IN_A_BATCH) for place in range(MACHINES))
        starts = range(0, BATCHES * IN_A_BATCH, IN_A_BATCH)
        work = [
            [it.batch(lines[at : at + IN_A_BATCH]) for at in starts] for it, lines in zip(machines, chains, strict=True)
        ]
        checked("CHECKPOINT")
        with ThreadPoolExecutor(MACHINES) as threads:
            began = time.perf_counter()
            list(threads.map(send, machines, work))
            ours = time.perf_counter() - began
        checked(f"COPY (SELECT * FROM scabbard.events WHERE run LIKE '{turn:04x}%') TO '{rows}'")
        checked("CHECKPOINT")
        samples.append((ours, timed(lambda: checked(f"COPY copied FROM '{rows}'"))))
    count = MACHINES * BATCHES * IN_A_BATCH
    assert postgres.sql("SELECT count(*) FROM copied", user="postgres") == str(ROUNDS * count)
    assert admin.post("verify")["findings"] == []
    ours, plain = (statistics.median(side) for side in zip(*samples, strict=True))
    return ours / plain, f"{count / ours:,.0f} events a second against {count / plain:,.0f}"


def revocation(host: Machine, _: Path) -> tuple[float, str]:
    """Until every machine has the order and has answered. One more is real, and has the skill in a run."""
    _postgres, admin, machines = fleet(host)
    arrivals: list[float] = []
    for turn in range(5):
        admit_skill(host, "1", folder=f"~/published/s{turn}", name=f"s{turn}")
    Member(host, admin).link()
    run = host.session()

    def follow(machine: Simulated) -> None:
        version = 1
        while True:
            try:
                news = machine.api.post("/machine/v1/poll", pack=version, wait=25)
                version = news["version"]
                for order, _errand in news["orders"]:
                    arrivals.append(time.perf_counter())
                    machine.api.post("/machine/v1/reply", order=order, result={"Ok": {}})
            except (OSError, AssertionError):
                return

    for machine in machines:
        threading.Thread(target=follow, args=[machine], daemon=True).start()
    while not all(it["connected"] for it in admin.get("machines")):
        time.sleep(0.5)
    reached, answered = [], []
    for turn in range(5):
        time.sleep(3)
        arrivals.clear()
        assert run.do(f"ls ~/.agents/skills/s{turn}")
        began = time.perf_counter()
        states = [it["state"] for it in admin.post("revocations", target=f"skill:s{turn}")["machines"]]
        answered.append(time.perf_counter() - began)
        reached.append(max(arrivals) - began)
        assert states == ["done"] * (MACHINES + 1) and not run.do(f"ls ~/.agents/skills/s{turn}"), json.dumps(states)
    return max(answered) * 1000, f"the worst of 5; the last machine had the order after {max(reached) * 1000:.0f} ms"


def console(machine: Machine, _: Path) -> tuple[float, str]:
    """The slowest request of the console's pages. Half of the events are in one run, and half in runs of 200."""
    add_history(machine, 500_000)
    add_history(machine, 500_000, 500_000)
    long = machine.rows("runs", "-n1")[0]["id"]
    machine.ok("echo new > README.md")
    api = Console(machine).sign_in()
    places = ["me", "runs", "runs?going=true", "runs?text=nothing", "runs?upkeep=true", f"runs/{long}"]
    places += [f"runs/{long}/events?{query}" for query in ("", "key=true", "after=499000")]
    places += [f"machines/local/{it}" for it in (f"why?what={long}", "memory", "rollouts", "workspaces")]
    places += [f"machines/local/profile?workspace={str(machine.project).replace(' ', '%20')}"]
    times = {place: statistics.median(timed(partial(api.must, "GET", place)) for _ in range(3)) for place in places}
    slowest = max(times, key=lambda place: times[place])
    return times[slowest] * 1000, f"{slowest:.24}; the median is {statistics.median(times.values()) * 1000:.1f} ms"
