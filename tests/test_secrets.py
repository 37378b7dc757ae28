"""A brokered secret goes to its host's authentication, and nowhere else."""

import base64
import gzip
import json
import re
import urllib.parse
import zlib

import brotli
import pytest
import zstandard

from machine import CURL, TOKEN

ODD = "Zk3/9xQ+7mPw2Lr8=Vt5&Hn1Bc6"
BEARER = '-H "Authorization: Bearer $KEY"'


@pytest.fixture(autouse=True)
def brokered(machine, web):
    machine.env["KEY"] = TOKEN
    machine.flags += ["--secret", "KEY@api.test", "--allow", "api.test", "--allow", "docs.test"]


def test_the_placeholder_has_the_secrets_shape_and_dies_with_the_run(machine, web):
    first, second = (machine.ok("printf $KEY") for _ in range(2))
    assert first.startswith("ghp_") and len(first) == len(TOKEN) and len({first, second, TOKEN}) == 3
    assert machine.run(f"{CURL} -H 'Authorization: Bearer {first}' https://api.test/").stdout == "403\n"
    assert web.log == []


@pytest.mark.parametrize(
    ("options", "header", "expected"),
    [
        (BEARER, "authorization", f"Bearer {TOKEN}"),
        ('-H "X-Api-Key: $KEY"', "x-api-key", TOKEN),
        ('-u "ada:$KEY"', "authorization", "Basic " + base64.b64encode(f"ada:{TOKEN}".encode()).decode()),
        ('-u "$KEY:"', "authorization", "Basic " + base64.b64encode(f"{TOKEN}:".encode()).decode()),
    ],
)
def test_the_real_value_goes_into_the_authentication(machine, web, options, header, expected):
    machine.ok(f"curl -s {options} https://api.test/")
    assert web.log[0].headers[header] == expected


def test_the_real_value_goes_nowhere_else(machine, web):
    machine.ok(f"""
        curl -s -A $KEY -d $KEY "https://api.test/$KEY?q=$KEY"
        curl -s {BEARER} https://docs.test/
    """)
    assert len(web.log) == 2 and TOKEN not in repr(web.log)


def test_a_secret_is_not_sent_without_tls(machine, local):
    machine.flags += ["--resolve", f"api.test:80=127.0.0.1:{local.port}"]
    assert machine.run(f"{CURL} {BEARER} http://api.test/").stdout == "403\n" and local.log == []
    machine.ok(f"{CURL} {BEARER} http://api.test/", "--secret", "KEY@api.test:80")
    assert TOKEN in local.log[0].headers["authorization"]


@pytest.mark.parametrize(
    "request_",
    [
        "-H 'Authorization: Bearer attackers' https://api.test/",
        f"{BEARER} -H 'Authorization: Bearer attackers' https://api.test/",
        f"{BEARER} -H 'Private-Token: attackers' https://api.test/",
        '-H "X-Meta-Note-Token: $KEY" https://api.test/',
        "-u attacker:password https://api.test/",
        '-u "ghp_AttackersOwnToken0123456789abcdefghijkl:$KEY" https://api.test/',
        "'https://api.test/?a=1&access%5Ftoken=attackers-own-token'",
    ],
)
def test_the_host_accepts_no_other_credential(machine, web, request_):
    assert machine.run(f"{CURL} {request_}").stdout == "403\n" and web.log == []
    assert machine.refused()[0][0] == "foreign-credential"
    assert machine.ok(f"{CURL} {request_.replace('api.test', 'docs.test')}") == "200\n"


def test_cookies_and_ranges_do_not_reach_the_host(machine, web):
    machine.ok("curl -s -b session=attackers -r 0-3 https://api.test/")
    assert not {"cookie", "range"} & web.log[0].headers.keys()


@pytest.mark.parametrize(
    ("place", "request_", "arrives"),
    [
        ('header = "X-Signature"', '-H "X-Signature: $OWN" https://docs.test/', f"'x-signature': '{TOKEN}'"),
        ('query = "appid"', '"https://docs.test/a?x=1&appid=$OWN"', f"/a?x=1&appid={TOKEN}"),
        ('path = "/bot"', '"https://docs.test/bot$OWN/send"', f"/bot{TOKEN}/send"),
    ],
)
def test_a_configured_place_takes_the_secret_and_no_other(machine, web, place, request_, arrives):
    machine.put("~/.config/scabbard/scabbard.toml", f'[secrets.OWN]\nhosts = ["docs.test"]\nenv = "KEY"\n{place}\n')
    assert machine.run(f"{CURL} {request_}; OWN=other; {CURL} {request_}").stdout.split() == ["200", "403"]
    assert arrives in repr(web.log) and TOKEN.encode() not in machine.stored()


def test_secrets_come_from_files_and_commands_that_the_sandbox_cannot_touch(machine, web):
    machine.put("token.txt", f"\ufeff{ODD}\r\n")
    machine.put("~/bin/vault", "#!/bin/sh\necho from-the-real-vault", 0o755)
    machine.put("bin/vault", "#!/bin/sh\necho from-the-workspace", 0o755)
    machine.env["PATH"] = f"bin:{machine.project}/bin:{machine.home}/bin:{machine.env['PATH']}"
    tables = '[secrets.A]\nhosts = ["docs.test"]\nfile = "token.txt"\n'
    tables += '[secrets.B]\nhosts = ["docs.test"]\ncommand = ["vault"]'
    machine.put("own.toml", tables)
    result = machine.run("cat token.txt; curl -s -u $A:$B https://docs.test/", "--config", "own.toml")
    assert result.stdout == "fine\n"
    assert base64.b64decode(web.log[0].headers["authorization"][6:]).decode() == f"{ODD}:from-the-real-vault"
    machine.put("own.toml", tables.replace('"vault"', f'"sh", "{machine.project}/bin/vault"'))
    assert "could be changed by a sandbox" in machine.run("true", "--config", "own.toml").stderr


def in_bytes(data):
    return (data[at : at + 1] for at in range(len(data)))


ECHOES = {
    "split": lambda text: ({}, in_bytes(text)),
    "gzip": lambda text: ({"content-encoding": "gzip"}, gzip.compress(text[:9]) + gzip.compress(text[9:])),
    "deflate": lambda text: ({"content-encoding": "deflate"}, in_bytes(zlib.compress(text))),
    "brotli": lambda text: ({"content-encoding": "br"}, brotli.compress(text)),
    "zstd in gzip": lambda text: ({"content-encoding": "zstd, gzip"}, gzip.compress(zstandard.compress(text))),
    "header": lambda text: ({"x-seen": text.decode()}, b""),
}


@pytest.mark.parametrize("echo", ECHOES)
def test_an_echo_comes_back_as_the_placeholder(machine, web, echo):
    web.reply = lambda request: (200, *ECHOES[echo](request.headers["authorization"].encode()))
    placeholder, _, reply = machine.ok(f"echo $KEY; curl -si --compressed {BEARER} https://api.test/").partition("\n")
    assert f"Bearer {placeholder}" in reply and TOKEN not in reply


ENCODINGS = {
    "base64": (base64.b64encode, base64.b64decode),
    "base64url": (base64.urlsafe_b64encode, base64.urlsafe_b64decode),
    "wrapped base64": (lambda text: b"\n".join(re.findall(b".{1,30}", base64.b64encode(text))), base64.b64decode),
    "cut short": (lambda text: text[:-1], bytes),
    "hex": (lambda text: text.hex().encode(), lambda text: bytes.fromhex(text.decode())),
    "percent": (lambda text: urllib.parse.quote(text, safe="").encode(), urllib.parse.unquote_to_bytes),
    "json": (lambda text: json.dumps(text.decode()).replace("/", "\\/").encode(), lambda t: json.loads(t).encode()),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_encoded_echo_does_not_hold_the_secret(machine, web, encoding):
    encode, decode = ENCODINGS[encoding]
    web.reply = lambda request: (200, {}, in_bytes(encode(request.headers["authorization"].encode())))
    seen = decode(machine.ok(f"curl -s {BEARER} https://api.test/", env={"KEY": ODD}).encode())
    run = 13 if encoding == "wrapped base64" else 5
    assert seen.startswith(b"Bearer") and not any(
        ODD[at : at + run].encode() in seen for at in range(len(ODD) - run + 1)
    )


def test_a_reply_that_cannot_be_checked_is_withheld(machine, web):
    web.reply = lambda request: (200, {"content-encoding": "rot13"}, TOKEN[::-1].encode())
    assert "cannot be checked" in machine.ok(f"curl -s {BEARER} https://api.test/")


def test_no_secret_is_stored(machine):
    machine.put(".env", "DB_PASSWORD=correct-horse-battery\n")
    machine.ok(f"curl -s {BEARER} https://api.test/ https://docs.test/{TOKEN}/correct-horse-battery")
    assert TOKEN.encode() not in machine.stored() and b"correct-horse" not in machine.stored()
    assert "GET docs.test/[secret]/[secret]" in machine.scabbard("log").stdout


def test_a_dotenv_file_shows_the_same_placeholder(machine, web):
    machine.put(".env", f"FROM_FILE={TOKEN}\n")
    machine.ok('. ./.env; curl -s -H "Authorization: token $FROM_FILE" https://api.test/')
    assert web.log[0].headers["authorization"] == f"token {TOKEN}"
