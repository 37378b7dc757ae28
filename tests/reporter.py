"""A stand-in for an agent, which gives `scabbard hook` the reports of Claude Code and does what it is allowed to."""

import json

# Each line that it reads is a command with its input, and it answers with how that went.
PROGRAM = """
import json, subprocess, sys
for command, text in map(json.loads, sys.stdin):
    done = subprocess.run(command, shell=isinstance(command, str), input=text.encode(), capture_output=True)
    print(json.dumps([done.returncode, done.stdout.decode(), done.stderr.decode()]), flush=True)
"""


class Reporter:
    def __init__(self, machine, *flags, sandboxed=True, session="a-conversation-of-the-tests", **options):
        start = [machine.binary, "run", *machine.flags, *flags, "--"] if sandboxed else []
        self.machine, self.process = machine, machine.popen([*start, "python3", "-c", PROGRAM], **options)
        self.common, self.calls = {"session_id": session, "cwd": str(machine.project)}, 0

    def begin(self, command, text=""):
        print(json.dumps([command, text]), file=self.process.stdin, flush=True)

    def outcome(self):
        """The status, the output and the errors of the command that was begun."""
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def do(self, command, text=""):
        self.begin(command, text)
        return self.outcome()

    def send(self, event, *flags, **fields):
        self.begin(
            ["scabbard", "hook", "claude", *flags], json.dumps(self.common | {"hook_event_name": event} | fields)
        )

    def answer(self):
        """The text of a refusal or a notice, which is empty if the client is to go on."""
        status, out, err = self.outcome()
        assert status == 0, err
        said = json.loads(out or "{}")
        return said.get("hookSpecificOutput", {}).get("permissionDecisionReason") or said.get("systemMessage", "")

    def tell(self, event, **fields):
        self.send(event, **fields)
        return self.answer()

    def announce(self, tool, arguments, *flags, **fields):
        self.calls += 1
        self.call = {"tool_name": tool, "tool_input": arguments, "tool_use_id": f"call-{self.calls}"} | fields
        self.send("PreToolUse", *flags, **self.call)

    def before(self, tool, arguments, **fields):
        self.announce(tool, arguments, **fields)
        return self.answer()

    def after(self, result="done"):
        return self.tell("PostToolUse", **self.call, tool_response=result)

    def use(self, tool, arguments, result="done", **fields):
        return self.before(tool, arguments, **fields) or self.after(result)

    def judge(self, line, **fields):
        """Reports a command that is then not run."""
        return self.before("Bash", {"command": line}, **fields)

    def sh(self, line, **fields):
        """Reports a command that must be allowed, and runs it."""
        assert self.judge(line, **fields) == ""
        status, out, err = self.do(line)
        assert status == 0 and self.after(out) == "", err
        return out

    def end(self):
        self.tell("SessionEnd")
        return self.machine.finish(self.process)
