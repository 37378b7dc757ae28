"""A command in a sandbox behaves in a terminal as it does outside.

The scripts print `$((…))` so that what is expected cannot be the echo of what was typed.
"""

import time

from machine import wait_for


def test_size_colour_and_settings(machine, terminal):
    machine.put(
        "s", "test -t 0 && tty; tput setaf 1; echo red; tput sgr0; trap 'stty size' WINCH; stty size; read x; read x"
    )
    terminal.type("stty -g > before; scabbard run -- sh s; stty -g > after")
    terminal.expect("40 110")
    assert "/dev/pts/0" in terminal.screen() and "\x1b[31mred" in terminal.screen("-e")
    terminal.tmux("resize-window", "-x", "90", "-y", "30")
    terminal.expect("30 90")
    terminal.type("")
    terminal.type("")
    assert wait_for(lambda: machine.get("after")) == machine.get("before")


def test_ctrl_c_interrupts_the_command(terminal):
    terminal.type("scabbard run -- sh -c 'echo $((1+1))up; exec sleep 600'; echo status $?")
    terminal.expect("2up")
    terminal.press("C-c")
    terminal.expect("status 130")


def test_ctrl_z_suspends_everything_and_fg_resumes(machine, terminal):
    machine.put("s", "setsid sh -c 'while :; do echo >> beat; sleep .02; done' & echo up; read x; echo got $x")
    terminal.type("scabbard run -- sh s")
    wait_for(lambda: machine.get("beat"))
    terminal.press("C-z")
    terminal.expect("Stopped")
    beats = machine.get("beat")
    terminal.type("echo $((6*7))")
    terminal.expect("42")
    time.sleep(0.2)
    assert machine.get("beat") == beats
    terminal.type("fg")
    wait_for(lambda: machine.get("beat") != beats)
    terminal.type("more")
    terminal.expect("got more")


def test_a_command_cannot_suspend_its_supervisor(terminal):
    terminal.type("scabbard run -- sh -c 'kill -TSTP $$; kill -STOP $$; echo $((1+1))on'")
    terminal.expect("2on")
    assert "Stopped" not in terminal.screen()


def test_a_shell_inside_has_job_control(terminal):
    terminal.type("scabbard run --env 'PS1=inner> ' -- bash --norc")
    terminal.expect("\ninner>")
    terminal.type("sh -c 'echo $((1+1))up; exec sleep 600'")
    terminal.expect("2up")
    terminal.press("C-z")
    terminal.expect("Stopped")
    terminal.type("ls -d /run/scab*")
    terminal.expect("/run/scabbard")


def test_in_a_pipeline_the_keyboard_is_left_to_whoever_reads_it(terminal):
    reader = "sh -c 'read a; echo $a; read b < /dev/tty; echo outer $b; touch done'"
    terminal.type(f"scabbard run -- sh -c 'echo $((1+1))up; until test -e done; do sleep .05; done' | {reader}")
    terminal.expect("2up")
    terminal.type("one")
    terminal.expect("outer one")
    terminal.type("scabbard run -- sh -c 'echo $((1+2))up; read x; echo inner $x' | tr a-z A-Z; echo $((2+2))end")
    terminal.type("two")
    terminal.expect("INNER TWO")
    terminal.expect("4end")
    terminal.type("yes | scabbard run -- cat | head -1; echo $((2+3))end")
    terminal.expect("y\n5end")


def test_a_background_job_runs_and_leaves_the_keyboard_alone(machine, terminal):
    terminal.type("scabbard run -- sh -c 'touch up; read x; echo got $x' &")
    wait_for(machine.path("up").exists)
    terminal.type("echo $((6*7))")
    terminal.expect("42")
    terminal.type("fg")
    time.sleep(0.5)
    terminal.type("more")
    terminal.expect("got more")


def test_the_sandbox_cannot_type_into_the_terminal(machine, terminal):
    machine.put("push.py", "import fcntl, termios\nfcntl.ioctl(0, termios.TIOCSTI, b'x')")
    terminal.type("scabbard run -- python3 push.py")
    terminal.expect("PermissionError")
