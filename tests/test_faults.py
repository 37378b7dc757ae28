"""A kill at any moment loses no event and no file, and leaves nothing behind."""

import os

import pytest

from faults import Faults

# Of each kind of work.
KILLS = int(os.environ.get("SCABBARD_KILLS", 4))


@pytest.mark.parametrize("kind", Faults.KINDS)
def test_a_kill_at_a_random_moment_loses_nothing(machine, web, kind):
    Faults(machine, web, seed=kind).repeat(kind, KILLS)
