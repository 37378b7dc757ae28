"""The manual points at things that exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_each_promise_names_a_test():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/threat-model.md").read_text()))
    defined = {
        name for file in ROOT.glob("tests/test_*.py") for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    assert named and named <= defined


def test_each_link_leads_somewhere():
    prose = {page: re.sub(r"(?s)```.*?```", "", page.read_text()) for page in PAGES}
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):#]+)[^):]*\)", prose[page])]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_each_flag_of_run_is_in_the_manual(machine):
    flags = set(re.findall(r"--[a-z-]+", machine.scabbard("run", "--help").stdout))
    assert flags and flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/configuration.md").read_text()))
