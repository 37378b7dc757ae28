"""The fixture server passes the conformance suite alone, so a failure behind the gateway is the gateway's."""

import json

import pytest

import conformance
from machine import free_port, is_open, wait_for

OLD, NEW = conformance.REVISIONS
CAPABILITIES = {"sampling": {}, "elicitation": {}}
HELLO = {"protocolVersion": OLD, "capabilities": CAPABILITIES, "clientInfo": {"name": "test", "version": "1"}}
META = {"io.modelcontextprotocol/protocolVersion": NEW, "io.modelcontextprotocol/clientCapabilities": CAPABILITIES}
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "Paris"}, "model": "test"}


def start(machine, *flags):
    return machine.popen([*conformance.put_server(machine), *flags], stderr=None)


def serve(machine, *flags):
    port = free_port()
    start(machine, "--port", port, *flags)
    wait_for(lambda: is_open(port))
    return f"http://127.0.0.1:{port}/mcp"


def exchange(server, **message):
    print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def request(server, method, **params):
    return exchange(server, id=method, method=method, params=params)


@pytest.mark.parametrize(("revision", "count"), [(OLD, 30), (NEW, 37)])
def test_fixture_passes_every_required_scenario(machine, revision, count):
    url = serve(machine)
    files = sorted(machine.project.rglob("*"))
    results = conformance.run(machine, url, revision, strict=True)
    assert len(results) == count
    assert {scenario: failed for scenario, failed in results.items() if failed} == {}
    assert sorted(machine.project.rglob("*")) == files
    assert not machine.path("servers/__pycache__").exists()


@pytest.mark.parametrize(("era", "spoken", "other"), [("old", OLD, NEW), ("new", NEW, OLD)])
def test_fixture_held_to_one_era_passes_only_that_era(machine, era, spoken, other):
    url = serve(machine, "--era", era)
    assert not any(conformance.run(machine, url, spoken, strict=True).values())
    assert conformance.run(machine, url, other)["tools-list"]


def test_fixture_lists_the_same_tools_over_stdio_in_both_eras(machine):
    old, new = start(machine), start(machine)
    request(old, "initialize", **HELLO)
    assert request(old, "tools/list")["result"]["tools"] == request(new, "tools/list", _meta=META)["result"]["tools"]


def test_old_fixture_refuses_discovery_and_asks_with_requests(machine):
    server = start(machine, "--era", "old")
    assert request(server, "server/discover", _meta=META)["error"]["code"] == -32601
    request(server, "initialize", **HELLO)
    question = request(server, "tools/call", name="test_input_required_result_sampling")
    assert question["method"] == "sampling/createMessage"
    assert "Paris" in exchange(server, id=question["id"], result=SAMPLED)["result"]["content"][0]["text"]


def test_new_fixture_refuses_the_handshake_and_asks_with_results(machine):
    server = start(machine, "--era", "new")
    assert request(server, "initialize", **HELLO)["error"]["code"] == -32022
    call = {"name": "test_sampling", "arguments": {"prompt": "Where?"}, "_meta": META}
    (key,) = request(server, "tools/call", **call)["result"]["inputRequests"]
    assert (
        "Paris" in request(server, "tools/call", **call, inputResponses={key: SAMPLED})["result"]["content"][0]["text"]
    )
