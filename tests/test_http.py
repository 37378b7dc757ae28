"""What reaches a server is what was decided on, however the request is framed or spelt (RFC 9110, 9112 and 9113)."""

import json
import socketserver
import threading

import pytest

from machine import CURL, TOKEN

# Sends each file on a connection of its own, and prints the status of the first reply.
SEND = """
import socket, sys
for name in sys.argv[1:]:
    with socket.create_connection(("api.test", 80), 60) as connection:
        connection.sendall(sent := open(name, "rb").read())
        replies = connection.makefile("rb")
        if not sent.startswith(b"PRI"):
            print(replies.readline().split()[1].decode())
            continue
        while (frame := replies.read(9))[3] not in (1, 3, 7):
            replies.read(int.from_bytes(frame[:3], "big"))
        print("answered" if frame[3] == 1 else "reset")
"""
CHUNKED = "transfer-encoding: chunked"
HELLO = "5\r\nhello\r\n0\r\n\r\n"


class Recorder(socketserver.StreamRequestHandler):
    """Keeps the lines of a request's head, and the bytes after it."""

    def handle(self):
        head = [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]
        lengths = [int(line.partition(":")[2]) for line in head if line.startswith("content-length")]
        rest = b"".join(iter(self.rfile.readline, b"\r\n")) if CHUNKED in head else self.rfile.read(sum(lengths))
        self.server.heard.append((head, rest.decode()))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")


@pytest.fixture
def send(machine):
    """Sends raw requests from a run, and returns their statuses and what arrived."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder)
    server.daemon_threads, server.heard = True, []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    machine.put("send.py", SEND)

    def send(*requests, flags=()):
        names = [machine.put(f"request{place}", request).name for place, request in enumerate(requests)]
        reach = ["--trust=api.test", f"--resolve=api.test=127.0.0.1:{server.server_address[1]}"]
        return machine.run(f"python3 send.py {' '.join(names)}", *reach, *flags).stdout.split(), server.heard

    yield send
    server.shutdown()
    server.server_close()


def http1(start, *headers, body=""):
    return "\r\n".join([f"{start} HTTP/1.1", "host: api.test", *headers, "", body])


def http2(path, *headers):
    """A GET whose stream ends with its head."""
    fields = [(":method", "GET"), (":scheme", "http"), (":authority", "api.test"), (":path", path), *headers]
    block = b"".join(b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in field) for field in fields)
    settings, head = bytes.fromhex("000000 04 00 00000000"), bytes.fromhex(f"{len(block):06x} 01 05 00000001")
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + head + block


def test_a_request_that_could_be_framed_in_two_ways_does_not_leave(send):
    refused = {
        http1("POST /", "content-length: 2", "content-length: 3", body="abc"): "400",
        http1("POST /", "content-length : 2", body="ab"): "400",
        http1("POST /", "transfer-encoding: chunked, identity", body=HELLO): "400",
        http1("POST /", "transfer-encoding: gzip, chunked", body=HELLO): "501",
        http1("GET /", "x-folded: a", " b"): "400",
        http1("GET api.test:80"): "400",
        http1("GET *"): "400",
        http2("/", ("content-length", "30")): "reset",
        http2("/", ("transfer-encoding", "chunked")): "reset",
        http2("http://evil.test/"): "reset",
        http2(".evil.test/"): "reset",
    }
    statuses, heard = send(*refused, http1("OPTIONS *"), http2("/plain"))
    assert statuses == [*refused.values(), "200", "answered"]
    assert [head[0] for head, _ in heard] == ["OPTIONS * HTTP/1.1", "GET /plain HTTP/1.1"]


def test_a_body_leaves_with_one_framing_and_no_trailers(send):
    with_trailer = HELLO.removesuffix("\r\n") + "x-api-key: other\r\n\r\n"
    requests = [
        http1("POST /", "content-length: 2", CHUNKED, body=HELLO),
        http1("POST /", CHUNKED, "content-length: 2", body=HELLO),
        http1("POST /", CHUNKED, "trailer: x-api-key", body=with_trailer),
        http1("POST /", CHUNKED, "trailer: x-api-key", "content-type: application/json", body=with_trailer),
        http1("HEAD /", CHUNKED, body=HELLO),
    ]
    statuses, heard = send(*requests)
    assert statuses == ["200"] * 5 and len(heard) == 5
    for head, rest in heard:
        framing = [line for line in head if line.startswith(("content-length", "transfer-encoding", "trailer"))]
        assert (framing, rest) in [([CHUNKED], "5\r\nhello\r\n0\r\n"), (["content-length: 5"], "hello")]


def test_headers_for_one_hop_or_for_another_place_stay_behind(send):
    hop = ["connection: x-hop, upgrade", "x-hop: 1", "upgrade: h2c", "http2-settings: AA", "keep-alive: 5", "te: gzip"]
    places = ["x-forwarded-host: evil.test", "forwarded: host=evil.test", "X_Original_URL: /a", "x-rewrite-url: /a"]
    _, heard = send(
        http1("GET /", *hop, *places, "proxy-authorization: Basic YQ==", "expect: 100-continue", "x-own: 1"),
        http1("GET /", "connection: te", "te: trailers"),
        http1("POST /", "connection: upgrade", "upgrade: websocket"),
        http1("GET /", "connection: x-hop, é", "x-hop: 1"),
    )
    assert [set(head[1:]) - {"host: api.test"} for head, _ in heard] == [{"x-own: 1"}, {"te: trailers"}, set(), set()]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_reply_that_is_framed_in_two_ways_arrives_whole_and_with_one(machine, web, version):
    web.reply = lambda request: (200, {"content-length": 2}, [b"hello"])
    reply = machine.ok(f"curl -si {version} https://api.test/", "--allow=api.test")
    assert reply.endswith("hello") and "content-length" not in reply.lower()


def test_a_client_that_expects_a_go_ahead_gets_it_and_a_refused_one_does_not_send(machine, web):
    post = f"{CURL} --http1.1 -H 'Expect: 100-continue' --expect100-timeout 600 -d hello"
    assert (
        machine.run(f"{post} https://api.test/; {post} https://evil.test/", "--allow=api.test").stdout == "200\n403\n"
    )
    assert [request.body for request in web.log] == [b"hello"]


def test_a_write_does_not_pass_for_a_read(send):
    fetch = ["content-type: application/x-git-upload-pack-request", "content-length: 4"]
    writes = [
        http1("POST /a/git-upload-pack", *fetch, "connection: content-type", body="0000"),
        http1("GET /", "X_HTTP_Method_Override: DELETE"),
        http1("GET /?.method=DELETE"),
        http1("GET /?%24httpMethod=DELETE"),
    ]
    statuses, heard = send(*writes, http1("POST /a/git-upload-pack", *fetch, body="0000"), flags=["--untrusted=task"])
    assert statuses == ["403"] * 4 + ["200"] and len(heard) == 1


def test_a_forbid_holds_for_each_path_that_a_server_could_read(machine, send):
    rules = """
        forbid (principal, action == Action::"net.read", resource) when { context.path like "/admin/*" };
        forbid (principal, action == Action::"net.write", resource) when { context.arguments.hasTag("mutation") };
    """
    machine.put("rules.cedar", rules)
    body = json.dumps({"query": "mutation { erase }"})
    content = ["content-type: application/json", f"content-length: {len(body)}"]
    reads = [http1(f"GET {path}") for path in ("/admin;a/b", "/a/..;/admin/b", "/admin/../a", "/a;b/../c")]
    writes = [http1(f"POST {path}", *content, body=body) for path in ("/graphql;a", "/graphql/.", "/notes")]
    statuses, heard = send(*reads, *writes, flags=["--policy=rules.cedar"])
    assert statuses == ["403", "403", "403", "200", "403", "403", "200"] and len(heard) == 2


def test_another_credential_is_known_under_the_spellings_that_servers_take(send, machine):
    machine.env["KEY"] = TOKEN
    others = [
        http1("GET /", "X_Api_Key: other"),
        http1("GET /?$key=the-key-of-another-account"),
        http1("GET /?$httpHeaders=Authorization:Bearer%20other"),
    ]
    statuses, heard = send(*others, http1("GET /", "X_Note: other"), flags=["--secret=KEY@api.test:80"])
    assert statuses == ["403"] * 3 + ["200"] and len(heard) == 1
