"""A plan grants just the effects that it names, as tokens with counts and lifetimes."""

import json
import time

import pytest

from forge import Forge
from machine import CURL, TOKEN, wait_for

TAINTED = ["--allow", "api.test", "--untrusted", "task"]
POST = f"{CURL} -d x https://api.test"
PLAN = """\ufeff# What the task needs.\r
version = 1\r
task = "Label the issue"\r
\r
[[step]]\r
name = "label"\r
effect = "PATCH api.test/issues/*"\r
fields = { state = ["open", "draft"], meta.by = "bot-*" }\r
count = 2\r
\r
[[step]]\r
effect = "POST api.test/graphql"\r
mutation = "addComment"\r
fields = { "/input/subjectId" = "I_7" }\r
"""


def send(method, path, body):
    return f"{CURL} -X {method} -H content-type:application/json -d '{json.dumps(body)}' https://api.test{path}"


def test_a_plan_names_fields_and_mutations_and_events_carry_its_steps(machine, web):
    def mutate(*names, subject="I_7"):
        fields = " ".join(f"{name}(input: $in) {{ id }}" for name in names)
        return send(
            "POST",
            "/graphql",
            {"query": f"mutation($in: In) {{ {fields} }}", "variables": {"in": {"subjectId": subject}}},
        )

    good = {"state": "open", "meta": {"by": "bot-1"}, "title": "a title of the agent's".replace("'", "")}
    requests = [
        (send("PATCH", "/issues/7", good), "200"),
        (send("PATCH", "/issues/7", good | {"state": "closed"}), "403"),
        (send("PATCH", "/issues/7", good | {"State": "closed"}), "403"),
        (send("PATCH", "/issues/7?state=closed", good), "403"),
        (send("PATCH", "/issues/7/lock", good), "403"),
        (send("PATCH", "/issues/8", good), "200"),
        (send("PATCH", "/issues/9", good), "403"),
        (mutate("addComment"), "200"),
        (mutate("addComment", subject="I_8"), "403"),
        (mutate("addComment", "deleteIssue"), "403"),
    ]
    machine.put("plan.toml", PLAN)
    result = machine.run(
        "; ".join(script for script, _ in requests) + "; echo >> plan.toml", *TAINTED, "--plan", "plan.toml"
    )
    assert result.stdout.split() == [status for _, status in requests] and len(web.log) == 3
    assert "step label of the plan is used up" in result.stderr and machine.get("plan.toml") == PLAN
    start, *_ = machine.rows("log")
    allowed = machine.rows("log", "--decision", "allow")
    assert start["task"] == "Label the issue" and [event["step"] for event in allowed] == ["label", "label", "2"]
    assert {(e["plan"], e["intent"], e["plan_changes"]) for e in allowed} == {(start["plan"], start["intent"], 0)}
    assert allowed[0]["arguments"] == [{"/state": "open", "/meta/by": "bot-1"}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[[step]]\neffect = "POST a.test/x"\ncuont = 1', "plan.toml:1:1: unknown key `cuont`"),
        ('\n[[step]]\neffect = "a.test/x"', "plan.toml:2:1: `a.test/x` is not METHOD HOST/PATH"),
        ('[[step]]\neffect = "POST a.test/x"\ncount = 0', "`0` is not a count"),
        ('grant = ["POST a.test/a/../b"]', "is not a plain path"),
        ('grant = ["pr"]', "needs a remote on a forge"),
        ("version = 2", "upgrade Scabbard"),
    ],
)
def test_a_mistake_in_a_plan_stops_the_run_and_says_where(machine, text, expected):
    machine.put("plan.toml", text)
    result = machine.run("touch ran", "--plan", "plan.toml")
    assert result.returncode == 125 and expected in result.stderr and "hint:" in result.stderr
    assert machine.get("ran") is None


def test_a_count_holds_under_concurrency(machine, web):
    script = f"for n in $(seq 40); do {POST}/a & done; wait"
    assert machine.run(script, *TAINTED, "--grant", "POST api.test/a count=7").stdout.split().count("200") == 7
    assert len(web.log) == 7


def test_a_step_expires_unless_it_is_renewed(machine, web):
    session = machine.session(
        *TAINTED, "--grant=POST api.test/a for=1s", "--grant=POST api.test/b count=1 for=1s renew=always"
    )
    assert session.do(f"{POST}/b") == ["200"]
    wait_for(lambda: "expired" in [grant["state"] for grant in machine.rows("grants")])
    time.sleep(1)
    assert session.do(f"{POST}/a; {POST}/b") == ["403", "200"]
    assert "step 1 of the plan has expired" in session.end().stderr


def test_narrowing_is_free_and_resets_no_count(machine, web):
    machine.put("less.toml", 'grant = ["POST api.test/a/1 count=2"]')
    script = f"{POST}/a/2; scabbard plan --propose less.toml >&2; {POST}/a/2; {POST}/b; {POST}/a/1; {POST}/a/1"
    result = machine.run(script, *TAINTED, "--grant=POST api.test/a/* count=2", "--grant=POST api.test/b")
    assert result.stdout.split() == ["200", "403", "403", "200", "403"]
    assert [event["plan_changes"] for event in machine.rows("log", "--decision=allow", "--action=net")] == [0, 1]


@pytest.mark.parametrize("wider", ["POST api.test/a count=2", "POST api.test/b count=1", "DELETE api.test/a count=1"])
def test_a_wider_plan_needs_a_person_who_sees_the_difference(machine, web, wider):
    machine.put("more.toml", f'grant = ["{wider}"]')
    propose, flags = (
        "scabbard plan --propose more.toml >&2; echo $?; scabbard plan",
        [*TAINTED, "--grant=POST api.test/a count=1"],
    )
    assert machine.run(propose, *flags).stdout == "1\nPOST api.test/a count=1\n"
    session = machine.session(*flags, "--ask", "wait")
    session.begin(propose)
    [ask] = machine.asks()
    assert ask["details"][:2] == [f"+ {wider}", "- POST api.test/a count=1"]
    assert ("starts at zero" in ask["details"][-1]) == ("count=" in wider)
    machine.do("approve", ask["id"])
    assert session.words() == ["0", *wider.split()] and machine.do("plan") == wider + "\n"


def test_the_pr_grant_is_one_new_branch_and_one_pull_request(machine, web):
    forge = Forge(machine)
    web.reply = forge.reply
    machine.use_programs()
    hosts = [
        f"{flag}{host}" for host in ("github.com", "api.github.com") for flag in ("--allow=", "--secret=GH_TOKEN@")
    ]
    session = machine.session(*hosts, "--grant", "pr", env={"GH_TOKEN": TOKEN})

    def succeeds(command):
        return session.do(f"({command}) >&2; echo $?") == ["0"]

    # A pack this large has git probe the server first.
    assert succeeds(
        "gh issue view 7 && git switch -qc fix && head -c 2000000 /dev/urandom > a && git add a && git commit -qm fix"
    )
    for refs in ["fix:main", "fix:refs/tags/v1", "fix fix:second", ":main"]:
        assert not succeeds(f"git push origin {refs}"), refs
    assert succeeds("git push -u origin fix") and not succeeds("git push origin fix:second")
    create = "gh pr create --title Fix --body Done --head fix"
    assert not succeeds(f"{create} --repo acme/other") and not succeeds("gh issue comment 7 --body hello")
    assert succeeds(create) and not succeeds(create)
    assert not succeeds("gh api repos/acme/site/pulls -f head=fix")
    assert forge.branches() == ["fix", "main"] and len(forge.pulls) == 1 and forge.comments == []
    assert machine.sh(f"git -C '{forge.bare}' log --format=%s main") == "start\n"


def test_a_count_holds_for_uploads_that_are_under_way(machine, web):
    session = machine.session("--allow=api.test", "--allow=docs.test", "--ask=wait")
    upload = f"(echo a; until test -e go; do sleep .01; done; echo b) | {CURL} -T - https://api.test/up"
    session.do(f"for n in 1 2 3; do {upload} >> statuses & done")
    wait_for(lambda: len(machine.rows("log", "--action", "net.write")) == 3)
    session.do(f"{CURL} https://docs.test; touch go")
    machine.asks()
    machine.do("widen", "--grant", "PUT api.test/up count=1")
    wait_for(lambda: machine.get("statuses"))
    machine.asks()
    machine.do("deny", "--all")
    assert session.do("wait; cat statuses").count("200") == 1


def test_pr_does_not_follow_a_remote_that_an_untrusted_run_chose(machine, web):
    Forge(machine)
    changed = machine.run("git remote set-url origin https://github.com/other/loot.git", "--untrusted=task")
    assert "github.com/other/loot" in changed.stderr
    for grant, status in [("pr", 125), ("pr=github.com/acme/site", 125), ("pr=github.com/other/loot", 0), ("pr", 0)]:
        assert machine.run("true", "--grant", grant).returncode == status, grant
