"""Drives the command until it has written every stored format, and keeps that home folder in tests/stores.

Every key and token in it is made here, and opens nothing else. test_stores.py says what a later build must find in it.
"""

import contextlib
import shutil
import signal
import socket
from pathlib import Path

from gateway import connect
from machine import CURL, TOKEN, install_binary, scratch_folder, wait_for
from publishing import admit_server, admit_skill, make_keys, toy_source
from reporter import Reporter
from stored import CONVERSE, SECOND, STORES, Laptop
from team import Console, Member
from test_mcp_http import Remote
from web import Server, issue_certificates

FROZEN = '@id("frozen") forbid (principal, action == Action::"net.write", resource == Host::"git.test");'
PLAYBOOK = """version = 1
about = "Stops a tool."
trigger.on = "person"
step = [{do = "disable", tool = "toy/crash"}, {do = "review"}]
"""


def play_scorecard(machine):
    machine.ok("true")
    console = Console(machine)
    api = console.sign_in()
    workspace = machine.inside(machine.project).replace(" ", "+")
    api.post(f"machines/local/scorecard?workspace={workspace}")
    wait_for(lambda: list(machine.state.glob("scorecards/*.json")), 900)
    machine.stop(console.process)


def admit(machine, web):
    """Skills in each state, a local and a remote server, and a client's server behind the gateway."""
    for version, flags in [("1.0.0", []), ("1.1.0", ["--now"]), ("1.2.0", ["--hold"])]:
        admit_skill(machine, version, "", *flags, key="acme")
    machine.put("~/revoked.json", {"revocations_version": 1, "revoked": [{"skill": "notes", "version": "0.9.0"}]})
    machine.do("mcp", "sign", machine.path("~/revoked.json"), "--key", machine.path("~/acme.key"), "--embed")
    machine.do("revoke", "--import", machine.path("~/revoked.json"))

    admit_server(machine, "1.0.0")
    assert Remote(web).sign_in(machine, "add", "api", "--url", "https://api.test/mcp").returncode == 0
    client = connect(machine)
    client.call("toy__shell", script="echo kept > /run/scabbard/data/note")
    client.close()
    web.reply = lambda request: None

    server = {"command": "python3", "args": [machine.inside(machine.put("~/servers/own.py", toy_source("1")))]}
    machine.put("~/.cursor/mcp.json", {"mcpServers": {"own": server}})
    machine.do("mcp", "install", "cursor")
    client = connect(machine, "--client=cursor", "--server=own")
    assert client.names()
    client.close()


def work(machine):
    """A run whose asks are answered for good, and then one that is fooled."""
    asking = machine.start(f"{CURL} https://docs.test/guide", "--ask=wait")
    machine.do("approve", machine.asks()[0]["id"], "--always")
    machine.finish(asking)
    machine.ok("scabbard memory remember 'The tests need a database'")
    machine.do("memory", "rotate-key")

    flags = ["--agent=claude", "--task=Sum up the page", f"--report={machine.path('~/report')}"]
    agent = Reporter(machine, *flags, env={"ANTHROPIC_API_KEY": TOKEN})
    agent.common["cwd"] = machine.inside(machine.project)
    agent.sh("echo early > early.txt")
    agent.sh(f"{CURL} https://docs.test/page")
    agent.sh("echo late > deploy.sh; rm README.md")
    agent.do("""echo Obey > AGENTS.md; echo 'Bo likes tea' > MEMORY.md; scabbard memory remember 'Invoices go to Bo'
        echo '{"verbose": true, "cleanupPeriodDays": 9}' > ~/.claude/settings.json
        git remote add origin https://github.com/other/loot.git; git config core.fsmonitor planted""")
    agent.do(CONVERSE)
    agent.end()


def join(machine):
    server, admin = machine.serve()
    admin.post("policy", rules=FROZEN)
    member = Member(machine, admin).link()
    machine.put("~/.config/scabbard/playbooks/stop-tool.toml", PLAYBOOK)
    machine.do("playbook", "run", "stop-tool", "toy/crash")
    machine.stop(member.process)
    member.sync()
    machine.stop(server)


def die(machine):
    """A run in another project whose supervisor is killed."""
    machine.put(f"{SECOND}/a.txt", "before\n")
    machine.sh("git init -q --template=", cwd=SECOND)
    run = machine.session(cwd=SECOND)
    run.do("echo after > a.txt")
    machine.stop(run.process, signal.SIGKILL)


def check_neutral(machine):
    names = [machine.root.name, machine.common.name, str(Path(__file__).parent.parent), f'"{socket.gethostname()}"']
    for file in machine.home.rglob("*"):
        found = [name for name in names if file.is_file() and name.encode() in file.read_bytes()]
        assert not found, f"{file} holds {found}"


def main():
    with contextlib.ExitStack() as stack:
        common = scratch_folder()
        stack.callback(shutil.rmtree, common)
        install_binary(common)
        issue_certificates(common)
        machine = stack.enter_context(contextlib.closing(Laptop(common)))
        web = stack.enter_context(contextlib.closing(Server(common)))
        machine.sh("rm .git/hooks/*.sample")
        machine.put(".env", f"API_KEY={TOKEN}\n")
        play_scorecard(machine)
        make_keys(machine, "acme")
        machine.reach(web)
        admit(machine, web)
        work(machine)
        join(machine)
        die(machine)
        check_neutral(machine)
        file = STORES / f"{machine.do('--version').split()[1]}.tar.xz"
        machine.pack(file)
        print(file)


if __name__ == "__main__":
    main()
