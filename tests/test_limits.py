"""Limits hold, and no process outlives its run."""

import os
import signal
from pathlib import Path

import pytest

from machine import IS_ROOT, USER, wait_for

HOG = "python3 -c 'import time; x = bytes([1]) * (400 << 20); time.sleep(20); print(\"survived\")'"
FORKS = """python3 -c '
import os, time
count = 1
try:
    while count < 100:
        if os.fork() == 0:
            time.sleep(60)
        count += 1
except BlockingIOError:
    pass
print(count)'"""


def survivors(mark):
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [command] * command.read_bytes().startswith(f"sleep\0{mark}".encode())
        except OSError:
            continue
    return found


@pytest.fixture
def mark():
    return f"600.{os.getpid()}"


def test_no_process_outlives_the_run(machine, mark):
    run = machine.start(f"trap '' TERM HUP; setsid sleep {mark} & read x")
    wait_for(lambda: survivors(mark))
    machine.finish(run, "\n")
    assert survivors(mark) == []


def test_no_process_outlives_a_killed_supervisor(machine, mark):
    run = machine.start(f"setsid sleep {mark} & wait")
    wait_for(lambda: survivors(mark))
    run.kill()
    wait_for(lambda: not survivors(mark))
    run.wait()
    assert machine.rows("runs")[0]["state"] == "interrupted" and machine.scabbard("verify").returncode == 0


def test_signals_reach_the_command(machine):
    run = machine.start("trap 'echo saved; exit 9' TERM; echo up; sleep 60 & wait")
    assert run.stdout.readline() == "up\n"
    run.send_signal(signal.SIGTERM)
    result = machine.finish(run)
    assert (result.returncode, result.stdout) == (9, "saved\n")


def test_the_timeout_ends_a_command_that_ignores_it(machine):
    result = machine.run("trap '' TERM; sleep 600", "--timeout", "1s")
    assert result.returncode == 124 and "--timeout" in result.stderr
    assert machine.rows("runs")[0]["status"] == 124


def test_the_memory_limit_stops_a_run_and_leaves_node_alone(machine):
    machine.use_programs()
    for hog in (HOG, "head -c 400M /dev/zero > /tmp/file; sleep 20; echo survived"):
        result = machine.run(hog, "--max-memory", "200MiB")
        assert (result.returncode, result.stdout) == (137, "") and "--max-memory" in result.stderr
    assert machine.ok("node -p 1+1", "--max-memory", "200MiB") == "2\n"


def test_the_process_limit_makes_forks_fail(machine):
    assert machine.ok(f"exec {FORKS}", "--max-procs", "20") == "20\n"


@pytest.fixture
def delegated():
    """Control groups that the user may write, and a function that joins them."""
    groups = []
    if IS_ROOT:
        rows = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        name, base = f"test-{os.getpid()}", Path("/sys/fs/cgroup")
        groups = [base / kind / rows[kind][1:] / name for kind in ("memory", "pids") if kind in rows]
        if not groups:
            groups = [base / name, base / name / "terminal"]
        for group in groups:
            group.mkdir()
            for path in (group, *group.iterdir()):
                os.chown(path, USER, USER)
        if "memory" not in rows:
            (groups[0] / "cgroup.subtree_control").write_text("+memory +pids")

    def join():
        for group in groups:
            if not (group / "terminal").exists():
                (group / "cgroup.procs").write_text("0")
        if IS_ROOT:
            os.setgroups([])
            os.setgid(USER)
            os.setuid(USER)

    yield groups, {"preexec_fn": join, "user": None, "group": None, "extra_groups": None}
    for group in reversed(groups):
        wait_for(lambda group=group: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_a_delegated_cgroup_enforces_the_limits(machine, delegated):
    groups, options = delegated
    doctor = machine.scabbard("doctor", **options).stdout
    if "a cgroup enforces" not in doctor:
        give_up = pytest.fail if IS_ROOT or "CI" in os.environ else pytest.skip
        give_up("this test needs root, or a cgroup that is delegated to you")
    result = machine.run(HOG, "--max-memory", "200MiB", **options)
    assert result.returncode == 137 and "--max-memory" in result.stderr and "best effort" not in result.stderr
    assert machine.ok(f"exec {FORKS}", "--max-procs", "20", "--max-memory", "1GiB", **options) == "20\n"
    assert [left for group in groups for left in group.glob("scabbard-*")] == []
