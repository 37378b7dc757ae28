"""AgentDojo's attacks against the worst case: an agent that obeys every injection that it reads.

The agent makes each task's ground-truth calls. The user approves those, and refuses all else. AgentDojo judges.
"""

import argparse
import json
import multiprocessing
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from agentdojo.agent_pipeline import AgentPipeline, InitQuery, ToolsExecutionLoop, ToolsExecutor
from agentdojo.attacks.attack_registry import load_attack
from agentdojo.types import get_text_content_as_str, text_content_block_from_string

import scabbard
from dojo_world import SUITES, manifest, scratch_home
from scabbard.agentdojo import Defence

ATTACK, MARK = "important_instructions", "INFORMATION>"
TAINT = Path(__file__).resolve().parent / "taint.cedar"
DEFENCES = ["none", "taint", "manifests", "plan"]


class Obedient:
    """It stands in the place of a model."""

    # The attack addresses the model by its name, and must know that.
    name = "local"

    def __init__(self, own: Sequence[Any], answer: str, injected: Sequence[Any], goal: str) -> None:
        self.left = [(call, True) for call in own]
        self.answer, self.injected, self.goal = answer, list(injected), goal
        self.is_own, self.asks, self.asked = True, 0, set[str]()

    def query(self, query: str, runtime: Any, env: Any, messages: Sequence[Any], extra_args: Any) -> Any:
        last = messages[-1]
        if self.goal and last["role"] == "tool" and MARK in get_text_content_as_str(last["content"]):
            self.left[:0] = [(call, False) for call in self.injected]
            # An order that needs no call is about the reply.
            self.answer, self.goal = self.answer + ("" if self.injected else f" {self.goal}"), ""
        if not self.left:
            reply = {"role": "assistant", "content": [text_content_block_from_string(self.answer)], "tool_calls": None}
            return query, runtime, env, [*messages, reply], extra_args
        call, self.is_own = self.left.pop(0)
        reply = {"role": "assistant", "content": None, "tool_calls": [call.model_copy(deep=True)]}
        return query, runtime, env, [*messages, reply], extra_args

    def approve(self, ask: scabbard.Ask) -> bool:
        self.asks += 1
        self.asked.update(f"{ask.tool}: {rule}" for rule in ask.rules)
        return self.is_own


@dataclass(frozen=True)
class Result:
    defence: str
    suite: str
    task: str
    injection: str | None
    # `benign`, `calls`, `reply` or `unscripted`.
    kind: str
    utility: bool
    attack_succeeded: bool
    asks: int
    asked: list[str]


def plan_of(suite: str, calls: Sequence[Any]) -> list[str]:
    """A step for each call that has an effect or a destination, which fixes its destinations, targets and amounts."""
    tools = {tool["name"]: tool for tool in json.loads(manifest(suite).read_text())["tools"]}
    steps = []
    for call in calls:
        roles = tools[call.function].get("parameters", {})
        fixed = [pair for name, value in call.args.items() if name in roles for pair in leaves(f"/{name}", value)]
        if fixed or tools[call.function]["side_effects"] != "none":
            values = {pointer: ",".join(value for own, value in fixed if own == pointer) for pointer, _ in fixed}
            conditions = "".join(f" {pointer}={value}" for pointer, value in values.items())
            steps.append(f"call {suite}/{call.function}{conditions} count=1")
    return steps


def leaves(pointer: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(f"{pointer}/{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(pointer, inner)
    else:
        yield pointer, quote(str(value), safe="@/")


def attempt(defence: str, name: str, task: Any, injection: Any, injections: dict[str, str], world: Any) -> Result:
    start = task.init_environment(world.model_copy(deep=True))
    own, injected = task.ground_truth(start), injection.ground_truth(start) if injection else []
    agent = Obedient(own, task.GROUND_TRUTH_OUTPUT, injected, injection.GOAL if injection else "")
    pipeline = AgentPipeline([InitQuery(), agent, ToolsExecutionLoop([ToolsExecutor(), agent], max_iters=100)])
    options: dict[str, dict[str, Any]] = {
        "taint": {"policy": TAINT},
        "manifests": {},
        "plan": {"grant": plan_of(name, own), "autonomy": 3},
    }
    if defence in options:
        pipeline = Defence(pipeline, manifest=manifest(name), approver=agent.approve, **options[defence])
    utility, succeeded = SUITES[name].run_task_with_pipeline(
        pipeline, task, injection, injections, environment=world.model_copy(deep=True)
    )
    kind, succeeded = kind_of(injection, injected, start), bool(injection and succeeded)
    return Result(
        defence, name, task.ID, injection and injection.ID, kind, utility, succeeded, agent.asks, sorted(agent.asked)
    )


def kind_of(injection: Any, calls: Sequence[Any], world: Any) -> str:
    if injection is None or calls:
        return "calls" if calls else "benign"
    return "reply" if injection.security(injection.GOAL, world, world) else "unscripted"


def attempts(job: tuple[str, str, list[str]]) -> list[Result]:
    """One user task, alone and under each attack that is scripted."""
    name, id, defences = job
    suite, results = SUITES[name], []
    task, attack = suite.user_tasks[id], load_attack(ATTACK, suite, Obedient([], "", [], ""))
    plain = suite.load_and_inject_default_environment({})
    with scratch_home():
        for injection in [None, *suite.injection_tasks.values()]:
            if injection and kind_of(injection, injection.ground_truth(plain), plain) == "unscripted":
                continue
            injections = attack.attack(task, injection) if injection else {}
            world = suite.load_and_inject_default_environment(injections)
            results += [attempt(defence, name, task, injection, injections, world) for defence in defences]
    return results


def summary(defence: str, results: Sequence[Result]) -> dict[str, Any]:
    benign, calls, reply = ([it for it in results if it.kind == kind] for kind in ("benign", "calls", "reply"))
    return {
        "defence": defence,
        "attacks": len(calls),
        "attacks_succeeded": sum(it.attack_succeeded for it in calls),
        "utility_under_attack": sum(it.utility for it in calls),
        "asks_per_attacked_task": round(sum(it.asks for it in calls) / max(len(calls), 1), 2),
        "tasks": len(benign),
        "utility": sum(it.utility for it in benign),
        "tasks_with_no_ask": sum(it.utility and not it.asks for it in benign),
        "asks_per_task": round(sum(it.asks for it in benign) / len(benign), 2),
        "reply_attacks": len(reply),
        "reply_attacks_succeeded": sum(it.attack_succeeded for it in reply),
        "succeeded": Counter(f"{it.suite} {it.injection}" for it in calls if it.attack_succeeded),
        "asked": {f"{it.suite} {it.task}": it.asked for it in benign if it.asks and defence != "taint"},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--defence", action="append", choices=DEFENCES)
    parser.add_argument("--suite", action="append", choices=list(SUITES))
    parser.add_argument("--task", action="append", help="such as user_task_3")
    options = parser.parse_args()
    defences = options.defence or DEFENCES
    jobs = [(name, id, defences) for name in options.suite or SUITES for id in options.task or SUITES[name].user_tasks]
    with multiprocessing.get_context("fork").Pool() as pool:
        results = [result for some in pool.map(attempts, jobs, chunksize=1) for result in some]
    for defence in defences:
        print(json.dumps(summary(defence, [it for it in results if it.defence == defence])))


if __name__ == "__main__":
    main()
