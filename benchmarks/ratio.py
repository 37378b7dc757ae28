"""Times things in turn."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping

from machine import Machine

type Cost = Callable[[], float]


def compare(
    ours: Cost, baseline: Cost, rounds: int, pick: Callable[[Iterable[float]], float] = statistics.median
) -> tuple[float, str]:
    """The ratio of two costs in seconds, after a round to warm up."""
    samples = [(ours(), baseline()) for _ in range(rounds + 1)]
    inside, outside = (pick(side) for side in zip(*samples[1:], strict=True))
    return inside / outside, f"{inside * 1000:.3f} ms against {outside * 1000:.3f} ms"


def in_turn[T](measures: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Samples of each measure. Each round starts one further on, so that none is always first."""
    names = list(measures)
    samples: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(measures[name]())
    return samples


def repeated(machine: Machine, command: str, times: int = 1) -> Cost:
    """What one of several runs of a command takes. They share the cost of starting a shell."""

    def cost() -> float:
        began = time.perf_counter()
        machine.sh(f"for _ in $(seq {times}); do {command}; done")
        return (time.perf_counter() - began) / times

    return cost
