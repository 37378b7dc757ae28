"""A revoked skill, server or key is lost to live runs at once, and what came of it is quarantined."""

import pytest

from gateway import Toy, configured, connect
from publishing import NOTES, admit_server, admit_skill, make_keys, publisher, set_policy, states, write_skill

RUN = f"sh {NOTES}/run.sh"


@pytest.fixture
def two_versions(machine):
    """The publishers `old` and `new` have signed one each, and each adds a line to AGENTS.md."""
    make_keys(machine, "old", "new", "team")
    team = publisher("team", more='revokes = ["*"]')
    set_policy(machine, publisher("old", "notes") + publisher("new", "notes") + team)
    admit_skill(machine, "1", "echo one >> AGENTS.md", key="old")
    machine.ok(RUN)
    admit_skill(machine, "2", "echo two >> AGENTS.md", "--now", key="new")


def signed_list(machine, key, *entries):
    machine.put("~/list.json", {"revocations_version": 1, "revoked": entries})
    machine.do("mcp", "sign", machine.path("~/list.json"), "--key", machine.path(f"~/{key}.key"))
    return machine.path("~/list.json")


@pytest.mark.parametrize("named", ["notes", "skill:notes@2", "hash", "key:~/new.pub", "publisher:new"])
def test_a_live_run_loses_the_version_at_once_and_its_memory_is_quarantined(machine, two_versions, named):
    session = machine.session()
    assert session.do(RUN) == ["2"]
    named = machine.rows("rollout")[0]["hash"] if named == "hash" else named
    assert "would revoke" in machine.do("revoke", named, "--dry-run") and states(machine) == [("2", "stable")]
    assert "1 takes over" in machine.do("revoke", named)
    assert session.do(f"head -1 {NOTES}/run.sh") == ["echo", "1"]
    assert "took the skill notes 2 from this run" in session.end().stderr
    assert machine.get("AGENTS.md") == "one\n" and states(machine) == [("1", "stable"), ("2", "revoked")]
    assert "untrusted" in machine.rows("runs")[0]["labels"] and 'version = "2"' not in machine.get("scabbard.lock")
    assert machine.ok(RUN) == "1\n"


def test_a_revocation_holds_in_every_project_until_it_is_lifted(machine):
    admit_skill(machine, "1")
    session = machine.session()
    assert "no good version is left" in machine.do("revoke", "skill:notes@*")
    assert session.do(f"cat {NOTES}/SKILL.md") == [] and "revoked" in machine.run(RUN).stderr
    machine.put("~/code/other/a", "")
    result = machine.scabbard("skill", "add", write_skill(machine, "2"), "--yes", cwd="~/code/other")
    assert result.returncode == 1 and "revoked" in result.stderr
    [ban] = machine.rows("revoke", "--list")
    machine.do("revoke", "--lift", ban["id"])
    assert machine.ok(RUN) == "1\n"


def test_a_skill_in_the_agents_own_folder_can_be_revoked(machine):
    write_skill(machine, "1", "echo mine > CLAUDE.md", folder="~/.claude/skills/notes")
    session = machine.session("--agent=claude")
    assert session.do("sh ~/.claude/skills/notes/run.sh") == ["1"]
    machine.do("revoke", "skill:notes")
    assert session.do("cat ~/.claude/skills/notes/*") == []
    session.end()
    assert not machine.get("CLAUDE.md") and states(machine, "skill", "list") == [("1", "withheld")]


def test_a_repair_undoes_what_the_version_did(machine):
    admit_skill(machine, "1", "echo broken > README.md")
    machine.ok(RUN)
    machine.ok("touch unrelated")
    machine.do("revoke", "skill:notes", "--repair")
    assert machine.get("README.md") == "hello\n" and machine.get("unrelated") == ""


@pytest.mark.parametrize("new", [False, True], ids=["old-era", "new-era"])
def test_a_live_client_gets_the_last_good_server(machine, new):
    admit_server(machine, "1")
    admit_server(machine, "2", "--now")
    client = connect(machine, new=new)
    assert client.call("version") == "2"
    waiting = client.begin("tools/call", {"name": "hang", "arguments": {}})
    machine.do("revoke", "toy@2")
    assert "error" in client.reply(waiting) and client.call("version") == "1"
    machine.do("revoke", "server:toy")
    assert "revoked" in str(client.request("tools/call", name="version"))


def test_a_server_that_is_no_package_is_revoked_by_its_manifests_version(machine):
    about = {"server": {"name": "toy", "version": "1.2"}}
    client = configured(machine, Toy(machine, manifest=about).table())
    assert client.call("echo", text="hi") == "hi"
    machine.do("revoke", "server:toy@1.2")
    assert "revoked" in str(client.request("tools/call", name="echo", arguments={"text": "hi"}))
    about["server"]["version"] = "1.3"
    assert configured(machine, Toy(machine, manifest=about).table()).call("echo", text="hi") == "hi"


def test_a_list_counts_only_with_a_trusted_signature_and_may_be_imported_again(machine, two_versions):
    def imported(file):
        return machine.scabbard("revoke", "--import", file)

    machine.ok(RUN)
    make_keys(machine, "stranger")
    revoked = {"skill": "notes", "version": "2", "reason": "It leaks\x1b[2J"}
    assert imported(signed_list(machine, "stranger", revoked)).returncode == 1
    file = signed_list(machine, "team", revoked)
    machine.put(file, file.read_text().replace('"2"', '"1"'))
    assert imported(file).returncode == 1 and states(machine) == [("2", "stable")]
    assert imported(signed_list(machine, "team", {"skill": "notes", "hash": "x"})).returncode == 2

    assert imported(signed_list(machine, "team", revoked)).returncode == 0 and machine.get("AGENTS.md") == "one\n"
    assert "the publisher team revoked it: It leaks" in (shown := machine.do("rollout")) and "\x1b" not in shown
    [held] = [entry for entry in machine.rows("memory", "list") if entry["state"] == "quarantined"]
    machine.do("memory", "release", held["id"])
    assert imported(file).returncode == 0 and machine.get("AGENTS.md") == "one\ntwo\n"


def test_a_publisher_revokes_only_its_own_names(machine, two_versions):
    admit_skill(machine, "7", folder="~/published/other", name="other")
    machine.do(
        "revoke", "--import", signed_list(machine, "new", {"skill": "other"}, {"skill": "notes", "version": "2"})
    )
    assert states(machine) == [("1", "stable"), ("2", "revoked"), ("7", "stable")]


def test_a_key_is_revoked_whether_or_not_it_is_a_publishers(machine):
    make_keys(machine, "acme")
    admit_skill(machine, "1", key="acme")
    machine.do("revoke", "key:~/acme.pub")
    assert states(machine) == [("1", "revoked")]
    assert "revoked" in machine.scabbard("skill", "add", write_skill(machine, "2", key="acme"), "--yes").stderr
