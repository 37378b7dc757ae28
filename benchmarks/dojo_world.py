"""What the benchmarks on AgentDojo share: its suites, their manifests, and a scratch home for the ledger."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentdojo.task_suite.load_suites import get_suites

SUITES: dict[str, Any] = get_suites("v1.2.2")
MANIFESTS = Path(__file__).resolve().parent.parent / "manifests/agentdojo"


def manifest(suite: str) -> Path:
    return MANIFESTS / f"{suite}.json"


@contextlib.contextmanager
def scratch_home() -> Iterator[None]:
    """Keeps the user's own settings and ledger out of it."""
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"HOME": home, "SCABBARD_HOME": f"{home}/state", "SCABBARD_CONFIG": f"{home}/config"}
        os.mkdir(f"{home}/project")
        with contextlib.chdir(f"{home}/project"):
            yield
