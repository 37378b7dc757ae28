"""A real terminal, with an interactive shell in it."""

import time

from machine import PROGRAMS, wait_for


class Terminal:
    def __init__(self, machine):
        self.machine = machine
        machine.put(
            "~/tmux.conf", "set -g status off\nset -g default-shell /bin/sh\nset -g default-terminal xterm-256color\n"
        )
        shell = "env PS1='ready> ' bash --norc --noprofile"
        self.tmux("new-session", "-d", "-x", "110", "-y", "40", shell)
        self.expect("ready>")

    def tmux(self, *arguments):
        where = ["-S", self.machine.path("~/tmux.sock"), "-f", self.machine.path("~/tmux.conf")]
        process = self.machine.popen([PROGRAMS / "tmux", *where, *arguments])
        return process.communicate()[0]

    def type(self, line):
        self.tmux("send-keys", "-l", line)
        self.press("Enter")

    def submit(self, line):
        """Types into a full-screen program, which takes keys that come at once for a paste."""
        self.tmux("send-keys", "-l", line)
        self.expect(line)
        time.sleep(0.3)
        self.press("Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def choose(self, option):
        """Picks a line of a menu."""

        def is_marked():
            marked = any("❯" in line and option in line for line in self.screen().splitlines())
            if not marked:
                self.press("Down")
            time.sleep(0.5)
            return marked

        wait_for(is_marked)
        self.press("Enter")

    def answer(self, number):
        """Answers Scabbard's prompt, which takes no key until the keyboard has been still."""
        self.expect("Choose with")
        self.press(number)
        self.expect(f"❯ {number}")
        self.press("Enter")

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", "-J", *options)

    def expect(self, text, seconds=30):
        try:
            wait_for(lambda: text in self.screen(), seconds)
        except AssertionError:
            raise AssertionError(f"{text!r} is not on the screen:\n{self.screen()}") from None

    def close(self):
        self.tmux("kill-server")
