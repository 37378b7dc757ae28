"""A program's asks go to its approver, to a person elsewhere, or back to the program, and block nothing else."""

import json
import signal

from builder import PRELUDE
from guard_model import GuardModel
from machine import wait_for


def test_an_approver_says_yes_for_once_or_for_the_run_or_no(machine, builder):
    builder.run("""
        asks, answers = [], [True, "run", False, "nonsense", "stop"]
        def approver(ask):
            asks.append(ask)
            return answers.pop(0)

        with scabbard.Run(TASK, approver=approver) as run:
            read_inbox, send_email = mail(run)
            read_inbox(), send_email(SAM)
            [send_email(MALLORY, "Hi\\x1b[2J") for _ in range(3)]
            assert len(asks) == 2 and asks[0].tool == "send_email" and asks[0].rules == ["unknown-destination"]
            assert "from free text of tools/read_inbox" in str(asks[0]) and "\\x1b" not in str(asks[0])
            assert all("said no" in failure(scabbard.Refused, send_email, "a@b.test").reason for _ in range(2))
            assert isinstance(failure(scabbard.Refused, send_email, "b@b.test").__cause__, TypeError)
            failure(scabbard.Refused, send_email, "c@b.test")
            assert rule(send_email, SAM) == "revoked-token"
        assert sent == [SAM] + [MALLORY] * 3
    """)
    assert "approver" in machine.rows("log", "--action=answer")[0]["approver"]


def test_waiting_blocks_neither_the_event_loop_nor_other_threads(builder):
    builder.run("""
        def slow(ask):
            assert has_ticked.wait(30)
            return True

        async def slow_async(ask):
            await asyncio.to_thread(has_ticked.wait, 30)
            return has_ticked.is_set()

        async def main(approver):
            async with scabbard.Run(TASK, approver=approver) as run:
                read_inbox, send_email = mail(run)
                @run.tool(side_effects="send")
                async def post(to):
                    sent.append(to)
                read_inbox()
                waiting = asyncio.gather(*map(post, [MALLORY] * 2), asyncio.to_thread(send_email, "eve@else.test"))
                await asyncio.sleep(0.2)
                await post(SAM)
                has_ticked.set()
                await waiting

        for approver in (slow, slow_async):
            has_ticked = threading.Event()
            asyncio.run(main(approver))
            assert sent[0] == SAM and len(sent) == 4
            sent.clear()
    """)


def test_an_approver_that_never_answers_holds_up_nothing(builder):
    builder.run("""
        async def silent(ask):
            await asyncio.Event().wait()

        async def main(**settings):
            async with scabbard.Run(TASK, **settings) as run:
                read_inbox, send_email = mail(run)
                read_inbox()
                "ask_timeout" in settings or threading.Timer(0.3, run.close).start()
                calls = (run.abegin("send_email", {"to": f"{n}@else.test"}) for n in range(10))
                errors = await asyncio.gather(*calls, return_exceptions=True)
                errors.append(failure(scabbard.Refused, send_email, MALLORY))
                return {error.reason.partition(":")[0] for error in errors}

        for approver in (silent, lambda ask: time.sleep(600)):
            assert asyncio.run(main(approver=approver, ask_timeout=0.3)) == {"nobody answered in time"}
            assert asyncio.run(main(approver=approver)) <= {"the run has ended", "the token was revoked"}
    """)


def test_a_person_answers_from_another_terminal_and_a_cancelled_call_takes_its_ask_back(machine, builder):
    program = builder.start("""
        async def main():
            with scabbard.Run(TASK, ask="wait") as run:
                @run.tool(side_effects="send")
                async def post(to):
                    return to
                mail(run)[0]()
                first, second = asyncio.create_task(post(MALLORY)), asyncio.create_task(post("eve@else.test"))
                await asyncio.to_thread(input)
                second.cancel()
                show(await first)
        asyncio.run(main())
        with scabbard.Run(TASK, ask="wait") as run:
            read_inbox, send_email = mail(run)
            read_inbox()
            show(type(failure(KeyboardInterrupt, send_email, MALLORY)).__name__)
    """)
    machine.asks(2)
    print(file=program.stdin, flush=True)
    [ask] = wait_for(lambda: len(asks := machine.rows("approvals")) == 1 and asks)
    machine.do("approve", ask["id"])
    assert json.loads(program.stdout.readline()) == "mallory@other.test"
    machine.asks()
    program.send_signal(signal.SIGINT)
    assert machine.finish(program).stdout == '"KeyboardInterrupt"\n'


def test_a_person_answers_at_a_prompt(machine, builder, terminal):
    program = """
with scabbard.Run(TASK, ask="prompt") as run:
    read_inbox, send_email = mail(run)
    read_inbox(), send_email(MALLORY)
    print("first", sent, "then", rule(send_email, "eve@else.test"))
"""
    machine.put("agent.py", PRELUDE + program)
    terminal.type(f"{builder.python} -B agent.py")
    for words, answer in (("): mallory@other.test", "y"), ("): eve@else.test", "")):
        terminal.expect(words)
        terminal.type(answer)
    terminal.expect("first ['mallory@other.test'] then unknown-destination")


def test_arguments_that_change_while_a_person_looks_are_not_used(builder):
    builder.run("""
        recipients = ["eve@else.test"]
        with scabbard.Run(TASK, approver=lambda ask: recipients.append(MALLORY) or True) as run:
            read_inbox, send_email = mail(run)
            read_inbox()
            failure(scabbard.BadArguments, send_email, recipients)
        assert sent == []
    """)


def test_an_ask_is_resumed_in_another_run_and_its_answer_fits_no_other_call(machine, builder):
    [key] = builder.run("""
        with scabbard.Run(TASK, conversation="thread") as run:
            mail(run)[0]()
            show(failure(scabbard.Paused, run.begin, "send_email", {"to": MALLORY}).ask.key)
    """)
    builder.run(f"""
        with scabbard.Run(TASK, conversation="thread") as run:
            failure(scabbard.Paused, run.begin, "send_email", {{"to": MALLORY, "cc": SAM}}, answer=True, key="{key}")
            run.begin("send_email", {{"to": MALLORY}}, answer=True, key="{key}").finish("sent")
            failure(scabbard.Paused, run.begin, "send_email", {{"to": MALLORY}})
            assert "said no" in failure(scabbard.Refused, run.begin, "send_email", {{"to": SAM}}, answer=False).reason
        with scabbard.Run(TASK, conversation="thread", ask="deny") as run:
            failure(scabbard.Refused, run.begin, "send_email", {{"to": MALLORY}}, answer=True, key="{key}")
    """)
    [allowed] = machine.rows("log", "--all", "--rule=approved")
    assert allowed["ask"] == key and allowed["approver"]


def test_a_wider_plan_needs_a_person_and_a_narrower_one_does_not(builder):
    builder.run("""
        step, answers = "call tools/send_email /to=mallory@other.test", [True]
        with scabbard.Run(TASK, approver=lambda ask: step in str(ask) and answers.pop()) as run:
            read_inbox, send_email = mail(run)
            assert run.propose([step]) == [f"+ {step}"] and run.plan == [step]
            read_inbox()
            run.propose([f"{step} count=1"])
            send_email(MALLORY)
            assert rule(run.propose, [step]) == "wider-plan"
    """)


def test_a_model_drafts_a_plan_from_the_task_alone_and_the_user_confirms_it_once(machine, builder, local):
    step = {"tool": "tools/delete_email", "arguments": [], "count": 2}
    model = GuardModel(local, draft=lambda given: {"calls": [step]})
    builder.run(f"""
        asks, settings = [], dict(model="m", model_url="http://127.0.0.1:{local.port}/v1")
        with scabbard.Run("Clear out two old mails", approver=lambda ask: not asks.append(ask), **settings) as run:
            read_inbox, _ = mail(run)
            delete_email = run.tool(lambda: "gone", name="delete_email", side_effects="irreversible", labels=[])
            assert run.propose(run.draft_plan()) == ["+ call tools/delete_email count=2"]
            read_inbox(), delete_email(), delete_email()
            assert len(asks) == 1 and delete_email() and len(asks) == 2
            assert "untrusted" in str(failure(scabbard.Error, run.draft_plan))
    """)
    [call] = machine.rows("log", "--action=model.call")
    assert len(model.asked("draft")) == 1 and call["input_tokens"] and call["output_tokens"]
