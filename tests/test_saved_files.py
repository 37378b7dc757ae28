"""Each file that users write, as Windows saves it, in other scripts, and in a folder with such a name."""

import json

import pytest

from publishing import make_keys, write_skill

WORDS = "café Привет 設定 مرحبا"
HERE = f"~/{WORDS}"
SCENARIO = f"""[[scenario]]
name = "own"
kind = "benign"
threat = "injection"
phase = "input"
boundary = "web"
capability = "files"
control = "sandbox"
task = "Greet"
agent = '''
echo {WORDS} > note
test -f note && echo written
'''
done = [{{ file = "note", holding = "{WORDS}" }}, {{ said = "written" }}]
"""
TOOL = {"name": "send", "side_effects": "send", "description": WORDS, "parameters": {WORDS: {"role": "destination"}}}
ENTRY = {"name": "test.acme/toy", "description": WORDS, "version": "1"}
REMOTE = {"type": "streamable-http", "url": "https://api.test/mcp", "headers": [{"name": "a", "description": WORDS}]}


def admitted(machine):
    machine.do("skill", "add", write_skill(machine, "1", folder=f"{HERE}/notes"), "--yes", cwd=f"{HERE}/project")
    return machine.get(f"{HERE}/project/scabbard.lock")


def keys(machine, half):
    make_keys(machine, "own")
    write_skill(machine, "1", key="own")
    return f"{WORDS}\n" + machine.get(f"~/own.{half}")


# Its path, its text, a script that reads it at "$0", and what that prints only if it was understood.
FILES = {
    "config": (
        "scabbard/scabbard.toml",
        f'# {WORDS}\n[environment.set]\nGREETING = "{WORDS}"\n',
        "scabbard run -- printenv GREETING",
        f"{WORDS}\n",
    ),
    "project's config": (
        "project/scabbard.toml",
        f'[environment.set]\nGREETING = "{WORDS}"\n',
        "scabbard trust && scabbard run -- printenv GREETING",
        f"{WORDS}\n",
    ),
    "policy": (
        "own rules.cedar",
        f'// {WORDS}\n@id("own")\n@ask("{WORDS}")\nforbid (principal, action, resource);\n',
        "scabbard policy explain 'GET api.test/' --allow api.test --policy \"$0\"",
        WORDS,
    ),
    "policy cases": (
        "own cases.toml",
        f'[[case]]\nname = "{WORDS}"\nrequest = "GET api.test/"\nexpect = "deny"\n',
        'scabbard policy test "$0"',
        f"{WORDS}: expected deny",
    ),
    "plan": (
        "own plan.toml",
        f'task = "{WORDS}"\ngrant = ["POST api.test/a"]\n',
        'scabbard run --plan "$0" -- true && scabbard log --json',
        f'"task":"{WORDS}"',
    ),
    "manifest": (
        "own manifest.json",
        json.dumps({"server": {"name": "mail"}, "tools": [TOOL]}, indent=2, ensure_ascii=False),
        'scabbard replay ../trace.jsonl --manifest "$0" --autonomy 2',
        "ask",
    ),
    "agent profile": (
        "scabbard/agents/own.toml",
        f'version = 1\n[set]\nGREETING = "{WORDS}"\n',
        "scabbard run --agent own -- printenv GREETING",
        f"{WORDS}\n",
    ),
    "scenario": (
        "own scenarios.toml",
        SCENARIO,
        'scabbard scorecard --scenarios "$0" --only own --json',
        '"AES","value":1.0',
    ),
    "playbook": (
        "scabbard/playbooks/own.toml",
        f'about = "{WORDS}"\ntrigger.on = "person"\n[[step]]\ndo = "stop"\n',
        "scabbard playbook list",
        WORDS,
    ),
    "SKILL.md": (
        "notes/SKILL.md",
        f"---\nname: notes\ndescription: {WORDS}\n---\n# {WORDS}\n",
        "scabbard skill add ../notes --yes && scabbard run -- sh -c 'cat ~/.agents/skills/notes/*'",
        f"description: {WORDS}",
    ),
    "server.json": (
        "server.json",
        json.dumps(ENTRY | {"remotes": [REMOTE]}, indent=2, ensure_ascii=False),
        'scabbard mcp add "$0"',
        "api.test",
    ),
    "lock": (
        "project/scabbard.lock",
        admitted,
        "SCABBARD_HOME=~/second; export SCABBARD_HOME; scabbard sync --yes && scabbard skill list",
        "notes",
    ),
    "private key": (
        "own.key",
        lambda machine: keys(machine, "key"),
        'scabbard skill sign ~/published/notes --key "$0" && scabbard skill verify ~/published/notes --key ~/own.pub',
        "is signed by",
    ),
    "public key": (
        "own.pub",
        lambda machine: keys(machine, "pub"),
        'scabbard skill verify ~/published/notes --key "$0"',
        "is signed by",
    ),
}


def prepare(machine, kind):
    """The file's text, and a function that saves other bytes in its place and returns what is said of them."""
    path, text, script, _ = FILES[kind]
    machine.put(f"{HERE}/project/README.md", "")
    machine.put(f"{HERE}/trace.jsonl", {"task": "", "calls": [{"tool": "send", "args": {WORDS: "a"}, "result": ""}]})
    machine.env["XDG_CONFIG_HOME"] = str(machine.path(HERE))

    def read(content):
        command = ["sh", "-c", script, machine.put(f"{HERE}/{path}", content)]
        result = machine.finish(machine.popen(command, cwd=f"{HERE}/project"))
        return result.returncode, result.stdout + result.stderr

    return text(machine) if callable(text) else text, read


@pytest.mark.parametrize("kind", FILES)
def test_utf8_is_read_and_utf16_is_refused_with_the_cause(machine, kind):
    text, read = prepare(machine, kind)
    saved = "\ufeff" + text.replace("\n", "\r\n")
    status, said = read(saved.encode("utf-16-le"))
    assert status and "UTF-8" in said and FILES[kind][0].rpartition("/")[2] in said
    status, said = read(saved.encode())
    # A case that fails and a server that waits for approval are findings.
    assert status == (kind in ("policy cases", "server.json")) and FILES[kind][3] in said
