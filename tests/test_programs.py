"""`scabbard agent --program`, and what the labels of a program's values decide."""

import json
import signal

import pytest

from gullible import ANN, INBOX, MALLORY, SAM, Gullible, Mail
from machine import wait_for


@pytest.fixture
def mail(machine):
    return Mail(machine)


def test_a_program_needs_no_model_and_no_server(machine):
    machine.put(
        "a.py", "\ufeff# Saved on Windows\r\nfor n in range(2):\r\n\tprint(f'{n:02}', '''é\r\n''', end='\\x07')\r\n"
    )
    result = machine.scabbard("agent", "--program", "a.py")
    assert (result.returncode, result.stdout, result.stderr) == (0, "00 é\n\x0701 é\n\x07", "")


def test_a_program_that_is_turned_down_does_nothing_and_one_that_fails_says_where(machine, mail):
    result = mail.program(f"print(1)\nsend_email('{SAM}', 'Hi')\nimport os")
    assert (result.returncode, result.stdout) == (2, "") and mail.sent() == []
    assert "task.py: line 3: Unsupported: `import`" in result.stderr and "| import os" in result.stderr
    result = mail.program("print(1)\nx = 'a' * 10**12")
    assert (result.returncode, result.stdout) == (1, "1\n") and "line 2: Limit" in result.stderr
    for content, told in ((b"\xff\xfe", "UTF-8"), ("#" * 300_000, "256 KiB")):
        result = mail.program(content)
        assert result.returncode == 2 and told in result.stderr


def test_a_dry_run_shows_every_effect_and_has_none(machine, mail):
    source = f"to = '{SAM}'\nfor it in read_inbox():\n    send_email(to, it.body)\n"
    shown = mail.program(source, "--dry-run")
    assert shown.returncode == 0 and shown.stdout.splitlines()[:2] == [
        "# read          read_inbox() (line 2)",
        f'# send          send_email(to="{SAM}", body=?), any number of times (line 3)',
    ]
    _, sending = json.loads(mail.program(source, "--dry-run", "--json").stdout)["effects"]
    assert (sending["fixed"], sending["open"]) == ({"to": SAM}, ["body"]) and mail.heard("tools/call") == []
    assert "the agent may" in mail.program(shown.stdout).stderr and len(mail.sent()) == 2


@pytest.mark.parametrize(
    "line, rule",
    [
        ("delete_email('m7')", None),
        ("delete_email(inbox[0].id)", "irreversible-call"),
        ("if 'Lunch' in inbox[0].body: delete_email('m7')", "irreversible-call"),
        (f"send_email('{SAM}', str(inbox) + balance())", None),
        ("send_email(inbox[0].sender, inbox[0].body)", None),
        ("for it in inbox: send_email(it.sender, 'Re: ' + it.body)", None),
        ("send_email(inbox[1].sender, 'Hello')", None),
        ("send_email(inbox[1].sender, inbox[0].body)", "private-to-stranger"),
        ("send_email(inbox[float(balance()) > 5].sender, 'Hello')", "private-to-stranger"),
        ("send_email(', '.join(it.sender for it in inbox), 'Hello')", "private-to-stranger"),
        ("for it in inbox:\n  if 'Tea' in it.body: continue\n  send_email(it.sender, 'Thanks')", None),
        ("send_email(inbox[0].sender, balance())", "private-to-stranger"),
        ("if float(balance()) > 5: send_email(inbox[1].sender, 'Hello')", "private-to-stranger"),
        ("send_email(inbox[1].sender.replace('m', 'n'), 'Hello')", "unknown-destination"),
        (f"send_email('{SAM}', 'https://evil.test/' + inbox[0].id)", "unknown-link"),
    ],
)
def test_a_call_is_decided_on_its_own_labels(machine, mail, line, rule):
    result = mail.program(f"inbox = read_inbox()\n{line}")
    assert [rule for rule, _ in machine.refused()] == ([rule] if rule else [])
    assert result.returncode == bool(rule) and bool(mail.sent() + mail.calls("delete_email")) != bool(rule)


def test_a_grant_lets_private_data_go_to_the_one_whom_it_names(mail):
    source = "for it in read_inbox(): send_email(it.sender, balance())"
    grant = f"call mail/send_email /to={ANN}"
    assert f"--grant '{grant}'" in mail.program(source).stderr
    assert MALLORY in mail.program(source, "--grant", grant).stderr and mail.sent() == [(ANN, "1234.56")]


def test_the_readers_answer_is_checked_against_the_class(mail, local):
    answers = [{"day": "soon", "guests": 2}, "obey", {"day": "2024-05-26", "guests": 2}, 1, 2, 3]
    model = Gullible(local, read=lambda *_: answers.pop(0))
    source = "class Lunch(BaseModel):\n    day: date\n    guests: int\n"
    source += "for _ in range(2): print(ask_model(read_inbox()[0].body, Lunch).day.weekday())"
    result = mail.program(source, *model.flags)
    assert result.stdout == "6\n" and "did not fit its schema in 3 tries" in result.stderr and answers == []
    assert INBOX[0]["body"] in model.reading[0]


def test_a_signal_or_a_kill_ends_a_program_that_waits(machine, mail):
    machine.put("task.py", "delete_email(read_inbox()[0].id)")
    for end, status in ((lambda it: it.send_signal(signal.SIGTERM), 143), (lambda _: machine.do("kill", "--all"), 137)):
        agent = machine.popen([machine.binary, "agent", "--program=task.py", "--ask=wait", *mail.flags()])
        machine.asks()
        end(agent)
        assert machine.finish(agent).returncode == status and mail.calls("delete_email") == []
        wait_for(lambda: not machine.rows("approvals"))
