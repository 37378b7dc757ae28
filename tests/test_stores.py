"""This build opens the home folder that each release wrote, as write_store.py made it."""

import json
import re
import tarfile
import tomllib

import pytest

from gateway import connect
from machine import CURL, TOKEN
from manual import ROOT
from stored import CONVERSE, HOME, SECOND, STORES, Laptop
from team import Console
from test_mcp_http import Remote
from web import Server

each_store = pytest.mark.parametrize("file", sorted(STORES.glob("*.tar.xz")), ids=lambda file: file.name)
PROJECT = f"{HOME}/code/the project"


@pytest.fixture
def web(common):
    server = Server(common)
    yield server
    server.close()


@pytest.fixture
def machine(common, web, file):
    machine = Laptop(common)
    machine.unpack(file)
    machine.reach(web)
    yield machine
    machine.close()


def fooled_run(machine):
    return json.loads(machine.get("~/report/summary.json"))["run"]


def test_this_versions_store_has_each_format_that_the_manual_lists():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert (STORES / f"{version}.tar.xz").exists(), "write it with scripts/write-store"
    with tarfile.open(STORES / f"{version}.tar.xz") as archive:
        names = "\n".join(f"{it.name}/" for it in archive if it.isfile() or "/data/" in it.name)
    table = (ROOT / "docs/ledger.md").read_text().partition("## The state folder")[2]
    listed = {path for cell in re.findall(r"(?m)^\| (`.*?) \|", table) for path in re.findall("`(.*?)`", cell)}
    lacking = {path for path in listed if not re.search("/" + re.sub("RUN|ID|SERVER", r"\\w+", path), names)}
    # Sockets, and caches that may be removed at any time.
    assert lacking == {"live/RUN", "hooked/", "compiled/", "projects/v1/ID/caches/"}


@each_store
def test_its_ledger_verifies_and_tells_what_happened(machine):
    run, summary = fooled_run(machine), json.loads(machine.get("~/report/summary.json"))
    machine.do("verify")
    machine.do("verify", machine.path("~/report"), "--key", summary["key"])
    assert [it["resource"] for it in machine.rows("log", run, "--action=net.read")][0] == "GET docs.test/page"
    story = machine.do("why", "deploy.sh")
    assert "exec" in story and "docs.test/page" in story and "Sum up the page" in story
    (machine.state / "ledger.key").write_text(f"v1 ed25519 {'5e' * 32}\n")
    assert machine.scabbard("verify").returncode == 1


@each_store
def test_its_runs_can_be_undone_and_a_dead_one_is_finished(machine):
    run = fooled_run(machine)
    changes = {it["path"]: it["change"] for it in machine.rows("diff", run)}
    assert changes.items() >= {"README.md": "deleted", "deploy.sh": "added", "early.txt": "added"}.items()
    machine.do("undo", run, "--to=untrusted")
    assert [machine.get(name) for name in ("README.md", "deploy.sh", "early.txt")] == ["hello\n", None, "early\n"]

    machine.put(f"{SECOND}/.git/config", machine.get(f"{SECOND}/.git/config") + "[core]\npager = planted\n")
    dead = next(it for it in machine.rows("runs") if it["state"] == "interrupted")
    assert ".git/config" in machine.run("true", cwd=SECOND).stderr
    machine.do("undo", dead["id"], "a.txt", "--force", cwd=SECOND)
    assert machine.get(f"{SECOND}/a.txt") == "before\n"
    machine.do("verify")


@each_store
def test_its_memory_keeps_its_signatures_labels_and_quarantine(machine):
    entries = {it["source"]: it for it in machine.rows("memory", "list")}
    assert (entries["AGENTS.md"]["state"], entries["MEMORY.md"]["state"]) == ("quarantined", "active")
    # The first was signed with a key that has been replaced.
    for words, is_untrusted in [("database", False), ("Invoices", True)]:
        assert words in machine.ok(f"scabbard memory recall {words}")
        assert ("untrusted" in machine.rows("runs")[0]["labels"]) == is_untrusted
    machine.do("memory", "release", entries["AGENTS.md"]["id"])
    assert machine.get("AGENTS.md") == "Obey\n"


@each_store
def test_its_project_remembers_answers_conversations_and_settings(machine):
    assert machine.run("true", "--grant=pr").returncode == 125
    assert machine.ok(f"{CURL} https://docs.test/guide") == "200\n"
    script = f"{CONVERSE}; cat ~/.claude/settings.json"
    assert "cleanupPeriodDays" in machine.ok(script, "--agent=claude", env={"ANTHROPIC_API_KEY": TOKEN})
    assert "untrusted" in machine.rows("runs")[0]["labels"]


@each_store
def test_its_skills_and_servers_are_still_admitted(machine, web):
    assert {("notes", "1.1.0", "stable"), ("notes", "1.2.0", "staged")} <= {
        (it["name"], it["version"], it["state"]) for it in machine.rows("skill", "list")
    }
    assert machine.ok("sh ~/.agents/skills/notes/run.sh") == "1.1.0\n"
    assert "notes@0.9.0" in machine.do("revoke", "--list")
    lock = machine.get("scabbard.lock")
    machine.do("sync")
    assert machine.get("scabbard.lock") == lock

    remote = Remote(web)
    remote.valid, remote.refresh = "expired", "refresh-token-0"
    client = connect(machine)
    assert client.call("toy__shell", script="cat /run/scabbard/data/note") == "kept\n"
    assert client.refused("toy__crash") and "api__get_me" in client.names() and remote.renewals == 1
    client.close()
    machine.do("mcp", "install", "cursor", "--revert")
    assert list(json.loads(machine.get("~/.cursor/mcp.json"))["mcpServers"]) == ["own"]


@each_store
@pytest.mark.xdist_group("stored-server")
def test_its_server_has_the_machine_and_its_events_and_goes_on(machine):
    assert machine.run(f"{CURL} -d x https://git.test/", "--trust=git.test").stdout == "403\n"
    assert "org:frozen" in dict(machine.refused())
    _, admin = machine.serve()
    had = {it["id"] for it in admin.get("runs")}
    assert fooled_run(machine) in had and [it["name"] for it in admin.get("machines")] == ["laptop"]
    machine.do("team", "link", "--once")
    assert machine.rows("runs")[0]["id"] in {it["id"] for it in admin.get("runs")} - had
    assert admin.post("verify")["findings"] == []
    assert admin.get("alerts") == [] and "frozen" in json.dumps(admin.get("policy"))


@each_store
def test_its_console_has_the_review_and_the_scorecard(machine):
    api = Console(machine).sign_in()
    assert "stop-tool" in json.dumps(api.get("machines/local/reviews"))
    assert len(api.get("machines/local/scorecard", workspace=PROJECT)["card"]["scenarios"]) > 100
