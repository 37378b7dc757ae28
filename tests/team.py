"""A console, a server with its database, and clients of their API."""

import hashlib
import http.client
import json
import os
import signal
import subprocess
import urllib.parse
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from machine import PROGRAMS, free_port, wait_for

ROLES = ["viewer", "approver", "publisher", "responder", "admin"]
OWNER = "ada@example.test"
FROZEN = """@id("frozen") @reason("releases are frozen")
forbid (principal, action == Action::"net.write", resource == Host::"api.test");"""


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)


class Api:
    def __init__(self, url, token=None, **headers):
        self.url, self.token = url, token
        self.headers = headers | ({"Authorization": f"Bearer {token}"} if token else {})

    def send(self, method, path, body=None, **headers):
        """A path that does not begin with a slash lies under /api/v1."""
        link = http.client.HTTPConnection(urllib.parse.urlsplit(self.url).netloc, timeout=60)
        body = body if body is None or isinstance(body, str | bytes) else json.dumps(body)
        link.request(method, path if path.startswith("/") else f"/api/v1/{path}", body, self.headers | headers)
        response = link.getresponse()
        answer = Answer(response.status, response.headers, response.read().decode())
        link.close()
        return answer

    def must(self, method, path, body=None):
        answer = self.send(method, path, body)
        assert answer.status == 200, answer.text
        return answer.json()

    def get(self, path, **query):
        query = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in query.items()}
        return self.must("GET", f"{path}?{urllib.parse.urlencode(query)}")

    def post(self, path, /, **body):
        return self.must("POST", path, body)

    def person(self, name, *roles, **more):
        return Api(self.url, self.post("tokens", name=name, roles=roles, **more)["token"])

    def asks(self):
        return wait_for(lambda: self.get("asks"))

    def acts(self):
        return [(it["action"], it.get("approver"), it["resource"]) for it in self.get("runs/admin/events", limit=500)]


def session(url, answer):
    """The client of the browser that got this answer to its sign-in."""
    assert answer.status == 303, answer.text
    cookie = next(line for line in answer.headers.get_all("set-cookie") if "session" in line).split(";")[0]
    return Api(url, Cookie=cookie, **{"X-Scabbard-Proof": answer.headers["location"].partition("=")[2]})


def logged(machine, name):
    """A file for a process's errors, which nobody reads while it runs."""
    return (machine.root / f"{name}.log").open("a")


class Console:
    def __init__(self, machine):
        with logged(machine, "console") as log:
            self.process = machine.popen([machine.binary, "console"], stderr=log)
        self.link = self.process.stdout.readline().strip()
        self.url, _, self.token = self.link.partition("/signin?token=")
        self.port = int(self.url.rpartition(":")[2])

    def sign_in(self):
        return session(self.url, Api(self.url).send("GET", f"/signin?token={self.token}"))


class Postgres:
    """Its database `team` belongs to the plain user `team`."""

    def __init__(self, machine, *settings):
        self.machine, self.port, self.settings = machine, free_port(), settings
        machine.sh(f"{PROGRAMS}/initdb -A trust -U postgres -E UTF8 --no-sync ~/db")
        self.start()
        self.sql("CREATE ROLE team LOGIN", user="postgres", name="postgres")
        self.sql("CREATE DATABASE team OWNER team", user="postgres", name="postgres")
        self.url = f"postgres://team@127.0.0.1:{self.port}/team"

    def start(self):
        folder = self.machine.path("~/db")
        command = [PROGRAMS / "postgres", "-D", folder, "-p", self.port, "-k", folder, *self.settings]
        ready = [PROGRAMS / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        self.process = None

        def is_ready():
            # It refuses to start until the children of one that was killed are gone.
            if not self.process or self.process.poll() is not None:
                with logged(self.machine, "postgres") as log:
                    self.process = self.machine.popen(command, stderr=log)
            return subprocess.run(ready).returncode == 0

        wait_for(is_ready)

    def kill(self):
        with open(f"/proc/{self.process.pid}/task/{self.process.pid}/children") as children:
            for pid in [self.process.pid, *map(int, children.read().split())]:
                subprocess.run(["sh", "-c", f"kill -KILL {pid}"], capture_output=True)
        self.process.wait()

    def sql(self, text, user="team", name="team", stdin=None):
        command = [PROGRAMS / "psql", "-qAt", "-h", "127.0.0.1", "-p", str(self.port), "-U", user, name, "-c", text]
        result = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
        return (result.stdout + result.stderr).strip()


class Server:
    """It keeps its files in the home of `machine`, apart from that user's state."""

    def __init__(self, machine, database=None, *flags, env=None):
        self.machine, self.port, self.flags, self.env = machine, free_port(), flags, env
        self.database = database or machine.path("~/server.db")
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [self.machine.binary, "serve", "--database", self.database, f"--listen=127.0.0.1:{self.port}"]
        with logged(self.machine, "server") as log:
            self.process = self.machine.popen([*command, *self.flags], stderr=log, env=self.env)
        line = self.process.stdout.readline().strip()
        if line.startswith("scabbard_"):
            self.admin, line = Api(self.url, line), self.process.stdout.readline()
        assert line.startswith("http"), (self.machine.root / "server.log").read_text()

    def kill(self):
        os.kill(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def add_tenant(self, name):
        result = self.machine.scabbard("serve", "tenant", name, "--database", self.database)
        return Api(self.url, result.stdout.strip())


class Member:
    """A real machine that has joined."""

    def __init__(self, machine, admin, owner=OWNER, name="laptop", url=None):
        self.machine, self.admin = machine, admin
        token = admin.post("enrolments", owner=owner)["token"]
        machine.do("team", "join", url or admin.url, "--token", token, "--name", name)
        self.id = self.status()["machine"]
        self.routes = f"machines/{self.id}"

    def status(self):
        return json.loads(self.machine.scabbard("team", "status", "--json").stdout)

    def link(self):
        with logged(self.machine, "link") as log:
            self.process = self.machine.popen([self.machine.binary, "team", "link"], stderr=log)
        wait_for(lambda: self.view()["connected"] and self.view()["version"])
        return self

    def unlink(self):
        self.process.kill()
        self.process.wait()

    def view(self):
        return next(it for it in self.admin.get("machines") if it["id"] == self.id)

    def sync(self):
        return self.machine.do("team", "link", "--once")

    def follow(self):
        """Waits until the machine has the latest pack."""
        wait_for(lambda: self.view()["pack"] == self.admin.get("policy")["pack"]["version"])

    def publish(self, **terms):
        self.admin.post("policy", **terms)
        self.follow()


class Simulated:
    """A machine that only speaks the protocol."""

    def __init__(self, admin, name="simulated"):
        self.key, token = Ed25519PrivateKey.generate(), admin.post("enrolments", owner=OWNER)["token"]
        public, signature = self.key.public_key().public_bytes_raw().hex(), self.sign(f"scabbard joining v1\n{token}")
        joined = Api(admin.url, token).post("/machine/v1/join", name=name, key=public, signature=signature)
        self.id, self.api = joined["machine"], Api(admin.url, joined["token"])

    def sign(self, text):
        return self.key.sign(text.encode()).hex()

    def batch(self, lines):
        last, digest = json.loads(lines[-1]), hashlib.sha256(lines[-1].encode()).hexdigest()
        signature = self.sign(f"scabbard head v1\n{last['run']}\n{last['seq']}\n{digest}\n")
        head = {"v": 1, "run": last["run"], "seq": last["seq"], "hash": digest, "signature": signature}
        return "\n".join([json.dumps({"head": head, "count": len(lines)}), *lines, ""]).encode()

    def send(self, lines):
        """How far the server then has the chain."""
        return self.api.must("POST", "/machine/v1/events", self.batch(lines))[0][1]


def chain(run, count, command="agent"):
    """The lines of a run that reads pages."""
    lines, prev = [], ""
    for seq in range(1, count + 1):
        event = {"v": 1, "id": f"{run}-{seq}", "run": run, "seq": seq, "prev": prev, "labels": ["private"]}
        event["time"] = "2026-01-31T09:00:00.000000Z"
        if seq in (1, count):
            event |= {"action": "run.start" if seq == 1 else "run.end", "resource": command}
        else:
            event |= {"action": "net.read", "resource": f"GET api.test/pages/{seq}", "decision": "allow", "port": 443}
            event |= {"rule": "listed-host", "reason": "the host is listed", "facts": ["listed"], "time_left": 900}
            event |= {"policy": run, "capability": prev[:16], "input_hash": prev[16:48], "intent": prev[48:]}
        lines.append(json.dumps(event, sort_keys=True, separators=(",", ":")))
        prev = hashlib.sha256(lines[-1].encode()).hexdigest()
    return lines
