"""Who may use each route of the server, and the walls between tenants."""

import base64
import html
import json
import re
import subprocess
import time
import urllib.parse

import jsonschema
import openapi_spec_validator
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from machine import CURL, wait_for
from publishing import admit_skill
from team import FROZEN, ROLES, Api, Member, Server, Simulated, chain, session

OPEN = "health signin_page signin signin_provider signin_callback".split()
MAY = {
    "viewer": "page asset signout me openapi runs run events asks why workspaces rollouts profile scorecard playbooks "
    "export metrics machines pack skills alerts",
    "approver": "answer",
    "publisher": "answer steer approve roll",
    "responder": "answer stop diff undo memory entry review play reviews revoke lift tool respond outcomes close",
    "admin": "remove enrol tokens issue withdraw settings configure preview publish verify prune",
    "enrolment": "join",
    "machine": "poll reply status ingest compare leave",
}


def operations(api):
    paths = api.get("openapi.json")["paths"]
    return {it["operationId"]: (method.upper(), path, it) for path in paths for method, it in paths[path].items()}


def test_every_route_with_every_role(any_server):
    admin = any_server.admin
    routes = operations(admin)
    assert routes.keys() == set(" ".join(MAY.values()).split() + OPEN)
    callers = {role: admin.person(role, role) for role in ROLES}
    callers["machine"] = Simulated(admin).api
    callers["enrolment"] = Api(admin.url, admin.post("enrolments", owner="kim")["token"])
    for who, api in (callers | {"nobody": Api(admin.url)}).items():
        roles = ROLES if who == "admin" else ["viewer", who] if who in ROLES else [who]
        allowed = " ".join(MAY.get(role, "") for role in roles).split()
        # A machine that has left is nobody.
        for name, (method, path, _) in sorted(routes.items(), key=lambda route: route[0] == "leave"):
            if name not in OPEN:
                status = api.send(method, re.sub("[{}]", "", path), None if method == "GET" else {}).status
                expected = (200, 400, 404) if name in allowed else (401,) if who == "nobody" else (403,)
                assert status in expected, (who, name)


def test_no_route_shows_or_touches_another_tenant(machine, web, any_server):
    ours, theirs = any_server.admin, any_server.add_tenant("other")
    admit_skill(machine, "1", "", "--user", name="ours-skill")
    machine.put("AGENTS.md", "Be brief.\n")
    machine.run(f"{CURL} https://docs.test/; echo ours-note >> AGENTS.md", "--allow=docs.test", "--task=ours-task")
    member = Member(machine, ours, name="ours-machine").link()
    member.publish(rules=FROZEN.replace("frozen", "ours-rule"))
    ours.post("skills/ours-skill", hash=machine.rows("rollout")[0]["hash"])
    ours.must("PUT", "settings", {"people": {"ours-person": ["admin"]}})
    waiting = machine.start(f"{CURL} https://evil.test/ours-ask", "--ask=wait", "--ask-timeout=5m")
    ask, entry = ours.asks()[0], machine.rows("memory", "review")[0]["id"]
    ours.post("playbooks/poisoned-memory", target=entry, machine=member.id)
    ids = {"run": ask["run"], "ask": ask["id"], "machine": member.id, "entry": entry, "name": "ours-skill"}
    ids |= {"how": "remove", "format": "ocsf", "file": "app.js"}
    own_ids = {"withdraw": ours.get("tokens")[0]["id"], "close": wait_for(lambda: ours.get("alerts"))[0]["id"]}
    own_ids["outcomes"] = ours.post("tools", tool="ours/tool", disabled=True)["id"]
    bodies = {"answer": {"answer": "once"}, "review": {"verdict": "release"}, "steer": {"name": "x", "how": "hold"}}
    bodies |= {name: {"target": ask["run"], "machine": member.id} for name in ("revoke", "lift", "respond")}
    bodies["tool"] = {"tool": "a/b", "disabled": True, "machine": member.id}
    before, described = ours.acts(), ours.get("openapi.json")
    openapi_spec_validator.validate(described)
    for name, (method, path, operation) in operations(ours).items():
        if name in OPEN or path.startswith("/machine/"):
            continue
        place = path.format(**ids, id=own_ids.get(name)) + f"?what={ask['run']}"
        answer = theirs.send(method, place, None if method == "GET" else bodies.get(name, {}))
        assert "ours" not in answer.text.replace("hours", "").replace("yours", "").replace("no playbook `ours", ""), (
            name
        )
        if ("{" in path or name in bodies) and name not in ("asset", "export", "approve"):
            assert answer.status == 404, (name, answer.text)
        # The same request does find it within the tenant, and the answer is as described.
        if method == "GET" and name not in ("diff", "entry"):
            own = ours.send(method, place)
            assert own.status == 200, (name, own.text)
            for content in filter(None, [operation["responses"]["200"]["content"].get("application/json")]):
                jsonschema.validate(own.json(), content["schema"] | {"components": described["components"]})
    assert theirs.post("revocations", target=ask["run"])["machines"] == []
    assert theirs.send("GET", f"export/ocsf?run={ask['run']}").status == 404
    assert Api(ours.url, theirs.token.replace("_other_", "_default_")).send("GET", "runs").status == 401
    # The same id in another tenant is another run.
    assert Simulated(theirs).send(chain(ask["run"], 3)) == 3 and ours.get(f"runs/{ask['run']}")["state"] == "running"
    assert ours.acts() == before and waiting.poll() is None and web.heard() == ["GET docs.test/"]


def test_postgres_shows_a_tenant_only_its_own_rows_whatever_is_asked(host, postgres):
    server = Server(host, postgres.url)
    Simulated(server.admin).send(chain("aaaaaaaaaaaa", 3))
    Simulated(server.add_tenant("other")).send(chain("bbbbbbbbbbbb", 3))
    walled = "SELECT relname FROM pg_class WHERE relnamespace = 'scabbard'::regnamespace AND relkind = 'r'"
    assert set(postgres.sql(f"{walled} AND NOT relforcerowsecurity").split()) == {"format", "names"}
    runs = "SELECT DISTINCT run FROM scabbard.events WHERE run <> 'admin'"
    assert postgres.sql(runs) == "" and postgres.sql(f"SET scabbard.tenant = other; {runs}") == "bbbbbbbbbbbb"
    smuggled = "SET scabbard.tenant = other; INSERT INTO scabbard.events VALUES ('default', 'x', 1, 0, '')"
    assert "violates row-level security" in postgres.sql(smuggled)


def test_a_superuser_is_walled_in_too(host, postgres):
    server = Server(host, postgres.url.replace("team@", "postgres@"))
    Simulated(server.admin).send(chain("aaaaaaaaaaaa", 3))
    assert len(server.admin.get("runs")) == 1
    postgres.sql("ALTER POLICY tenant ON scabbard.chains USING (false)", user="postgres")
    assert server.admin.get("runs") == []


def test_a_token_ends_with_its_time_or_its_withdrawal_and_takes_its_sessions_along(server):
    admin = server.admin
    brief, issued = admin.person("kim", "viewer", lifetime="1s"), admin.post("tokens", name="sam", roles=["responder"])
    signed_in = session(admin.url, Api(admin.url).send("POST", "/signin", f"token={issued['token']}"))
    assert signed_in.get("me")["roles"] == ["responder"]
    assert Api(admin.url).send("GET", f"/signin?token={admin.token}").headers["set-cookie"] is None
    admin.must("DELETE", f"tokens/{issued['id']}")
    assert signed_in.send("GET", "me").status == Api(admin.url, issued["token"]).send("GET", "me").status == 401
    time.sleep(1.1)
    assert brief.send("GET", "me").status == 401
    assert "a year at most" in admin.send("POST", "tokens", {"name": "x", "roles": ["admin"], "lifetime": "2y"}).text
    acts = [act[:2] for act in admin.acts()[-3:]]
    assert acts == [("token.issue", "admin"), ("session.begin", "sam"), ("token.withdraw", "admin")]
    stored = b"".join(file.read_bytes() for file in server.machine.home.glob("server.db*"))
    assert b"sam" in stored and admin.token.encode() not in stored
    rescue = server.machine.scabbard("serve", "token", "--database", server.database).stdout.strip()
    assert Api(admin.url, rescue).get("me")["roles"] == ["admin"]


def test_an_enrolment_works_once_and_a_removed_machine_is_shut_out(machine, other, server):
    token = server.admin.post("enrolments", owner="kim")["token"]
    machine.do("team", "join", server.url, "--token", "-", typed=token + "\r\n")
    assert "401" in other.scabbard("team", "join", server.url, "--token", token).stderr
    assert "over TLS" in other.scabbard("team", "join", "http://team.test", "--token", token).stderr
    machine.do("team", "link", "--once")
    server.admin.must("DELETE", f"machines/{server.admin.get('machines')[0]['id']}")
    assert "401" in machine.scabbard("team", "link", "--once").stderr
    machine.do("team", "leave")
    assert "in no organisation" in machine.scabbard("team", "status").stderr


def test_the_server_has_tls_a_name_and_a_secret(host, machine):
    host.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=x"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null"
    )
    assert "must know its URL" in host.scabbard("serve", "--listen=0.0.0.0:0").stderr
    assert "cannot be the server's URL" in host.scabbard("serve", "--url=http://team.test").stderr
    server = Server(host, None, "--tls-cert=cert.pem", "--tls-key=key.pem", env={"SCABBARD_SERVER_SECRET": "ours"})
    url, roots = server.url.replace("http", "https"), machine.put("~/roots.pem", host.get("cert.pem"))
    curl = ["curl", "-s", "--cacert", roots]
    bearer = ["-H", f"Authorization: Bearer {server.admin.token}", "-d", '{"owner": "kim"}']
    token = json.loads(subprocess.check_output([*curl, *bearer, f"{url}/api/v1/enrolments"]))["token"]
    assert "certificate" in machine.scabbard("team", "join", url, "--token", token).stderr
    machine.do("team", "join", url, "--token", token, env={"SSL_CERT_FILE": str(roots)})
    head = subprocess.check_output([*curl, "-i", "-d", f"token={server.admin.token}", f"{url}/signin"], text=True)
    assert re.search("set-cookie: __Host-.*HttpOnly.*Secure", head) and "strict-transport-security" in head
    assert "SCABBARD_SERVER_SECRET" in host.scabbard("serve", "token", "--database", server.database).stderr


def encoded(value):
    return (
        base64.urlsafe_b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).decode().strip("=")
    )


@pytest.fixture
def sign_in(server, local):
    """Signs in at a provider whose token has other members, or another header, or is signed with another key."""
    issuer, key, found = f"http://127.0.0.1:{local.port}", Ed25519PrivateKey.generate(), {}
    public = {"kty": "OKP", "crv": "Ed25519", "x": encoded(key.public_key().public_bytes_raw())}
    ends = {"authorization_endpoint": "/go", "token_endpoint": "/token", "jwks_uri": "/keys", "issuer": ""}
    ends = {name: issuer + path for name, path in (ends | {"userinfo_endpoint": "/me"}).items()}
    local.reply = lambda request: (200, {}, json.dumps(found[request.path]).encode())
    settings = {"provider": {"issuer": issuer, "client_id": "us"}, "people": {"Kim@example.test": ["viewer"]}}
    server.admin.must("PUT", "settings", settings)

    def attempt(claims=None, alg="EdDSA", signer=key, state=None, tenant="default", more="", use="sig", **provider):
        found["/me"] = {"sub": "1"} | provider.pop("me", {})
        found["/.well-known/openid-configuration"] = ends | provider
        found["/keys"] = {"keys": [{"kty": "unheard-of"}, public | {"use": use}]}
        begun = Api(server.url).send("GET", "/signin/provider?tenant=default")
        asked = dict(urllib.parse.parse_qsl(html.unescape(re.search(r'href="http[^?]*\?([^"]*)', begun.text)[1])))
        good = {"iss": issuer, "aud": "us", "sub": "1", "exp": int(time.time()) + 60, "nonce": asked["nonce"]}
        good |= {"email": "kim@example.test", "email_verified": True}
        given = {name: value for name, value in (good | (claims or {})).items() if value is not None}
        signed = f"{encoded({'alg': alg})}.{encoded(given)}"
        found["/token"] = {"id_token": f"{signed}.{encoded(signer.sign(signed.encode()))}", "access_token": "a"}
        browser = Api(server.url, Cookie=begun.headers["set-cookie"].split(";")[0])
        back = f"/signin/{tenant}/callback?code=x&state={state or asked['state']}{more}"
        return [browser.send("GET", back).status for _ in range(2)]

    return attempt


def test_only_the_providers_own_token_for_this_sign_in_counts(sign_in):
    assert sign_in() == [303, 401]
    for claims in ({"iss": "https://evil.test"}, {"aud": "them"}, {"azp": "them"}, {"exp": 1}, {"nonce": "old"}):
        assert sign_in(claims)[0] == 401, claims
    for harm in ({"alg": "none"}, {"alg": "HS256"}, {"signer": Ed25519PrivateKey.generate()}, {"state": "x"}):
        assert sign_in(**harm)[0] == 401, harm
    assert sign_in(tenant="other")[0] == 401


def test_a_token_that_others_have_a_part_in_does_not_count(sign_in, local):
    for claims in ({"aud": ["us", "them"]}, {"iss": [f"http://127.0.0.1:{local.port}", "https://evil.test"]}):
        assert sign_in(claims)[0] == 401, claims
    assert sign_in(use="enc")[0] == 401
    assert sign_in({"aud": ["us"]})[0] == sign_in({"aud": ["us", "them"], "azp": "us"})[0] == 303


def test_a_code_from_another_provider_is_not_redeemed(sign_in, local):
    names_itself = {"authorization_response_iss_parameter_supported": True}
    assert sign_in(more="&iss=https://evil.test")[0] == sign_in(**names_itself)[0] == 401
    assert "/token" not in [request.path for request in local.log]
    assert sign_in(more=f"&iss=http://127.0.0.1:{local.port}", **names_itself)[0] == 303


def test_an_address_is_not_verified_by_what_is_said_of_another(sign_in):
    kim, own = {"email": "kim@example.test"}, {"email": "eve@example.test", "email_verified": True}
    assert sign_in({"email_verified": None}, me=own)[0] == 401
    assert sign_in({"email": None}, me=kim | {"email_verified": False})[0] == 401
    for claims in ({"email_verified": None}, {"email": None, "email_verified": None}):
        assert sign_in(claims, me=kim | {"email_verified": True})[0] == 303


def test_a_tenant_cannot_point_the_server_at_a_private_address(host, local):
    server = Server(host)
    server.admin.must("PUT", "settings", {"provider": {"issuer": f"http://127.0.0.1:{local.port}", "client_id": "us"}})
    answer = Api(server.url).send("GET", "/signin/provider?tenant=default")
    assert answer.status == 502 and "--allow-private" in answer.text and local.log == []


def test_wrong_tokens_from_the_same_address_do_not_shut_out_a_good_one(server):
    unseen = server.admin.person("kim", "viewer")
    assert any(Api(server.url, f"scabbard_default_{n}").send("GET", "me").status == 429 for n in range(2000))
    assert unseen.get("me")["name"] == "kim"


def test_a_machine_that_leaves_raises_an_alert(machine, server):
    Member(machine, server.admin)
    machine.do("team", "leave")
    assert "has left" in server.admin.get("alerts")[0]["text"] and server.admin.get("machines") == []
