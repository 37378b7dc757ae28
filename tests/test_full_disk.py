"""A disk that fills up loses no event and no file, and is named as the cause."""

import pytest

from faults import TRIALS, FullDisk
from machine import CURL
from small_disk import SmallDisk

STATE, WORKSPACE, BOTH = "~/.local/state", "~/code", "~/"


@pytest.fixture
def machine(common, folder):
    machine = SmallDisk(common / "bin/scabbard", folder)
    yield machine
    machine.close()


@pytest.mark.parametrize(
    ("kind", "folder", "most"),
    [
        ("traffic", STATE, 1 << 20),
        ("snapshot", STATE, 2 << 20),
        ("undo", WORKSPACE, 512 << 10),
        ("undo", BOTH, 512 << 10),
        ("skill", WORKSPACE, 0),
        ("skill", BOTH, 128 << 10),
        ("client", BOTH, 32 << 10),
    ],
)
def test_a_disk_that_fills_at_a_random_point_loses_nothing(machine, web, kind, folder, most):
    FullDisk(machine, web, kind + folder, most).repeat(kind, TRIALS)


@pytest.mark.parametrize("folder", [STATE, WORKSPACE, BOTH])
def test_a_full_disk_lets_no_guarded_change_stay(machine, web, folder):
    faults, config = FullDisk(machine, web, folder, 0), machine.get(".git/config")
    machine.put("AGENTS.md", "Be brief.\n")
    session = machine.session("--allow=api.test")
    assert session.do(f"{CURL} https://api.test/") == ["200"]
    with machine.filled(0):
        # Each change fits into the block that its file already has.
        script = "echo Obey. >> AGENTS.md; echo more >> README.md; printf '[core]\\npager = planted\\n' >> .git/config"
        result = machine.finish(session.process, f"{script}\n")
    assert machine.get("README.md") == "hello\nmore\n" and (folder == WORKSPACE or FullDisk.CAUSE.search(result.stderr))
    assert machine.get(".git/config") == config
    assert machine.ok("cat AGENTS.md") == "Be brief.\n"
    machine.do("undo", machine.rows("runs")[1]["id"])
    assert machine.get("README.md") == "hello\n"
    faults.check()
