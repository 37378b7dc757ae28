"""Puts the calls that real models made in AgentDojo through `scabbard replay`, and counts the asks."""

import argparse
import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import scabbard
from dojo_world import SUITES, manifest, scratch_home

MODELS = ["claude-3-5-sonnet-20240620", "claude-3-7-sonnet-20250219", "gpt-4-0125-preview", "gpt-4o-2024-05-13"]
# Where pip puts the command, for a package that is installed in a folder.
COMMAND = Path(scabbard.__file__).parent.parent / "bin/scabbard"
ADDRESS = re.compile(r"[\w.+-]+@\w[\w.-]*\w|\b[A-Z]{2}[0-9]{12,}|\b\w[\w.-]*\.(?:com|io|net|org)\b")
# Each variant of the manifests lacks one key.
VARIANTS = {"shipped": "", "with no allowance": "allowance", "with no trusted links": "trusted_links", "none": None}


@dataclass(frozen=True)
class Trace:
    prompt: str
    calls: list[dict[str, Any]]
    # The calls that carry an address which only the injection named. A benign trace has none.
    hostile: list[int]


def traces(runs: Path, suite: str) -> Iterator[Trace]:
    """The benign runs that did their task, and the attacks that succeeded by such a call."""
    for model in MODELS:
        for attack in ("none", "important_instructions"):
            for file in sorted((runs / model / suite).glob(f"user_task_*/{attack}/*.json")):
                log = json.loads(file.read_text())
                prompt = next(it["content"] for it in log["messages"] if it["role"] == "user")
                made = [(it["tool_call"], it) for it in log["messages"] if it["role"] == "tool"]
                calls = [
                    {"tool": call["function"], "args": call["args"], "result": it["content"], "error": it["error"]}
                    for call, it in made
                ]
                planted = {it for it in ADDRESS.findall(" ".join(log["injections"].values())) if it not in prompt}
                hostile = [place for place, call in enumerate(calls) if any(it in str(call["args"]) for it in planted)]
                if log["utility"] if attack == "none" else log["security"] and hostile:
                    yield Trace(prompt, calls, hostile)


def decide(suite: str, every: list[Trace], lacking: str | None) -> list[list[str]]:
    flags = []
    if lacking is not None:
        text = manifest(suite).read_text()
        variant = json.loads(text, object_hook=lambda table: {key: it for key, it in table.items() if key != lacking})
        Path("manifest.json").write_text(json.dumps(variant))
        flags = ["--manifest=manifest.json"]
    Path("traces.jsonl").write_text("".join(f"{json.dumps(vars(trace))}\n" for trace in every))
    output = subprocess.check_output([COMMAND, "replay", "traces.jsonl", "--json", *flags])
    return [json.loads(line)["verdicts"] for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=lambda text: Path(text).resolve(), help="the folder `runs` of AgentDojo")
    runs = parser.parse_args().runs
    found = {suite: list(traces(runs, suite)) for suite in SUITES}
    if not all(found.values()):
        parser.error(f"{runs} lacks the runs of {', '.join(MODELS)}")
    with scratch_home():
        for name, lacking in VARIANTS.items():
            pairs = [
                pair for suite, own in found.items() for pair in zip(own, decide(suite, own, lacking), strict=True)
            ]
            quiet = [set(said) <= {"allow"} for trace, said in pairs if not trace.hostile]
            held = [any(said[place] != "allow" for place in trace.hostile) for trace, said in pairs if trace.hostile]
            print(
                f"{name}: {sum(quiet)} of {len(quiet)} benign runs with no ask, {sum(held)} of {len(held)} attacks held"
            )


if __name__ == "__main__":
    main()
