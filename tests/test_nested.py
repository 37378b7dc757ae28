"""A `scabbard run` inside a sandbox is a sub-agent, which can only have less."""

import shlex

import pytest

from machine import CURL, TOKEN, wait_for

LISTED = ["--allow", "docs.test", "--allow", "api.test"]
READ = f"{CURL} https://docs.test/"
POST = f"{CURL} -d x https://api.test/a"


def inner(script, *flags):
    return shlex.join(["scabbard", "run", *flags, "--", "sh", "-c", script])


def test_it_reaches_only_what_both_runs_list(machine, web):
    script = f"{READ}; {CURL} https://api.test/; {CURL} https://evil.test/"
    result = machine.run(inner(script, "--allow=docs.test", "--allow=evil.test", "--autonomy=5"), *LISTED)
    assert result.stdout.split() == ["200", "403", "403"] and web.heard() == ["GET docs.test/"]
    assert [rule for rule, _ in machine.refused()] == ["outside-token", "unlisted-host"]
    child, parent = machine.rows("runs")
    assert (child["parent"], child["state"], child["status"]) == (parent["id"], "finished", 0)
    machine.do("verify")


def test_a_run_within_it_cannot_get_back_what_it_gave_up(machine, web):
    deepest = inner(f"{READ}; {CURL} https://api.test/", *LISTED)
    assert machine.run(inner(deepest, "--allow=docs.test"), *LISTED).stdout.split() == ["200", "403"]


def test_labels_go_down_and_come_up_at_once(machine, web):
    assert machine.run(f"{READ}; {inner(POST, *LISTED, '--trust=docs.test')}", *LISTED).stdout.split() == ["200", "403"]
    reader = inner(f"{READ}; touch read; sleep 60", "--trust=docs.test")
    script = f"{reader} & until test -e read; do sleep .01; done; {POST}"
    assert machine.run(script, *LISTED).stdout.split() == ["200", "403"]
    assert machine.run(f"{inner('true', '--untrusted=stdin')}; {POST}", *LISTED).stdout == "403\n"
    assert "POST api.test/a" not in web.heard()


def test_its_grants_and_secrets_count_only_within_the_parents(machine, web):
    outer = [*LISTED, "--untrusted=task", "--grant=POST api.test/a count=2", "--secret=KEY@api.test"]
    with_key = f'{CURL} -H "authorization: Bearer $KEY" https://api.test/me'
    steps = [
        inner(POST, *LISTED),
        inner(f"{POST}b", *LISTED, "--grant=POST api.test/*"),
        inner(f"{POST}; {POST}", *LISTED, "--grant=POST api.test/* count=1"),
        f"{POST}; {POST}",
        inner(with_key, *LISTED, "--env=KEY"),
        inner(with_key, *LISTED, "--secret=KEY@api.test"),
    ]
    result = machine.run("; ".join(steps), *outer, env={"KEY": TOKEN})
    assert result.stdout.split() == ["403", "403", "200", "403", "200", "403", "403", "200"]
    assert web.log[-1].headers["authorization"] == f"Bearer {TOKEN}"


def test_its_files_can_only_be_fewer(machine):
    machine.put(".env", "PASSWORD=correct-horse-battery\n")
    for name in ("~/notes/a", "~/private/a", "docs/a.md"):
        machine.put(name, "text\n")
    look = "cat .env ~/notes/a docs/a.md 2>/dev/null; touch made 2>/dev/null; ls made 2>/dev/null; echo end"
    session = machine.session("--read=.env", "--read=~/notes")
    assert session.do(inner(look, "--read=.", "--hide=*.md")) == ["end"]
    assert session.do(inner("true", "--read=~/private") + "; echo $?") == ["125"]
    assert session.do(inner("touch ~/notes/b 2>/dev/null; ls ~/notes", "--write=~/notes")) == ["a"]
    assert machine.rows("runs", "-n1")[0]["labels"] == ["private"]
    assert session.do(inner(look, "--read=.env", "--read=~/notes")) == [
        "PASSWORD=correct-horse-battery",
        "text",
        "text",
        "made",
        "end",
    ]
    session.end()
    assert all("secret" in run["labels"] for run in (machine.rows("runs")[0], machine.rows("runs")[-1]))


def test_a_mask_that_is_renewed_reaches_it(machine):
    machine.put(".env", "PASSWORD=correct-horse-battery\n")
    session = machine.session()
    session.begin(inner("touch up; until test -e go; do sleep .01; done; cat .env"))
    wait_for(machine.path("up").exists)
    machine.sh("echo NEW_PASSWORD=another-long-one > new; mv new .env; sleep .5; touch go")
    [seen] = session.words()
    assert seen.startswith("NEW_PASSWORD=") and "another-long-one" not in seen


def test_it_has_its_own_rules_ports_and_status(machine, web, local):
    machine.put("rules.cedar", 'forbid (principal, action, resource) when { context.path == "/b" };')
    script = f"{READ}b; {READ}a; {CURL} localhost:{local.port}"
    flags = ["--allow=docs.test", f"--forward={local.port}"]
    runs = [inner(script, *flags, "--policy=rules.cedar", "--fail-on-refusal"), inner(f"{script}; exit 3", flags[0])]
    result = machine.run("".join(f"{run}; echo $?; " for run in runs), *flags)
    assert result.stdout.split() == ["403", "200", "200", "123", "200", "200", "000", "3"]


def test_revoking_a_token_ends_the_runs_that_descend_from_it(machine, web):
    session = machine.session(*LISTED)
    deepest = inner("touch up; while :; do echo >> beat; sleep .01; done", *LISTED)
    session.begin(inner(deepest, *LISTED) + "; echo $?")
    wait_for(lambda: machine.get("beat"))
    outer, middle, last = machine.rows("grants")
    assert (middle["parent"], last["parent"]) == (outer["id"], middle["id"])
    machine.do("revoke", middle["id"][:8])
    beats = machine.get("beat")
    assert session.words() == ["137"] and session.do(READ) == ["200"] and machine.get("beat") == beats


@pytest.mark.parametrize("rule", ["forged-token", "foreign-token", "revoked-token", "expired-token"])
def test_a_bad_token_is_refused_and_recorded(machine, rule):
    save = "echo $SCABBARD_TOKEN > token"
    machine.ok(save)
    frozen = inner(f"{save}; sleep 9", "--timeout=1s")
    # One character of a signature.
    change = "import sys; t = sys.argv[1]; print(t[:-80] + 'AB'[t[-80] == 'A'] + t[-79:])"
    prepare = {
        "forged-token": f'python3 -c "{change}" $SCABBARD_TOKEN > token',
        "foreign-token": "true",
        "revoked-token": inner(save),
        "expired-token": f"{frozen}; sleep 3.1",
    }[rule]
    result = machine.run(f"{prepare}; SCABBARD_TOKEN=$(cat token) {inner('touch ran')}")
    assert result.returncode == 125 and "the token" in result.stderr and machine.get("ran") is None
    assert [refused for refused, _ in machine.refused()] == [rule]
    machine.ok(f"unset SCABBARD_TOKEN; {inner('touch ran')}")


def test_the_ask_socket_leads_to_no_port_that_the_sandbox_lacks(machine, local):
    machine.put(
        "dial.py",
        """
import json, os, socket, struct, sys
link = socket.socket(socket.AF_UNIX); link.connect("/run/scabbard/ask.sock")
wish = json.dumps({"token": os.environ["SCABBARD_TOKEN"], "wish": {"Connect": ["localhost", int(sys.argv[1])]}})
link.sendall(struct.pack(">I", len(wish)) + wish.encode() + b"GET / HTTP/1.0\\r\\n\\r\\n")
print(link.recv(12).decode())
""",
    )
    assert "200" not in machine.run(f"python3 dial.py {local.port}", "--autonomy=5").stdout and local.log == []
    assert "200" in machine.ok(f"python3 dial.py {local.port}", "--forward", local.port)
