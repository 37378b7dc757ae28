"""Each limit on the size of input, at the limit and just past it, with Scabbard's memory and processor time capped."""

import json

import pytest

from gateway import Toy

KIB, MIB = 1 << 10, 1 << 20
CAPS = f"--data={1536 * MIB} --cpu=60"
RULE = "forbid (principal, action, resource) when { context.autonomy == 1 };\n"


@pytest.fixture(autouse=True)
def capped(machine):
    machine.binary = machine.put("~/capped", f'#!/bin/sh\nexec prlimit {CAPS} {machine.binary} "$@"\n', 0o755)


def padded(text, size):
    """The text, with as much in place of PAD as gives it this size."""
    return text.replace("PAD", "," * (size - len(text) + len("PAD")))


def nested(depth):
    return "[" * depth + "]" * depth


FILES = {
    "config": ("policy check --config", lambda size: padded("autonomy = 3\n#PAD\n", size), 4 * MIB, "4 MiB"),
    "policy": ("policy check --policy", lambda size: padded(RULE + "//PAD\n", size), 4 * MIB, "4 MiB"),
    "program": ("agent --program", lambda size: padded("print(len('PAD'))\n", size), 256 * KIB, "256 KiB"),
    "program's nesting": ("agent --program", lambda depth: f"x = {nested(depth - 1)}\n", 100, "limit of 100"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file(machine, kind):
    command, make, limit, named = FILES[kind]
    machine.do(*command.split(), machine.put("input", make(limit)))
    result = machine.scabbard(*command.split(), machine.put("input", make(limit + 1)))
    assert result.returncode in (1, 2) and named in result.stderr


def test_a_manifest(machine):
    toy = Toy(machine)
    text = machine.get("toy.json").replace("{", "{/*PAD*/", 1)
    machine.put("toy.json", padded(text, 16 * MIB))
    assert toy.connect().call("echo", text="heard") == "heard"
    machine.put("toy.json", padded(text, 16 * MIB + 1))
    result = machine.scabbard("mcp", *toy.flags())
    assert result.returncode and "limit of 16 MiB" in result.stderr
    for depth in (128, 100_000):
        machine.put("toy.json", f'{{"tools": {nested(depth)}}}')
        assert "limit of 128" in machine.scabbard("mcp", *toy.flags()).stderr


def call(more):
    return (
        f'{{"jsonrpc":"2.0","id":"it","method":"tools/call","params":{{"name":"announce","arguments":{{"a":{more}}}}}}}'
    )


@pytest.mark.parametrize(
    ("make", "limit", "named"),
    [
        (lambda size: padded(call('"PAD"'), size), 64 * MIB, "64 MiB"),
        (lambda depth: call(nested(depth - 3)), 128, "128"),
    ],
    ids=["size", "nesting"],
)
def test_an_mcp_message(machine, make, limit, named):
    client = Toy(machine, log="/dev/null").connect()
    client.write(make(limit + 1))
    assert named in client.reply("it")["error"]["message"]
    client.write(make(limit))
    assert client.reply("it")["result"] == {"content": [{"type": "text", "text": "done"}]}


def report(more):
    head = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Write", "tool_use_id": "1"}
    return json.dumps(head | {"tool_input": {"file_path": "a", "content": "MORE"}}).replace('"MORE"', more)


@pytest.mark.parametrize(
    ("make", "limit", "named"),
    [
        (lambda size: padded(report('"PAD"'), size), 64 * MIB, "64 MiB"),
        # Its parser counts the innermost value as a level, even if there is none.
        (lambda depth: report(f'"", "more": {nested(depth - 3)}'), 128, "limit of 128"),
    ],
    ids=["size", "nesting"],
)
def test_a_hooks_report(machine, make, limit, named):
    result = machine.run("scabbard hook claude", typed=make(limit))
    assert (result.returncode, result.stdout) == (0, "") and machine.rows("log", "--action=file.write")
    result = machine.run("scabbard hook claude", typed=make(limit + 1))
    assert result.returncode == 2 and named in result.stderr


def test_the_number_of_values_in_json(machine):
    zeros = f"[{'0,' * 2_000_000}0]"
    client = Toy(machine).connect()
    client.write(call(zeros))
    assert "limit of 2000000 values" in client.reply("it")["error"]["message"]
    assert client.call("echo", text="next") == "next"
    result = machine.run("scabbard hook claude", typed=report(zeros))
    assert result.returncode == 2 and "limit of 2000000 values" in result.stderr


# curl sends no head of that size over HTTP/2.
HTTP2 = """
const link = require('http2').connect('https://api.test', {maxSendHeaderBlockLength: 1 << 20})
link.request({x: 'a'.repeat(process.argv[1])}).on('end', () => link.close()).pipe(process.stdout)
"""


@pytest.mark.parametrize(
    "client",
    ['curl -s --http1.1 -H "x: $(printf %0${size}d 0)" https://api.test/', 'node -e "$(cat http2.js)" $size'],
    ids=["HTTP/1.1", "HTTP/2"],
)
def test_a_requests_head(machine, web, client):
    machine.use_programs()
    machine.put("http2.js", HTTP2)
    result = machine.run(f"for size in {64 * KIB - 200} {64 * KIB}; do {client}; done", "--allow=api.test")
    below, above = result.stdout.splitlines()
    assert below == "fine" and "limit of 64 KiB" in above and len(web.log) == 1
