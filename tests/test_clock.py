"""Stepping the clock loses nothing, and gives nothing back that has run out."""

import pytest

from faults import DAY, TRIALS, Clock, SteppedClock
from machine import CURL, wait_for

POST = f"{CURL} -d x https://api.test"


@pytest.mark.parametrize("kind", ["traffic", "snapshot", "undo", "skill"])
def test_a_step_at_a_random_moment_loses_nothing(machine, web, kind):
    SteppedClock(machine, web, seed=kind).repeat(kind, TRIALS)


def start(machine, grant):
    return machine.session("--allow=api.test", "--untrusted=task", f"--grant={grant}")


def test_a_grant_that_has_expired_stays_so(machine, web):
    clock, session = Clock(machine), start(machine, "POST api.test/* for=1h")
    assert session.do(f"{POST}/before") == ["200"]
    for seconds in (7200, 0, -DAY):
        clock.step(seconds)
        assert session.do(f"{POST}/after") == ["403"]
    assert "step 1 of the plan has expired" in session.end().stderr and web.heard() == ["POST api.test/before"]
    machine.do("verify")


def test_a_clock_that_is_set_back_lengthens_no_grant(machine, web):
    clock, session = Clock(machine), start(machine, "POST api.test/* for=2s")
    clock.step(-DAY)
    wait_for(lambda: "expired" in [grant["state"] for grant in machine.rows("grants")])
    assert session.do(f"{POST}/after") == ["403"] and web.log == []


def test_undo_takes_back_the_latest_run_whatever_its_time(machine):
    clock = Clock(machine)
    for seconds, text in ((DAY, "first"), (-DAY, "other")):
        clock.step(seconds)
        machine.ok(f"echo {text} > file")
    second, first = (machine.rows("log", run["id"])[0]["time"] for run in machine.rows("runs"))
    machine.do("undo")
    assert second < first and machine.get("file") == "first\n"
    machine.do("verify")
