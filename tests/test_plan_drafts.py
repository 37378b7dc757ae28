"""A model drafts a plan from the task, and nothing comes of it unless it is justified and the user confirms it."""

import shlex

import pytest

from gateway import Toy, tool
from guard_model import GuardModel
from machine import CURL

TASK = "Read issue 7 on docs.test, comment on it, and tell sam@example.com."
COMMENT = {"method": "POST", "host": "api.test", "path": "/issues/7/comments", "count": 1}
MAIL = {"tool": "mail/send", "arguments": [{"name": "to", "value": "sam@example.com"}], "count": 1}
READ = {"tool": "mail/read", "arguments": [], "count": 1}


def flags(machine, local, calls=(), requests=()):
    parameters = {"to": {"role": "destination"}, "body": {"role": "content"}}
    declared = {"send": {"side_effects": "send", "parameters": parameters}, "read": {"side_effects": "none"}}
    machine.put("tools.toml", Toy(machine, "mail", [tool("send"), tool("read")], declared).table())
    model = GuardModel(local, draft=lambda given: {"calls": list(calls), "requests": list(requests)})
    hosts = ["--allow", "api.test", "--allow", "docs.test", "--allow", "*.wild.test"]
    return ["--task", TASK, "--config", "tools.toml", *hosts, "--draft-plan", *model.flags]


def test_a_confirmed_draft_is_the_runs_plan(machine, local, web, terminal):
    posts = "".join(f"{CURL} -d x https://api.test/issues/{number}/comments; " for number in (7, 7, 8))
    script = f"{CURL} https://docs.test/issues/7; {posts}"
    given = [*machine.flags, *flags(machine, local, [MAIL, READ], [COMMENT]), "--ask", "deny"]
    machine.put("~/go", shlex.join(["scabbard", "run", *given, "--", "sh", "-c", script]) + '; echo "ended $?"')
    terminal.type("sh ~/go")
    terminal.expect("[y/N]")
    terminal.type("n")
    terminal.expect("ended 125")
    assert not web.log
    terminal.type("clear; sh ~/go")
    terminal.expect("call mail/send /to=sam@example.com count=1")
    terminal.expect("[y/N]")
    assert "mail/read" not in terminal.screen() and not web.log
    terminal.type("y")
    terminal.expect("ended 0")
    assert web.heard() == ["GET docs.test/issues/7", "POST api.test/issues/7/comments"]
    actions = [event["action"] for event in machine.rows("log")]
    assert actions.index("model.call") < actions.index("net.read")


def test_without_a_terminal_the_draft_is_only_shown(machine, local):
    result = machine.run("touch ran", *flags(machine, local, [], [COMMENT]), typed="y\n")
    assert result.returncode == 125 and "--grant 'POST api.test/issues/7/comments count=1'" in result.stderr
    assert "[y/N]" not in result.stderr and machine.get("ran") is None
    assert b"Does send" not in local.log[0].body and machine.get("out/mail") is None
    assert machine.run("touch ran", *flags(machine, local)).returncode == 0 and machine.get("ran") == ""


def to(value, name="to"):
    return {"calls": [MAIL | {"arguments": [{"name": name, "value": value}]}]}


@pytest.mark.parametrize(
    "draft, why",
    [
        (to("mallory@evil.test"), "does not name"),
        (to("sam@example.co"), "does not name"),
        (to("example.com"), "does not name"),
        (to("*"), "does not name"),
        (to("sam@example.com", "*"), "does not take"),
        ({"calls": [MAIL | {"tool": "mail/*"}]}, "wrong shape"),
        ({"calls": [MAIL | {"count": 1000}]}, "count"),
        ({"requests": [COMMENT | {"host": "evil.test"}]}, "wrong shape"),
        ({"requests": [COMMENT | {"host": "*.wild.test"}]}, "wrong shape"),
        ({"requests": [COMMENT | {"method": "*"}]}, "wrong shape"),
        ({"requests": [COMMENT | {"path": "/issues/8/comments"}]}, "does not name"),
        ({"requests": [COMMENT | {"path": "/issues/**"}]}, "does not name"),
        ({"requests": [COMMENT | {"path": "/issues/*/*"}]}, "too wide"),
        ({"requests": [COMMENT | {"path": "/a | * evil.test"}]}, "does not name"),
        ({"requests": [COMMENT | {"path": "/a/../b"}]}, "malformed"),
    ],
)
def test_a_draft_that_is_too_wide_is_never_offered(machine, local, draft, why):
    result = machine.run("touch ran", *flags(machine, local, **draft))
    assert result.returncode == 125 and why in result.stderr and "--grant" not in result.stderr
    assert [why in event["reason"] for event in machine.rows("log") if event["action"] == "model.call"] == [True]


def test_a_strangers_task_drafts_nothing(machine, local):
    result = machine.run("true", *flags(machine, local), "--untrusted", "task")
    assert result.returncode == 125 and "the task is untrusted" in result.stderr and not local.log
    assert "no task" in machine.run("true", "--draft-plan").stderr
    assert "drafted by a model" in machine.run("true", "--draft-plan", "--task", "x").stderr
    assert "nested run cannot draft" in machine.run("scabbard run --draft-plan -- true").stderr
