"""A machine whose names are the same everywhere, so that a store which it wrote can be opened anywhere."""

import os
import re
import signal
import tarfile
from pathlib import Path

from machine import CURL, IS_ROOT, PROGRAMS, SYSTEM_PATH, USER, Machine
from team import Api

STORES = Path(__file__).parent / "stores"
HOME, SHARED = "/home/ada", "/home/shared"
SETTINGS = "~/.config/scabbard/scabbard.toml"
# The machine's membership names this address.
SERVER = "127.0.0.1:7342"
SECOND = "~/code/second"
HOSTS = ["api.test", "docs.test", "git.test", "api.anthropic.com"]
# A request to the model, in one and the same conversation.
CONVERSE = f"""{CURL} -H "x-api-key: $ANTHROPIC_API_KEY" --json '{{"session_id": "the-conversation-of-the-store"}}' \
    https://api.anthropic.com/v1/messages"""


class Laptop(Machine):
    """Each command runs as ada on the host `laptop`, in mount and UTS namespaces in which her home is /home/ada."""

    def __init__(self, common):
        self.common = common
        super().__init__(common / "bin/scabbard")
        self.env |= {"USER": "ada", "PATH": f"{SHARED}/bin:{SYSTEM_PATH}"}

    def inside(self, word):
        return str(word).replace(str(self.home), HOME).replace(str(self.common), SHARED)

    def popen(self, command, env=None, cwd=None, **options):
        names = ["--unshare-user", "--uid", 1000, "--gid", 1000, "--unshare-uts", "--hostname", "laptop"]
        mounts = ["--dev-bind", "/", "/", "--tmpfs", "/home", "--bind", self.home, HOME, "--bind", self.common, SHARED]
        start = [PROGRAMS / "bwrap", *names, *mounts, "--chdir", self.inside(self.path(cwd or "."))]
        env = {name: self.inside(value) for name, value in (self.env | (env or {})).items()}
        return super().popen([*start, *map(self.inside, command)], env, **options)

    def reach(self, web):
        """Has the settings lead to this server. Its port is another each time."""
        places = "".join(f'"{host}" = "127.0.0.1:{web.port}"\n' for host in HOSTS)
        first = f"[network.resolve]\n{places}[publishers.acme]\nkey = '~/acme.pub'\nnames = ['notes']\n"
        self.put(SETTINGS, re.sub(r"(?<=127\.0\.0\.1:)\d+", str(web.port), self.get(SETTINGS) or first))
        self.env["SSL_CERT_FILE"] = str(self.common / "authority.pem")

    def serve(self):
        """Starts the server on the state folder's database, and returns it with a new admin's client."""
        process = self.popen([self.binary, "serve", "--listen", SERVER])
        while not (line := process.stdout.readline()).startswith("http"):
            assert line, process.stderr.read()
        return process, Api(f"http://{SERVER}", self.scabbard("serve", "token").stdout.strip())

    def stop(self, process, by=signal.SIGTERM):
        os.killpg(process.pid, by)
        self.finish(process)

    def pack(self, file):
        def neutral(entry):
            return entry.replace(uid=1000, gid=1000, uname="ada", gname="ada", mtime=int(entry.mtime), deep=False)

        with tarfile.open(file, "w:xz") as archive:
            archive.add(self.home, ".", filter=neutral)

    def unpack(self, file):
        self.sh("cd; rm -r code .gitconfig")
        with tarfile.open(file) as archive:
            archive.extractall(self.home, filter="fully_trusted", numeric_owner=True)
        for path in [self.home, *self.home.rglob("*")] * IS_ROOT:
            os.lchown(path, USER, USER)
