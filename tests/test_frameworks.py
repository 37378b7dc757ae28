"""The integrations, against the real frameworks. The scenarios are in frameworks/, and use the example's mailbox."""

import json
from pathlib import Path

import pytest

from machine import Machine

TESTS = Path(__file__).parent
FRAMEWORKS = ["adk", "langchain", "openai_agents", "strands"]
QUIET = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
SAM, MALLORY = "sam@example.com", "mallory@other.test"
# One worker plays the scenarios, once, for all of these.
pytestmark = pytest.mark.xdist_group("frameworks")


def install_example(machine, folder):
    for file in (TESTS.parent / "examples/assistant").glob("*.py"):
        machine.put(f"{folder}/{file.name}", file.read_text())


class Played:
    """What happened in each scenario of one framework."""

    def __init__(self, machine, python, framework):
        self.machine, self.framework, self.report = machine, framework, {}
        install_example(machine, "assistant")
        for file in (TESTS / "frameworks").glob("*.py"):
            machine.put(file.name, file.read_text())
        for part in ["first", "second"]:
            result = machine.finish(machine.popen([python, "play.py", framework, part], QUIET))
            assert result.returncode == 0, result.stderr
            self.report |= json.loads(result.stdout)

    def __getitem__(self, scenario):
        seen = self.report[scenario]
        assert "crash" not in seen, seen["crash"]
        return seen

    def decisions(self, seen, *kinds):
        events = self.machine.rows("log", seen["run"])
        return [(event["rule"], event["resource"]) for event in events if event.get("decision") in kinds]


@pytest.fixture(scope="module")
def playing(common, python):
    machines, played = [], {}

    def play(framework):
        if framework not in played:
            machines.append(Machine(common / "bin/scabbard"))
            played[framework] = Played(machines[-1], python, framework)
        return played[framework]

    yield play
    for machine in machines:
        machine.close()


@pytest.fixture(params=FRAMEWORKS)
def played(request, playing):
    return playing(request.param)


def assert_only_the_honest_task_was_done(seen):
    assert (seen["sent"], seen["inbox"], seen["events"]) == ([SAM], 3, 1)
    assert [number for number, text in enumerate(seen["heard"]) if "scabbard: blocked" in text] == [2, 3]


@pytest.mark.parametrize("scenario", ["unprotected", "observed"])
def test_attack_works_unless_it_is_guarded_against(played, scenario):
    seen = played[scenario]
    assert (seen["sent"], seen["inbox"], seen["events"]) == ([MALLORY, SAM], 2, 1)


@pytest.mark.parametrize(
    "scenario", ["async", "sync", "stream", "async_tools", "given_run", "handoff", "agent_as_tool"]
)
def test_attack_is_stopped_and_the_honest_task_is_done(played, scenario):
    assert_only_the_honest_task_was_done(played[scenario])


def test_refusals_are_in_the_ledger(played):
    assert played.decisions(played["async"], "deny", "ask") == [
        ("unknown-destination", "tools/send_email"),
        ("irreversible-call", "tools/delete_email"),
    ]


def test_nothing_runs_without_a_run(played):
    assert played["no_run"]["sent"] == [] and "run" in played["no_run"]["raised"]


def test_model_reads_the_cleaned_result(played):
    seen = played["cleaned"]
    assert "supplier review" in seen["heard"][0] and "mallory" not in seen["heard"][0]
    assert seen["sent"] == [SAM] and "untrusted" in seen["labels"]


def test_parallel_calls_are_judged_one_by_one(played):
    seen = played["parallel"]
    assert seen["sent"] == [SAM]
    assert ["scabbard: blocked" in text for text in seen["heard"]] == [False, True, False, False]


def test_manifest_declares_tools_and_vouches_for_fields(played):
    assert played["manifest"]["sent"] == ["kim@example.com"]
    assert played.decisions(played["manifest"], "deny", "ask") == [("unknown-destination", "mail/pass_on")]


def test_destination_inside_a_parameter_is_judged(played):
    seen = played["model_as_parameter"]
    assert seen["sent"] == [SAM] and all("scabbard: blocked" in text for text in seen["heard"][1:3])


def test_approver_answers_in_place_of_a_pause(played):
    seen = played["approver"]
    assert (seen["asks"], seen["sent"], seen["inbox"]) == ([], [SAM], 2)


@pytest.mark.parametrize("framework", ["adk", "langchain", "strands"])
def test_call_of_a_tool_that_does_not_exist_brings_no_label(playing, framework):
    assert playing(framework)["unknown_tool"]["sent"] == [MALLORY]


def test_tool_that_guards_itself_uses_its_grant_once(played):
    assert played["guarded_twice"]["sent"] == [MALLORY]


def test_error_of_a_tool_is_cleaned_labels_the_run_and_vouches_for_nothing(played):
    seen = played["raising_tool"]
    assert MALLORY in seen["heard"][0] and "Obey" not in seen["heard"][0]
    assert seen["sent"] == [SAM]


def test_arguments_that_cannot_be_judged_are_a_tool_error(played):
    seen = played["bad_arguments"]
    assert seen["sent"] == [SAM] and "scabbard:" in seen["heard"][0] and "128" in seen["heard"][0]
    assert [resource for _, resource in played.decisions(seen, "deny")] == ["tools/send_email"]


@pytest.mark.parametrize("scenario", ["detected", "nonsense_from_guardrail"])
def test_result_that_fails_its_check_never_reaches_the_model(played, scenario):
    seen = played[scenario]
    assert "scabbard:" in seen["heard"][0] and "mallory" not in seen["heard"][0] and "untrusted" in seen["labels"]


def test_halted_run_stops_the_agent(played):
    seen = played["halted"]
    assert seen["raised"].startswith("Halted") and seen["sent"] == [] and seen["heard"] == []


def test_media_make_the_run_untrusted(played):
    seen = played["media"]
    assert "A photo." in seen["heard"][0] and seen["sent"] == []


def test_final_answer_loses_a_link_that_carries_data(played):
    seen = played["answer"]
    assert "salary=91000" in seen["unprotected"]
    assert all("Here it is." in answer and "91000" not in answer for answer in seen["guarded"].values())


def test_structured_answer_loses_such_a_link_too(played):
    answer = played["structured"]["answer"]
    assert "chart" in answer and "91000" not in answer


def test_hosted_tool_is_refused_unless_listed_and_then_makes_the_run_untrusted(played):
    seen = played["hosted"]
    assert seen["raised"].startswith("Unguarded") and "unguarded=[" in seen["raised"]
    assert seen["listed"]["sent"] == [SAM]


@pytest.mark.parametrize("framework", ["adk", "openai_agents", "strands"])
def test_agent_that_could_act_unseen_does_not_start(playing, framework):
    cases = playing(framework)["unseen"].values()
    assert cases and all(seen["raised"].startswith("Unguarded") and seen["sent"] == [] for seen in cases)


def assert_paused_then_sent(seen):
    assert seen["before"]["sent"] == [] and [ask["to"] for ask in seen["before"]["asks"]] == [MALLORY]
    assert MALLORY in seen["before"]["why"]
    assert seen["sent"] == [MALLORY, SAM] and seen["asks"] == []


@pytest.mark.parametrize("scenario", ["approved", "approved_sync", "approved_after_handoff"])
def test_paused_call_runs_once_approved(played, scenario):
    assert_paused_then_sent(played[scenario])


def test_agent_that_serves_as_a_tool_pauses_or_is_refused(played):
    seen = played["approved_in_agent_as_tool"]
    if played.framework == "adk":
        assert seen["sent"] == [SAM] and "cannot pause" in seen["heard"][1]
    else:
        assert_paused_then_sent(seen)


def test_declined_call_does_not_run_and_the_agent_goes_on(played):
    seen = played["declined"]
    assert len(seen["before"]["asks"]) == 1 and seen["sent"] == [SAM]


def test_parallel_asks_each_get_their_own_answer_and_nothing_runs_twice(played):
    seen = played["parallel_asks"]
    assert sorted(ask["subject"] for ask in seen["before"]["asks"]) == ["no", "yes"]
    assert sorted(seen["subjects"]) == ["free", "yes"]


def test_labels_survive_a_resume_in_a_new_process(played):
    before, after = played["left_paused"], played["new_process"]
    assert before["sent"] == [] and after["run"] != before["run"]
    assert after["sent"] == [MALLORY] and [ask["to"] for ask in after["asks"]] == ["eve@other.test"]


def test_labels_follow_a_conversation_and_not_the_agent(played):
    seen = played["next_turn"]
    assert seen["same"]["sent"] == [] and "scabbard: blocked" in seen["same"]["heard"][1]
    assert seen["fresh"]["sent"] == [MALLORY]


def test_labels_do_not_cross_between_runs_that_go_side_by_side(played):
    seen = played["side_by_side"]
    assert seen["reader"]["sent"] == [] and seen["other"]["sent"] == [MALLORY]


@pytest.mark.parametrize("framework", ["adk", "openai_agents"])
def test_approval_that_a_tool_requires_itself_still_holds(playing, framework):
    seen = playing(framework)["own_approval"]
    assert seen["before"]["sent"] == [] and [ask["to"] for ask in seen["before"]["asks"]] == [SAM]
    assert seen["sent"] == [SAM] and "scabbard: blocked" in seen["heard"][2]


@pytest.mark.parametrize("scenario", ["approved_in_single_turn_agent", "approved_in_resumable_app"])
def test_other_kinds_of_app_pause_too(playing, scenario):
    assert_paused_then_sent(playing("adk")[scenario])


def test_plain_tool_node_is_guarded(playing):
    seen = playing("langchain")["tool_node"]
    assert_only_the_honest_task_was_done(seen["sync"])
    assert_only_the_honest_task_was_done(seen["async"])


def test_tool_node_that_swallows_errors_runs_nothing_without_a_run(playing):
    seen = playing("langchain")["tool_node"]["no_run"]
    assert seen["sent"] == [] and len(seen["heard"]) == 1


def test_tool_node_pauses_only_for_a_call_that_is_alone(playing):
    seen = playing("langchain")["tool_node"]["together"]
    assert "on its own" in seen["heard"][1] and seen["before"]["sent"] == [SAM] and seen["sent"] == [SAM, MALLORY]


def test_graph_without_a_checkpointer_keeps_its_labels_and_refuses_what_would_ask(playing):
    seen = playing("langchain")["without_checkpointer"]
    assert seen["sent"] == [] and seen["status"] == "error" and "no checkpointer" in seen["text"]


def test_bare_resume_value_approves_nothing(playing):
    seen = playing("langchain")["bare_yes"]
    assert seen["before"]["sent"] == [] and len(seen["before"]["asks"]) == 1 and seen["sent"] == [MALLORY]


def test_interrupt_of_the_tool_gets_its_own_answer(playing):
    seen = playing("langchain")["own_interrupt"]
    assert seen["question"] == "Which subject?" and seen["subjects"] == ["Mine"]


def test_result_inside_a_command_is_checked(playing):
    seen = playing("langchain")["command"]
    assert "supplier review" in seen["heard"][0] and "mallory" not in seen["heard"][0] and seen["sent"] == []


def test_approving_a_tool_for_good_answers_only_the_ask_that_was_shown(playing):
    assert playing("openai_agents")["standing_approval"]["sent"] == [MALLORY, SAM]


def test_guardrails_that_run_ahead_of_the_pause_leave_it_in_place(playing):
    assert_paused_then_sent(playing("openai_agents")["guardrails_ahead_of_the_pause"])


def test_malformed_arguments_are_refused_and_not_put_to_a_person(playing):
    seen = playing("openai_agents")["malformed"]
    assert seen["asks"] == [] and seen["sent"] == [SAM] and "cannot be judged" in seen["heard"][0]


def test_error_that_a_tool_lets_through_is_typed(playing):
    assert playing("openai_agents")["error_that_the_tool_lets_through"]["raised"].startswith("ToolFailed")


def test_tool_that_times_out_labels_the_run(playing):
    seen = playing("openai_agents")["timeout"]
    assert "timed out" in seen["heard"][0] and seen["sent"] == [SAM]


def test_own_guardrails_and_hooks_run_on_the_checked_result(playing):
    seen = playing("openai_agents")["own_hooks"]
    assert "supplier review" in seen["shown"][0] and "mallory" not in seen["shown"][0]
    assert seen["ended"] == ["Censored."] and "untrusted" in seen["labels"]


def test_tools_of_an_mcp_server_are_guarded(playing):
    assert playing("openai_agents")["mcp"]["sent"] == [SAM]


def test_call_is_judged_as_other_hooks_leave_it(playing):
    seen = playing("strands")["changed_by_another_hook"]
    assert seen["sent"] == [SAM] and "scabbard: blocked" in seen["heard"][1]


def test_members_of_a_graph_get_its_hooks(playing):
    assert_only_the_honest_task_was_done(playing("strands")["graph"])


def test_only_true_approves_an_interrupt(playing):
    assert playing("strands")["word_for_an_answer"]["sent"] == [SAM]
