"""A WebAssembly server gets only what it is granted, and is stopped when it loops or grows."""

import json

import pytest

from gateway import Client, configured, connect
from machine import TOKEN, wait_for
from wasm_guests import EXAMPLE, TARGET, probe, program

BOTH = pytest.mark.parametrize("kind", ["module", "component"])
MODULE, COMPONENT = b"\0asm\1\0\0\0", b"\0asm\x0d\0\1\0"


def section(kind, content):
    return bytes([kind, len(content)]) + content


def command_module(imports=b"\0", memories=b"\0", tables=b"\0"):
    """A module whose `_start` does nothing."""
    parts = {1: b"\1\x60\0\0", 2: imports, 3: b"\1\0", 4: tables, 5: memories, 7: b"\1\6_start\0\0", 10: b"\1\2\0\x0b"}
    return MODULE + b"".join(section(*part) for part in parts.items())


def stops(machine):
    return [
        (event["server"], event["resource"]) for event in machine.rows("log") if event["action"] == "server.stopped"
    ]


def cached(machine):
    return {path: path.stat().st_ino for path in machine.state.glob("compiled/*")}


def test_the_example_reads_an_issue_with_a_token_that_it_never_holds(machine, web):
    for name in ("scabbard.toml", "issues.json"):
        machine.put(name, (EXAMPLE / name).read_text())
    machine.put(f"target/{TARGET}/release/issues.wasm", program("example"))
    issue = {"number": 7, "title": "Slow", "state": "open", "user": {"login": "ada"}, "body": "It is slow"}
    web.reply = lambda request: (200, {}, json.dumps(issue).encode())
    machine.do("trust")
    client = connect(machine, env={"GITHUB_TOKEN": TOKEN}, new=True)
    assert client.refused("read_issue", repository="acme/..", number=7)
    assert json.loads(client.call("read_issue", repository="acme/site", number=7))["text"] == "It is slow"
    assert web.heard() == ["GET api.github.com/repos/acme/site/issues/7"]
    assert web.log[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert "untrusted" in machine.rows("runs")[0]["labels"]


@BOTH
def test_a_guest_has_no_files_or_variables_but_those_granted(machine, kind):
    notes = machine.put("~/notes/a", "NOTES")
    machine.put("drafts/.env", f"API_KEY={TOKEN}")
    machine.sh("ln -s ../README.md drafts/link")
    variables = {"PASSED": "yes", "OTHER": "ambient"}
    client = configured(machine, probe(machine, kind), env=variables)
    assert client.call("given") == ""
    for path in (notes, "README.md", machine.path("README.md"), "/etc/passwd"):
        assert client.call("read", it=str(path)).startswith("failed")
    assert client.call("write", it="/run/scabbard/data/a").startswith("failed")

    more = 'args = ["a b", "${data}"]\nread = ["~/notes"]\npass = ["PASSED"]\nenv = {SET = "1"}'
    scope = {"write": {"side_effects": "write", "scope": {"root": "drafts"}}}
    client = configured(machine, probe(machine, kind, more, scope), env=variables)
    assert client.call("given") == "a b /run/scabbard/data PASSED=yes SET=1"
    assert client.call("read", it=str(notes)) == "NOTES"
    assert client.call("write", it="drafts/new") == client.call("write", it="/run/scabbard/data/a") == "done"
    assert machine.get("drafts/new") == client.call("read", it="/run/scabbard/data/a") == "written"
    assert (masked := client.call("read", it="drafts/.env")).startswith("API_KEY=") and TOKEN not in masked
    for path in ("drafts/link", "drafts/../README.md", "/run/scabbard/wasm/compiled"):
        assert client.call("read", it=path).startswith("failed")
    assert client.call("write", it=str(notes)).startswith("failed") and notes.read_text() == "NOTES"


def test_a_guests_writes_are_guarded_and_can_be_undone_and_spare_its_own_file(machine):
    client = configured(machine, probe(machine, more='write = ["."]'), flags=["--untrusted", "task"])
    assert client.call("write", it="README.md") == "done" and client.call("write", it="probe.wasm").startswith("failed")
    client.call("write", it="AGENTS.md")
    client.close()
    assert (machine.get("README.md"), machine.get("AGENTS.md")) == ("written", None)
    machine.do("undo")
    assert machine.get("README.md") == "hello\n" and machine.path("probe.wasm").read_bytes() == program("module")


def test_http_goes_through_the_gate_and_there_are_no_sockets(machine, web, local):
    web.reply = lambda request: (200, {}, [b"you sent ", request.headers["authorization"].encode()])
    more = f'allow = ["api.test"]\nforward = [{local.port}]\n[servers.probe.secrets.KEY]\nhosts = ["api.test"]'
    client = configured(machine, probe(machine, "component", more), env={"KEY": TOKEN})
    placeholder = client.call("given").removeprefix("KEY=")
    assert placeholder != TOKEN and client.call("fetch", it="api.test") == f"200 you sent Bearer {placeholder}"
    assert client.call("fetch", it="evil.test").startswith("403 scabbard:")
    assert [(request.host, request.headers["authorization"]) for request in web.log] == [
        ("api.test", f"Bearer {TOKEN}")
    ]
    assert [event["server"] for event in machine.rows("log", "--action", "net.read")] == ["probe", "probe"]
    assert "access-denied" in client.call("dial", it=str(local.port)) and local.log == []
    assert client.call("fetch", it=f"http://localhost:{local.port}") == "200 fine\n" and len(local.log) == 1


@BOTH
def test_a_guest_that_loops_or_grows_is_stopped_reported_and_started_again(machine, kind):
    client = configured(machine, probe(machine, kind, 'max_time = "1s"\nmax_memory = "16MiB"'))
    said = client.refused("spin")
    assert "1s of processor time" in said and "`max_time`" in said
    assert client.call("grow", it="8") == "done"
    said = client.refused("grow", it="9")
    assert "16.0 MiB of memory" in said and "`max_memory`" in said
    assert client.call("echo", it="back") == "back"
    told = client.close()
    assert "the server probe: it passed its limit of 1s" in told and "limit of 16.0 MiB" in told
    assert stops(machine) == [("probe", "probe: max_time"), ("probe", "probe: max_memory")]
    machine.do("verify")


def test_memory_has_a_limit_by_default_that_can_be_raised(machine):
    probe(machine)
    command = ["--manifest", "probe.json", "--", "probe.wasm"]
    assert "256.0 MiB" in connect(machine, *command).refused("grow", it="300")
    assert connect(machine, "--max-memory", "1GiB", *command).call("grow", it="300") == "done"


def test_what_the_host_holds_for_a_guest_counts_as_its_memory(machine):
    client = configured(machine, probe(machine, "component", 'max_memory = "16MiB"\nmax_time = "10m"'))
    assert client.call("hoard", it="10") == "done"
    assert "`max_memory`" in client.refused("hoard", it="20000")


@pytest.mark.parametrize(
    "content",
    [command_module(memories=b"\2\0\x0a\0\x0a"), command_module(tables=b"\1\x70\0\x80\x80\x10")],
    ids=["two memories", "a table"],
)
def test_all_memories_and_tables_share_the_limit(machine, content):
    machine.put("a.wasm", content)
    for size, is_stopped in (("1MiB", True), ("4MiB", False)):
        client = connect(machine, "--max-memory", size, "--", "a.wasm", greet=False)
        client.request("initialize")
        assert ("passed its limit" in client.close()) == is_stopped


def test_waiting_costs_no_time_but_spinning_outside_a_call_does(machine):
    client = configured(machine, probe(machine, more='max_time = "500ms"'))
    assert client.call("nap", it="1") == client.call("linger") == "done"
    assert wait_for(lambda: stops(machine)) == [("probe", "probe: max_time")]
    assert client.call("echo", it="back") == "back"
    client = configured(machine, probe(machine, more='max_time = "500ms"\nargs = ["--spin"]'), greet=False)
    assert "error" in client.request("initialize") and "`max_time`" in client.close()


def test_each_call_has_the_whole_time(machine):
    client = configured(machine, probe(machine, more='max_time = "500ms"'))
    assert [client.call("work", it="200") for _ in range(5)] == ["done"] * 5
    assert "`max_time`" in client.refused("work", it="60000")


def test_a_crash_fails_one_call_and_no_exit_passes_for_a_limit(machine):
    client = configured(machine, probe(machine))
    for name in ("crash", "exit"):
        assert "ended" in client.request("tools/call", name=name, arguments={"it": "72"})["error"]["message"]
        assert client.call("echo", it="back") == "back"
    told = client.close()
    assert "the program crashed" in told and "exited with status 72" in told and stops(machine) == []


def test_compiled_code_is_kept_and_survives_damage_and_two_gateways(machine):
    machine.put("tools.toml", probe(machine))
    clients = [connect(machine, "--config", "tools.toml", greet=False) for _ in range(2)]
    for client, number in [
        (client, client.begin("initialize", {"protocolVersion": "2025-11-25"})) for client in clients
    ]:
        assert "result" in client.reply(number)
    [entry] = before = cached(machine)
    whole = entry.read_bytes()
    assert connect(machine, "--config", "tools.toml").call("echo", it="x") == "x" and cached(machine) == before
    for damaged in (whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:], whole[:100]):
        entry.write_bytes(damaged)
        assert connect(machine, "--config", "tools.toml").call("echo", it="x") == "x" and entry.read_bytes() == whole
    machine.put("probe.wasm", program("module") + section(0, b"\1x"))
    assert connect(machine, "--config", "tools.toml").call("echo", it="x") == "x" and len(cached(machine)) == 2


def test_a_guests_variables_cannot_put_code_into_the_runner_that_fills_the_cache(machine):
    for kind, is_loaded in (("native", True), ("module", False)):
        client = configured(machine, probe(machine, kind, 'env = {LD_PRELOAD = "planted.so"}'))
        assert "LD_PRELOAD=planted.so" in client.call("given") and ("planted.so" in client.close()) == is_loaded


def test_a_cache_that_cannot_be_written_only_costs_time(machine):
    machine.put(machine.state / "compiled", "in the way")
    machine.state.chmod(0o700)
    client = configured(machine, probe(machine))
    assert client.call("echo", it="x") == "x" and "will be compiled again" in client.close()


def test_the_file_is_pinned_by_trust_and_read_only_to_the_agent(machine):
    machine.put("scabbard.toml", probe(machine, more='args = ["one"]'))
    assert machine.scabbard("mcp").returncode == 2 and "runs `probe.wasm one`" in machine.do("trust")
    client = Client(machine.start("echo x >> probe.wasm; rm -f probe.wasm; exec scabbard mcp"))
    assert client.call("given") == "one" and machine.path("probe.wasm").read_bytes() == program("module")
    machine.put("probe.wasm", program("module") + section(0, b"\1x"))
    assert "scabbard trust" in machine.scabbard("mcp").stderr


def test_a_file_that_appears_during_a_run_is_not_started(machine):
    machine.put("tools.toml", probe(machine).replace("probe.wasm", "late.wasm"))
    client = Client(machine.start("cp probe.wasm late.wasm; exec scabbard mcp", "--config", "tools.toml"), greet=False)
    assert "was not there when the run began" in client.request("initialize")["error"]["message"]


def test_a_users_own_guest_may_lie_anywhere_and_sees_nothing_beside_it(machine):
    machine.put("~/tools/probe.wasm", program("module"))
    beside = machine.put("~/tools/beside", "BESIDE")
    for more, is_seen in (("", False), ('read = ["~/tools"]', True)):
        machine.put("~/.config/scabbard/scabbard.toml", f'[servers.a]\nwasm = "~/tools/probe.wasm"\n{more}')
        assert (connect(machine, cwd="/").call("read", it=str(beside)) == "BESIDE") == is_seen


def test_mcp_add_takes_a_wasm_file(machine):
    probe(machine)
    assert "added the server one" in machine.do("mcp", "add", "one", "--", "probe.wasm", "word")
    assert connect(machine).call("given") == "word"


def test_inside_a_run_a_guest_is_a_nested_run_with_the_same_limits(machine):
    probe(machine)
    machine.put("drafts/a", "DRAFT")
    client = Client(
        machine.start("exec scabbard mcp --manifest probe.json --read drafts --max-memory 16MiB -- probe.wasm")
    )
    assert "`max_memory`" in client.refused("grow", it="32")
    assert client.call("read", it="drafts/a") == "DRAFT" and client.call("read", it="README.md").startswith("failed")


@pytest.mark.parametrize(
    ("content", "words", "detail"),
    [
        (b"#!/bin/sh\n", "is not WebAssembly", ""),
        (MODULE + b"\1\x7f", "not valid WebAssembly", "unexpected end"),
        (command_module(memories=b"\1\3\1\1"), "not valid WebAssembly", "threads"),
        (MODULE + section(1, b"\1\x5f\0"), "not valid WebAssembly", "gc"),
        (MODULE + section(1, b"\1\x60\0\0") + section(13, b"\1\0\0"), "not valid WebAssembly", "exceptions"),
        (MODULE, "a reactor", "_start"),
        (COMPONENT, "a reactor", "wasi:cli/run"),
        (
            MODULE + section(1, b"\1\x60\0\0") + section(2, b"\1\3env\4obey\0\0") + section(7, b"\1\6_start\0\0"),
            "imports something",
            "obey",
        ),
        (COMPONENT + section(7, b"\1\x40\0\1\0") + section(10, b"\1\0\4obey\1\0"), "imports something", "obey"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_run_is_explained_and_its_words_stay_from_the_model(machine, content, words, detail):
    machine.put("a.wasm", content)
    client = connect(machine, "--", "a.wasm", greet=False)
    said = client.request("initialize")["error"]["message"]
    assert words in said and "; " in said and "obey" not in said and detail in client.close()


def test_a_single_file_cannot_be_granted(machine):
    client = configured(machine, probe(machine, more='read = ["README.md"]'), greet=False)
    assert "only folders" in client.request("initialize")["error"]["message"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('wasm = "a.wasm"\ncommand = ["true"]', "both given"),
        ('wasm = "a.py"', "no .wasm file"),
        ('command = ["true"]\nargs = ["a"]', "`args` is for `wasm`"),
        ('command = ["true"]\nmax_time = "1s"', "`max_time` is for WebAssembly"),
        ('wasm = "a.wasm"\nmax_time = "soon"', "not a length of time"),
    ],
)
def test_bad_settings_are_explained(machine, table, words):
    machine.put("tools.toml", f"[servers.a]\n{table}")
    result = machine.scabbard("mcp", "--config", "tools.toml")
    assert result.returncode == 2 and words in result.stderr and "tools.toml:" in result.stderr
