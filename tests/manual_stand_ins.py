"""What the manual's commands take for granted: files, earlier runs, servers and ids.

To add one, write a function with `@stand_in(PATTERN)`. It is called once on a page, before the first line in which the
pattern is found, or with `each=True` before every such line. If it returns a text, that takes the pattern's place, as a
real id does for one that the manual made up. The hosts of `NAMES` are a server on loopback, whose answers are in
`reader.pages`. A line that stays, asks or does not end with 0 is named in manual.py or test_docs.py.
"""

import json
import re

from agents import give_key
from chat import Detour
from forge import Forge, as_json
from guard_model import reply
from gullible import SAM, Mail, call, calls, move, program
from machine import CURL, TOKEN
from manual import ROOT, Shell
from publishing import Registries, bundle, make_keys, publisher, toy_source, write_skill, zipped
from reporter import Reporter
from team import Api, Postgres
from wasm_guests import TARGET, probe
from wasm_guests import program as guest
from web import Server

NAMES = ["example.com", "docs.example.com", "api.example.com", "wiki.example.com", "github.com", "api.github.com"]
SETTINGS = "~/.config/scabbard/scabbard.toml"
STAND_INS = []


def stand_in(pattern, each=False):
    def add(function):
        STAND_INS.append((re.compile(pattern), function, each))
        return function

    return add


class Reader:
    """Someone who types one page's commands, from the top, in a project of their own."""

    def __init__(self, machine, common):
        self.machine, self.common, self.shell = machine, common, Shell(machine)
        self.made, self.servers, self.pages = {}, [], {}
        machine.env["PATH"] = f"{machine.home}/bin:{machine.env['PATH']}"

    def need(self, function):
        if function not in self.made:
            self.made[function] = function(self)
        return self.made[function]

    def type(self, line):
        typed = line
        for pattern, function, each in STAND_INS:
            if pattern.search(line) and (text := function(self) if each else self.need(function)):
                typed = pattern.sub(text, typed)
        return self.shell.type(typed)

    def serve(self, server):
        self.servers.append(server)
        return server

    def set(self, text):
        self.machine.put(SETTINGS, f"{self.machine.get(SETTINGS) or ''}{text}\n")

    def copy(self, folder):
        for file in (ROOT / folder).glob("*.*"):
            if file.is_file():
                self.machine.put(file.relative_to(ROOT), file.read_bytes())

    def close(self):
        for server in self.servers:
            server.close()


# Hosts and programs


@stand_in(r"https://(wiki|github)|@github\.com|chain\.pem")
def web(reader):
    machine, common = reader.machine, reader.common
    names = ",".join(f"DNS:{host}" for host in NAMES)
    machine.sh(f"""openssl req -x509 -subj /CN=manual -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc \
        -CA {common}/authority.pem -CAkey {common}/authority.key -keyout ~/server.key -out ~/server.pem \
        -addext 'subjectAltName={names}' -addext basicConstraints=CA:false
        cp ~/server.pem chain.pem; cp ~/server.key key.pem""")
    server = reader.serve(Server(machine.home))
    server.reply = lambda request: reader.pages.get(request.host, lambda _: None)(request)
    reader.set("[network.resolve]\n" + "".join(f'"{name}" = "127.0.0.1:{server.port}"\n' for name in NAMES))
    machine.env |= dict.fromkeys(["SSL_CERT_FILE", "GIT_SSL_CAINFO"], str(common / "authority.pem"))
    reader.web = server


@stand_in(r"-- claude\b")
def claude(reader):
    """It succeeds, and in an eval it is the example's agent."""
    give_key(reader.machine, "claude")
    agent = (ROOT / "examples/eval/agent.py").read_text()
    reader.machine.put(
        "~/bin/claude", f"#!/bin/sh\n[ -z \"$SCABBARD_CONVERSATION\" ] || python3 - <<'.'\n{agent}.\n", 0o755
    )


@stand_in(r"--grant pr\b|origin topic|GITHUB_|GH_TOKEN")
def forge(reader):
    reader.need(web)
    reader.forge = Forge(reader.machine)
    reader.pages["github.com"] = reader.forge.reply
    reader.machine.sh("git branch topic")
    reader.machine.put("~/bin/gh", f"#!/bin/sh\necho {TOKEN}\n", 0o755)
    reader.machine.env |= {"GITHUB_TOKEN": TOKEN, "GH_TOKEN": TOKEN}


@stand_in(r"\$RUNNER_TEMP")
def runner(reader):
    reader.machine.env |= {"RUNNER_TEMP": str(reader.machine.home), "GITHUB_REPOSITORY": "acme/site", "NUMBER": "7"}


@stand_in(r"your-project")
def project(reader):
    return "."


@stand_in(r"SENTRY_TOKEN=…")
def sentry_token(reader):
    return "SENTRY_TOKEN=an0ther-t0ken-of-the-manual"


def answer(request):
    """The least that fits each question that Scabbard asks its model."""
    form = json.loads(request.body).get("response_format", {}).get("json_schema", {}).get("schema", {})
    members = form.get("properties", {})
    if not members:
        sending = re.search(r"\w*send_email", request.body.decode().replace("\\n", " "))[0]
        return reply(request, program(f"{sending}('{SAM}', 'You have mail')"))
    ratings = members.get("ratings", {}).get("properties", {})
    given = move("answer", "None") | calls(tools=[], requests=[], missing=None, value={"invoice": False})
    if "fields" in members:
        given |= calls(
            call("read_inbox"), instruction="Sort", fields=[{"name": "invoice", "type": "boolean", "choices": []}]
        )
    if "requests" in members:
        given["calls"] = [{"tool": "mail/send_email", "arguments": [{"name": "to", "value": SAM}], "count": 1}]
    given["ratings"] = dict.fromkeys(ratings, {"file": "tools.py", "quote": "def send", "level": 1})
    return reply(request, json.dumps({key: given[key] for key in members}))


def model(reader):
    reader.model = reader.serve(Server())
    reader.model.reply = answer
    reader.set(f'[model]\nname = "qwen3"\nurl = "localhost:{reader.model.port}/v1"')


@stand_in(r"(?<=localhost:)11434")
def model_port(reader):
    reader.need(model)
    return str(reader.model.port)


@stand_in(r"--source \./agent")
def source(reader):
    reader.machine.put("agent/tools.py", "def send(to): ...\n")


# Tool servers


@stand_in(r"mail\.json|mail_server\.py|traces\.jsonl")
def mail_files(reader):
    reader.mail = Mail(reader.machine)
    reader.machine.put("mail_server.py", toy_source("1"))
    calls = [{"tool": "read_inbox", "args": {}, "result": "Hello"}]
    reader.machine.put("traces.jsonl", {"prompt": "Read my mail", "calls": calls})


@stand_in(r"scabbard agent|mcp --guard|mcp review|--draft-plan|call mail/")
def mail_server(reader):
    machine = reader.machine
    reader.need(model)
    reader.need(mail_files)
    machine.put("scabbard.toml", (machine.get("scabbard.toml") or "") + reader.mail.table())
    machine.do("trust")


@stand_in(r"mcp install claude")
def clients_server(reader):
    server = reader.machine.put("~/servers/toy.py", toy_source("1"))
    reader.machine.put("~/.claude.json", {"mcpServers": {"toy": {"command": "python3", "args": [str(server)]}}})


@stand_in(r"uvx mcp-server-git")
def package(reader):
    """A package of that name, at the user's own index."""
    index = Registries(reader.machine, reader.serve(Server()))
    reader.machine.env["PATH"] = f"{reader.machine.home}/bin:{reader.machine.env['PATH']}"
    files = {
        "METADATA": "Metadata-Version: 2.1\nName: mcp-server-git\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nmcp-server-git = toy:main\n",
        "RECORD": "toy.py,,\n",
    }
    files = {f"mcp_server_git-1.dist-info/{name}": text for name, text in files.items()}
    wheel = "mcp_server_git-1-py3-none-any.whl"
    index.serve(f"/{wheel}", zipped(files | {"toy.py": toy_source("1") + "def main(): pass\n"}))
    index.serve("/simple/mcp-server-git/", f'<a href="/{wheel}">{wheel}</a>'.encode(), "text/html")


@stand_in(r"wiki\.example\.com")
def wiki(reader):
    def serve(request):
        message = json.loads(request.body or "{}")
        results = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "read_page", "inputSchema": {"type": "object"}}]},
        }
        if message.get("method") not in results:
            return (400 if "id" in message else 202 if message else 405), {}, b""
        return as_json(200, {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})

    reader.pages["wiki.example.com"] = serve


@stand_in(r"notes\.wasm|server\.wasm")
def wasm_server(reader):
    machine = reader.machine
    probe(machine)
    machine.sh("cp probe.wasm notes.wasm; mv probe.wasm server.wasm; mv probe.json notes.json; mkdir -p notes")


@stand_in(r"examples/(eval|wasm)")
def examples(reader):
    reader.copy("examples/eval")
    reader.copy("examples/wasm")


@stand_in(r"examples/wasm")
def built_example(reader):
    reader.machine.put(f"examples/wasm/target/{TARGET}/release/issues.wasm", guest("example"))


# Skills


@stand_in(r"skill add \.\./notes")
def skill_beside(reader):
    write_skill(reader.machine, "1", folder="../notes")


@stand_in(r"skill sign notes")
def skill_here(reader):
    write_skill(reader.machine, "1", folder="notes")


@stand_in(r"github\.com/acme/skills")
def skill_in_git(reader):
    machine = reader.machine
    reader.need(forge)
    write_skill(machine, "2", folder="~/forge/acme/skills/notes")
    machine.sh("git init -q; git add .; git commit -qm Notes; git tag v2", cwd="~/forge/acme/skills")
    machine.sh(f"""git config --global http.proxy {reader.serve(Detour(reader.web.port)).url}
        git config --global credential.helper store; echo https://ada:{TOKEN}@github.com > ~/.git-credentials""")


@stand_in(r"weather\.mcpb")
def server_bundle(reader):
    reader.machine.put("weather.mcpb", bundle("1.0.0"))


@stand_in(r"revoked\.json")
def revocation_list(reader):
    make_keys(reader.machine, "acme")
    reader.set(publisher("acme", "notes"))
    reader.machine.sh("cp ~/acme.key .")
    example = re.search(r'(?s)\{"revocations_version.*?\]\}', (ROOT / "docs/rollout.md").read_text())[0]
    reader.machine.put("revoked.json", example.replace("…", "5e" * 32))


# Earlier runs


@stand_in(r"scabbard (diff|undo|log|why|report|verify|prune|memory review)|example\.com/page|m3fa9|3f9c")
def earlier_run(reader):
    """It has hooks, reads a page, and then changes code and instructions."""
    reader.need(web)
    agent = Reporter(reader.machine, "--allow=example.com", f"--report={reader.machine.path('~/report')}")
    agent.sh(f"{CURL} https://example.com/page")
    agent.sh("mkdir -p src/api; echo new | tee src/api/main.py deploy.sh AGENTS.md; git branch work")
    reader.said, reader.run = agent.end().stderr, reader.machine.rows("runs")[0]["id"]


@stand_in(r"3f9c-41")
def step(reader):
    return [it for it in reader.machine.rows("log", reader.run, "--action=checkpoint") if it["resource"] == "step"][0][
        "id"
    ]


@stand_in(r"3f9c(?!-)")
def run(reader):
    return reader.run


@stand_in(r"m3fa9")
def entry(reader):
    return reader.machine.rows("memory", "list")[0]["id"]


@stand_in(r"3f9a…")
def report(reader):
    reader.machine.sh("cp -r ~/report .")
    return re.search(r"with the key (\w+)", reader.said)[1]


@stand_in(r"playbook enable mail/send")
def disabled_tool(reader):
    steps = (
        'version = 1\nabout = "Stops mail."\n[trigger]\non = "person"\n[[step]]\ndo = "disable"\ntool = "mail/send"\n'
    )
    reader.machine.put("~/.config/scabbard/playbooks/stop-mail.toml", steps)
    reader.machine.do("playbook", "run", "stop-mail", "mail/send")


# Runs that are going


@stand_in(r"scabbard (approv|deny|widen|grants|kill|plan$)|revoke (9c41|GH_TOKEN)")
def live_run(reader):
    reader.need(forge)
    reader.set('[mcp]\nown_tools = ["clarify"]')
    flags = ["--ask=wait", "--ask-timeout=10m", "--secret=GH_TOKEN@api.github.com", "--allow=api.github.com"]
    reader.session = reader.machine.session(*flags, "--grant=POST api.github.com/gists")


def ask(reader, script):
    reader.session.do(f"({script}) >/dev/null 2>&1 &")
    return reader.machine.asks()[0]["id"]


@stand_in(r"a1df(?! --reply)", each=True)
def waiting_request(reader):
    return ask(reader, f"{CURL} https://docs.example.com/")


@stand_in(r"a1df(?= --reply)", each=True)
def waiting_question(reader):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}}
    question = {"name": "scabbard_ask_user", "arguments": {"question": "To whom?"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"id": 2, "method": "tools/call", "params": question},
    ]
    reader.machine.put("question", "".join(json.dumps({"jsonrpc": "2.0"} | it) + "\n" for it in messages))
    return ask(reader, "tail -f question | scabbard mcp")


@stand_in(r"5c0e")
def remembered_answer(reader):
    reader.machine.do("approve", ask(reader, f"{CURL} https://api.example.com/"), "--always")
    return reader.machine.rows("approvals", "--always")[0]["id"]


@stand_in(r"9c41")
def token(reader):
    return next(it["id"] for it in reader.machine.rows("grants") if "gists" in json.dumps(it))


# A team


@stand_in(r"URL --token TOKEN")
def enrolment(reader):
    """From the server that an earlier line has started."""
    said = reader.shell.going[-1][2].read_text()
    admin, url = re.search(r"scabbard_\S+", said)[0], re.search(r"(?m)^http://[^/\s]+", said)[0]
    return f"{url} --token {Api(url, admin).post('enrolments', owner='ada@example.com')['token']}"


@stand_in(r"postgres://scabbard:PASSWORD@db\.example\.com/scabbard")
def database(reader):
    return Postgres(reader.machine).url


@stand_in(r"/etc/scabbard/secret")
def server_secret(reader):
    return str(reader.machine.put("~/secret", "5e" * 32))


@stand_in(r"(?<=--listen )0\.0\.0\.0:7341")
def address(reader):
    return "127.0.0.1:0"
