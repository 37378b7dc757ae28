"""An MCP client that speaks either era, and the set-up of toy servers for it."""

import json
import queue
import threading
from pathlib import Path

NEW = "2026-07-28"
META = "io.modelcontextprotocol/"
HARMLESS = {"side_effects": "none", "other_parameters": "content", "output": {"labels": []}}
ACTING = ["echo", "mirror", "shell", "crash", "hang", "announce", "raw", "question", "freeze"]


def tool(name, reply="done", **more):
    return {"name": name, "description": f"Does {name}", "inputSchema": {"type": "object"}, "reply": reply} | more


class Toy:
    """A toy server in the project. `declared` maps a tool to its manifest entry; the tools that act are harmless."""

    def __init__(self, machine, name="toy", tools=None, declared=None, manifest=None, **spec):
        self.machine, self.name = machine, name
        self.spec = {"tools": tools or [tool(name) for name in ACTING], "log": str(machine.path(f"out/{name}"))} | spec
        machine.put("toy/toy.py", (Path(__file__).parent / "servers/toy.py").read_text())
        machine.put("out/.keep", "")
        entries = [
            {"name": name} | entry for name, entry in (dict.fromkeys(ACTING, HARMLESS) | (declared or {})).items()
        ]
        machine.put(f"{name}.json", {"server": {"name": name}, "tools": entries} | (manifest or {}))
        self.save()
        self.command = ["python3", "toy/toy.py", f"specs/{name}.json"]

    def save(self):
        self.machine.put(f"specs/{self.name}.json", self.spec)

    def flags(self, *more):
        return ["--manifest", f"{self.name}.json", "--write", "out", *more, "--", *self.command]

    def table(self, more=""):
        lines = f'command = {json.dumps(self.command)}\nmanifest = "{self.name}.json"\n'
        return f"[servers.{self.name}]\n{lines}" + ("" if "write =" in more else 'write = ["out"]\n') + f"{more}\n"

    def connect(self, *flags, **options):
        return connect(self.machine, *self.flags(*flags), **options)

    def heard(self, method=None):
        messages = [json.loads(line) for line in (self.machine.get(f"out/{self.name}") or "").splitlines()]
        return [message for message in messages if method in (None, message.get("method"))]

    def calls(self, name):
        return [m["params"]["arguments"] for m in self.heard("tools/call") if m["params"]["name"] == name]


def connect(machine, *flags, env=None, cwd=None, **options):
    return Client(machine.popen([machine.binary, "mcp", *machine.flags, *flags], env=env, cwd=cwd), **options)


def configured(machine, *tables, flags=(), **options):
    machine.put("tools.toml", "".join(tables))
    return connect(machine, "--config", "tools.toml", *flags, **options)


class Client:
    """`answers` maps a method of a server's request to the result that the client gives."""

    def __init__(self, process, new=False, answers=None, greet=True):
        self.process, self.new, self.answers = process, new, answers or {}
        self.capabilities = {method.partition("/")[0]: {} for method in self.answers}
        self.count, self.others, self.lines = 0, [], queue.Queue()
        threading.Thread(target=self.read, daemon=True).start()
        if greet and new:
            self.hello = self.result("server/discover")
        elif greet:
            info = {"name": "test", "version": "1"}
            self.hello = self.result(
                "initialize", protocolVersion="2025-11-25", capabilities=self.capabilities, clientInfo=info
            )
            self.send(method="notifications/initialized")

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0"} | message))

    def begin(self, method, params=None, number=None):
        self.count += 1
        params = dict(params or {})
        if self.new:
            own = {META + "protocolVersion": NEW, META + "clientCapabilities": self.capabilities}
            params["_meta"] = params.get("_meta", {}) | own
        self.send(id=self.count if number is None else number, method=method, params=params)
        return self.count if number is None else number

    def next(self, wanted):
        """The next message that `wanted` holds for. The others are kept, and requests are answered."""
        while not (found := [message for message in self.others if wanted(message)]):
            line = self.lines.get(timeout=60)
            assert line, self.process.stderr.read()
            self.last_line, message = line, json.loads(line)
            if message.get("method") in self.answers:
                self.send(id=message["id"], result=self.answers[message["method"]])
            self.others.append(message)
        self.others.remove(found[0])
        return found[0]

    def reply(self, number):
        return self.next(lambda message: "method" not in message and message["id"] == number)

    def notified(self, method):
        return self.next(lambda message: message.get("method") == f"notifications/{method}")

    def request(self, method, /, **params):
        """Goes through the rounds in which a server of the new era asks for input."""
        reply = self.reply(self.begin(method, params))
        while (result := reply.get("result", {})).get("resultType") == "input_required":
            given = {key: self.answers[ask["method"]] for key, ask in result.get("inputRequests", {}).items()}
            state = {key: result[key] for key in result.keys() & {"requestState"}}
            reply = self.reply(self.begin(method, params | state | {"inputResponses": given}))
        return reply

    def result(self, method, /, **params):
        reply = self.request(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    def names(self):
        return [tool["name"] for tool in self.result("tools/list")["tools"]]

    def call(self, name, /, **arguments):
        """The text of the result."""
        return text(self.result("tools/call", name=name, arguments=arguments))

    def refused(self, name, /, **arguments):
        """The text of the refusal, or False."""
        result = self.result("tools/call", name=name, arguments=arguments)
        return bool(result.get("isError")) and text(result).startswith("scabbard:") and text(result)

    def close(self):
        """Returns what the gateway said on its standard error."""
        self.process.stdin.close()
        self.process.wait(60)
        return self.process.stderr.read()


def text(result):
    return "".join(block.get("text", "") for block in result["content"])
