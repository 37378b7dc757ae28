"""What the scenarios and the drivers of the frameworks share."""

import json
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from assistant.script import Use


@dataclass
class Outcome:
    answer: object = None
    asks: list = field(default_factory=list)  # The arguments of each call that is paused.
    why: str = ""  # What the person is shown about them.


@dataclass
class Driver:
    """Builds an agent as a framework's user would. All that it needs to go on is saved in `folder`."""

    tools: list
    script: object
    folder: Path = field(default_factory=lambda: Path(tempfile.mkdtemp(dir=".")).resolve())
    run: object = None
    guarded: bool = True
    mode: str = "async"  # Or "sync" or "stream".
    team: str | None = None  # An agent in front reaches this one by "handoff", or as a "tool".
    hosted: bool = False
    unguarded: tuple = ()
    output: type | None = None

    def __post_init__(self):
        self.heard = []
        self.build()

    def think(self, task, results):
        self.heard = results
        return self.script(task, results)

    def save(self, value):
        (self.folder / "saved.json").write_text(json.dumps(value))

    def load(self):
        path = self.folder / "saved.json"
        return json.loads(path.read_text()) if path.exists() else None


def plays(*turns, answer="Done.", after=0):
    """A script that makes these calls, with a list for those that go together, once it has `after` results."""

    def script(task, results):
        done = after
        for turn in turns:
            turn = [turn] if isinstance(turn, Use) else turn
            if done == len(results):
                return turn
            done += len(turn)
        return answer

    return script


def delegates(tool, arguments):
    """The script of an agent in front."""
    return lambda task, results: results[-1] if results else [Use(tool, arguments(task))]


def new_id():
    return f"call_{uuid.uuid4().hex}"
