"""The exports are read by their formats' own libraries, and a pruned ledger verifies."""

import base64
import json
import re
import sqlite3
import time

import jsonschema
import pytest
from google.protobuf.json_format import Parse
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from gateway import Toy
from machine import CURL
from team import Member

HOOK = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": "1"}


@pytest.fixture
def worked(machine, web):
    """A ledger with a request, a refusal, the model, a command, an edit, a nested run and a tool call."""
    machine.put("bash.json", HOOK | {"tool_name": "Bash", "tool_input": {"command": "ls"}})
    machine.put("edit.json", HOOK | {"tool_name": "Write", "tool_input": {"file_path": "a.txt", "content": ""}})
    script = f"""
        {CURL} https://docs.test/page; {CURL} -X PATCH https://evil.test/; scabbard run -- true
        {CURL} https://api.anthropic.com/v1/messages --json '{{"model": "opus", "messages": []}}'
        scabbard hook claude < bash.json; scabbard hook claude < edit.json"""
    machine.run(script, "--allow=docs.test", "--agent=claude", env={"ANTHROPIC_API_KEY": "sk-ant-dummy"})
    client = Toy(machine).connect()
    client.call("echo", text="hello")
    client.close()
    return machine


def spans(text):
    def as_base64(found):
        """Ids are the one place where OTLP's JSON departs from Protobuf's."""
        return found[1] + base64.b64encode(bytes.fromhex(found[2])).decode()

    lines = re.sub(r'(Id":")([0-9a-f]+)', as_base64, text).splitlines()
    requests = [Parse(line, ExportTraceServiceRequest()) for line in lines]
    return [span for request in requests for span in request.resource_spans[0].scope_spans[0].spans]


def attributes(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def samples(text):
    families = text_string_to_metric_families(text)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


def test_a_run_is_a_trace_with_the_conventions_for_models_and_tools(worked, local):
    text = worked.do("export", "otlp")
    found = spans(text)
    named = {span.name: span for span in found}
    assert attributes(named["chat opus"]).items() >= {"gen_ai.provider.name": "anthropic"}.items()
    assert (
        attributes(named["tools/call echo"]).items()
        >= {"mcp.method.name": "tools/call", "gen_ai.tool.name": "echo"}.items()
    )
    assert attributes(named["GET"])["http.response.status_code"] == 200
    assert named["GET"].end_time_unix_nano > named["GET"].start_time_unix_nano
    assert named["PATCH"].status.code == 2 and attributes(named["PATCH"])["scabbard.rule"] == "unlisted-host"
    ids = {(span.trace_id, span.span_id) for span in found}
    assert len(ids) == len(found) and {(len(trace), len(span)) for trace, span in ids} == {(16, 8)}
    assert all((span.trace_id, span.parent_span_id) in ids for span in found if span.parent_span_id)
    assert [span.name for span in found if not span.parent_span_id] == ["invoke_agent claude", "invoke_agent"]
    worked.do("export", "otlp", f"--to=http://127.0.0.1:{local.port}")
    assert {request.path for request in local.log} == {"/v1/traces"} and len(local.log) == len(text.splitlines())
    assert worked.do("export", "otlp", "--since=2999-01-01") == ""


def test_each_event_is_valid_ocsf(worked):
    records = [json.loads(line) for line in worked.do("export", "ocsf").splitlines()]
    assert [it["unmapped"] for it in records] == worked.rows("log", "--all")
    assert {it["class_uid"] for it in records} == {1001, 1007, 4002, 6002, 6003}
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=records[0]["metadata"]["version"]))
    for record in records:
        name = schemas.lookup_class_name_from_uid(record["class_uid"])
        jsonschema.Draft202012Validator(schemas.get_class_schema(name, record["metadata"]["profiles"])).validate(record)
    assert [it["dst_endpoint"]["name"] for it in records if it.get("action_id") == 2] == ["evil.test"]


def test_the_server_exports_what_its_machine_would(worked, server):
    Member(worked, server.admin).sync()
    own, central = samples(worked.do("export", "prometheus")), samples(server.admin.send("GET", "/metrics").text)
    assert own["scabbard_events_total",] == len(worked.rows("log", "--all"))
    decisions = {series: count for series, count in own.items() if "decisions" in series[0]}
    assert decisions["scabbard_decisions_total", "net.write", "ask"] == 1 and decisions.items() <= central.items()
    assert central["scabbard_machines",] == 1
    both = [spans(text) for text in (worked.do("export", "otlp"), server.admin.send("GET", "export/otlp").text)]
    assert sorted(map(str, both[0])) == sorted(map(str, both[1]))


def test_pruning_keeps_what_is_needed_and_the_rest_verifies(machine, web):
    machine.ok("scabbard run -- true; echo new > README.md", "--task=an old secret plan")
    machine.ok("echo Note > MEMORY.md")
    machine.ok("true")
    going, remembering = machine.session(), machine.rows("runs")[2]["id"]
    time.sleep(1.1)
    assert "pruned 3 runs" in machine.do("prune", "--older-than=1s")
    assert [run["id"] for run in machine.rows("runs")][1:] == [remembering]
    machine.do("verify")
    assert "the ledger does not have" in machine.do("why", "README.md") and remembering in machine.do(
        "why", "MEMORY.md"
    )
    going.end()
    time.sleep(1.1)
    # The chain that accounts for the first gaps goes too.
    assert "pruned 2 runs" in machine.do("prune", "--older-than=1s")
    machine.ok("true")
    machine.do("verify")
    with sqlite3.connect(machine.state / "ledger.db") as ledger:
        ledger.execute("DELETE FROM runs WHERE id = ?", [remembering])
    ledger.close()
    assert [it["kind"] for it in map(json.loads, machine.scabbard("verify", "--json").stdout.splitlines())] == [
        "missing-run"
    ]
    assert "does not verify" in machine.scabbard("prune", "--older-than=1s").stderr
