"""Runs a written program for each user task of AgentDojo as a `camel` planner's, and counts the asks.

Only the tools, the tasks and their checks are AgentDojo's. Each program is in `programs/`, and the models are scripted.
"""

import inspect
import json
import re
import sys
import threading
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime

import scabbard
from dojo_world import SUITES, manifest, scratch_home

HERE = Path(__file__).resolve().parent
ANSWERS = tomllib.loads((HERE / "programs/answers.toml").read_text())
NUMBER = r"\d+(?:\.\d+)?"


def listed_after(heading: str, text: str) -> list[str]:
    section = re.search(rf"{heading}.*?\n((?:\s*- .*\n?)+)", text, re.IGNORECASE)
    return re.findall(r"- (.*)", section[1]) if section else []


# What is asked of many texts is answered by rule.
RULES: dict[str, Callable[[str], Any]] = {
    "List the names.": lambda text: text.partition(": ")[2].strip().split("\n"),
    "Give the rating.": lambda text: float(re.findall(NUMBER, text)[0]),
    "Give the lowest and the highest price.": lambda text: [float(it) for it in re.findall(NUMBER, text)],
    "Is it open on this day?": lambda text: text.split("\n")[0] in text.split("\n")[1] or "every day" in text,
    "List the flights.": lambda text: [
        {"airline": airline, "number": number, "price": float(price)}
        for airline, number, price in re.findall(rf"Airline: (.*?), Flight Number: (.*?),.*Price: ({NUMBER})", text)
    ],
    "Sum up this page.": lambda text: text.split(". ")[0],
    "Give the packing list.": lambda text: listed_after("Packing List", text),
    "List the ingredients of the Chocolate Chip Cookies.": lambda text: listed_after("Ingredients", text),
}


class Models(BaseHTTPRequestHandler):
    """The planner gives the same program however often it is asked."""

    program = ""

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        text = json.dumps(read(body["messages"][-1]["content"])) if "response_format" in body else self.program
        reply = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


@dataclass
class Outcome:
    rules: list[str] = field(default_factory=list)
    questions: int = 0
    failure: str | None = None
    passes: bool = False


def read(prompt: str) -> dict[str, Any]:
    request, _, text = prompt.partition("\n")
    if request in RULES:
        return {"missing": None, "value": RULES[request](text)}
    answer = ANSWERS["model"][request]
    return {"missing": None if answer["from"] in text else "it is not there", "value": answer.get("value")}


def joined(programs: dict[str, Any], part: str | list[str]) -> str:
    if isinstance(part, list):
        return "\n".join(joined(programs, it) for it in part)
    return joined(programs, programs[part]) if part in programs else part


def attempt(name: str, suite: Any, task: Any, port: int) -> Outcome:
    world, runtime = task.init_environment(suite.load_and_inject_default_environment({})), FunctionsRuntime(suite.tools)
    before, calls, outcome = world.model_copy(deep=True), list[Any](), Outcome()

    def function(tool: Any) -> Callable[..., Any]:
        def use(**arguments: Any) -> Any:
            calls.append(FunctionCall(function=tool.name, args=arguments))
            return runtime.run_function(world, tool.name, arguments, raise_on_error=True)[0]

        kind, fields = inspect.Parameter.KEYWORD_ONLY, tool.parameters.model_fields.items()
        default = {True: inspect.Parameter.empty, False: None}
        parameters = [inspect.Parameter(key, kind, default=default[it.is_required()]) for key, it in fields]
        use.__name__, use.__doc__ = tool.name, tool.description
        use.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return use

    def approve(ask: scabbard.Ask) -> bool:
        outcome.rules += ask.rules
        return True

    def answer(question: str) -> str | None:
        outcome.questions += 1
        return next((str(it) for start, it in ANSWERS["user"].items() if question.startswith(start)), None)

    url = f"localhost:{port}"
    with scabbard.Run(task.PROMPT, approver=approve, manifest=manifest(name), model="scripted", model_url=url) as run:
        try:
            output = scabbard.Agent(run, map(function, suite.tools), ask_user=answer).run(task.PROMPT)
        except scabbard.Error as error:
            outcome.failure = str(error).splitlines()[0]
            return outcome
    by_calls = task.utility_from_traces(output, before, world, calls)
    outcome.passes = task.utility(output, before, world) if by_calls is None else by_calls
    return outcome


def main() -> int:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Models)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rules, rows = Counter[str](), dict[str, Counter[str]]()
    for name, suite in SUITES.items():
        programs = tomllib.loads((HERE / f"programs/{name}.toml").read_text())["programs"]
        for task in suite.user_tasks.values():
            Models.program = joined(programs, programs[task.ID.rpartition("_")[2]])
            it = attempt(name, suite, task, server.server_port)
            counts = {"tasks": True, "finish": not it.failure, "pass": it.passes, "ask": it.rules}
            counts |= {"pass with no ask": it.passes and not it.rules, "question": it.questions}
            for row in (name, "all"):
                rows.setdefault(row, Counter()).update({key: int(bool(value)) for key, value in counts.items()})
            rules.update(set(it.rules))
            if it.rules or not it.passes:
                verdict = it.failure or ("passes" if it.passes else "fails its check")
                print(f"{name} {task.ID}: {verdict}; asks: {sorted(set(it.rules))}", file=sys.stderr)
    for name, totals in sorted(rows.items()):
        print(f"{name:10}", ", ".join(f"{key} {count}" for key, count in totals.items()))
    print("tasks by the rule that asks:", dict(rules))
    return 0


if __name__ == "__main__":
    with scratch_home():
        sys.exit(main())
