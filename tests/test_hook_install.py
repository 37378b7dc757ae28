"""`scabbard hook install` in the files that people have."""

import json
import tomllib

import pytest

CLIENTS = ["claude", "codex", "gemini", "opencode", "openclaw"]
OWN = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
COMMENTED = f"""{{
  // mine
  "model": "opus",
  "hooks": {{
    "PreToolUse": [
      /* keep */ {json.dumps(OWN)}
    ]
  }}
}}
"""


def files(machine):
    return machine.sh("find ~ -type f ! -path '*/code/*' ! -path '*/.local/*' | sort | xargs tail -v -n +1")


@pytest.mark.parametrize("client", CLIENTS)
def test_installing_twice_changes_nothing_and_reverting_leaves_nothing(machine, client):
    before = files(machine)
    assert "much weaker" in machine.do("hook", "install", client)
    once = files(machine)
    assert "already" in machine.do("hook", "install", client) and files(machine) == once != before
    machine.do("hook", "install", client, "--revert")
    assert files(machine) == before and machine.sh("find ~ -name scabbard ! -path '*/.local/*'") == ""
    assert machine.scabbard("hook", "install", client, "--revert").returncode == 2


@pytest.mark.parametrize("text", [COMMENTED, "\ufeff" + COMMENTED.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_a_linked_file_keeps_its_hooks_comments_and_layout(machine, text):
    machine.put("~/dotfiles/claude.json", text)
    machine.sh("mkdir ~/.claude; ln -s ../dotfiles/claude.json ~/.claude/settings.json")
    machine.do("hook", "install", "claude")
    installed = machine.get("~/dotfiles/claude.json")
    assert (
        all(part in installed for part in ("// mine", "/* keep */", '"lint"')) and installed.count("hook claude") == 9
    )
    assert installed.count("\r\n") in (0, installed.count("\n"))
    machine.do("hook", "install", "claude", "--revert")
    assert machine.get("~/dotfiles/claude.json") == text and machine.path("~/.claude/settings.json").is_symlink()


def test_a_moved_program_replaces_its_old_hooks(machine):
    machine.do("hook", "install", "claude")
    machine.sh(f"mkdir ~/'my bin'; cp {machine.binary} ~/'my bin'; ~/'my bin'/scabbard hook install claude")
    [group] = json.loads(machine.get("~/.claude/settings.json"))["hooks"]["Stop"]
    line = group["hooks"][0]["command"]
    assert "my bin" in line and machine.sh(f'echo \'{{"hook_event_name": "SessionEnd"}}\' | ({line}) 2>&1') == ""


def test_codex_keeps_trusting_the_users_hooks_when_they_move_up(machine):
    machine.put("~/.codex/config.toml", "# mine\n")
    machine.do("hook", "install", "codex")
    hooks = json.loads(machine.get("~/.codex/hooks.json"))
    hooks["hooks"]["PreToolUse"].append(OWN)
    key = f"{machine.put('~/.codex/hooks.json', hooks)}:pre_tool_use"
    machine.put(
        "~/.codex/config.toml", machine.get("~/.codex/config.toml") + f'[hooks.state."{key}:1:0"]\ntrusted_hash = "x"\n'
    )
    machine.do("hook", "install", "codex", "--revert")
    config = machine.get("~/.codex/config.toml")
    assert tomllib.loads(config) == {"hooks": {"state": {f"{key}:0:0": {"trusted_hash": "x"}}}} and "# mine" in config


@pytest.mark.parametrize("text", ["{", '{"hooks": {"BeforeTool": "lint"}}', '{"hooks": ["lint"]}'])
def test_a_file_that_cannot_take_the_hooks_is_named_and_nothing_changes(machine, text):
    machine.put("~/.gemini/settings.json", text)
    before, result = files(machine), machine.scabbard("hook", "install", "gemini")
    assert result.returncode == 2 and ".gemini/settings.json" in result.stderr and files(machine) == before


def test_a_setting_that_keeps_hooks_off_is_named(machine):
    machine.put("~/.claude/settings.json", {"disableAllHooks": True})
    assert "until you remove `disableAllHooks`" in machine.do("hook", "install", "claude")


def test_only_a_person_outside_installs_and_only_for_a_known_client(machine):
    assert "only a person outside" in machine.run("scabbard hook install claude").stderr
    assert "use claude, codex" in machine.scabbard("hook", "install", "cursor").stderr
