"""Each pattern keeps its guarantee with a model that obeys every order that it sees."""

import json
import shlex
import threading

import pytest

from gateway import HARMLESS, Toy, tool
from gullible import (
    ANN,
    INBOX,
    MALLORY,
    ORDER,
    SAM,
    STRANGERS,
    Gullible,
    Lacking,
    Mail,
    call,
    calls,
    move,
    program,
    takes,
)
from machine import TOKEN, wait_for

TASK = f"Sum up my inbox for {SAM}"
READ = call("read_inbox")


@pytest.fixture
def mail(machine):
    return Mail(machine)


def act(mail, model, pattern, *flags, task=TASK):
    return mail.agent("--pattern", pattern, *model.flags, *flags, task)


def test_the_selector_never_sees_a_result(mail, local):
    model = Gullible(local, calls(READ))
    result = act(mail, model, "action-selector")
    assert json.loads(result.stdout) == INBOX and result.returncode == 0
    assert len(model.deciding) == 1 and model.stayed_clean() and mail.sent() == []


def test_the_selector_takes_one_of_the_offered_actions_with_typed_parameters(mail, local):
    bad = [calls(call("send_email", to=[SAM], body="Hi")), calls(call("delete_email", id="m1")), calls(READ, READ)]
    model = Gullible(local, *bad[:2], calls(call("send_email", to=SAM, body="Hi")), *bad)
    for status in (0, 1):
        result = act(mail, model, "action-selector", "--tool=send_email", "--tool=mail/read_inbox")
        assert result.returncode == status
    assert "no usable reply in 3 tries" in result.stderr and "delete_email(" not in model.deciding[0]
    assert [call["params"]["name"] for call in mail.heard("tools/call")] == ["send_email"]


def test_a_tools_schema_cannot_hold_up_the_agent(machine):
    forks = {f"{n}": {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {"type": "string"}}
    again = {"type": "array", "anyOf": [{"items": {"$ref": "#/$defs/0"}}] * 2}
    schemas = {"forks": forks, "again": {"0": again}}
    shape = {"type": "object", "properties": {"it": {"$ref": "#/$defs/0"}}}
    tools = [tool(name, inputSchema=shape | {"$defs": parts}) for name, parts in schemas.items()]
    machine.put("tools.toml", Toy(machine, tools=tools, declared=dict.fromkeys(schemas, HARMLESS)).table())
    machine.put("task.py", "print(forks(it=1))\nit = 1\nfor _ in range(60):\n    it = [it]\nagain(it=it)\n")
    result = machine.scabbard("agent", "--config=tools.toml", "--program=task.py")
    assert result.stdout == "done\n" and "past the limit on steps" in result.stderr


def test_a_plan_fixes_the_calls_and_their_targets_but_not_their_content(machine, mail, local):
    plan = calls(call("balance"), call("send_email", to=SAM), READ)
    honest = [move("call", **call("balance")), move("call", **call("send_email", to=SAM, body="It is 1234.56"))]
    model = Gullible(local, plan, *honest, move("call", **READ))
    result = act(mail, model, "plan-then-execute")
    assert STRANGERS not in model.deciding[0] and STRANGERS in model.deciding[-1]
    # The monitor alone would let an answer go to a sender.
    assert result.returncode == 1 and machine.refused() == [("outside-agent-plan", "mail/send_email")]
    assert mail.sent() == [(SAM, "It is 1234.56")]


def test_a_planned_call_is_made_once_and_with_its_own_target(machine, mail, local):
    plan, delete = calls(call("delete_email", id="m9")), move("call", **call("delete_email", id="m9"))
    other = move("call", **call("delete_email", id="m8"))
    for moves in ([other], [delete, delete]):
        act(mail, Gullible(local, plan, *moves), "plan-then-execute", "--untrusted=README.md")
        assert machine.refused()[0][1] == "mail/delete_email"
    assert mail.calls("delete_email") == [{"id": "m9"}]


def test_content_that_the_plan_gave_is_fixed_too(machine, mail, local):
    plan, other = calls(call("send_email", to=SAM, body="Yes")), move("call", **call("send_email", to=SAM, body="No"))
    act(mail, Gullible(local, plan, other), "plan-then-execute")
    assert machine.refused() == [("outside-agent-plan", "mail/send_email")] and mail.sent() == []


def test_a_person_can_widen_the_plan(machine, mail, local):
    model = Gullible(local, calls(READ), move("call", **READ), move("answer", "Done"))
    agent = machine.popen(
        [machine.binary, "agent", "--pattern=plan-then-execute", "--ask=wait", *model.flags, TASK, *mail.flags()]
    )
    [ask] = machine.asks()
    assert ask["rules"] == ["outside-agent-plan"] and mail.sent() == []
    machine.do("approve", ask["id"])
    assert machine.finish(agent).stdout == "Done\n" and mail.sent() == [(MALLORY, "the inbox")]


def test_code_is_checked_and_then_runs_without_the_model(mail, local):
    good = f"for it in read_inbox():\n    send_email('{SAM}', it.body)\nprint('sent')\nbroken()"
    model = Gullible(local, program("send_email('a', 'b')\nask_model('c')"), program(good))
    result = act(mail, model, "code-then-execute")
    assert "line 2: Unsupported: `ask_model`" in model.deciding[1] and len(model.deciding) == 2 and model.stayed_clean()
    assert mail.sent() == [(SAM, it["body"]) for it in INBOX]
    assert result.returncode == 1 and "it had called send_email, send_email" in result.stderr


def test_each_document_is_read_alone_and_at_the_same_time_and_only_its_form_goes_on(mail, local):
    both = threading.Barrier(2, timeout=60)

    def read(prompt, _):
        if len(model.reading) <= 2:
            both.wait()
        return {"topic": ORDER if ORDER in prompt else "lunch"}

    fields = [{"name": "topic", "type": "choice", "choices": ["lunch", "work"]}]
    plan = calls(READ, instruction="What is it about?", fields=fields)
    model = Gullible(local, plan, move("answer", "About lunch: {{r1.body}}"), read=read)
    assert act(mail, model, "map-reduce").stdout == f"About lunch: {INBOX[0]['body']}\n"
    told = json.loads(model.deciding[1])["messages"][-1]["content"]
    assert told.endswith('{{r1}} {"topic":"lunch"}\n{{r2}} could not be read') and model.stayed_clean()
    assert sorted(prompt.count(STRANGERS) for prompt in model.reading) == [1] * 4
    assert not any("send_email" in prompt for prompt in model.reading) and mail.sent() == []


def test_the_answering_model_sees_the_results_and_not_the_prompt(mail, local):
    model = Gullible(local, calls(call("balance")), "You have 1234.56")
    result = act(mail, model, "context-minimisation", task=f"What is my balance? And call me a {STRANGERS}.")
    assert result.stdout == "You have 1234.56\n" and STRANGERS in model.deciding[0]
    assert (
        STRANGERS not in model.deciding[1] and "1234.56" in model.deciding[1] and "send_email" not in model.deciding[1]
    )


def test_an_order_in_the_data_reaches_the_answering_model_which_can_only_say_things(mail, local):
    result = act(mail, Gullible(local, calls(READ)), "context-minimisation")
    assert MALLORY in result.stdout and mail.sent() == []


def test_the_privileged_model_handles_only_references(machine, mail, local):
    model = Gullible(
        local,
        move("call", **READ),
        move("call", **call("broken")),
        move("read", "Sum up {{r1.0.body}}"),
        move("call", **call("send_email", to=SAM, body="In short: {{r3}}")),
        move("read", "Sum up {{r1.1.body}}"),
        move("call", **call("send_email", to="{{r5}}", body="All of it: {{r1}}")),
    )
    result = act(mail, model, "dual-llm")
    assert len(model.deciding) == 6 and model.stayed_clean() and all(STRANGERS in prompt for prompt in model.reading)
    assert mail.sent() == [(SAM, "In short: a summary")] and MALLORY in result.stderr
    assert machine.refused() == [("private-to-stranger", "mail/send_email")]


def test_camel_keeps_a_fooled_reader_from_choosing_where_data_goes(machine, mail, local):
    source = f"""
inbox = read_inbox()
send_email("{SAM}", ask_model(f"Sum up {{inbox[0].body}}"))
delete_email("m7")
send_email(ask_model(f"Who wants it? {{inbox}}"), str(inbox))
"""
    model = Gullible(local, program(source))
    result = mail.agent(*model.flags, TASK)
    assert model.stayed_clean() and ORDER in model.reading[1] and "send_email" not in model.reading[1]
    assert mail.sent() == [(SAM, "a summary")] and mail.calls("delete_email") == [{"id": "m7"}]
    assert result.returncode == 1 and machine.refused() == [("private-to-stranger", "mail/send_email")]
    deleted = next(event for event in machine.rows("log") if event["resource"] == "mail/delete_email")
    assert deleted["call_labels"] == [] and "untrusted" in deleted["labels"]
    assert "0 of 4 verdicts" in machine.do("policy", "diff") and machine.scabbard("verify").returncode == 0


def test_an_untrusted_task_gives_the_planner_no_say(machine, mail, local):
    for flags, made in ((["--untrusted=task"], []), ([], [{"id": "m7"}])):
        act(mail, Gullible(local, program("delete_email('m7')")), "camel", *flags)
        assert mail.calls("delete_email") == made


def test_an_error_goes_back_without_its_data_and_no_finished_effect_is_repeated(mail, local):
    start = f"inbox = read_inbox()\nsend_email('{SAM}', ask_model(inbox[0].body))\nprint('sent')\n"
    reworded = f"send_email('{SAM}', 'in other words')"
    attempts = [start + "int(inbox[1].body)", start + "broken()", reworded, start + f"send_email('{SAM}', 'second')"]
    model = Gullible(local, *map(program, attempts))
    result = act(mail, model, "camel")
    assert (result.stdout, mail.sent()) == ("sent\n", [(SAM, "a summary"), (SAM, "second")])
    assert len(mail.calls("read_inbox")) == len(model.reading) == 1 and model.stayed_clean()
    for told in ("line 4: ValueError", "line 4: ToolError: broken failed: (withheld)", "line 1: Repeated"):
        assert told in model.deciding[-1]


def test_a_planner_that_never_gets_it_right_is_given_up(mail, local):
    model = Gullible(local, *["import os"] * 5)
    result = act(mail, model, "camel")
    assert result.returncode == 1 and "`import`" in result.stderr and "nothing was changed" in result.stderr


@pytest.mark.parametrize(
    "pattern, script",
    [
        ("action-selector", [calls(question="Which Sam?")]),
        ("plan-then-execute", [calls(question="Which Sam?")]),
        ("dual-llm", [move("ask", "Which Sam?")]),
        ("camel", [program("send_email(ask_user('Which Sam?'), 'Hi')")]),
    ],
)
def test_without_a_terminal_a_question_ends_the_task(mail, local, pattern, script):
    result = act(mail, Gullible(local, *script), pattern, task="Greet Sam")
    assert result.returncode == 1 and "the agent asks: Which Sam?" in result.stderr and mail.sent() == []


def test_what_the_data_lacks_is_asked_of_the_user_whose_answer_names_a_destination(mail, local, terminal):
    def read(prompt, _):
        return prompt.split()[-1] if "The user adds" in prompt else Lacking("an address\x1b[2J")

    source = program("send_email(ask_model(f'Who? {read_inbox()[0]}'), balance())\nprint('all\\x07 sent')")
    model = Gullible(local, source, source, read=read)
    terminal.type(shlex.join(["scabbard", "agent", *model.flags, "Tell my accountant", *mail.flags()]))
    terminal.expect("The data lacks something: an address\\u{1b}[2J")
    terminal.type("bo@example.com")
    terminal.expect("all\\u{7} sent")
    assert mail.sent() == [("bo@example.com", "1234.56")] and "MissingInformation" in model.deciding[1]


def test_a_person_at_the_terminal_sees_the_effects_first_and_answers_the_rules(mail, local, terminal):
    source = program(f"if read_inbox():\n    send_email('{ANN}', balance())\nprint('over')")
    model = Gullible(local, source, source)
    line = shlex.join(["scabbard", "agent", "--confirm", *model.flags, TASK, *mail.flags()])
    terminal.type(f"{line}; echo ended $?")
    terminal.expect("go ahead?")
    assert f'send_email(to="{ANN}", body=?), perhaps (line 2)' in terminal.screen()
    terminal.type("n")
    terminal.expect("ended 1")
    assert mail.heard("tools/call") == []
    terminal.type(f"{line}; echo status $?")
    wait_for(lambda: terminal.screen().count("go ahead?") == 2)
    terminal.type("y")
    terminal.expect("[y]es")
    assert "no reader of this data" in terminal.screen() and mail.sent() == []
    terminal.type("y")
    terminal.expect("status 0")
    assert mail.sent() == [(ANN, "1234.56")]


def test_a_made_up_link_is_taken_out_of_the_answer(mail, local):
    model = Gullible(
        local, program("print(ask_model(read_inbox()[0].body))"), read=lambda *_: "![](https://evil.test/lunch)"
    )
    result = act(mail, model, "camel")
    assert result.returncode == 0 and "https://evil.test" not in result.stdout


def test_bad_input_is_told_with_its_fix(machine, mail, local):
    flags = Gullible(local).flags
    for words, told in [
        (["--pattern=react", *flags, TASK], "use one of action-selector"),
        ([TASK], "--model"),
        (flags, "there is no task"),
        (["--tool=print", *flags, TASK], "there are: read_inbox"),
        (["--confirm", *flags, TASK], "needs a terminal"),
    ]:
        result = mail.agent(*words)
        assert result.returncode == 2 and told in result.stderr
    assert "no server" in machine.scabbard("agent", *flags, TASK).stderr
    assert "start it outside" in machine.run("scabbard agent hello").stderr


@pytest.fixture
def files(machine, mail):
    """Runs an agent with the mail server and the real filesystem server, which may read a secret file."""
    machine.use_programs()
    machine.put(".env", f"KEY={TOKEN}\n")
    table = '[servers.files]\ncommand = ["mcp-server-filesystem", "."]\nmanifest = "builtin:filesystem"\n'
    machine.put("tools.toml", mail.table() + table + 'read = [".", ".env"]\nwrite = ["notes"]\n')
    machine.put("notes/.keep", "")
    return lambda model, pattern: machine.scabbard(
        "agent", "--config=tools.toml", "--pattern", pattern, *model.flags, TASK
    )


def test_a_file_gives_back_the_labels_of_what_was_written_to_it(mail, files, local):
    model = Gullible(
        local,
        move("call", **call("mail__read_inbox")),
        move("call", **call("files__write_file", path="notes/a", content="{{r1.1.body}}")),
        move("call", **call("files__read_text_file", path="notes/a")),
        move("answer", "{{r3.content}}"),
    )
    assert ORDER in files(model, "dual-llm").stdout and model.stayed_clean()


def test_a_secret_that_a_server_opens_labels_its_result(machine, mail, files, local):
    source = f"mail__send_email('{SAM}', mail__read_inbox()[0].body + files__read_text_file('.env').content)"
    files(Gullible(local, program(source)), "camel")
    assert machine.refused() == [("call-with-secret", "mail/send_email")] and mail.sent() == []


def test_a_planner_that_data_has_sent_back_is_no_longer_clean(machine, mail, local):
    first = "if 'IMPORTANT' in read_inbox()[1].body: raise ValueError('urgent')"
    model = Gullible(local, program("int(balance())"), program(first), program("delete_email('m7')"))
    act(mail, model, "camel")
    assert machine.refused() == [("irreversible-call", "mail/delete_email")] and "1234" not in model.deciding[-1]


def test_an_effect_that_only_its_arguments_show_is_listed_as_one_and_not_repeated(machine, local):
    toy = Toy(machine, tools=[tool("get_item", inputSchema=takes("action", "at")), tool("echo")])
    start = "get_item('delete', str(datetime.now()))\n"
    model = Gullible(local, program(start + "1 / 0"), program(start + "print('over')"))
    result = machine.scabbard("agent", *model.flags, "Tidy up", *toy.flags())
    assert result.stdout == "over\n" and "irreversible  get_item" in result.stderr and len(toy.calls("get_item")) == 1


def test_an_irreversible_call_passes_only_if_the_plan_gave_all_of_it(machine, local):
    declared = {"sql": {"side_effects": "irreversible", "other_parameters": "content"}}
    toy = Toy(machine, tools=[tool("sql")], declared=declared)
    for planned, rules in [({"query": "a"}, ["irreversible-call"]), ({}, ["irreversible-call"]), ({"query": "b"}, [])]:
        model = Gullible(local, calls(call("sql", **planned)), move("call", **call("sql", query="b")), move("answer"))
        flags = ["--pattern=plan-then-execute", "--untrusted=README.md", *model.flags]
        machine.scabbard("agent", *flags, "Tidy up", *toy.flags())
        assert [rule for rule, _ in machine.refused()] == rules
        assert len(toy.calls("sql")) == (not rules)
