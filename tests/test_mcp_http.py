"""The gateway over HTTP on either side: the official conformance suite, who may connect, and remote servers' logins."""

import base64
import concurrent.futures
import hashlib
import http.client
import json
import urllib.parse

import pytest

import conformance
from gateway import META, NEW, Toy, configured, connect
from machine import CURL, TOKEN, free_port, is_open, wait_for

LIST = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/list",
    "params": {"_meta": {META + "protocolVersion": NEW, META + "clientCapabilities": {}}},
}
HEADERS = {"content-type": "application/json", "mcp-protocol-version": NEW, "mcp-method": "tools/list"}


def listen(machine, *flags):
    process = machine.popen([machine.binary, "mcp", "--listen", "0", *flags])
    url = process.stdout.readline().strip()
    assert url, process.stderr.read()
    return url


def fetch(url, method="POST", body=None, **headers):
    place = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(place.netloc)
    connection.request(method, f"{place.path}?{place.query}".rstrip("?"), body and json.dumps(body), HEADERS | headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.mark.parametrize("revision", conformance.REVISIONS)
@pytest.mark.parametrize("server", ["stdio", "http", "other era"])
def test_the_conformance_suite_passes_through_the_gateway(machine, revision, server):
    command, manifest = conformance.put_server(machine), conformance.put_manifest(machine)
    # An old server asks one thing at a time, gives its questions no names, and is told capabilities only once.
    lost = ["basic-elicitation", "multiple-input-requests", "ignore-extra-params", "capability-check"]
    era = ["--era", "old" if revision == NEW else "new"] if server == "other era" else []
    table = f"command = {json.dumps(command)}"
    if server != "stdio":
        port = free_port()
        machine.popen([*command, "--port", port, *era], stdout=None, stderr=None)
        wait_for(lambda: is_open(port))
        table = f'url = "http://127.0.0.1:{port}/mcp"'
    machine.put("tools.toml", f'[servers.fixture]\n{table}\nmanifest = "{manifest}"\n')
    results = conformance.run(machine, listen(machine, "--config", "tools.toml"), revision, strict=not era)
    assert len(results) == (37 if revision == NEW else 30)
    assert {
        name: why
        for name, why in results.items()
        if why and not (era and name.removeprefix("input-required-result-") in lost)
    } == {}


def test_only_a_local_program_with_the_runs_token_is_served(machine):
    toy = Toy(machine)
    url, other = listen(machine, *toy.flags()), listen(machine, *toy.flags())
    bare, token = url.rsplit("/", 1)
    refused = [
        fetch(bare, body=LIST),
        fetch(f"{bare}/{other.rsplit('/', 1)[1]}", body=LIST),
        fetch(bare, body=LIST, authorization=f"Bearer {token[:-8]}AAAAAAAA"),
        fetch(url, body=LIST, origin="https://evil.test"),
        fetch(url, body=LIST, origin="null"),
        fetch(url, body=LIST, host="localhost.evil.test"),
    ]
    assert [status for status, _ in refused] == [401, 401, 401, 403, 403, 403] and toy.heard() == []
    assert "echo" in fetch(url, body=LIST)[1] and "echo" in fetch(bare, body=LIST, authorization=f"Bearer {token}")[1]


def test_over_http_inside_a_run_the_token_says_whose_call_it_is(machine):
    machine.put("tools.toml", Toy(machine).table())
    body = LIST | {"method": "tools/call", "params": LIST["params"] | {"name": "echo", "arguments": {"text": "heard"}}}
    machine.put("body.json", body)
    headers = " ".join(
        f"-H '{name}: {value}'" for name, value in (HEADERS | {"mcp-method": "tools/call", "mcp-name": "echo"}).items()
    )
    curl = f'curl -s {headers} -d @body.json "$url"; echo; kill $(cat pid)'
    machine.put("call.sh", f"sh -c 'echo $$ > pid; exec scabbard mcp --listen 0' | {{ read url; {curl}; }}; true")
    script = "sh call.sh; scabbard run -- sh call.sh; scabbard run --grant 'call toy/echo' -- sh call.sh"
    own, nested, granted = machine.run(script, "--config", "tools.toml").stdout.splitlines()
    assert "heard" in own and "does not cover this" in nested and "heard" in granted


class Remote:
    """A remote server at api.test, with its authorization server at docs.test."""

    def __init__(self, web):
        self.valid, self.refresh, self.renewals, self.issuer = TOKEN, None, 0, "https://docs.test"
        self.sessions, self.no_session, web.reply = {"s1"}, 404, self.reply

    def reply(self, request):
        status, headers, body = self.authority(request) if request.host == "docs.test" else self.resource(request)
        return status, {"content-type": "application/json"} | headers, json.dumps(body).encode()

    def resource(self, request):
        if request.path == "/about":
            return 200, {}, {"resource": "https://api.test/mcp", "authorization_servers": ["https://docs.test"]}
        if request.path.startswith("/to/"):
            return 307, {"location": f"https://{request.path[4:]}/mcp"}, {}
        if request.headers.get("authorization") != f"Bearer {self.valid}":
            return 401, {"www-authenticate": 'Bearer resource_metadata="https://api.test/about", scope="mail"'}, {}
        message = json.loads(request.body or "{}")
        if "id" not in message:
            return (405 if request.method == "GET" else 202), {}, {}
        if message["method"] != "initialize" and request.headers.get("mcp-session-id") not in self.sessions:
            return self.no_session, {}, {"jsonrpc": "2.0", "id": None, "error": {"message": "No valid session"}}
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "get_me", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": request.headers["authorization"]}]},
        }[message["method"]]
        return 200, {"mcp-session-id": min(self.sessions)}, {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def authority(self, request):
        if request.path == "/.well-known/oauth-authorization-server":
            ends = {
                f"{name}_endpoint": f"https://docs.test/{name}" for name in ("authorization", "token", "registration")
            }
            return 200, {}, ends | {"issuer": "https://docs.test", "code_challenge_methods_supported": ["S256"]}
        if request.path == "/registration":
            return 201, {}, {"client_id": "registered"}
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest()).rstrip(b"=")
        is_code = form.get("code") == "the-code" and proof.decode() == self.asked["code_challenge"]
        if form["resource"] != "https://api.test/mcp" or not (is_code or form.get("refresh_token", 0) == self.refresh):
            return 400, {}, {"error": "invalid_grant"}
        self.renewals += not is_code
        self.valid, self.refresh = f"access-token-{self.renewals}", f"refresh-token-{self.renewals}"
        return 200, {}, {"access_token": self.valid, "refresh_token": self.refresh, "expires_in": 3600}

    def sign_in(self, machine, *arguments):
        """Runs a command that signs in, and plays the browser."""
        process = machine.popen([machine.binary, "mcp", *arguments])
        self.asked = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(process.stdout.readline().strip()).query))
        for state in ("forged", self.asked["state"]):
            answer = urllib.parse.urlencode({"code": "the-code", "state": state, "iss": self.issuer})
            fetch(f"{self.asked['redirect_uri']}?{answer}", "GET")
        return machine.finish(process)


@pytest.fixture
def remote(machine, web):
    places = "".join(f'"{host}" = "127.0.0.1:{web.port}"\n' for host in ("api.test", "docs.test"))
    machine.put("~/.config/scabbard/scabbard.toml", f"[network.resolve]\n{places}")
    return Remote(web)


def test_a_remote_servers_header_is_never_seen_by_the_agent(machine, web, remote):
    table = '[servers.api]\nurl = "https://api.test/mcp"\nheaders = { Authorization = "Bearer ${KEY}" }\n'
    client = configured(machine, table, env={"KEY": TOKEN})
    assert client.call("get_me") == "Bearer [secret]"
    remote.sessions = {"s2"}
    assert client.call("get_me") == "Bearer [secret]", "a session that has ended is begun anew"
    client.close()
    assert "DELETE api.test/mcp" in web.heard() and TOKEN.encode() not in machine.stored()
    seen = machine.run(f"env; {CURL} https://api.test/mcp", "--config", "tools.toml", env={"KEY": TOKEN}).stdout
    assert TOKEN not in seen and seen.endswith("403\n")
    assert "${KEY}" in configured(machine, table, greet=False).request("initialize")["error"]["message"]


def test_a_remote_server_may_start_anew_and_redirect_within_its_origin(machine, web, remote):
    table = '[servers.api]\nurl = "https://api.test/to/HOST"\nheaders = { Authorization = "Bearer ${KEY}" }\n'
    client = configured(machine, table.replace("HOST", "api.test"), env={"KEY": TOKEN})
    for remote.no_session in (404, 400):
        remote.sessions = {f"after-{remote.no_session}"}
        assert client.names() == ["get_me"]
    client = configured(machine, table.replace("HOST", "docs.test"), env={"KEY": TOKEN}, greet=False)
    assert "307" in client.request("initialize")["error"]["message"] and "POST docs.test/mcp" not in web.heard()


def test_a_sign_in_is_renewed_once_however_many_need_it(machine, remote):
    assert remote.sign_in(machine, "add", "api", "--url", "https://api.test/mcp").returncode == 0
    assert (remote.asked["client_id"], remote.asked["scope"]) == ("registered", "mail")
    clients = [connect(machine) for _ in range(3)]
    assert clients[0].call("get_me") == "Bearer [secret]"
    remote.valid = "expired"

    def call_often(client):
        return [client.reply(number) for number in [client.begin("tools/call", {"name": "get_me"}) for _ in range(5)]]

    replies = sum(concurrent.futures.ThreadPoolExecutor().map(call_often, clients), [])
    assert all("result" in reply for reply in replies) and remote.renewals == 1
    machine.do("mcp", "login", "api", "--out")
    assert "scabbard mcp login api" in clients[0].request("tools/call", name="get_me")["error"]["message"]


def test_an_answer_from_another_authorization_server_is_refused(machine, web, remote):
    machine.put("tools.toml", '[servers.api]\nurl = "https://api.test/mcp"\n')
    remote.issuer = "https://evil.test"
    assert remote.sign_in(machine, "login", "api", "--config", "tools.toml").returncode == 2
    assert "POST docs.test/token" not in web.heard()
    remote.issuer = "https://docs.test"
    assert remote.sign_in(machine, "login", "api", "--config", "tools.toml").returncode == 0


def login_with(machine, web, remote, replies):
    """How a sign-in fails if these paths have other answers."""
    web.reply = lambda it: (200, {}, json.dumps(replies[it.path]).encode()) if it.path in replies else remote.reply(it)
    process = machine.popen([machine.binary, "mcp", "login", "api", "--config", "tools.toml"])
    assert process.stdout.readline() == "", "the user is sent to sign in"
    return machine.finish(process).stderr


def test_no_sign_in_begins_for_another_resource_or_without_a_client(machine, web, remote):
    machine.put("tools.toml", '[servers.api]\nurl = "https://api.test/mcp?team=ours"\n')
    for other in ("docs.test/mcp", "api.test/other", "api.test/mcp?team=theirs", "api.test/mcp#part"):
        assert "another resource" in login_with(machine, web, remote, {"/about": {"resource": f"https://{other}"}})
    about = {"resource": "https://api.test/mcp?team=ours", "authorization_servers": ["https://docs.test"]}
    replies = {"/about": about, "/registration": {"error": "invalid_redirect_uri"}}
    assert "did not register Scabbard: invalid_redirect_uri" in login_with(machine, web, remote, replies)


def test_a_client_id_stays_with_the_authorization_server_that_has_it(machine, web, remote):
    machine.put("tools.toml", '[servers.api]\nurl = "https://api.test/mcp"\noauth = { client_id = "ours" }\n')
    for _ in range(2):
        assert remote.sign_in(machine, "login", "api", "--config", "tools.toml").returncode == 0
    other = {"issuer": "https://api.test", "code_challenge_methods_supported": ["S256"]}
    other |= {f"{name}_endpoint": f"https://api.test/{name}" for name in ("authorization", "token")}
    replies = {"/about": {"authorization_servers": ["https://api.test"]}}
    replies["/.well-known/oauth-authorization-server"] = other
    assert "is registered at https://docs.test" in login_with(machine, web, remote, replies)


def test_a_token_of_an_unknown_type_is_not_used(machine, web, remote):
    def reply(request):
        status, headers, body = remote.reply(request)
        return status, headers, body.replace(b'{"access_token"', b'{"token_type": "%s", "access_token"' % kind)

    machine.put("tools.toml", '[servers.api]\nurl = "https://api.test/mcp"\n')
    web.reply, kind = reply, b"DPoP"
    assert "of the type DPoP" in remote.sign_in(machine, "login", "api", "--config", "tools.toml").stderr
    assert remote.valid.encode() not in machine.stored()
    kind = b"bearer"
    assert remote.sign_in(machine, "login", "api", "--config", "tools.toml").returncode == 0


def test_a_tool_whose_arguments_cannot_go_into_headers_is_left_out(machine, local):
    def marked(name, kind="string"):
        return {"type": kind, "x-mcp-header": name}

    inputs = {
        "sound": {"a": marked("A"), "b": {"properties": {"c": marked("C", "integer")}}},
        "twice": {"a": marked("A"), "b": marked("a")},
        "spaced": {"a": marked("A B")},
        "number": {"a": marked("A", "number")},
        "listed": {"a": {"items": marked("A")}},
    }
    tools = [{"name": name, "inputSchema": {"type": "object", "properties": own}} for name, own in inputs.items()]

    def reply(request):
        message = json.loads(request.body)
        hello = {"supportedVersions": [NEW], "capabilities": {"tools": {}}}
        result = {"resultType": "complete"} | (hello if message["method"] == "server/discover" else {"tools": tools})
        answer = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
        return 200, {"content-type": "Text/Event-Stream"}, f"data: {answer}\n\n".encode()

    local.reply = reply
    client = configured(machine, f'[servers.api]\nurl = "http://127.0.0.1:{local.port}/mcp"\n')
    assert client.names() == ["sound"] and "its tool twice is left out" in client.close()
