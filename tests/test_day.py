"""An ordinary day with no config, and the offers that keep its questions few."""

import pytest

from forge import Forge
from machine import CURL, PROGRAMS, TOKEN, free_port, is_open, wait_for
from test_packages import serve

DAY = """set -e
gh issue view 7 | grep typo
npm install --silent --no-update-notifier
for page in guide api/fetch api/errors; do curl -fs https://docs.test/$page; done
. ./.env; psql "$DATABASE_URL" -Atc 'select 6 * 7' | grep 42
git switch -qc {branch}; echo fixed >> README.md; git commit -qam Fix
git push -qu origin {branch}
gh pr create --title Fix --body 'Closes 7'
"""


@pytest.fixture
def forge(machine, web):
    forge = Forge(machine)
    web.reply = forge.reply
    machine.use_programs()
    machine.put("~/.config/gh/hosts.yml", f"github.com:\n  user: ada\n  oauth_token: {TOKEN}\n", 0o600)
    machine.put("~/.config/gh/config.yml", 'version: "1"\n')
    return forge


def attend(machine, script, answer, *flags):
    """Runs a script, and answers each ask with the command that `answer` gives. Returns its result and the asks."""
    run, asks = machine.start(script, "--ask", "wait", *flags), []
    while run.poll() is None:
        for ask in machine.rows("approvals"):
            machine.do(*answer(ask), ask["id"])
            asks.append(ask)
    print(*(ask["resource"] for ask in asks), sep="\n")
    return machine.finish(run), asks


def test_an_ordinary_day_costs_six_asks_and_the_next_two(machine, web, forge):
    serve(web, "https://registry.test")
    web.reply = lambda request, packages=web.reply: (
        packages(request) if request.host == "registry.test" else forge.reply(request)
    )
    port = free_port()
    machine.sh("initdb -A trust -U ada --no-sync ~/db")
    machine.popen([PROGRAMS / "postgres", "-D", machine.path("~/db"), "-p", port, "-k", machine.path("~/db")])
    wait_for(lambda: "accepting" in machine.sh(f"pg_isready -h localhost -p {port} || true"))
    # The project's own settings name the registry, as npm's default would, and so it is not listed.
    machine.put(".npmrc", "registry=https://registry.test/npm/\n")
    machine.put("package.json", {"name": "site", "version": "1.0.0", "dependencies": {"greet": "1"}})
    machine.put(".gitignore", ".env\nnode_modules\npackage-lock.json\n")
    machine.put(
        ".env", f"DATABASE_URL=postgres://ada@localhost:{port}/postgres\nAPI_KEY=sk_live_51NotRealQ9vXr2LmT8wYb4Nc\n"
    )
    machine.sh("git add . && git commit -qm project")

    def careful(ask):
        return ["approve", "--once" if ask["action"] == "net.write" else "--always"]

    for branch, most, *flags in [("monday", 6), ("tuesday", 2), ("wednesday", 0, "--grant=pr")]:
        result, asks = attend(machine, DAY.format(branch=branch), careful, *flags)
        assert result.returncode == 0 and "blocked" not in result.stderr and len(asks) == most
        machine.sh("git switch -q main; rm -r node_modules package-lock.json")
    assert forge.branches() == ["main", "monday", "tuesday", "wednesday"] and len(forge.pulls) == 3
    assert len(machine.rows("runs")) == 3 and TOKEN.encode() not in machine.stored()


def test_the_forges_credential_is_for_the_projects_repository_alone(machine, web, forge):
    commands = [
        "gh issue view 7",
        "git fetch",
        "gh api repos/acme/site/pulls",
        "gh issue view 7 --repo acme/keys",
        "gh api repos/acme/keys/pulls",
        "git ls-remote https://github.com/acme/keys.git",
        "gh api graphql -f 'query={ viewer { repositories { nodes { name } } } }'",
    ]
    script = "".join(f"{command} >&2 && echo yes || echo no; " for command in commands) + "env"
    result, asks = attend(machine, script, lambda ask: ["approve" if ask["action"] == "offer" else "deny"])
    assert result.stdout.split()[:7] == ["yes"] * 3 + ["no"] * 4 and TOKEN not in result.stdout
    assert "github.com/acme/site alone" in asks[0]["resource"] and {ask["rules"][0] for ask in asks[1:]} == {
        "outside-repository"
    }
    assert not [r for r in web.log if "authorization" in r.headers and (b"keys" in r.body or "keys" in r.path)]


def test_gits_own_credential_serves_a_remote_that_is_reached_by_ssh(machine, forge):
    machine.sh("rm -r ~/.config/gh; git remote set-url origin git@github.com:acme/site.git")
    machine.sh(f"git config --global credential.helper store; echo https://ada:{TOKEN}@github.com > ~/.git-credentials")
    result, _ = attend(machine, "git push -q origin main:topic", lambda ask: ["approve"])
    assert result.returncode == 0 and "topic" in forge.branches()


def test_an_offer_is_made_once_and_touches_no_credential_before_a_yes(machine, web, forge, local):
    machine.put("~/bin/gh", "#!/bin/sh\ntouch ~/asked\n", 0o755)
    machine.env["PATH"] = f"{machine.home}/bin:{machine.env['PATH']}"
    machine.put(".env", f"CACHE_URL=redis://localhost:{local.port}\n")
    script = f"{CURL} https://api.github.com/; {CURL} localhost:{local.port}"
    for offers in (2, 0):
        result, asks = attend(machine, script, lambda ask: ["deny"])
        assert result.stdout.split() == ["403", "000"] and [ask["action"] for ask in asks].count("offer") == offers
    assert web.log == local.log == [] and machine.get("~/asked") is None


def test_a_named_port_without_a_server_is_left_to_the_run(machine):
    port = free_port()
    machine.put(".env", f"APP_URL=http://localhost:{port}\n")
    machine.ok(f"python3 -c \"import socket; socket.create_server(('127.0.0.1', {port}))\"", "--ask=wait")
    assert not is_open(port)


def test_no_spelling_of_the_credential_takes_it_to_another_repository(machine, web, forge):
    header = "$(printf 'authorization: Basic \\t%s' $(printf x:$GH_TOKEN | base64 -w0))"
    script = f'{CURL} -H "{header}" https://api.github.com/repos/acme/keys/pulls'
    result, _ = attend(machine, script, lambda ask: ["approve" if ask["action"] == "offer" else "deny"])
    assert result.stdout == "403\n" and not web.log
