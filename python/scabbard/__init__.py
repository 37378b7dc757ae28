"""Scabbard's monitor, policy, ledger and approvals for an agent of your own."""

from ._call import Call
from ._data import Ask, Output, Record
from ._declarations import Declaration, declare
from ._errors import BadArguments, BadResult, Error, Halted, ModelError, Paused, Refused, ToolFailed, Withheld
from ._native import VERSION
from ._run import Run, current

__version__ = VERSION
__all__ = [
    "Ask",
    "BadArguments",
    "BadResult",
    "Call",
    "Declaration",
    "Error",
    "Halted",
    "ModelError",
    "Output",
    "Paused",
    "Record",
    "Refused",
    "Run",
    "ToolFailed",
    "Withheld",
    "current",
    "declare",
]
