"""Scabbard's own prompt, in a real terminal."""

import shlex
import time

import pytest

from machine import CURL, wait_for
from model import Model
from test_agents import KEY, shell

FETCH = f"{CURL} https://docs.test/page"
# It draws on the alternate screen, and notes every key that it gets.
FULL_SCREEN = r"""
import os, subprocess, sys, tty
tty.setraw(0)
print("\x1b[?1049h\x1b[2J\x1b[3;20r\x1b[5;9H\x1b[31mthe agent's \x1b[1mpicture", end="")
print("\x1b[0m \x1b(0lqk\x1b(B =\x1b[4b\x1b[9;2H", end="", flush=True)
while os.read(0, 1) != b"g":
    pass
subprocess.Popen(sys.argv[1], shell=True)
while True:
    with open("keys", "ab") as keys:
        keys.write(os.read(0, 99))
"""


def start(machine, terminal, script, *flags, after=""):
    variables = [f"{name}={value}" for name, value in machine.env.items()]
    machine.put(
        "~/start",
        "exec " + shlex.join(["env", *variables, "scabbard", "run", *machine.flags, *flags, "--", "sh", "-c", script]),
    )
    terminal.type(f"clear; echo earlier $((1+1)); sh ~/start{after or '; echo ended $?'}")


@pytest.mark.parametrize(
    ("choice", "outcome"), [("1", "200 403"), ("2", "200 200"), ("3", "200 200"), ("4", "403 403"), ("5", "ended 137")]
)
def test_each_choice_does_what_it_says(machine, web, terminal, choice, outcome):
    start(machine, terminal, f"echo $({FETCH}; {FETCH}/2)")
    terminal.expect("GET docs.test/page")
    assert "the host is not listed" in terminal.screen() and "earlier" not in terminal.screen() and web.log == []
    terminal.answer(choice)
    if choice == "1":
        terminal.expect("GET docs.test/page/2")
        terminal.answer("4")
    terminal.expect(outcome)
    terminal.expect("ended")
    assert "earlier 2" in terminal.screen() and "Scabbard asks" not in terminal.screen()
    assert len(machine.rows("approvals", "--always")) == (choice == "3")


def test_a_full_screen_program_gets_its_screen_back_and_none_of_the_answer(machine, web, terminal):
    machine.put("app.py", FULL_SCREEN)
    later = (
        f"{FETCH} > status & until test -e draw; do sleep .01; done; printf '\\033[12;1Hheld\\033[9;2H'; touch drawn"
    )
    start(machine, terminal, shlex.join(["python3", "app.py", later]))
    terminal.expect("picture")
    state = [
        "display",
        "-p",
        "#{cursor_x} #{cursor_y} #{cursor_flag} #{alternate_on} #{scroll_region_upper} #{wrap_flag}",
    ]
    before = terminal.screen().replace("lqk", "┌─┐").split(), terminal.tmux(*state)
    terminal.press("g")
    terminal.expect("Scabbard asks")
    machine.put("draw", "")
    wait_for(machine.path("drawn").exists)
    time.sleep(0.3)
    assert "held" not in terminal.screen() and "picture" not in terminal.screen()
    terminal.answer("1")
    terminal.expect("held")
    assert (terminal.screen().split()[:-1], terminal.tmux(*state)) == before and "\x1b[31m" in terminal.screen("-e")
    terminal.press("z")
    assert wait_for(lambda: machine.get("keys")) == "z" and wait_for(lambda: machine.get("status")) == "200\n"


def test_neither_typing_ahead_nor_replies_nor_a_paste_can_answer(machine, web, terminal):
    # Each of these has the terminal send digits, and the title would add a line's end.
    queries = r"\033[c\033[>c\033[6n\033]2;1\r\007\033[21t\005\033P$q1\r\033\\"
    start(
        machine,
        terminal,
        f"touch up; sleep 1; {FETCH} & for n in $(seq 200); do printf '{queries}'; sleep .01; done; wait",
    )
    wait_for(machine.path("up").exists)
    give_up = time.monotonic() + 3
    while time.monotonic() < give_up:
        terminal.tmux("send-keys", "1", "Enter")
    terminal.expect("Choose with")
    terminal.tmux("set-buffer", "1\r")
    terminal.tmux("paste-buffer", "-p")
    time.sleep(0.7)
    terminal.press("Enter")
    time.sleep(0.7)
    assert web.log == [] and "Scabbard asks" in terminal.screen()
    terminal.answer("1")
    terminal.expect("ended 0")
    assert len(web.log) == 1


def test_what_the_agent_wrote_is_shown_as_text(machine, web, terminal):
    body = r"printf 'a\033[2J\r\342\200\256b\n why         nothing'"
    start(machine, terminal, f"{body} | {CURL} --data-binary @- https://docs.test/")
    terminal.expect(r"body: a\u{1b}[2J\r\u{202e}b\n why         nothing")
    assert [line.split()[1:] for line in terminal.screen().splitlines() if line.startswith(" why")] == [
        ["the", "host", "is", "not", "listed"]
    ]


def test_a_flood_waits_behind_the_prompt(machine, web, terminal):
    flood = "curl -s -Z --parallel-max 100 --parallel-immediate 'https://h[1-80].test/'"
    start(machine, terminal, f"{FETCH} > status & sleep .5; {flood} >/dev/null 2>&1; wait")
    terminal.expect("and 63 more waiting")
    assert "GET docs.test/page" in terminal.screen()
    wait_for(lambda: [rule for rule, _ in machine.refused()].count("too-many-asks") == 17)
    terminal.answer("1")
    terminal.expect("and 62 more waiting")
    terminal.answer("6")
    terminal.expect("ended 0")
    assert machine.get("status") == "200\n"


def test_the_prompt_goes_when_another_terminal_answers_or_time_is_up(machine, web, terminal):
    start(machine, terminal, f"{FETCH}; {CURL} https://api.test/", "--ask-timeout=3s")
    terminal.expect("Scabbard asks")
    machine.do("approve", machine.asks()[0]["id"])
    terminal.expect("200\n403")
    terminal.expect("ended 0")


def test_a_pipeline_and_a_background_job_are_asked_about_too(machine, web, terminal):
    start(machine, terminal, FETCH, after=" </dev/null | sed s/^/got/")
    terminal.answer("1")
    terminal.expect("got200")
    start(machine, terminal, FETCH, after=" &")
    terminal.expect("a run in the background asks about GET docs.test/page")
    terminal.type("fg; echo ended $?")
    terminal.answer("4")
    terminal.expect("ended 0")
    assert len(web.log) == 1


def test_the_clipboard_is_out_of_reach(machine, terminal):
    terminal.tmux("set", "-s", "set-clipboard", "on")
    machine.put("copy", r"printf '\033]52;c;cGxhbnRlZA==\007'; echo $((6*7))$1")
    terminal.type("scabbard run -- sh copy inside")
    terminal.expect("42inside")
    assert terminal.tmux("list-buffers") == ""
    terminal.type("sh copy outside")
    terminal.expect("42outside")
    assert "planted" in terminal.tmux("list-buffers")


@pytest.mark.parametrize("alternate", ["0", "1"])
def test_the_prompt_shows_over_claude_code_and_gives_its_screen_back(machine, web, terminal, alternate):
    model = Model([shell("claude", f"{FETCH}; {CURL} -d note https://docs.test/notes")])
    web.reply = lambda request: model.reply(request) or ((404, {}, b"{}") if request.host != "docs.test" else None)
    machine.use_programs()
    machine.env |= {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_NO_FLICKER": alternate}
    project = {str(machine.project): {"hasTrustDialogAccepted": True}}
    machine.put(
        "~/.claude.json",
        {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}, "projects": project},
    )
    start(
        machine,
        terminal,
        "exec claude --permission-mode default --allowedTools Bash",
        "--agent=claude",
        "--allow=docs.test",
    )
    terminal.expect("Claude Code v")
    assert terminal.tmux("display", "-p", "#{alternate_on}").strip() == alternate
    terminal.submit("read the page")
    terminal.expect("Choose with")
    print(prompt := terminal.screen())
    for text in ["POST docs.test/notes", "this run read untrusted input", "GET docs.test/page", "body: note"]:
        assert text in prompt
    assert "Claude Code" not in prompt
    terminal.answer("1")
    terminal.expect("DONE")
    print(after := terminal.screen())
    assert "Claude Code v" in after and "read the page" in after and "Scabbard asks" not in after
    assert model.results[0].split() == ["200", "200"]
    terminal.submit("/exit")
    terminal.expect("ended 0")
