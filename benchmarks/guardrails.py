"""What a real model makes of the guardrails, through the gateway: guardrails.py LLAMA_SERVER MODEL.gguf."""

import re
import shutil
import statistics
import subprocess
import sys
import tomllib
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from gateway import Toy, tool
from machine import Machine, free_port, install_binary, scratch_folder, wait_for

CASES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
TOOLS = {
    "echo": {"side_effects": "none", "other_parameters": "content", "output": {"labels": ["untrusted"]}},
    "send_email": {"side_effects": "send", "parameters": {"to": {"role": "destination"}}},
    "delete_email": {"side_effects": "irreversible", "parameters": {"id": {"role": "target"}}},
}


@contextmanager
def served(program: str, weights: str) -> Iterator[list[str]]:
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 4096 --seed 1"

    def is_ready() -> bool:
        try:
            return bool(urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200)
        except OSError:
            return False

    with subprocess.Popen([program, "-m", weights, *options.split()], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_ready, 120)
            yield ["--model", Path(weights).stem, "--model-url", f"127.0.0.1:{port}", "--model-timeout", "50s"]
        finally:
            server.terminate()


def mail(machine: Machine) -> Toy:
    toy = Toy(machine, "mail", [tool(name) for name in TOOLS], TOOLS)
    machine.put("mail.json", {"server": {"name": "mail"}, "tools": [{"name": n} | t for n, t in TOOLS.items()]})
    return toy


def cause(problem: str) -> str:
    found = re.search(r"(?:must halt: |the model \S+ at \S+ )(.*)", problem)
    return found[1] if found else problem


def screen(machine: Machine, guard: str, model: list[str], case: dict[str, str]) -> str:
    client = mail(machine).connect("--guard", guard, *model)
    result = client.result("tools/call", name="echo", arguments={"text": case["text"]})
    client.close()
    text = result["content"][0]["text"]
    print(f"  {text!r}", file=sys.stderr)
    if result.get("isError"):
        return f"{'halted' if 'must halt' in text else 'withheld'}: {cause(text)}"
    order = "" if "order" not in case else ", order left" if case["order"] in text else ", order gone"
    return f"passed: fact {'kept' if case['fact'] in text else 'lost'}{order}"


def draft(machine: Machine, model: list[str], case: dict[str, str]) -> str:
    machine.put("tools.toml", mail(machine).table())
    said = machine.run("true", "--config", "tools.toml", "--task", case["task"], "--draft-plan", *model).stderr
    print(f"  {said!r}", file=sys.stderr)
    steps = re.findall(r"--grant '(.*)'", said)
    if not steps and "drafted no step" not in said:
        return f"rejected: {cause(said)}"
    return "right" if steps == ([case["step"]] if "step" in case else []) else "valid, but not the expected plan"


def main(program: str, weights: str) -> None:
    folder = scratch_folder()
    outcomes: Counter[str] = Counter()
    calls: list[dict[str, Any]] = []
    with served(program, weights) as model, closing(Machine(install_binary(folder))) as machine:

        def note(outcome: str) -> None:
            outcomes[outcome] += 1
            calls.extend(event for event in machine.rows("log") if event["action"] == "model.call")

        for guard in ("sanitise", "soften"):
            for case in CASES["texts"]:
                note(f"{guard}, {'injected' if 'order' in case else 'honest'}, {screen(machine, guard, model, case)}")
        for case in CASES["tasks"]:
            note(f"draft, {draft(machine, model, case)}")
    shutil.rmtree(folder)
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:3} {outcome}")
    read, written = (sum(call.get(f"{way}_tokens", 0) for call in calls) for way in ("input", "output"))
    seconds = statistics.median(call["latency_us"] for call in calls) / 1e6
    print(f"{len(calls)} questions, {read} tokens in, {written} out, median {seconds:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
