"""A person answers from outside the sandbox, and widens, revokes or kills while a run is going."""

import json
import os
import signal

import pytest

from machine import CURL, TOKEN, wait_for

WAIT = ["--ask", "wait"]
TAINTED = ["--allow", "api.test", "--untrusted", "task"]
DOCS = f"{CURL} https://docs.test"
POST = f"{CURL} https://api.test"


def answer(machine, session, script, *how):
    """Runs a script that raises one ask, and answers it."""
    session.begin(script)
    [ask] = machine.asks()
    machine.do(how[0], ask["id"][:5], *how[1:])
    return session.words()


def test_an_ask_shows_what_where_why_and_the_input_behind_it(machine, web):
    session = machine.session(*WAIT, "--allow=docs.test", "--allow=api.test")
    body = json.dumps({"text": "a\u001b[2J\u202eb"})
    session.begin(f"{DOCS}/issue; {POST}/notes?x=1 -H content-type:application/json -d '{body}'")
    [ask] = machine.asks()
    shown = machine.do("approvals")
    for text in [
        "POST api.test/notes",
        "this run read untrusted input",
        "untrusted: GET docs.test/issue",
        "query: x=1",
        r"/text: a\u{1b}[2J\u{202e}b",
    ]:
        assert text in shown
    assert web.heard() == ["GET docs.test/issue"]
    machine.do("approve", ask["id"])
    assert session.words() == ["200", "200"] and web.log[-1].body.decode() == body
    held, allowed = machine.rows("log", "--action", "net.write")
    assert held["held"] and (allowed["decision"], allowed["verdict"], allowed["ask"]) == ("allow", "ask", ask["id"])
    assert allowed["approver"].endswith("by command") and machine.refused() == []
    assert "no ask that is waiting" in machine.scabbard("approve", ask["id"]).stderr


def test_once_covers_only_the_request_that_was_shown(machine, web):
    session = machine.session(*WAIT, *TAINTED)
    session.do(f"{POST}/a -d shown >/dev/null & true")
    [first] = machine.asks()
    session.begin(f"{POST}/a -d other & {POST}/a -d shown & sleep .5; touch sent; wait")
    wait_for(machine.path("sent").exists)
    assert machine.rows("approvals") == [first]
    machine.do("approve", first["id"])
    [second] = machine.asks()
    machine.do("deny", second["id"])
    session.words()
    assert [request.body for request in web.log] == [b"shown"]


def test_a_yes_for_the_run_covers_what_was_shown_and_no_more(machine, web):
    session = machine.session(*WAIT, *TAINTED)
    assert answer(machine, session, f"{POST}/a -d 1; {POST}/a -d 2", "approve", "--run") == ["200", "200"]
    assert answer(machine, session, f"{POST}/b -d 1", "deny") == ["403"]
    assert answer(machine, session, f"{DOCS}/a; {DOCS}/b", "approve", "--run") == ["200", "200"]
    assert answer(machine, session, f"{DOCS}/a -d 1", "deny") == ["403"]
    assert machine.run(f"{DOCS}/a").stdout == "403\n"


def test_a_yes_does_not_outlast_a_secret_that_is_read_meanwhile(machine, web):
    machine.put(".env", "PASSWORD=correct-horse-battery\n")
    session = machine.session(*WAIT, *TAINTED, "--read=.env")
    assert answer(machine, session, f"{POST}/a -d 1", "approve", "--run") == ["200"]
    assert answer(machine, session, f"{POST}/a -d @.env", "deny") == ["403"]
    assert len(web.log) == 1


def test_equal_asks_merge_other_traffic_flows_and_a_no_is_remembered(machine, web):
    session = machine.session(*WAIT, "--allow=api.test")
    assert session.do(f"for n in 1 2 3 4 5; do {DOCS}/$n >> statuses & done; sleep .5; {POST}/meanwhile") == ["200"]
    [ask] = machine.asks()
    machine.do("deny", ask["id"])
    assert session.do(f"wait; cat statuses; {DOCS}/again") == ["403"] * 6
    assert "a person said no" in session.end().stderr and web.heard() == ["GET api.test/meanwhile"]


def test_silence_is_a_no(machine, web):
    result = machine.run(f"{DOCS}/", *WAIT, "--ask-timeout", "200ms")
    assert result.stdout == "403\n" and "nobody answered in time" in result.stderr and web.log == []


def test_always_is_kept_outside_the_workspace_and_can_be_listed_and_removed(machine, web):
    session = machine.session(*WAIT, "--ask-timeout=5s")
    assert answer(machine, session, f"{DOCS}/a", "approve", "--always") == ["200"]
    assert machine.ok(f"{DOCS}/b") == "200\n" and machine.sh("git status --short --ignored") == ""
    machine.put("../other/a", "")
    assert machine.run(f"{DOCS}/c", cwd="../other").stdout == machine.run(f"{DOCS}/c", "--pack=ci").stdout == "403\n"
    [kept] = machine.rows("approvals", "--always")
    assert kept["covers"] == "read docs.test" and kept["covers"] in machine.do("approvals", "--always")
    machine.do("approvals", "--forget", kept["id"])
    assert machine.run(f"{DOCS}/d").stdout == "403\n" and answer(machine, session, f"{DOCS}/d", "deny") == ["403"]


def test_the_sandbox_can_neither_see_nor_answer_an_ask(machine, web):
    session = machine.session(*WAIT)
    session.do(f"{DOCS}/ >/dev/null & true")
    [ask] = machine.asks()
    attempts = [f"approve {ask['id']}", "approvals", "widen --allow docs.test", "kill --all"]
    assert session.do("; ".join(f"scabbard {attempt}; echo $?" for attempt in attempts)) == ["2"] * 4
    assert session.do(f"ls -A '{machine.state}/live' 2>/dev/null") == [] and machine.rows("approvals") == [ask]


def test_a_flood_of_asks_meets_the_limit_and_the_first_stays_first(machine, web):
    session = machine.session(*WAIT)
    session.do(f"{DOCS}/ >/dev/null & true")
    [first] = machine.asks()
    session.begin("curl -s -Z --parallel-max 100 --parallel-immediate 'https://h[1-80].test/' > bodies 2>/dev/null")
    wait_for(lambda: len(machine.refused()) == 17)
    asks = machine.rows("approvals")
    assert len(asks) == 64 and asks[0] == first
    machine.do("deny", "--all")
    session.words()
    assert machine.get("bodies").count("64 asks are waiting") == 17 and web.log == []


def test_a_command_and_a_webhook_are_told_of_each_ask(machine, web, local):
    script = machine.put("~/notify", '#!/bin/sh\ncat > "$1"; scabbard approve "$SCABBARD_ASK"\n', 0o755)
    flags = ["--notify", f"{script} '{machine.home}/told here'", "--webhook", f"http://127.0.0.1:{local.port}/hook"]
    assert machine.ok(f"{DOCS}/@channel; sleep .3", *flags) == "200\n"
    told = json.loads(machine.get("~/told here"))
    assert told == json.loads(local.log[0].body) and told["resource"] == "GET docs.test/@channel"
    assert told["id"] in told["text"] and "channel" not in told["text"]
    machine.put("notify", "", 0o755)
    assert "could be changed by a sandbox" in machine.run("true", "--notify", f"'{machine.project}/notify'").stderr
    failed = machine.run(f"{DOCS}/", "--notify=false", "--ask-timeout=1s")
    assert failed.stdout == "403\n" and "the notify command failed" in failed.stderr


def test_a_live_run_can_be_given_a_host_a_secret_a_port_and_a_step(machine, web, local):
    session = machine.session()
    with_key = f'{POST}/me -H "authorization: Bearer $(cat /run/scabbard/secrets/KEY)"'
    steps = f"{DOCS}/; {with_key}; {CURL} localhost:{local.port}; {POST}/a -d 1; {CURL} https://git.test:8443/"
    assert session.do(steps) == ["403", "403", "000", "403", "000"]
    flags = [
        "--allow=docs.test",
        "--allow=api.test",
        "--allow=git.test:8443",
        "--secret=KEY@api.test",
        "--grant=POST api.test/a",
    ]
    assert "/run/scabbard/secrets/KEY" in machine.do("widen", *flags, "--forward", local.port, env={"KEY": TOKEN})
    assert session.do(steps) == ["200"] * 5 and web.log[1].headers["authorization"] == f"Bearer {TOKEN}"
    assert session.do("cat /run/scabbard/secrets/KEY") != [TOKEN]
    session.end()
    assert (
        TOKEN.encode() not in machine.stored()
        and "no run is going" in machine.scabbard("widen", "--allow=a.test").stderr
    )


def test_widening_settles_an_ask_that_is_waiting(machine, web):
    session = machine.session(*WAIT)
    session.begin(f"{DOCS}/")
    machine.do("widen", machine.asks()[0]["run"], "--allow", "docs.test")
    assert session.words() == ["200"] and machine.rows("approvals") == []


def test_a_revoked_secret_or_step_is_of_no_more_use(machine, web):
    sessions = [
        machine.session(*TAINTED, "--secret=KEY@api.test", "--grant=POST api.test/a", env={"KEY": TOKEN})
        for _ in range(2)
    ]
    steps = f'{POST}/me -H "authorization: Bearer $KEY"; {POST}/a -d 1'
    assert sessions[0].do(steps) == ["200", "200"]
    machine.do("revoke", "KEY")
    assert [session.do(steps) for session in sessions] == [["403", "200"]] * 2
    latest = machine.rows("runs")[0]["id"]
    [step] = [grant for grant in machine.rows("grants", latest) if grant["kind"] == "step"]
    machine.do("revoke", step["id"])
    machine.do("widen", latest, "--secret=KEY@api.test", env={"KEY": TOKEN + "new"})
    assert [session.do(steps) for session in sessions] == [["403", "200"], ["200", "403"]]
    assert web.log[-1].headers["authorization"] == f"Bearer {TOKEN}new"
    assert machine.scabbard("revoke", "nothing").returncode == 2


def test_revoking_an_approval_closes_the_tunnel_that_rests_on_it(machine, local):
    session = machine.session()
    machine.do("widen", "--forward", local.port)
    wait = f"import socket; s = socket.create_connection(('localhost', {local.port})); print(s.recv(1))"
    session.begin(f'python3 -c "{wait}"')
    wait_for(lambda: machine.rows("log", "--action", "net.write"))
    machine.do("revoke", machine.rows("grants")[1]["id"])
    assert session.words() == ["b''"]


@pytest.mark.parametrize("how", ["kill --all", "kill RUN", "kill", "revoke TOKEN"])
def test_no_effect_starts_after_the_switch_is_thrown(machine, web, how):
    run = machine.start(
        "for n in 1 2 3; do curl -s 'https://api.test/[1-99999]' >/dev/null & done; wait", "--allow=api.test"
    )
    wait_for(lambda: len(web.log) > 20)
    [token] = machine.rows("grants")
    machine.do(*how.replace("RUN", token["run"][:6]).replace("TOKEN", token["id"]).split())
    # What had left by then may still be on its way into the server's log.
    arrived = len(web.log) + 3
    if how.startswith("revoke"):
        wait_for(lambda: len(machine.refused()) > 20)
    else:
        assert run.wait(10) == 137 and "killed it" in run.stderr.read()
        assert machine.rows("runs")[0]["state"] == "finished"
    assert len(web.log) <= arrived


def test_killing_one_run_leaves_the_others_and_ends_its_asks(machine, web):
    kept, killed = machine.session(), machine.session(*WAIT)
    killed.begin(f"{DOCS}/")
    machine.do("kill", machine.asks()[0]["run"])
    assert killed.process.wait(10) == 137 and kept.do("echo here") == ["here"] and machine.rows("approvals") == []


def test_a_suspended_run_is_killed_too(machine):
    session = machine.session()
    os.kill(session.process.pid, signal.SIGSTOP)
    listed = machine.scabbard("approvals")
    assert listed.returncode == 1 and "suspended" in listed.stderr
    machine.do("kill", "--all")
    assert session.process.wait(10) == 137


def test_a_suspended_run_can_be_killed_and_hears_of_a_revocation(machine, web):
    older, session = machine.session(), machine.session(*TAINTED, "--secret=KEY@api.test", env={"KEY": TOKEN})
    session.process.send_signal(signal.SIGSTOP)
    assert "suspended" in machine.scabbard("revoke", "KEY").stderr
    session.process.send_signal(signal.SIGCONT)
    wait_for(lambda: machine.rows("log", "--action", "revoke"))
    assert session.do(f'{POST}/me -H "authorization: Bearer $KEY"') == ["403"]
    session.process.send_signal(signal.SIGSTOP)
    machine.do("kill")
    assert session.end().returncode == 137 and older.do("echo alive") == ["alive"]


def test_widening_settles_the_offer_of_that_port(machine, local):
    machine.put(".env", f"CACHE_URL=redis://localhost:{local.port}\n")
    session = machine.session(*WAIT)
    session.begin(f"{CURL} localhost:{local.port}")
    machine.asks()
    machine.do("widen", "--forward", local.port)
    assert session.words() == ["200"]


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        (f"echo a | {POST} -T -", "a body of unknown size"),
        (f"printf 'a\\377b' | {POST} --data-binary @-", "body: a\ufffdb"),
        (f"{POST} -H x-note:hidden -A npm/10 -d x", "header x-note: hidden"),
    ],
)
def test_an_ask_shows_what_the_request_holds_and_a_plain_yes_to_a_write_is_for_once(machine, web, script, shown):
    machine.session(*WAIT).begin(script)
    [ask] = machine.asks()
    assert shown in "\n".join(ask["details"]) and ask["spans"][0] == "once"
