"""`scabbard console` lets in one browser for each link, and nothing else."""

import socket

from machine import CURL
from team import Api, Console


def test_only_health_and_sign_in_answer_a_stranger(machine):
    console = Console(machine)
    described = console.sign_in().get("openapi.json")["paths"]
    assert len(described) > 25 and "/api/v1/tokens" not in described
    for path, methods in (described | {"/nowhere": ["get"], "/api/v1/tokens": ["get"]}).items():
        for method in methods:
            status = Api(console.url).send(method.upper(), path.replace("{", "").replace("}", "")).status
            assert status == (200 if (method, path) in [("get", "/health"), ("get", "/signin")] else 401), path


def test_a_link_works_once_and_a_session_ends(machine):
    console = Console(machine)
    assert Api(console.url, console.token).send("GET", "runs").status == 401
    api = console.sign_in()
    assert api.get("me")["tenant"] is None and api.send("GET", "/").status == 200
    assert Api(console.url).send("GET", f"/signin?token={console.token}").status == 401
    api.post("signout")
    assert api.send("GET", "runs").status == 401


def test_another_site_can_do_nothing_with_the_session(machine):
    console, run = Console(machine), machine.session()
    api = console.sign_in()
    stop = f"runs/{api.get('runs', going=True)[0]['id']}/stop"
    cookie_alone = Api(console.url, Cookie=api.headers["Cookie"])
    assert cookie_alone.send("POST", stop).status == cookie_alone.send("GET", "runs").status == 401
    assert cookie_alone.send("POST", stop, **{"X-Scabbard-Proof": "0" * 48}).status == 401
    for origin in ("https://evil.test", "null", f"http://127.0.0.1:{console.port + 1}"):
        assert api.send("POST", stop, Origin=origin).status == 403
    assert api.send("POST", stop, Host=f"evil.test:{console.port}").status == 421
    assert run.do("echo alive") == ["alive"]
    assert api.send("POST", stop, Origin=console.url).status == 200 and run.process.wait(30) == 137
    assert machine.rows("log", "--action", "kill")[0]["approver"].endswith("in the console")
    page = api.send("GET", "/")
    assert "default-src 'none'" in page.headers["content-security-policy"] and "//" not in page.text


def test_no_sandbox_reaches_the_console(machine, local):
    port = Console(machine).port

    def status(port, host, *flags):
        return machine.run(f"{CURL} -H 'Host: {host}:{port}' http://{host}:{port}/health", *flags).stdout.strip()

    for target, wanted in ((local.port, True), (port, False)):
        assert (status(target, "localhost", f"--forward={target}") == "200") == wanted
        named = [f"--allow=api.test:{target}", f"--resolve=api.test=127.0.0.1:{target}"]
        assert (status(target, "api.test", *named) == "200") == wanted
    assert status(port, "localhost") == "000"
    inside = machine.run("scabbard console")
    assert inside.returncode == 2 and "only a person outside" in inside.stderr


def test_large_and_frequent_requests_are_refused_at_once(machine):
    console = Console(machine)
    api = console.sign_in()
    # No body follows, so the answer cannot have waited for one.
    large = api.send("POST", "revocations", **{"Content-Length": str(1 << 30)})
    assert large.status == 413 and "64 KiB" in large.text
    with socket.create_connection(("127.0.0.1", console.port)) as link:
        link.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * 70_000)
        assert link.recv(100).startswith(b"HTTP/1.1 431")
    assert api.send("POST", "revocations", "[" * 10_000).status == 400
    assert any(Api(console.url, f"guess{number}").send("GET", "me").status == 429 for number in range(2000))
    assert api.send("GET", "runs").status == 200
    assert any(api.send("GET", "/assets/icon.svg").status == 429 for _ in range(20_000))


def test_an_order_names_only_a_project_that_the_ledger_knows(machine):
    machine.ok("true")
    api = Console(machine).sign_in()
    assert api.get("machines/local/memory", workspace=machine.project)["entries"] == []
    assert "no run has been in" in api.send("GET", f"machines/local/memory?workspace={machine.home}/code").text


def test_runs_and_events_come_a_page_at_a_time(machine, web):
    for number in range(3):
        machine.ok(f"{CURL} 'https://docs.test/[1-4]'", "--allow=docs.test", f"--task=Task {number}")
    api = Console(machine).sign_in()
    first = api.get("runs", limit=2)
    tasks = [run["task"] for run in first + api.get("runs", before=first[-1]["id"])]
    assert tasks == ["Task 2", "Task 1", "Task 0"] and len(api.get("runs", text="task 1")) == 1
    run = api.get(f"runs/{first[0]['id']}")
    assert run["turned"]["resource"] == "GET docs.test/1" and run["labels"] == ["untrusted", "private"]
    events = api.get(f"runs/{run['id']}/events", limit=5) + api.get(f"runs/{run['id']}/events", after=5)
    assert events == machine.rows("log")
    key = [event["action"] for event in api.get(f"runs/{run['id']}/events", key=True)]
    assert {"run.start", "label", "run.end"} <= set(key) and "net.read" not in key
