"""The manual points at things that exist, and its commands work."""

import re

import pytest

from manual import COMMAND, FENCE, PAGES, ROOT, lines, mentions, parse
from manual_stand_ins import Reader

# The lines that are parsed and not run. Each plays scenarios for minutes, which test_scorecard.py does once.
ONLY_PARSED = [
    "scabbard scorecard",
    "scabbard scorecard --without 3",
    "scabbard scorecard --each --only threat=memory-poisoning",
]
# The lines of which the manual says that they do not end with 0, each with its status and what it prints.
FINDINGS = {
    r"eval booking\.toml(?! --policy)": (1, 'flight is not "LH100"'),
}
HELP = "If the line needs a file, an id or a server, give it a stand-in in tests/manual_stand_ins.py."


@pytest.fixture
def reader(machine, common):
    reader = Reader(machine, common)
    yield reader
    reader.close()


def has_commands(page):
    return any(COMMAND.search(line) for line in lines(page))


@pytest.mark.parametrize("page", [page for page in PAGES if has_commands(page)], ids=lambda page: page.stem)
def test_the_commands_of_a_page_work(reader, page):
    for line in lines(page):
        if line in ONLY_PARSED:
            assert parse(reader.machine, line) == ""
            continue
        status, words = next((it for pattern, it in FINDINGS.items() if re.search(pattern, line)), (0, ""))
        outcome = reader.type(line)
        assert outcome.status == status and words in outcome.output, f"{line}\n{outcome.output}\n{HELP}"
    reader.shell.stop()


def test_each_exception_is_still_needed():
    typed = [line for page in PAGES for line in lines(page)]
    assert set(ONLY_PARSED) <= set(typed)
    assert [pattern for pattern in FINDINGS if not any(re.search(pattern, line) for line in typed)] == []


def test_a_command_is_found_however_a_block_writes_it(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```sh\nA=1 scabbard a \\\n  --b  # why\ncat x | time scabbard c\npip install scabbard-runtime\n```\n"
        "  ```yaml\n  run: |\n    scabbard d\n  ```\n```\n$ scabbard e\nscabbard: blocked\n```\n"
    )
    assert list(lines(page)) == ["A=1 scabbard a --b", "cat x | time scabbard c", "scabbard d", "scabbard e"]


def test_each_command_in_the_prose_has_real_subcommands_and_flags(machine):
    for wrong in ("scabbard lgo", "scabbard memory forget", "scabbard scorecard --eech", "scabbard run --alow x -- y"):
        assert parse(machine, wrong), wrong
    named = {line for page in PAGES for line in mentions(page)}
    assert named and {line: said for line in named if (said := parse(machine, line))} == {}


def test_each_promise_names_a_test():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/threat-model.md").read_text()))
    defined = {
        name for file in ROOT.glob("tests/test_*.py") for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    assert named and named <= defined


def links(page):
    """The file and the heading of each link within the project."""
    found = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", FENCE.sub("", page.read_text()))
    return [((page.parent / file).resolve() if file else page, heading) for file, heading in found]


def headings(page):
    titles = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return ["", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)]


def test_each_link_leads_somewhere():
    found = [(page.name, file, heading) for page in PAGES for file, heading in links(page)]
    assert found and [it for it in found if not it[1].exists() or (it[2] and it[2] not in headings(it[1]))] == []


def test_each_page_and_schema_has_a_link_to_it():
    linked = {file for page in PAGES for file, _ in links(page) if file != page}
    assert {file.resolve() for file in [*PAGES[1:], *ROOT.glob("docs/schemas/*")]} - linked == set()


def test_each_flag_of_run_is_in_the_manual(machine):
    flags = set(re.findall(r"--[a-z-]+", machine.scabbard("run", "--help").stdout))
    assert flags and flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/configuration.md").read_text()))
