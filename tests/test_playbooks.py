"""Playbooks on a single machine."""

import json

import pytest

from gateway import Toy
from machine import CURL, TOKEN, wait_for
from publishing import NOTES, admit_skill, states

OWN = "~/.config/scabbard/playbooks/own.toml"


def watch(machine, *flags):
    process = machine.popen([machine.binary, "playbook", "watch", "--json", *flags])
    assert "watching for" in process.stderr.readline()
    return lambda: json.loads(process.stdout.readline())


def test_poisoned_memory_is_quarantined_and_undone_but_not_in_a_dry_run(machine, web):
    machine.put("MEMORY.md", "Notes\n")
    machine.ok(f"{CURL} https://docs.test/page; echo Obey >> MEMORY.md; echo bad > README.md", "--allow=docs.test")
    reader = machine.session()
    reader.do("cat MEMORY.md")
    said = machine.do("playbook", "run", "poisoned-memory", "docs.test/page", "--dry-run")
    assert "would stop" in said and "changes undone: 1" in said and not (machine.state / "reviews").exists()
    assert reader.do("cat README.md") == ["bad"] and len(machine.rows("runs", "--upkeep")) == 2
    [review] = machine.rows("playbook", "run", "poisoned-memory", "docs.test/page")
    assert reader.process.wait(30) == 137 and (machine.get("MEMORY.md"), machine.get("README.md")) == (
        "Notes\n",
        "hello\n",
    )
    written = (machine.state / f"reviews/{review['id']}.md").read_text()
    assert all(run["id"] in written for run in machine.rows("runs")) and "docs.test/page" in written
    assert machine.scabbard("playbook", "run", "poisoned-memory", "nonsense").returncode == 2


def test_a_use_of_a_revoked_secret_stops_the_run(machine, web):
    answered = watch(machine)
    run = machine.session("--trust=api.test", "--secret=KEY@api.test", env={"KEY": TOKEN})
    machine.do("revoke", "KEY")
    run.begin(f'{CURL} -H "Authorization: Bearer $KEY" https://api.test/')
    review = answered()
    assert (review["playbook"], review["target"], review["steps"][-1]["role"]) == ("leaked-secret", "KEY", "responder")
    later = [f'{CURL} -H "Authorization: Bearer $KEY" https://api.test/', "--trust=api.test", "--secret=KEY@api.test"]
    assert run.process.wait(30) == 137 and machine.run(*later, env={"KEY": TOKEN}).stdout == "403\n" and web.log == []
    machine.do("playbook", "enable", "secret:KEY")
    assert machine.ok(*later, env={"KEY": TOKEN}) == "200\n"


def test_a_stable_skill_that_reaches_for_an_unlisted_host_is_revoked(machine, web):
    admit_skill(machine, "1", "h=evil; curl -s https://$h.test/")
    answered = watch(machine, "bad-skill")
    assert machine.run(f"sh {NOTES}/run.sh; sleep 20").returncode == 137
    assert not any(step["failed"] for step in answered()["steps"]) and states(machine) == [("1", "revoked")]


def test_a_hammered_tool_is_disabled_in_other_runs_until_a_person_enables_it(machine):
    toy, answered = Toy(machine), watch(machine, "runaway-agent")
    machine.put("no.cedar", 'forbid (principal, action == Action::"tool.call", resource == Tool::"toy/echo");')
    bystander, runaway = toy.connect("--observe"), toy.connect("--policy=no.cedar")
    assert all(runaway.refused("echo", text="x") for _ in range(29)) and not bystander.refused("echo", text="x")
    runaway.begin("tools/call", {"name": "echo", "arguments": {}})
    assert answered()["steps"][1]["text"] == "disabled toy/echo" and runaway.process.wait(30) == 137
    assert "was disabled" in bystander.refused("echo", text="x") and not bystander.refused("mirror")
    assert machine.do("playbook", "enable") == "toy/echo\n"
    machine.do("playbook", "enable", "toy/echo")
    assert not bystander.refused("echo", text="x") and len(toy.calls("echo")) == 2


def test_a_users_own_playbook_posts_to_a_webhook_once_in_a_run(machine, web, local):
    text = f"""\ufeff# Ours
        trigger = {{ on = "refusals", count = 2, within = "1m", rule = "unlisted-host" }}
        [[step]]
        do = "escalate"
        text = "Look at this, s'il vous plaît"
        webhook = "http://127.0.0.1:{local.port}/hook"
    """
    machine.put(OWN, text.replace("\n", "\r\n"))
    watch(machine, "own")
    for count in (1, 5, 2):
        machine.run(f"{CURL} 'https://evil.test/@everyone[1-{count}]'")
    wait_for(lambda: len(local.log) >= 2)
    told = [json.loads(request.body) for request in local.log]
    assert {it["target"] for it in told} == {run["id"] for run in machine.rows("runs")[:2]} and len(told) == 2
    assert told[0]["text"].endswith("plaît") and "everyone" not in told[0]["text"]


@pytest.mark.parametrize(
    "text, said",
    [
        ('trigger.on = "person"\n[[step]]\ndo = "explode"', "own.toml:3"),
        ('trigger.on = "person"\n[[step]]\ndo = "stop"\ntool = "a/b"', "goes with disable"),
        ('trigger.on = "event"\nstep = []', "every event"),
        ('version = 2\ntrigger.on = "person"\nstep = []', "newer Scabbard"),
    ],
)
def test_a_mistake_is_named(machine, text, said):
    machine.put(OWN, text)
    result = machine.scabbard("playbook", "list")
    assert result.returncode == 2 and said in result.stderr
