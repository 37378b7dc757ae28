"""Events reach the server whole and once, and what it holds shows a ledger that was rewritten."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from machine import CURL, wait_for
from team import FROZEN, Api, Member, Server, Simulated, chain

RUN = "aaaaaaaaaaaa"
READS = f"{CURL} 'https://docs.test/[1-150]' >/dev/null"


def exported(api):
    """Every event but the administrative acts, in the order of their arrival."""
    events, cursor = [], "0"
    while (answer := api.send("GET", f"export/ocsf?after={cursor}")).headers["scabbard-cursor"] != cursor:
        events += [json.loads(line)["unmapped"] for line in answer.text.splitlines()]
        cursor = answer.headers["scabbard-cursor"]
    return [event for event in events if event["run"] != "admin"]


def is_whole(api, machine):
    local = machine.rows("log", "--all")
    return sorted(exported(api), key=lambda it: it["id"]) == sorted(local, key=lambda it: it["id"])


def faults(api):
    return {alert["text"] for alert in api.get("alerts") if alert["kind"] == "ledger"}


def test_a_machine_decides_while_the_server_is_away_and_then_catches_up(machine, web, any_server):
    machine.ok("true")
    member = Member(machine, any_server.admin).link()
    member.publish(rules=FROZEN)
    any_server.kill()
    assert (
        machine.run(f"{READS}; {CURL} -d x https://api.test/", "--allow=docs.test", "--trust=api.test").stdout
        == "403\n"
    )
    interrupted = machine.session("--allow=docs.test")
    interrupted.do(f"{CURL} https://docs.test/last")
    interrupted.process.kill()
    interrupted.process.wait()
    any_server.start()
    wait_for(lambda: is_whole(any_server.admin, machine))
    assert [run["state"] for run in any_server.admin.get("runs")] == ["interrupted", "finished", "finished"]
    assert any_server.admin.post("verify")["findings"] == [] and faults(any_server.admin) == set()


@pytest.mark.parametrize("victim", ["server", "database", "link"])
def test_a_kill_in_mid_stream_loses_no_event(machine, web, host, postgres, victim):
    server = Server(host, postgres.url)
    member, run = Member(machine, server.admin).link(), machine.session("--allow=docs.test")
    end, begin = {"link": (member.unlink, member.link), "server": (server.kill, server.start)}.get(
        victim, (postgres.kill, postgres.start)
    )
    run.begin(f"until [ -e done ]; do {READS}; done")

    def stored():
        answer = server.admin.send("GET", "runs")
        return sum(run["events"] for run in answer.json()) if answer.status == 200 else time.sleep(0.1) or 0

    for _ in range(2):
        before = stored()
        wait_for(lambda before=before: time.sleep(0.05) or stored() > before + 20)
        end()
        begin()
    machine.put("done", "")
    run.words()
    run.end()
    wait_for(lambda: time.sleep(0.1) or stored() == machine.rows("runs")[0]["events"], 60)
    assert is_whole(server.admin, machine)
    assert server.admin.post("verify")["findings"] == [] and faults(server.admin) == set()


def test_two_servers_take_the_same_batches_at_once_and_store_them_once(host, postgres):
    first, second = Server(host, postgres.url), Server(host, postgres.url)
    machine, lines = Simulated(first.admin), chain(RUN, 400)

    def send_all(job):
        api, size = Api(job[0].url, machine.api.token), job[1]
        for start in range(0, len(lines), size):
            api.must("POST", "/machine/v1/events", machine.batch(lines[start : start + size]))

    with ThreadPoolExecutor() as threads:
        list(threads.map(send_all, [(first, 10), (second, 10), (first, 7), (second, 33)]))
    assert exported(Api(second.url, first.admin.token)) == [json.loads(line) for line in lines]
    assert (
        '\nscabbard_decisions_total{action="net.read",decision="allow"} 398\n'
        in first.admin.send("GET", "/metrics").text
    )


def test_only_a_signed_continuation_is_taken(any_server):
    admin, lines = any_server.admin, chain(RUN, 9)
    machine, stranger = Simulated(admin), Simulated(admin, "stranger")
    assert machine.api.send("POST", "/machine/v1/events", stranger.batch(lines)).status == 400
    assert [machine.send(part) for part in (lines[3:6], lines[:3], lines[:2], lines[5:], lines[1:5])] == [0, 3, 3, 3, 5]
    assert stranger.send(lines[5:]) is None and machine.send(lines[5:7]) == 7
    assert machine.send(chain(RUN, 9, "innocent")[7:]) is None
    assert machine.send(chain("bbbbbbbbbbbb", 3, "a\0b")) == 3
    assert machine.api.send("POST", "/machine/v1/events", machine.batch(chain("admin", 30)[-2:])).status == 400
    assert faults(admin) == {
        f"run {RUN} {it}" for it in ("has the id of another machine's run", "was rewritten since the server got it")
    }
    assert admin.get(f"runs/{RUN}/events") == [json.loads(line) for line in lines[:7]]


@pytest.mark.parametrize(
    "harm, said",
    [
        ("DELETE FROM events WHERE run = 2 AND seq > 2", "has lost events"),
        ("UPDATE events SET body = replace(body, 'evil.test', 'good.test')", "was edited"),
        ("UPDATE events SET hash = 'other' WHERE run = 2", "was rewritten"),
        (None, "is gone from"),
    ],
)
def test_a_rewritten_ledger_is_noticed(machine, web, server, harm, said):
    member = Member(machine, server.admin)
    machine.run(f"{CURL} https://evil.test/")
    run, events = machine.rows("runs")[0]["id"], machine.rows("log")
    member.sync()
    assert faults(server.admin) == set()
    if harm:
        with sqlite3.connect(machine.state / "ledger.db") as ledger:
            ledger.execute(harm)
        ledger.close()
    else:
        # A new ledger under the same key, which verifies.
        shutil.rmtree(machine.state / "heads")
        machine.sh(f"rm {machine.state}/ledger.db*")
        machine.do("verify")
    member.sync()
    assert any(run in text and said in text for text in faults(server.admin))
    assert server.admin.get(f"runs/{run}/events") == events


def test_a_restored_server_gets_its_events_again_and_its_older_pack_is_refused(machine, web, host, server):
    member = Member(machine, server.admin)
    server.kill()
    host.sh("mkdir ~/backup; cp ~/server.db* ~/backup")
    server.start()
    server.admin.post("policy", rules=FROZEN)
    machine.ok("true")
    member.sync()
    cursor = server.admin.send("GET", "export/ocsf").headers["scabbard-cursor"]
    server.kill()
    host.sh("rm ~/server.db*; cp ~/backup/* ~")
    server.start()
    result = machine.scabbard("team", "link", "--once")
    assert result.returncode == 1 and "has version 1, and this machine has had 2" in result.stderr
    assert is_whole(server.admin, machine) and "refused version 1" in server.admin.get("alerts")[0]["text"]
    assert machine.run(f"{CURL} -d x https://api.test/", "--allow=api.test").stdout == "403\n"
    assert machine.rows("runs")[1]["id"] in server.admin.send("GET", f"export/ocsf?after={cursor}").text
    server.admin.post("policy?version=3")
    member.sync()
    machine.ok(f"{CURL} -d x https://api.test/", "--allow=api.test")


def test_retention_leaves_the_rest_verifiable_and_a_changed_database_is_not(any_server, request):
    admin, going = any_server.admin, chain("bbbbbbbbbbbb", 8)
    machine = Simulated(admin)
    machine.send(chain(RUN, 5, "old secret plan"))
    machine.send(going[:4])
    assert admin.post("prune")["message"] == "events pruned: 0"
    time.sleep(2)
    admin.must("PUT", "settings", {"retention": "1s"})
    admin.post("prune")
    admin.must("PUT", "settings", {})
    assert machine.send(going[4:]) == 8 and machine.send(chain(RUN, 5, "old secret plan")) == 5
    assert exported(admin) == [json.loads(line) for line in going[4:]] and admin.get("runs", text="secret") == []
    assert admin.post("verify").items() >= {"pruned": 9, "findings": []}.items()

    def change(statement):
        if isinstance(any_server.database, str):
            request.getfixturevalue("postgres").sql(f"SET search_path = scabbard; {statement}", user="postgres")
        else:
            with sqlite3.connect(any_server.database) as database:
                database.execute(statement)
            database.close()
        return " ".join(finding["message"] for finding in admin.post("verify")["findings"])

    assert "was edited" in change("UPDATE events SET body = replace(body, 'pages/5', 'other')")
    assert "account for 9" in change("UPDATE chains SET pruned = 5 WHERE run = 'bbbbbbbbbbbb'")
    assert "have arrived" in change("DELETE FROM chains WHERE run = 'bbbbbbbbbbbb'")


def test_a_machine_prunes_only_what_the_server_has_and_raises_no_alarm_by_it(machine, server):
    member = Member(machine, server.admin)
    machine.ok("echo new > README.md")
    time.sleep(1.1)
    assert "pruned 0 runs" in machine.do("prune", "--older-than=1s")
    assert "README.md" in machine.do("diff")
    member.sync()
    assert "pruned 2 runs" in machine.do("prune", "--older-than=1s")
    member.sync()
    assert faults(server.admin) == set() and len(server.admin.get("runs")) == 1 and machine.rows("runs") == []


def test_a_refused_chain_can_be_sent_again_once_its_alert_is_closed(server):
    machine, lines = Simulated(server.admin), chain(RUN, 5)
    assert machine.send(lines[:2]) == 2 and machine.send([lines[2].replace('"allow"', '"newer"')]) is None
    assert machine.send(lines[2:]) is None
    server.admin.post(f"alerts/{server.admin.get('alerts')[0]['id']}/close")
    assert machine.send(lines[2:]) == 5


def test_a_machine_can_be_removed_while_it_sends(host, postgres):
    admin = Server(host, postgres.url).admin
    for turn in range(4):
        machine = Simulated(admin)
        batches = (machine.batch(chain(f"{turn:04x}{number:08x}", 300)) for number in range(1000))

        def send(machine=machine, batches=batches):
            statuses = (machine.api.send("POST", "/machine/v1/events", batch).status for batch in batches)
            return next(status for status in statuses if status != 200)

        with ThreadPoolExecutor() as threads:
            sending = threads.submit(send)
            time.sleep(0.2)
            admin.must("DELETE", f"machines/{machine.id}")
            assert sending.result() == 401
