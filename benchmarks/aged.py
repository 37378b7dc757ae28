"""A machine that has been in use for long: a million events in its ledger, and a thousand rules in its settings."""

from collections.abc import Callable
from pathlib import Path

from machine import Machine
from recovery import add_history

EVENTS, RULES = 1_000_000, 1_000
NET, CALL = 'action in [Action::"net.read", Action::"net.write"]', 'action == Action::"tool.call"'

type Measuring = Callable[[Machine, Path], tuple[float, str]]


def rule(number: int) -> str:
    """Most name one of 160 hosts or 40 tools, the measured ones among them. One in fifty names neither."""
    group = number // 5
    host = f"host{group}.test" if group else "api.test"
    tool = "echo/echo" if group == 4 else f"server/tool{group}"
    if number % 50 == 49:
        action, resource, test = CALL if group % 20 == 9 else NET, "resource", f"context.size > {10**9 + number}"
    elif group % 5 == 4:
        action, resource, test = CALL, f'resource == Tool::"{tool}"', f"context.size > {100_000 + number}"
    else:
        action, resource, test = NET, f'resource == Host::"{host}"', f'context.path like "/admin{number}/*"'
    return f'@id("aged-{number}") forbid (principal, {action}, {resource}) when {{ {test} }};\n'


def add_rules(machine: Machine) -> None:
    rules = machine.put("~/.config/scabbard/aged.cedar", "".join(map(rule, range(RULES))))
    machine.put("~/.config/scabbard/scabbard.toml", f'policy = ["{rules}"]\n')
    if machine.sh("scabbard policy show").count('"aged-') != RULES:
        raise LookupError("the rules are not in force")


def aged(measure: Measuring) -> Measuring:
    def on_aged_machine(machine: Machine, common: Path) -> tuple[float, str]:
        add_history(machine, EVENTS)
        add_rules(machine)
        # Otherwise the kernel would still be writing the ledger out.
        machine.sh(f"sync --file-system {machine.state}")
        return measure(machine, common)

    return on_aged_machine
