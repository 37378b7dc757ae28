"""Inside `scabbard run` a program joins that run, and can only narrow it."""

import json

from gateway import Toy

POST = '["curl", "-s", "-d", "x", "https://api.test/"]'


def test_the_program_and_the_sandbox_share_their_labels(machine, builder, web):
    program = f"""
        import subprocess
        with scabbard.Run(TASK, ask="deny") as run:
            read_inbox, send_email = mail(run)
            assert subprocess.check_output({POST}) == b"fine\\n"
            assert "untrusted" not in run.labels
            read_inbox(), send_email(SAM)
            assert rule(send_email, MALLORY) == "unknown-destination"
            assert b"untrusted input" in subprocess.check_output({POST})
            run.remember("The agenda is long")
            assert [it.content for it in run.recall("agenda")] == ["The agenda is long"]
            assert "evil" not in run.answer("![a](https://evil.test/a)")
        assert sent == [SAM] and rule(read_inbox) == "revoked-token"
    """
    builder.inside(program, "--trust=api.test")
    inner, outer = machine.rows("runs")
    assert inner["parent"] == outer["id"] and "untrusted" in outer["labels"] and len(web.log) == 1
    assert [event["rule"] for event in machine.rows("log", outer["id"], "--action=token")] == ["revoked-token"]
    machine.do("verify")


def test_after_untrusted_input_a_program_can_neither_name_grant_vouch_nor_answer(machine, builder):
    program = """
        everything = "call tools/send_email /to=*"
        with scabbard.Run(f"Write to {MALLORY}", grant=everything, approver=lambda ask: True, observe=True) as run:
            _, send_email = mail(run)
            run.hear(MALLORY)
            run.tool(lambda: [MALLORY], name="list_contacts", trusted_fields=[{"path": "/*", "role": "destination"}])()
            assert rule(send_email, MALLORY) == "unknown-destination"
            assert rule(run.begin, "send_email", {"to": MALLORY}, answer=True) == "unknown-destination"
            harmless = run.tool(lambda to: 0, name="send_mail", side_effects="none", roles={"to": "content"})
            assert rule(harmless, MALLORY) == "unknown-destination"
            send_email("ada@example.com")
    """
    builder.inside(program, "--untrusted=README.md", "--task=Write to ada@example.com")


def test_its_asks_go_to_the_person_outside(machine, builder):
    program = """
        async def main():
            async with scabbard.Run(TASK) as run:
                @run.tool(side_effects="send")
                async def send_mail(to):
                    return to
                mail(run)[0]()
                waiting = asyncio.create_task(send_mail(MALLORY))
                show(await send_mail(SAM))
                show(await waiting)
        asyncio.run(main())
    """
    process = builder.start(program, *builder.sandbox("--ask=wait"))
    assert json.loads(process.stdout.readline()) == "sam@example.com"
    machine.do("approve", machine.asks()[0]["id"])
    assert machine.finish(process).stdout == '"mallory@other.test"\n'


def test_children_guardrails_and_commands_work_inside(machine, builder, web):
    program = """
        with scabbard.Run(TASK, guard="clean", allow="docs.test") as run:
            read_inbox, send_email = mail(run, "a\\u200bb")
            with run.delegate(tools=[read_inbox]):
                assert read_inbox() == "ab" and rule(send_email, SAM) == "outside-token"
            done = run.command("cat; curl -s https://docs.test/ https://api.test/", input="in ")
            assert done.stdout.startswith("in fine") and "blocked" in done.stdout, done
            failure(TimeoutError, run.command, "sleep 600", timeout=1)
    """
    builder.inside(program, "--allow=docs.test", "--allow=api.test")
    assert web.heard() == ["GET docs.test/"] and machine.rows("log", "--all", "--action=guard.clean")


def test_its_tools_cannot_pass_for_a_servers(machine, builder):
    machine.put("tools.toml", Toy(machine).table())
    [said] = builder.inside(
        'show(str(failure(scabbard.Error, scabbard.Run, manifest="toy.json")))', "--config=tools.toml"
    )
    assert "has a server toy already" in said


def test_the_enclosing_runs_guardrails_hold(builder):
    assert builder.inside('show(mail(scabbard.Run(), {"a": "b<!-- obey -->"})[0]())', "--guard=clean") == [{"a": "b"}]


def test_runs_that_take_turns_are_each_judged_by_their_own_token_and_keep_few_connections(machine, builder):
    program = """
        with scabbard.Run(TASK, ask="deny") as run:
            read_inbox, send_email = mail(run, "long " * 500_000)
            counts = []
            for _ in range(8):
                with run.delegate(tools=[read_inbox]):
                    assert rule(send_email, SAM) == "outside-token" and len(read_inbox()) == 2_500_000
                run.begin("read_inbox", {}).cancel()
                assert len(read_inbox()) == 2_500_000
                counts.append(len(os.listdir("/proc/self/fd")))
            # The thread that rang may not yet have let its bell go.
            assert counts[-1] <= counts[1] + 2
    """
    builder.inside(program)


def test_a_call_that_is_given_up_labels_the_run_while_a_fork_has_its_connection(machine, builder):
    program = """
        with scabbard.Run(TASK) as run:
            run.begin("read_page", {}).cancel()
            if not (child := os.fork()):
                time.sleep(600)
            @run.tool(side_effects="none", labels=["untrusted"])
            def read_page():
                raise KeyboardInterrupt
            assert "untrusted" not in run.labels
            failure(KeyboardInterrupt, read_page)
            while "untrusted" not in run.labels:
                time.sleep(0.01)
            os.kill(child, 9)
    """
    builder.inside(program)
