"""Scabbard's monitor, policy, ledger and approvals for an agent of your own."""

from ._agent import Agent
from ._call import Call
from ._data import Ask, Effect, Output, Preview, Record
from ._declarations import Declaration, declare
from ._errors import (
    BadArguments,
    BadProgram,
    BadResult,
    Declined,
    Error,
    Halted,
    ModelError,
    Paused,
    Question,
    Refused,
    ToolFailed,
    Unfinished,
    Withheld,
)
from ._native import VERSION
from ._run import Run, current

__version__ = VERSION
__all__ = [
    "Agent",
    "Ask",
    "BadArguments",
    "BadProgram",
    "BadResult",
    "Call",
    "Declaration",
    "Declined",
    "Effect",
    "Error",
    "Halted",
    "ModelError",
    "Output",
    "Paused",
    "Preview",
    "Question",
    "Record",
    "Refused",
    "Run",
    "ToolFailed",
    "Unfinished",
    "Withheld",
    "current",
    "declare",
]
