"""The approver of `ask="prompt"`."""

import termios
import threading

from ._data import Ask
from ._driver import Answer

ANSWERS: dict[str, Answer] = {"y": True, "yes": True, "r": "run", "run": "run", "s": "stop", "stop": "stop"}
_turn = threading.Lock()


def has_terminal() -> bool:
    try:
        open("/dev/tty").close()
    except OSError:
        return False
    return True


def on_terminal(ask: Ask) -> Answer:
    with _turn, open("/dev/tty") as keyboard, open("/dev/tty", "w") as screen:
        # What was typed ahead is no answer to this.
        termios.tcflush(keyboard, termios.TCIFLUSH)
        longer = "for this [r]un, " if "run" in ask.spans else ""
        print(f"scabbard asks:\n{ask}\n[y]es, {longer}[N]o, or [s]top the run? ", end="", file=screen, flush=True)
        return ANSWERS.get(keyboard.readline().strip().lower(), False)
