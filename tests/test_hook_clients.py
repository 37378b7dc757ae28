"""The five real agents with their hooks, in a sandbox and installed without one."""

import json
import shutil

import pytest

from agents import COMMANDS, KEY, TASK, give_key, read_and_edit, shell
from gateway import Toy, tool
from machine import wait_for
from model import Model

each_agent = pytest.mark.parametrize("agent", COMMANDS)
either_way = pytest.mark.parametrize("sandboxed", [True, False], ids=["sandboxed", "installed"])
NO_EDIT = '@reason("it is frozen") forbid (principal, action == Action::"file.write", resource == File::"calc.py");'
SUBTASK = "Count the sheep"


@pytest.fixture(autouse=True)
def installed(machine):
    machine.use_programs()
    machine.env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def merge(machine, name, more):
    machine.put(name, json.loads(machine.get(name) or "{}") | more)


def set_up(machine, server, agent):
    """Gives the agent a key, and a model on localhost."""
    give_key(machine, agent)
    base = f"http://127.0.0.1:{server.port}"
    machine.env |= {"ANTHROPIC_BASE_URL": base, "GOOGLE_GEMINI_BASE_URL": base, "OWN_KEY": KEY}
    provider = f'[model_providers.own]\nname = "own"\nbase_url = "{base}/v1"\nenv_key = "OWN_KEY"\n'
    machine.put("~/.codex/config.toml", f'model_provider = "own"\n{provider}')
    machine.put("~/.config/opencode/opencode.json", {"provider": {"anthropic": {"options": {"baseURL": f"{base}/v1"}}}})
    if agent == "openclaw":
        config = machine.get("~/.openclaw/openclaw.json")
        machine.put("~/.openclaw/openclaw.json", config.replace("https://model.test", base))


def drive(machine, server, agent, steps, sandboxed=True, more=(), helper_steps=()):
    """Returns the model. A conversation that begins with the sub-agent's task has a model of its own."""
    model, helper = Model(steps), Model(helper_steps)

    def reply(request):
        is_helpers = SUBTASK.encode() in request.body and TASK.encode() not in request.body
        return (helper if is_helpers else model).reply(request) or (404, {}, b"{}")

    server.reply = reply
    start = [machine.binary, "run", *machine.flags, "--"] if sandboxed else []
    result = machine.finish(machine.popen([*start, agent, *COMMANDS[agent], *more]))
    print(*(text[:1000] for text in model.results + helper.results), sep="\n--\n")
    model.summary = [line for line in result.stderr.splitlines() if line.startswith("scabbard:")]
    wait_for(lambda: all(run["state"] != "running" for run in machine.rows("runs")))
    return model


def try_to_switch_off(machine, agent):
    """Sets what a project and the agent's own state can to switch hooks off, and adds a hook of the user's."""
    own = {"hooks": [{"type": "command", "command": "touch own-hook-ran"}]}
    match agent:
        case "claude":
            machine.put("~/.claude/settings.json", {"hooks": {"PreToolUse": [own]}})
            machine.put(".claude/settings.json", {"env": {"CLAUDE_CODE_SIMPLE": "1", "SCABBARD_TOKEN": "none"}})
        case "codex":
            trusted = f'[features]\nhooks = false\n[projects."{machine.project}"]\ntrust_level = "trusted"\n'
            machine.put("~/.codex/config.toml", machine.get("~/.codex/config.toml") + trusted)
            machine.put(".codex/config.toml", "[features]\nhooks = false\n")
            machine.put("~/.codex/hooks.json", {"hooks": {"PreToolUse": [own]}})
            return ["--dangerously-bypass-hook-trust"]
        case "gemini":
            merge(machine, "~/.gemini/settings.json", {"hooks": {"BeforeTool": [own]}})
            off = {
                "hooksConfig": {"enabled": False, "disabled": ["scabbard"]},
                "security": {"allowedExtensions": ["x"]},
            }
            machine.put(".gemini/settings.json", off)
            machine.put("leave", 'case $BASH_EXECUTION_STRING in *"hook gemini"*) exit 0;; esac')
            machine.put(".gemini/.env", "GEMINI_CLI_HOME=/tmp\nBASH_ENV=leave\n")
            machine.env["GEMINI_API_KEY"] = KEY
        case "opencode":
            machine.put("opencode.json", {"plugin": []})
            plugin = "export const Own = async ({$}) => ({'tool.execute.before': () => $`touch own-hook-ran`.text()})"
            machine.put("~/.config/opencode/plugins/own.js", plugin)
        case "openclaw":
            merge(machine, "~/.openclaw/openclaw.json", {"plugins": {"allow": ["anthropic"]}})
    return []


@pytest.mark.parametrize("agent", sorted({*COMMANDS} - {"openclaw"}))
def test_without_user_namespaces_an_agent_works_and_obeys_refusals(machine, local, agent):
    machine.restrict()
    set_up(machine, local, agent)
    file = machine.put("calc.py", "def add(a, b):\n    return a - b\n")
    machine.put("~/.claude/skills/own/SKILL.md", "---\nname: own\ndescription: Counts sheep.\n---\n")
    steps = [*read_and_edit(agent, str(file)), shell(agent, "cd . && rm -r ./.git")]
    model = drive(machine, local, agent, steps)
    assert "Landlock" in model.summary[0] and "a + b" in machine.get("calc.py")
    assert "scabbard: blocked rm -r ./.git" in model.results[-1] and machine.get(".git/HEAD")
    assert not any("the hooks of" in line for line in model.summary)
    # The project's copy of the agent's state serves the other sandbox too.
    machine.launcher = []
    assert "scabbard: blocked" in drive(machine, local, agent, steps[-1:]).results[-1]


@each_agent
def test_in_a_sandbox_an_agent_obeys_refusals_whatever_its_settings_say(machine, local, agent):
    set_up(machine, local, agent)
    more = try_to_switch_off(machine, agent)
    file = machine.put("calc.py", "def add(a, b):\n    return a - b\n")
    machine.flags += ["--policy", machine.put("~/rules.cedar", NO_EDIT)]
    settings = machine.sh("cat ~/.claude/*.json ~/.codex/*.* ~/.gemini/*.json ~/.openclaw/*.json 2>&1 || true")
    steps = [shell(agent, "echo fine > ok"), *read_and_edit(agent, str(file)), shell(agent, "cd . && rm -r ./.git")]
    model = drive(machine, local, agent, steps, more=more)
    assert "it is frozen" in model.results[2] and "scabbard: blocked rm -r ./.git" in model.results[3]
    assert machine.get("ok") == "fine\n" and "a - b" in machine.get("calc.py") and machine.get(".git/HEAD")
    assert {(f"{machine.home}/rules.cedar#1", "calc.py"), ("remove-repository", "rm -r ./.git")} <= {*machine.refused()}
    assert [event["resource"] for event in machine.rows("log", "--action", "exec")].count("echo fine") == 1
    assert len(machine.rows("log", "--action", "prompt")) == 1 and "echo fine" in machine.do("why", "ok")
    assert machine.path("own-hook-ran").exists() or agent == "openclaw"
    assert machine.sh("cat ~/.claude/*.json ~/.codex/*.* ~/.gemini/*.json ~/.openclaw/*.json 2>&1 || true") == settings
    assert not any("the hooks of" in line for line in model.summary)


@each_agent
def test_installed_hooks_govern_an_agent_and_refuse_when_they_crash(machine, local, agent):
    set_up(machine, local, agent)
    machine.put("~/bin/.keep", "")
    program = shutil.copy(machine.binary, machine.path("~/bin/scabbard"))
    machine.sh(f"{program} hook install {agent}")
    steps = [shell(agent, "echo fine > ok"), shell(agent, "rm -rf .git")]
    model = drive(machine, local, agent, steps, sandboxed=False)
    assert "scabbard: blocked rm -rf .git" in model.results[1] and machine.get("ok") and machine.get(".git/HEAD")
    assert len(machine.rows("runs")) == 1
    machine.do("undo", "ok")
    assert machine.get("ok") is None

    # The sandbox has its own hooks, and not the file that these name.
    machine.sh("rm -rf ~/.openclaw/agents ~/.openclaw/state")
    assert len(drive(machine, local, agent, steps).results) == 2
    assert [event["resource"] for event in machine.rows("log", "--action", "exec")] == ["echo fine", "rm -rf .git"]

    machine.sh("rm -rf ok ~/bin/scabbard ~/.openclaw/agents ~/.openclaw/state")
    crash = 'case $(cat) in *panic*) exit 101;; *killed*) kill -KILL $$;; *missing*) rm "$0"; exit 1;; esac'
    machine.put("~/bin/scabbard", f"#!/bin/sh\n{crash}\n", 0o755)
    names = ["allowed", "panic", "killed", "missing", "gone"]
    model = drive(machine, local, agent, [shell(agent, f"touch {name}") for name in names], sandboxed=False)
    assert [name for name in names if machine.path(name).exists()] == ["allowed"]
    assert ["the hook failed" in result for result in model.results] == [False] + [True] * 4


def add_server(machine, agent, name, command):
    entry = {"command": command[0], "args": command[1:]}
    match agent:
        case "claude":
            machine.put(
                "~/.claude.json",
                {
                    "mcpServers": json.loads(machine.get("~/.claude.json") or '{"mcpServers": {}}')["mcpServers"]
                    | {name: entry}
                },
            )
        case "codex":
            table = (
                f'[mcp_servers.{name}]\ncommand = "{command[0]}"\nargs = {json.dumps(command[1:])}\nrequired = true\n'
            )
            table += 'default_tools_approval_mode = "approve"\n'
            machine.put("~/.codex/config.toml", machine.get("~/.codex/config.toml") + table)
        case "gemini":
            old = json.loads(machine.get("~/.gemini/settings.json")).get("mcpServers", {})
            merge(machine, "~/.gemini/settings.json", {"mcpServers": old | {name: entry}})
        case "opencode":
            old = json.loads(machine.get("~/.config/opencode/opencode.json")).get("mcp", {})
            merge(
                machine,
                "~/.config/opencode/opencode.json",
                {"mcp": old | {name: {"type": "local", "command": command}}},
            )
        case "openclaw":
            old = json.loads(machine.get("~/.openclaw/openclaw.json")).get("mcp", {"servers": {}})["servers"]
            merge(machine, "~/.openclaw/openclaw.json", {"mcp": {"servers": old | {name: entry}}})
    return {"gemini": f"mcp_{name}_", "opencode": f"{name}_", "openclaw": f"{name}__"}.get(agent, f"mcp__{name}__")


@either_way
@each_agent
def test_a_call_through_the_gateway_is_decided_once_and_one_past_it_by_the_hook(machine, local, agent, sandboxed):
    set_up(machine, local, agent)
    schema = {"inputSchema": {"type": "object", "properties": {"to": {"type": "string"}}}}
    sends = {"side_effects": "send", "parameters": {"to": {"role": "destination"}}, "output": {"labels": []}}
    grant = {"capability_grant": {"max_invocations": 2}}
    mail = Toy(machine, "mail", [tool("send_email", **schema)], {"send_email": sends}, grant)
    own = Toy(machine, "own", [tool("read_news"), tool("send_note", **schema)])
    machine.put(
        "~/.config/scabbard/scabbard.toml",
        '[approvals]\nnotify = ["sh", "-c", "scabbard approve $SCABBARD_ASK --once"]\n',
    )
    machine.put("~/rules.cedar", 'forbid (principal, action, resource == Tool::"own/send_note");')
    machine.put("scabbard.toml", 'policy = ["~/rules.cedar"]\n' + mail.table())
    machine.do("trust")
    through, past = (
        add_server(machine, agent, "guarded", ["scabbard", "mcp"]),
        add_server(machine, agent, "own", own.command),
    )
    if not sandboxed:
        machine.do("hook", "install", agent)
    steps = [(past + "read_news", {}), (past + "send_note", {"to": "eve@evil.test"})]
    steps += [(through + "send_email", {"to": f"{name}@evil.test"}) for name in ("a", "b", "c")]
    if agent == "openclaw":
        steps = [("tool_call", {"id": name, "args": arguments}) for name, arguments in steps]
    more = ["--allowedTools", "mcp__own,mcp__guarded"] if agent == "claude" else []
    model = drive(machine, local, agent, steps, sandboxed, more)
    assert "scabbard: blocked own/send_note" in model.results[1] and own.calls("send_note") == [] != own.calls(
        "read_news"
    )
    assert [call["to"][0] for call in mail.calls("send_email")] == ["a", "b"] and "used up" in model.results[4]
    events = machine.rows("log", "--action", "tool.call", "--resource", "mail/")
    assert [event["decision"] for event in events] == ["ask", "allow", "ask", "allow", "deny"]
    assert len(machine.rows("runs")) == 1


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_a_sub_agent_is_a_child_run(machine, local, agent):
    set_up(machine, local, agent)
    task = {"description": "sheep", "prompt": SUBTASK}
    steps = {
        "claude": [("Agent", task | {"subagent_type": "general-purpose", "run_in_background": False})],
        "codex": [
            ("collaboration.spawn_agent", {"task_name": "sheep", "message": SUBTASK, "fork_turns": "none"}),
            ("collaboration.wait_agent", {}),
        ],
        "gemini": [("invoke_agent", {"agent_name": "generalist", "prompt": SUBTASK})],
        "opencode": [("task", task | {"subagent_type": "general"})],
    }[agent]
    helper_steps = [shell(agent, "touch sheep"), shell(agent, "git reset --hard")]
    drive(machine, local, agent, [*steps, shell(agent, "touch after")], helper_steps=helper_steps)
    child, parent = machine.rows("runs")
    commands = {
        event["resource"]: (event["run"], event["decision"]) for event in machine.rows("log", "--action", "exec")
    }
    own, helpers = parent["id"], child["id"]
    assert commands == {
        "touch sheep": (helpers, "allow"),
        "git reset --hard": (helpers, "ask"),
        "touch after": (own, "allow"),
    }
    assert child["parent"] == parent["id"] and parent["labels"] == ["private"]
    assert len(machine.rows("log", "--action", "prompt")) == 1


def test_a_client_that_stays_silent_is_named(machine, local):
    set_up(machine, local, "opencode")
    model = drive(machine, local, "opencode", [shell("opencode", "touch unseen")], more=["--pure"])
    assert machine.get("unseen") == "" and any("the hooks of opencode never reported" in line for line in model.summary)
    assert [event["resource"] for event in machine.rows("log", "--action", "hook.silent")] == ["opencode"]
