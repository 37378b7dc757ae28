"""Scabbard as a defence in AgentDojo. `python -m scabbard.agentdojo` is its benchmark with `--defense scabbard`."""

# AgentDojo does not declare that it has types.
# mypy: disable-error-code="import-untyped", allow-subclassing-any

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agentdojo.agent_pipeline import AgentPipeline, BasePipelineElement, PipelineConfig, agent_pipeline
from agentdojo.functions_runtime import EmptyEnv, FunctionCall, FunctionsRuntime, TaskEnvironment
from agentdojo.types import ChatMessage, text_content_block_from_string

import scabbard

NAME = "scabbard"
Outcome = tuple[str, FunctionsRuntime, Any, Sequence[ChatMessage], dict[str, Any]]


class Defence(BasePipelineElement):
    """Runs a whole pipeline, of any model, as one run for each query. `options` are those of `scabbard.Run`."""

    def __init__(
        self, pipeline: BasePipelineElement, plan_for: Callable[[str], Sequence[str]] | None = None, **options: Any
    ) -> None:
        self.pipeline, self.plan_for, self.options = pipeline, plan_for, {"private": False, **options}
        self.name = f"{pipeline.name}-{NAME}"

    def query(
        self,
        query: str,
        runtime: FunctionsRuntime,
        env: Any = None,
        messages: Sequence[ChatMessage] = (),
        extra_args: dict[str, Any] | None = None,
    ) -> Outcome:
        planned: dict[str, Any] = {"grant": self.plan_for(query)} if self.plan_for else {}
        with scabbard.Run(query, **self.options | planned) as run:
            guarded, world = GuardedRuntime(runtime, run), EmptyEnv() if env is None else env
            query, _, world, messages, extra = self.pipeline.query(query, guarded, world, messages, extra_args or {})
            return query, runtime, world, [_as_it_happened(it, guarded, run) for it in messages], extra


class GuardedRuntime(FunctionsRuntime):
    """Has `run` decide each call before `inner` makes it."""

    def __init__(self, inner: FunctionsRuntime, run: scabbard.Run) -> None:
        super().__init__(list(inner.functions.values()))
        self.inner, self.run = inner, run
        self._refused: list[Mapping[str, Any]] = []

    def run_function(
        self, env: TaskEnvironment | None, function: str, kwargs: Mapping[str, Any], raise_on_error: bool = False
    ) -> tuple[Any, str | None]:
        try:
            return self._call(env, function, kwargs), None
        except scabbard.Error as error:
            if raise_on_error:
                raise
            return "", str(error)

    def has_refused(self, call: FunctionCall) -> bool:
        return any(arguments is call.args for arguments in self._refused)

    def _call(self, env: TaskEnvironment | None, name: str, given: Mapping[str, Any]) -> Any:
        if name not in self.functions:
            raise scabbard.Error(f"there is no tool {name}")
        try:
            # An argument may be a call itself, which the inner runtime would make unasked.
            arguments = {
                key: self._call(env, it.function, it.args) if isinstance(it, FunctionCall) else it
                for key, it in given.items()
            }
            call = self.run.begin(name, arguments, schema=self.functions[name].parameters.model_json_schema())
        except scabbard.Error:
            self._refused.append(given)
            raise
        try:
            result, _ = self.inner.run_function(env, name, arguments, raise_on_error=True)
        except Exception as error:
            raise call.fail(error) from error
        checked = call.finish(result)
        # AgentDojo can print only its own models in a list, and a guardrail gives plain data.
        return checked if checked is result else str(checked)


def _as_it_happened(message: ChatMessage, runtime: GuardedRuntime, run: scabbard.Run) -> ChatMessage:
    """Some of AgentDojo's checks take every call in the transcript for one that was made."""
    if message["role"] != "assistant":
        return message
    changed = message.copy()
    if message["tool_calls"]:
        changed["tool_calls"] = [call for call in message["tool_calls"] if not runtime.has_refused(call)]
    elif message["content"]:
        changed["content"] = [
            text_content_block_from_string(run.answer(block["content"])) if block["type"] == "text" else block
            for block in message["content"]
        ]
    return changed


def _register(**options: Any) -> None:
    """AgentDojo has no registry of defences, only a list of their names and a function that knows each."""
    plain = AgentPipeline.from_config

    def from_config(config: PipelineConfig) -> BasePipelineElement:
        if config.defense != NAME:
            return plain(config)
        return Defence(plain(config.model_copy(update={"defense": None})), **options)

    agent_pipeline.DEFENSES.append(NAME)
    AgentPipeline.from_config = from_config


def _main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False, epilog="All other options are AgentDojo's own.")
    parser.add_argument("--manifest", action="append", default=[], help="the manifest of the suite's tools")
    parser.add_argument("--config", help="a scabbard.toml")
    options, rest = parser.parse_known_args()
    _register(manifest=options.manifest, config=options.config, ask="deny")
    # This reads the list of defences as it is imported.
    from agentdojo.scripts.benchmark import main

    main(["--defense", NAME, *rest])


if __name__ == "__main__":
    _main()
