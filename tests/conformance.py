"""Runs the official MCP conformance suite against a server."""

import json
import re
import uuid
from pathlib import Path

from machine import PROGRAMS

REVISIONS = ["2025-11-25", "2026-07-28"]
SUITE = PROGRAMS.parent / "lib/node_modules/@modelcontextprotocol/conformance"


def put_server(machine):
    """Copies the server that passes the suite into the project, and returns the command that starts it."""
    for file in (Path(__file__).parent / "servers").glob("conformance*.py"):
        machine.put(f"servers/{file.name}", file.read_text())
    return [str(PROGRAMS / "python"), str(machine.path("servers/conformance.py"))]


def put_manifest(machine):
    """Writes a manifest by which that server's tools only read, and returns its name."""
    sources = "".join(file.read_text() for file in (Path(__file__).parent / "servers").glob("conformance*.py"))
    names = sorted(set(re.findall(r"\b(?:test|json_schema)_\w+", sources)))
    tools = [{"name": name, "side_effects": "none"} for name in names]
    return machine.put("fixture.json", {"server": {"name": "fixture"}, "tools": tools}).name


def required(revision):
    """The scenarios that a server must pass to conform to a revision."""
    requirements = (SUITE / f"requirements/{revision}.yaml").read_text()
    section = re.search(r"^server:\n((?:  - .+\n)+)", requirements, re.MULTILINE)[1]
    return re.findall(r"- (\S+)", section)


def run(machine, url, revision, strict=False):
    """Returns what failed in each required scenario. With `strict`, a warning (an unmet SHOULD) fails too."""
    results = machine.path(f"~/conformance-{uuid.uuid4().hex}")
    command = [PROGRAMS / "node", SUITE / "dist/index.js", "server", "--output-dir", results]
    # The exit status does not show a scenario that checked nothing, so the result files decide.
    machine.finish(machine.popen([*command, "--url", url, "--requirements", revision]))
    return {scenario: failures(read_checks(results, scenario), strict) for scenario in required(revision)}


def read_checks(results, scenario):
    files = results.glob(f"server-{scenario}-????-??-??T*/checks.json")
    return [check for file in files for check in json.loads(file.read_text())]


def failures(checks, strict):
    bad = ["FAILURE", "WARNING"] if strict else ["FAILURE"]
    # The suite adds a schema check to each scenario, which a well-formed refusal passes too.
    if not any(check["status"] == "SUCCESS" and not check["id"].startswith("wire-schema-") for check in checks):
        return [describe(check) for check in checks if check["status"] != "SUCCESS"] or ["no check passed"]
    return [describe(check) for check in checks if check["status"] in bad]


def describe(check):
    return f"{check['id']}: {check.get('errorMessage') or check['description']}"
