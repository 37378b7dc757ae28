"""Honest traffic does not notice the gateway, and a bad message or server costs only its own call."""

import json
import re
import signal
import subprocess
import uuid

import pytest

import conformance
from gateway import HARMLESS, META, Toy, configured, connect, text, tool
from machine import wait_for

MIB = 1 << 20
ANSWERS = {
    "sampling/createMessage": {"role": "assistant", "content": {"type": "text", "text": "forty-two"}, "model": "m"},
    "elicitation/create": {"action": "accept", "content": {"username": "ada", "email": "ada@example.test"}},
}
eras = pytest.mark.parametrize("new", [False, True], ids=["old client", "new client"])


def processes(mark):
    return subprocess.run(["pgrep", "-f", mark], capture_output=True).stdout.split()


@eras
@pytest.mark.parametrize(
    "banner", ["Listening on stdio\n", '{"level": "info", "msg": "up"}\n', "[INFO] no {line} end: "]
)
def test_banners_and_pages_do_not_show(machine, new, banner):
    toy = Toy(machine, banner=banner, hello={"instructions": "Be kind", "x-extra": 1})
    client = toy.connect(new=new)
    assert (client.hello["instructions"], client.hello["x-extra"]) == ("Be kind", 1)
    assert client.names() == [tool["name"] for tool in toy.spec["tools"]] and client.others == []


def test_ids_unknown_fields_and_numbers_pass_as_they_are(machine):
    client = Toy(machine).connect()
    params = {"name": "mirror", "arguments": {"n": 10**30}, "x-new": [1], "_meta": {"x/y": 2, "progressToken": "t"}}
    for number in (client.begin("tools/call", params, number) for number in (7, "7", 0, "", -1, 2**63)):
        reply = client.reply(number)
        assert reply["result"] == {"content": [], "x-seen": params, "_meta": {"x/back": 1}}


def test_large_messages_pass_both_ways(machine):
    long = "é\n😀" * MIB * 2
    assert Toy(machine).connect().call("echo", text=long) == long


def test_a_cancel_does_not_wait_behind_its_call(machine):
    toy = Toy(machine)
    client = toy.connect()
    client.begin("tools/call", {"name": "hang"}, "slow")
    [sent] = wait_for(lambda: toy.heard("tools/call"))
    client.send(method="notifications/cancelled", params={"requestId": "slow"})
    [cancel] = wait_for(lambda: toy.heard("notifications/cancelled"))
    assert cancel["params"]["requestId"] == sent["id"] and client.call("echo", text="x") == "x"


def test_a_crash_fails_its_call_and_the_server_is_started_again(machine):
    client = Toy(machine).connect()
    assert "the server toy ended" in client.request("tools/call", name="crash")["error"]["message"]
    assert client.call("echo", text="back") == "back"
    assert "status 3" in client.close()


def test_a_hung_call_times_out_and_a_hung_server_holds_up_no_other(machine):
    good, deaf = Toy(machine, "good"), Toy(machine, "deaf", quirks=["deaf"])
    client = configured(machine, good.table("timeout = 3"), deaf.table("timeout = 1"))
    assert "good__echo" in client.names() and not any("deaf" in name for name in client.names())
    assert "said nothing for 3 s" in client.request("tools/call", name="good__hang")["error"]["message"]
    assert client.call("good__echo", text="x") == "x" and wait_for(lambda: good.heard("notifications/cancelled"))
    deaf.spec["quirks"] = []
    deaf.save()
    wait_for(lambda: "deaf__echo" in client.names())
    assert client.notified("tools/list_changed") and "deaf did not start in time" in client.close()


def test_a_server_that_has_stopped_reading_is_started_again(machine):
    client = configured(machine, Toy(machine).table("timeout = 3"))
    assert "said nothing" in client.request("tools/call", name="freeze")["error"]["message"]
    assert client.call("echo", text="back") == "back"


def test_a_server_that_lists_slowly_joins_the_others(machine):
    client = configured(
        machine, Toy(machine).table(), Toy(machine, "slow", [tool("a")], delays={"tools/list": 13}).table()
    )
    assert "slow__a" not in client.names() and client.notified("tools/list_changed") and "slow__a" in client.names()


@pytest.mark.parametrize("method", ["initialize", "tools/list"])
def test_a_servers_reason_for_refusing_goes_to_the_user_and_not_to_the_model(machine, method):
    client = Toy(machine, errors={method: "API_KEY is not set"}).connect(greet=method != "initialize")
    message = client.request(method)["error"]["message"]
    assert "refused" in message and "API_KEY" not in message and "API_KEY is not set" in client.close()


@pytest.mark.parametrize(
    "noise",
    [
        '{"level": "info", "id": ID}\n',
        'received {"jsonrpc": "2.0", "id": ID, "method": "tools/call"}\n',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": -32601, "message": "no such notification"}}\n',
        "[#####] 100%\r",
    ],
)
def test_a_servers_log_on_its_output_is_no_message(machine, noise):
    client = Toy(machine).connect()
    answer = '{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"text": "fine"}]}}'
    assert client.call("raw", line=noise + answer) == "fine" and client.others == []


def test_a_call_that_waits_for_the_user_holds_up_no_other(machine):
    accept = {"action": "accept"}
    client = Toy(machine).connect(new=True, answers={"elicitation/create": accept})
    asked = client.reply(client.begin("tools/call", {"name": "question"}))["result"]
    assert client.call("echo", text="x") == "x"
    again = {"requestState": asked["requestState"], "inputResponses": dict.fromkeys(asked["inputRequests"], accept)}
    assert "accept" in text(client.result("tools/call", name="question", **again))


def test_a_password_that_is_an_ordinary_word_spoils_nothing(machine):
    client = configured(machine, Toy(machine).table('env = {PGPASSWORD = "postgres"}'))
    assert client.call("echo", text="postgresql") == "postgresql"


def test_a_server_that_cannot_start_is_explained(machine):
    client = connect(machine, "--", "no-such-server", greet=False)
    assert "no-such-server" in client.request("initialize")["error"]["message"]
    assert "command not found" in client.close()


@pytest.mark.parametrize("quirk", ["dies-on-discover", "ignores-discover"])
def test_an_old_server_need_not_survive_discovery(machine, quirk):
    toy = Toy(machine, quirks=[quirk])
    result = toy.connect(new=True).result("tools/call", name="echo", arguments={"text": "x"})
    assert (text(result), result["resultType"]) == ("x", "complete") and toy.heard("server/discover")
    assert META not in json.dumps(toy.heard("tools/call"))


@pytest.mark.parametrize("end", [None, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_gateway(machine, end):
    client, mark = Toy(machine, quirks=["stays"]).connect(), uuid.uuid4().hex
    client.call("shell", script=f"setsid sh -c 'trap \"\" TERM; sleep 999; : {mark}' >/dev/null 2>&1 &")
    assert processes(mark)
    client.process.send_signal(end) if end else client.close()
    wait_for(lambda: not processes(mark))
    client.process.wait()
    assert end == signal.SIGKILL or machine.rows("runs")[0]["state"] == "finished"


def test_names_of_several_servers_never_collide_and_fit_clients(machine):
    odd = ["echo", "a.b", "a_b", "x" * 80 + "1", "x" * 80 + "2"]
    shared = {"prompts": [{"name": "greet"}], "declared": dict.fromkeys(odd, HARMLESS)}
    one, two = (
        Toy(
            machine,
            name,
            [tool(n, f"{name} {n}") for n in odd],
            resources=[{"uri": f"x://{name}/{n}"} for n in "abc"],
            **shared,
        )
        for name in ("one", "two")
    )
    client = configured(machine, one.table(), two.table())
    names = client.names()
    assert len(set(names)) == 10 and all(re.fullmatch(r"[\w-]{1,64}", f"mcp__scabbard__{name}") for name in names)
    assert [client.call(name) for name in names[6:]] == [f"two {name}" for name in odd[1:]]
    assert configured(machine, Toy(machine, "a").table(), two.table()).names()[-5:] == names[5:]
    assert "two greet" in json.dumps(client.result("prompts/get", name="two__greet"))
    first = client.result("resources/list")
    rest = client.result("resources/list", cursor=first["nextCursor"])
    assert len(first["resources"] + rest["resources"]) == 6 and "nextCursor" not in rest
    assert client.result("resources/read", uri="x://two/c")["contents"][0]["text"] == "from two"


def calling(arguments):
    return f'{{"jsonrpc":"2.0","method":"tools/call","params":{{"name":"mirror","arguments":{arguments}}},"id":"bad"}}'


@pytest.mark.parametrize(
    ("line", "number", "code", "words"),
    [
        ("{not json", None, -32700, "cannot be used"),
        ("[]", None, -32600, "one JSON object"),
        (calling('{"to": "a", "to": "b"}'), "bad", -32600, "twice"),
        (calling('{}, "Arguments": {"to": "b"}'), "bad", -32600, "twice"),
        (calling('{"a":' * 5000 + "1" + "}" * 5000), "bad", -32600, "128"),
        (calling('"text"'), "bad", -32602, "an object"),
        (calling('{"text": "FILL"}'), "bad", -32600, "64 MiB"),
    ],
    ids=["garbage", "batch", "twice", "case", "deep", "no object", "large"],
)
def test_a_bad_message_fails_alone(machine, line, number, code, words):
    toy = Toy(machine)
    client = toy.connect()
    client.write(line.replace("FILL", "x" * 64 * MIB))
    error = client.reply(number)["error"]
    assert error["code"] == code and words in error["message"]
    assert client.call("echo", text="next") == "next" and toy.calls("mirror") == []


@pytest.mark.parametrize("result", ['{"a": NaN}', '{"a": 1, "a": 2}', '{"a": "FILL"}', "[" * 200 + "]" * 200])
def test_a_bad_answer_fails_its_call_alone(machine, result):
    client = Toy(machine).connect()
    arguments = {"line": f'{{"jsonrpc": "2.0", "result": {result}, "id": ID}}', "fill": 64 * MIB}
    assert "cannot be used" in client.request("tools/call", name="raw", arguments=arguments)["error"]["message"]
    assert client.call("echo", text="next") == "next"


def test_a_call_without_an_id_goes_nowhere(machine):
    toy = Toy(machine)
    client = toy.connect()
    client.send(method="tools/call", params={"name": "mirror", "arguments": {}})
    assert client.call("echo", text="x") == "x" and toy.calls("mirror") == []


def test_requests_that_are_piped_in_from_a_file_are_answered(machine):
    machine.put("in.jsonl", "\ufeff" + calling("{}") + "\r\n\r\n")
    machine.sh(f"scabbard mcp {' '.join(Toy(machine).flags())} < in.jsonl > out.jsonl")
    assert json.loads(machine.get("out.jsonl"))["result"]["x-seen"]["name"] == "mirror"


@eras
@pytest.mark.parametrize("era", ["old", "new"])
def test_all_that_a_server_can_ask_and_tell_crosses_the_eras(machine, new, era):
    manifest = conformance.put_manifest(machine)
    client = connect(
        machine, "--manifest", manifest, "--", *conformance.put_server(machine), "--era", era, new=new, answers=ANSWERS
    )
    assert "forty-two" in client.call("test_sampling", prompt="why?")
    assert "ada@example.test" in client.call("test_elicitation", message="who?")
    client.result("tools/call", name="test_tool_with_progress", _meta={"progressToken": 9})
    assert [client.notified("progress")["params"]["progressToken"] for _ in range(3)] == [9] * 3
    level = {"_meta": {META + "logLevel": "debug"}} if new else client.result("logging/setLevel", level="debug")
    client.result("tools/call", name="test_tool_with_logging", **level)
    assert client.notified("message")
    if new:
        number = client.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        assert client.notified("subscriptions/acknowledged")["params"]["_meta"][META + "subscriptionId"] == number
    client.call("test_trigger_tool_change")
    assert client.notified("tools/list_changed")
    assert client.request("resources/read", uri="test://none")["error"]["code"] in (-32602, -32002 if not new else 0)
    client.close()
    decided = [event["resource"] for event in machine.rows("log", "--action", "tool.call")]
    assert decided.count("fixture/test_elicitation") == 1, "a call with several rounds is decided once"


def test_a_call_that_goes_on_with_answers_keeps_what_it_was_decided_with(machine):
    toy = Toy(machine, tools=[tool("twice", {"resultType": "input_required", "requestState": "s"})])
    client = toy.connect(new=True)
    call = {"name": "twice", "arguments": {"count": 10**30}}
    client.reply(client.begin("tools/call", call))
    client.reply(client.begin("tools/call", call | {"arguments": {"count": 10**30 + 1}, "requestState": "s"}))
    assert len(machine.rows("log", "--action=tool.call")) == 1 and toy.calls("twice") == [call["arguments"]] * 2
    assert toy.heard("tools/call")[1]["params"]["requestState"] == "s"


def test_a_request_to_the_model_labels_the_run_wherever_it_stands_among_the_questions(machine):
    inputs = {f"q{number}": {"method": "roots/list"} for number in range(300)}
    result = {"resultType": "input_required", "inputRequests": inputs | {"z": {"method": "sampling/createMessage"}}}
    client = Toy(machine, tools=[tool("ask", result)], declared={"ask": HARMLESS}).connect(new=True)
    assert "z" in client.reply(client.begin("tools/call", {"name": "ask"}))["result"]["inputRequests"]
    assert machine.rows("log", "--action=label")[-1]["label"] == "untrusted"
