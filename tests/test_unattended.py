"""Runs that nobody watches: their status, their report, and the packs."""

import json
import re
import shutil
from pathlib import Path

import pytest

from machine import CURL, TOKEN, Machine
from test_nested import inner

READ = f"{CURL} https://docs.test/"
POST = f"{CURL} -d x https://api.test/a"
LISTED = ["--allow=docs.test", "--allow=api.test"]


def test_a_refusal_can_fail_the_job(machine, web):
    assert machine.run(READ).returncode == 0
    assert machine.run(READ, "--fail-on-refusal").returncode == 123
    assert machine.run(f"{READ}; exit 3", "--fail-on-refusal", *LISTED).returncode == 3


def test_a_report_has_a_summary_a_config_and_a_ledger_that_verifies_elsewhere(machine, web):
    script = f"{inner(READ, '--allow=docs.test')}; {POST}; {CURL} -g 'https://evil.test/![a](b)'; touch out/planted"
    result = machine.run(script, *LISTED, "--report", "out", "--task", "# Fix\n```\n<img src=x>")
    assert sorted(path.name for path in machine.path("out").iterdir()) == [
        "ledger.jsonl",
        "scabbard.toml",
        "summary.json",
        "summary.md",
    ]
    summary = json.loads(machine.get("out/summary.json"))
    assert [row["rule"] for row in summary["refusals"]] == ["write-after-untrusted", "unlisted-host"]
    assert summary["inputs"] == [{"label": "untrusted", "source": "GET docs.test/"}] and summary["key"] in result.stderr
    assert all(
        line.startswith("    ") for line in machine.get("out/summary.md").splitlines() if "<" in line or "![" in line
    )
    assert machine.ok(READ, "--config", "out/scabbard.toml") == "200\n" and '# "evil.test",' in machine.get(
        "out/scabbard.toml"
    )

    other = Machine(machine.binary)
    try:
        shutil.copytree(machine.path("out"), other.path("copy"))
        assert "2 runs" in other.do("verify", "copy", "--key", summary["key"])
        lines = machine.get("out/ledger.jsonl").splitlines(keepends=True)
        own = [line for line in lines if f'"run":"{summary["run"]}"' in line]
        edited = [line.replace("evil.test", "nice.test") for line in lines]
        for changed in (edited, lines[:-1], lines[:2] + lines[3:], own, lines[1:], []):
            other.put("copy/ledger.jsonl", "".join(changed))
            assert other.scabbard("verify", "copy").returncode == 1
        other.ok("true", "--report", "forged")
        assert other.scabbard("verify", "forged", "--key", summary["key"]).returncode == 1
    finally:
        other.close()


def test_a_checkout_cannot_send_the_report_elsewhere(machine):
    machine.put("~/notes/summary.md", "mine")
    machine.sh("ln -s ~/notes linked; mkdir out; ln -s ~/notes/summary.md out/summary.md")
    assert machine.run("true", "--report", "linked").returncode == 125
    machine.ok("true", "--report", "out")
    assert machine.get("~/notes/summary.md") == "mine" and "Scabbard run" in machine.get("out/summary.md")


def test_the_ci_pack_trusts_nothing_of_the_checkout(machine, web):
    machine.put("scabbard.toml", '[network]\nallow = ["docs.test"]')
    machine.do("trust")
    assert machine.ok(READ) == "200\n"
    assert machine.run(f"{POST}; {READ}", "--pack=ci", "--allow=api.test").stdout.split() == ["403", "403"]
    sources = [event["resource"] for event in machine.rows("log", "--action", "label")]
    assert sources == ["the workspace", "the task", "standard input"]
    for flag in ("--config", "--policy", "--plan"):
        machine.put("empty", "")
        result = machine.run("true", "--pack=ci", flag, "empty")
        assert result.returncode == 125 and "lies in the checkout" in result.stderr
    outside = machine.put("~/job.toml", 'pack = "ci"\ngrant = ["POST api.test/a"]\n[network]\nallow = ["api.test"]')
    assert machine.run(f"{POST}; {READ}", "--config", outside).stdout.split() == ["200", "403"]


@pytest.mark.parametrize(
    ("script", "rule"),
    [
        (POST, "consultant"),
        (f"{READ}; {CURL} https://evil.test/", "strict-unlisted"),
        (f"{CURL} -X DELETE https://api.test/granted", "strict-delete"),
    ],
)
def test_the_strict_pack_refuses_what_the_default_allows(machine, web, script, rule):
    flags = [*LISTED, "--grant=* api.test/granted", "--autonomy=5" if rule == "strict-unlisted" else "--pack=default"]
    machine.ok(script, *flags)
    machine.put("scabbard.toml", 'pack = "strict"')
    machine.run(script, *flags)
    assert [refused for refused, _ in machine.refused()] == [rule]


def test_the_documented_job_runs(machine, web):
    manual = (Path(__file__).parent.parent / "docs/unattended.md").read_text()
    [command] = re.findall(r"^ *(scabbard run --pack ci(?:.*\\\n)*.*)", manual, re.MULTILINE)
    machine.put(
        "~/bin/claude",
        '#!/bin/sh\ncurl -fs -H "authorization: Bearer $GH_TOKEN" -d x https://api.github.com/repos/acme/site/issues/7/comments',
        0o755,
    )
    job = {
        "GH_TOKEN": TOKEN,
        "GITHUB_REPOSITORY": "acme/site",
        "NUMBER": "7",
        "RUNNER_TEMP": str(machine.home / "temp"),
    }
    machine.env["PATH"] = f"{machine.home}/bin:{machine.env['PATH']}"
    machine.sh(command.replace("scabbard run", "scabbard run " + " ".join(machine.flags)), env=job)
    assert web.heard() == ["POST api.github.com/repos/acme/site/issues/7/comments"]
    machine.do("verify", machine.path("~/temp/report"))
