"""The published JSON Schemas say what the command reads and writes."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from machine import CURL

ROOT = Path(__file__).parent.parent


def schema(name):
    found = json.loads((ROOT / f"docs/schemas/{name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(found)
    return found


def check(name, values):
    """What the command writes has no member that the schema lacks."""
    validator = jsonschema.Draft202012Validator(schema(name) | {"additionalProperties": False})
    assert values and [error.message for value in values for error in validator.iter_errors(value)] == []


def tables(node, root, path=()):
    """The way to each table whose keys are all known, with those keys. `None` stands for a place in a list."""
    node = root["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    others = node.get("additionalProperties")
    if others is False:
        yield path, set(node["properties"])
    inner = [*node.get("properties", {}).items(), ("any", others), (None, node.get("items"))]
    for key, child in inner:
        if child:
            yield from tables(child, root, (*path, key))


@pytest.mark.parametrize("name", ["config", "manifest"])
def test_each_table_has_the_keys_that_the_command_knows(machine, name):
    root = schema(name)
    for path, keys in tables(root, root):
        if name == "config":
            machine.put("given.toml", ".".join([*path, "qqqqqqqq"]) + " = 1")
            said = machine.scabbard("policy", "check", "--config=given.toml").stderr
        else:
            value = {"qqqqqqqq": 1}
            for key in reversed(path):
                value = [value] if key is None else {key: value}
            machine.put("given.json", value)
            said = machine.scabbard("mcp", "--manifest=given.json", "--", "true").stderr
        assert set(re.findall(r"`([\w$]+)`", said)) - {"qqqqqqqq"} == keys, (path, said)


def test_the_shipped_files_are_valid():
    check(
        "manifest", [json.loads(re.sub(r"(?m)^\s*//.*", "", it.read_text())) for it in ROOT.glob("manifests/*/*.json")]
    )
    files = [ROOT / "recipes/openclaw/scabbard.toml", *ROOT.glob("crates/runtime/data/packs/*.toml")]
    check("config", [tomllib.loads(file.read_text()) for file in files])
    check("scorecard", [json.loads(line) for line in (ROOT / "benchmarks/scorecard.jsonl").read_text().splitlines()])


def test_events_and_entries_are_valid(machine, web):
    script = f"{CURL} https://docs.test/ https://evil.test/; echo x > AGENTS.md; scabbard memory remember a note"
    machine.run(script, "--allow=docs.test", "--task=Read", "--grant=POST docs.test/*")
    machine.do("memory", "release", "--all")
    check("event", machine.rows("log", "--all"))
    check("memory-entry", machine.rows("memory", "list", "--all"))
    source = (ROOT / "crates/core/src/event.rs").read_text()
    assert set(re.findall(r"(?m)^    pub (\w+): ", source)) == schema("event")["properties"].keys()
