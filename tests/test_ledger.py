"""The ledger holds each decision, and shows any change to it."""

import json
import os

import pytest

from machine import CURL, wait_for

VISITS = f"{CURL} 'https://api.test/a?q=private-words'; {CURL} -d x https://api.test/b; {CURL} https://evil.test/c"


@pytest.fixture(autouse=True)
def listed(machine, web):
    machine.flags += ["--trust", "api.test"]


def tamper(machine, sql):
    # As the user, so that the files keep their owner.
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    assert machine.finish(machine.popen(["python3", "-c", code, machine.state / "ledger.db", sql])).returncode == 0


def findings(machine):
    result = machine.scabbard("verify", "--json")
    assert result.returncode == 1
    return [(row["kind"], row["event"] or row["run"]) for row in map(json.loads, result.stdout.splitlines())]


def test_runs_and_log_tell_what_happened(machine):
    machine.run("exit 4")
    machine.run(VISITS)
    new, old = machine.rows("runs")
    assert (new["state"], new["labels"], old["status"], old["command"]) == (
        "finished",
        ["private"],
        4,
        "sh -c 'exit 4'",
    )
    decisions = [(e["action"], e["resource"], e["decision"], e["rule"]) for e in machine.rows("log") if "rule" in e]
    assert decisions == [
        ("net.read", "GET api.test/a", "allow", "listed-host"),
        ("net.write", "POST api.test/b", "allow", "listed-host"),
        ("net.read", "GET evil.test/c", "ask", "unlisted-host"),
    ]
    result = machine.rows("log", "--action", "net.result")[0]
    assert (result["cause"], result["status"], result["output_size"]) == (f"{new['id']}-3", 200, 5)
    assert "private-words" not in json.dumps(machine.rows("log")[1:])
    assert oct(machine.state.stat().st_mode)[-3:] == "700"


def test_log_filters_combine(machine):
    machine.run(VISITS)
    first = machine.rows("runs")[0]["id"]
    machine.run(VISITS)

    def count(*filters):
        return len(machine.rows("log", *filters))

    assert count("--action", "net", "--resource", "api.test", "--decision", "allow") == 2
    assert count("--rule", "unlisted-host") == 1 and count("--all", "--decision", "refused") == 2
    assert count("--since", "1h") == 9 and count("--since", "2999-01-01") == 0
    assert {event["run"] for event in machine.rows("log", first[:8])} == {first}
    assert machine.scabbard("log", "zz").returncode == machine.scabbard("log", "--since", "soon").returncode == 2


def test_follow_prints_events_as_they_come_and_ends_with_the_run(machine):
    run = machine.start(f"read x; {CURL} https://api.test/late; read x")
    wait_for(lambda: [row for row in machine.rows("runs") if row["state"] == "running"])
    follower = machine.popen([machine.binary, "log", "--follow"])
    assert "run.start" in follower.stdout.readline() and "checkpoint" in follower.stdout.readline()
    print(file=run.stdin, flush=True)
    assert "GET api.test/late" in follower.stdout.readline()
    machine.finish(run, "\n")
    assert "run.end" in follower.stdout.read() and follower.wait() == 0


def test_the_decision_is_recorded_before_the_request_arrives(machine, web):
    web.reply = lambda request: (200, {}, machine.scabbard("log").stdout.encode())
    assert "allow net.write    POST api.test/now" in machine.ok("curl -s -d x https://api.test/now")


def test_a_request_that_cannot_be_recorded_is_not_sent(machine, web):
    run = machine.start("echo up; read x; curl -s https://api.test/")
    assert run.stdout.readline() == "up\n"
    tamper(machine, "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'disk is full'); END")
    result = machine.finish(run, "\n")
    assert "disk is full" in result.stdout and result.returncode == 125 and web.log == []
    assert machine.run("touch ran").returncode == 125 and machine.get("ran") is None


def test_many_runs_at_once_lose_nothing(machine, web):
    runs = [machine.start("curl -s 'https://api.test/[1-20]' > /dev/null") for _ in range(12)]
    while any(run.poll() is None for run in runs):
        assert machine.scabbard("verify").returncode == 0
    assert [run.returncode for run in runs] == [0] * 12
    assert len(machine.rows("log", "--all", "--decision", "allow")) == len(web.log) == 240
    assert "12 runs, 528 events" in machine.scabbard("verify").stderr


SECOND = "run = 2 AND seq"
SWAP = f"""UPDATE events SET seq = 99 WHERE {SECOND} = 2; UPDATE events SET seq = 2 WHERE {SECOND} = 4;
           UPDATE events SET seq = 4 WHERE {SECOND} = 99"""


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (f"UPDATE events SET body = replace(body, 'api.test', 'ok.test') WHERE {SECOND} = 4", [("edited", "-4")]),
        (f"DELETE FROM events WHERE {SECOND} = 3", [("removed", "-3")]),
        (SWAP, [("reordered", "-2"), ("reordered", "-4")]),
        (f"DELETE FROM events WHERE {SECOND} > 4", [("cut-off", "-5")]),
        ("DELETE FROM events WHERE run = 2; DELETE FROM runs WHERE number = 2", [("missing-run", "")]),
        ("UPDATE runs SET workspace = '/elsewhere' WHERE number = 2", [("edited", "")]),
        ("UPDATE runs SET head = replace(head, '\"seq\":9', '\"seq\":4') WHERE number = 2", [("bad-head", "")]),
    ],
    ids=["edited", "removed", "reordered", "cut off", "missing", "misfiled", "forged head"],
)
def test_verify_names_what_was_changed(machine, sql, expected):
    machine.run("true")
    machine.run(VISITS)
    run = machine.rows("runs")[0]["id"]
    assert machine.scabbard("verify").returncode == 0
    tamper(machine, sql)
    assert findings(machine) == [(kind, run + event) for kind, event in expected]


def test_a_run_removed_with_its_head_is_missed_by_the_next(machine):
    for _ in range(3):
        machine.run("true")
    run = machine.rows("runs")[1]["id"]
    tamper(machine, "DELETE FROM events WHERE run = 2; DELETE FROM runs WHERE number = 2")
    (machine.state / "heads" / run).unlink()
    assert findings(machine) == [("missing-run", run)]


def test_a_lost_or_damaged_database_does_not_verify(machine):
    machine.run("true")
    run = machine.rows("runs")[0]["id"]
    machine.sh(f"rm {machine.state}/ledger.db*")
    assert findings(machine) == [("missing-run", run)]
    machine.sh(f"rm {machine.state}/ledger.db*; yes | head -c 8192 > {machine.state}/ledger.db")
    assert findings(machine) == [("damaged", None)]


def test_a_ledger_from_a_newer_release_is_left_alone(machine):
    machine.run("true")
    tamper(machine, "PRAGMA user_version = 99")
    result = machine.run("true")
    assert result.returncode == 125 and "newer Scabbard" in result.stderr


def test_a_lost_key_is_not_quietly_replaced(machine):
    machine.run("true")
    (machine.state / "ledger.key").unlink()
    assert "key" in machine.run("true").stderr and "the key is missing" in machine.scabbard("verify").stdout


@pytest.mark.parametrize("command", ["log --json", "export ocsf", "completions bash"])
def test_output_that_finds_no_room_is_an_error_and_a_reader_that_leaves_is_none(machine, command):
    machine.ok("true")
    said = machine.sh(f"scabbard {command} 2>&1 >/dev/full || echo $?")
    assert "the output is incomplete: No space left" in said and said.endswith("\n2\n")
    gone, near = os.pipe()
    os.close(gone)
    assert machine.scabbard(*command.split(), stdout=near).returncode == 0
    os.close(near)


def test_the_next_run_removes_the_socket_of_a_killed_one(machine):
    going, killed = machine.session(), machine.session()
    killed.process.kill()
    killed.process.wait()
    assert len(list(machine.state.glob("live/*"))) == 2
    machine.ok("true")
    assert len(list(machine.state.glob("live/*"))) == 1 and going.end().returncode == 0


def test_a_run_whose_lock_cannot_be_tried_is_not_taken_for_dead(machine):
    going = machine.session()
    [head] = machine.state.glob("heads/*")
    head.chmod(0)
    assert [run["state"] for run in machine.rows("runs")] == ["running"]
    machine.ok("true")
    head.chmod(0o600)
    assert len(list(machine.state.glob("live/*"))) == 1 and going.end().returncode == 0
