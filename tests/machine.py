"""An ordinary user's machine in a scratch folder: a home, a git project in it, and Scabbard."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

TOOLS = Path(os.environ["SCABBARD_TEST_TOOLS"])
PROGRAMS = TOOLS / "programs/bin"
# The last folder holds what the system lacks, if anything.
SYSTEM_PATH = ":".join(["/usr/bin", "/bin", *map(str, TOOLS.glob("system/bin"))])
# Root would pass every permission check, so under root the tests act as nobody.
IS_ROOT = os.geteuid() == 0
USER = 65534 if IS_ROOT else os.geteuid()
AS_USER = {"user": USER, "group": USER, "extra_groups": []} if IS_ROOT else {}

TOKEN = "ghp_R3alT0kenThatMustStayOutside9876543210"
# Prints only the status of a request.
CURL = "curl -s -m 30 -o /dev/null -w '%{http_code}\\n'"


def wait_for(probe, seconds=30):
    """Returns the first true result of `probe`."""
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        if result := probe():
            return result
        time.sleep(0.01)
    raise AssertionError(f"nothing after {seconds} s")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def scratch_folder():
    # Some agents behave differently when their home is under /tmp.
    folder = Path(tempfile.mkdtemp(prefix="scabbard-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    return folder


def install_binary(folder):
    """Copies the binary to where any user can run it."""
    (folder / "bin").mkdir()
    return Path(shutil.copy(os.environ["SCABBARD"], folder / "bin/scabbard"))


class Session:
    """A run that is going, with a shell in it that takes one script after another."""

    def __init__(self, machine, process):
        self.machine, self.process = machine, process
        self.do("true")

    def begin(self, script):
        print(f"{{ {script}\n}} </dev/null; echo; echo ---", file=self.process.stdin, flush=True)

    def words(self):
        """The output of the script that was begun."""
        lines = []
        while (line := self.process.stdout.readline()) != "---\n":
            assert line, self.process.stderr.read()
            lines.append(line)
        return "".join(lines).split()

    def do(self, script):
        self.begin(script)
        return self.words()

    def end(self):
        return self.machine.finish(self.process)


class Machine:
    def __init__(self, binary):
        self.binary = binary
        self.root = scratch_folder()
        self.home = self.root / "home"
        self.project = self.home / "code/the project"
        self.state = self.home / ".local/state/scabbard"
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{binary.parent}:{SYSTEM_PATH}",
            "LANG": "C.UTF-8",
            "TERM": "xterm",
        }
        self.flags = []
        self.launcher = []
        self.started = []
        self.put("~/.gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n[init]\ndefaultBranch = main\n")
        self.put("README.md", "hello\n")
        self.sh("git init -q && git add . && git commit -qm start")

    def path(self, name):
        name = str(name)
        return self.home / name[2:] if name.startswith("~/") else Path(os.path.normpath(self.project / name))

    def put(self, name, content, mode=0o644):
        """Writes a file as the user. A dict is written as JSON."""
        path = self.path(name)
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir()
                os.chown(folder, USER, -1 if not IS_ROOT else USER)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        os.chown(path, USER, -1 if not IS_ROOT else USER)
        return path

    def get(self, name):
        """A file's text, or None if there is no such file."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self.path(name).read_bytes().decode()
        return None

    def use_programs(self):
        """Puts node, uv, the agents and the other installed programs on the user's PATH."""
        self.env["PATH"] = f"{self.binary.parent}:{PROGRAMS}:{SYSTEM_PATH}"

    def restrict(self, as_root=False):
        """Switches user namespaces off for all that is started from now on. A container's user is often root."""
        then = "" if as_root else f"unshare --map-user={USER} --map-group={USER}"
        limit = f"echo {int(not as_root)} > /proc/sys/user/max_user_namespaces"
        self.launcher = ["unshare", "-Ur", "sh", "-c", f'{limit}; exec {then} "$@"', "sh"]

    def popen(self, command, env=None, cwd=None, **options):
        defaults = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | {"text": True} | AS_USER
        where = self.path(cwd) if cwd else self.project
        process = subprocess.Popen(
            [str(word) for word in [*self.launcher, *command]],
            cwd=where,
            env=self.env | (env or {}),
            start_new_session=True,
            **defaults | options,
        )
        self.started.append(process)
        return process

    def finish(self, process, stdin="", seconds=240):
        out, err = process.communicate(stdin if process.stdin else None, seconds)
        if "PYTEST_CURRENT_TEST" in os.environ:
            print(f"$ {process.args[-1][:300]}\n{(out or '')[-3000:]}{(err or '')[-3000:]}-> {process.returncode}")
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def sh(self, script, **options):
        """Runs a script outside any sandbox, and returns its output."""
        result = self.finish(self.popen(["sh", "-ec", script], **options))
        assert result.returncode == 0, result.stderr
        return result.stdout

    def scabbard(self, *arguments, typed="", **options):
        return self.finish(self.popen([self.binary, *arguments], **options), typed)

    def start(self, script, *flags, **options):
        """Starts a script in a sandbox."""
        return self.popen([self.binary, "run", *self.flags, *flags, "--", "sh", "-c", script], **options)

    def run(self, script, *flags, typed="", **options):
        return self.finish(self.start(script, *flags, **options), typed)

    def ok(self, script, *flags, **options):
        """Runs a script in a sandbox that must succeed with nothing blocked, and returns its output."""
        result = self.run(f"set -e\n{script}", *flags, **options)
        assert result.returncode == 0 and "blocked" not in result.stderr, result.stderr
        return result.stdout

    def session(self, *flags, **options):
        return Session(self, self.start("exec sh", *flags, **options))

    def asks(self, count=1):
        """Waits for this many asks, and returns them."""
        return wait_for(lambda: (rows := self.rows("approvals")) and len(rows) >= count and rows)

    def do(self, *arguments, **options):
        """Runs a command of Scabbard's that must succeed, and returns all that it prints."""
        result = self.scabbard(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    def rows(self, *arguments):
        result = self.scabbard(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def refused(self):
        """The rule and resource of each refusal in the latest run."""
        return [(event["rule"], event["resource"]) for event in self.rows("log", "--decision", "refused")]

    def stored(self):
        """Every byte in the state folder."""
        files = [Path(folder, name) for folder, _, names in os.walk(self.state) for name in names]
        return b"".join(file.read_bytes() for file in files if file.is_file())

    def close(self):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                if process.stderr and process.args[1:2] in (["run"], ["mcp"]) and not process.stderr.closed:
                    print(process.stderr.read()[-3000:])
        subprocess.run(["chmod", "-R", "u+rwX", self.root], capture_output=True)
        shutil.rmtree(self.root, ignore_errors=True)
