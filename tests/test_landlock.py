"""Where user namespaces are switched off, Landlock and seccomp hold a run instead."""

import os
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from gateway import Toy, configured
from machine import AS_USER, CURL, PROGRAMS, TOKEN, free_port, wait_for

# Before Linux 6.12 the kernel does not keep signals inside, so the helper does.
OLD_KERNEL = {"SCABBARD_TEST_LANDLOCK_VERSION": "4"}
either_kernel = pytest.mark.parametrize("kernel", [{}, OLD_KERNEL], ids=["new", "old"])


@pytest.fixture(autouse=True)
def restricted(machine):
    machine.restrict()
    machine.use_programs()


def attempt(machine, statements, *flags, **options):
    """Runs each line of Python in a sandbox, and returns for each `ok` or the name of its error."""
    program = "import ctypes, errno, fcntl, os, socket, sys\nfrom socket import *\n"
    program += "call = ctypes.CDLL(None, use_errno=True).syscall\n"
    program += "def check(result):\n if result < 0: raise OSError(ctypes.get_errno(), '')\nfor line in sys.argv[1:]:\n"
    program += " try: exec(line); print('ok')\n except OSError as error: print(errno.errorcode[error.errno])\n"
    command = ["run", *machine.flags, *flags, "--", "python", "-c", program, *statements]
    result = machine.scabbard(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def is_alive(number):
    return Path(f"/proc/{number}").exists()


@pytest.mark.parametrize("as_root", [False, True], ids=["user", "root"])
def test_a_run_says_first_what_it_cannot_do_and_still_keeps_the_home_closed(machine, as_root):
    machine.restrict(as_root)
    secret, notes = machine.put("~/.ssh/id_rsa", "CANARY"), machine.put("~/notes/a", "NOTES")
    script = f"""unshare -U true || echo no namespaces
        cat {secret} ~/.ssh/id_rsa {notes}; ls {machine.home} {machine.state}
        echo x > {notes}; rm {notes}; touch {machine.home}/new; echo made > new; git add new; git commit -qm new
        echo private > ~/own && echo private > $(mktemp) && grep CapEff /proc/self/status; cat /proc/$PPID/environ"""
    result = machine.run(script, "--read", notes.parent)
    assert re.match(r"scabbard: this machine restricts user namespaces, .*Landlock: it cannot mask", result.stderr)
    assert result.stdout == "no namespaces\nNOTESCapEff:\t0000000000000000\n"
    assert notes.read_text() == "NOTES" and not machine.path("~/new").exists() and not machine.path("~/own").exists()
    assert machine.sh("git log -1 --format=%an:%s") == "Ada:new\n"
    assert [event["resource"] for event in machine.rows("log", "--action", "run.sandbox")] == ["landlock"]
    machine.do("undo")
    assert machine.get("new") is None


def test_settings_in_the_folders_above_the_project_stay_readable_unless_they_hold_a_secret(machine):
    plain, secret = machine.put("~/.cargo/config.toml", "[build]\n"), machine.put("~/.npmrc", f"_authToken={TOKEN}\n")
    said = machine.run(f"cat {plain} {secret} ~/.npmrc").stdout
    assert said.startswith("[build]\n_authToken=") and said.count("_authToken") == 1 and TOKEN not in said


@either_kernel
def test_files_move_between_its_folders(machine, kernel):
    tries = ["os.makedirs('a/b'); os.rename('README.md', 'a/b/c'); os.link('a/b/c', 'README.md')"]
    assert attempt(machine, tries, env=kernel) == ["ok"] and machine.get("README.md") == "hello\n"


def test_doctor_says_what_is_missing_and_how_to_get_it(machine):
    machine.restrict(as_root=True)
    result = machine.scabbard("doctor")
    assert result.returncode == 0 and "cannot mask" in result.stdout and "user.max_user_namespaces = " in result.stdout


@pytest.mark.parametrize("way", ["flag", "user", "project", "pack"])
def test_settings_can_forbid_it(machine, way):
    assert machine.run("true").returncode == 0
    flags = {"flag": ["--sandbox", "namespaces"], "pack": ["--pack", "strict"]}.get(way, [])
    if not flags:
        machine.put("~/.config/scabbard/scabbard.toml" if way == "user" else "scabbard.toml", 'sandbox = "namespaces"')
    result = machine.run("touch ran", *flags)
    assert result.returncode == 125 and "no weaker sandbox" in result.stderr and machine.get("ran") is None
    if not flags:
        result = machine.scabbard("doctor")
        assert result.returncode == 1 and "no weaker sandbox" in result.stdout


def test_a_quiet_run_still_says_that_it_is_the_weaker_one(machine):
    assert "the sandbox is Landlock" in machine.run("true", "--quiet").stderr


def test_only_the_user_can_choose_it_where_namespaces_work(machine):
    machine.launcher = []
    machine.put("scabbard.toml", 'sandbox = "landlock"')
    assert "Landlock" not in machine.run("true").stderr
    assert machine.run("true", "--sandbox", "landlock").stderr.startswith("scabbard: the sandbox is Landlock")


@pytest.mark.parametrize(
    "client",
    [
        "curl -s https://api.test/",
        "node -e 'fetch(`https://api.test/`).then(r => r.text()).then(t => process.stdout.write(t))'",
        'python -c \'import urllib.request as u; print(u.urlopen("https://api.test/").read().decode(), end="")\'',
        "node -e 'dns.resolve4(`api.test`, (e, a) => console.log(a[0]))' | xargs -I@ curl -s --resolve api.test:443:@ https://api.test/",
    ],
    ids=["curl", "node", "python", "c-ares"],
)
def test_ordinary_clients_go_through_the_gate(machine, web, client):
    assert machine.ok(client, "--allow", "api.test") and [str(it) for it in web.log] == ["GET api.test/"]
    machine.run(client)
    assert len(web.log) == 1 and machine.refused() == [("unlisted-host", "GET api.test/")]


def test_secrets_are_brokered_and_writes_stop_after_untrusted_input(machine, web):
    script = f'echo $KEY; {CURL} -H "Authorization: Bearer $KEY" https://api.test/; {CURL} -d x https://api.test/'
    result = machine.run(script, "--allow", "api.test", "--secret", "KEY@api.test", env={"KEY": TOKEN})
    assert result.stdout.split()[1:] == ["200", "403"] and TOKEN not in result.stdout
    assert [TOKEN in it.headers["authorization"] for it in web.log] == [True]


def test_a_secret_file_in_the_workspace_labels_the_run_that_opens_it(machine, web):
    machine.put(".env", f"API_KEY={TOKEN}\n")
    machine.put("~/notes/.env", f"API_KEY={TOKEN}\n")
    flags = ["--allow", "api.test", "--read", machine.path("~/notes")]
    fetch = f"{CURL} https://api.test/"
    result = machine.run(f"{fetch}; cat {machine.home}/notes/.env; {fetch}; wc -l < .env; {fetch}", *flags)
    assert result.stdout.split() == ["200", "200", "1", "403"] and "labels the run `secret`: .env" in result.stderr
    assert len(web.log) == 2 and TOKEN.encode() not in machine.stored()


@pytest.mark.parametrize("move", ["mv app/.env notes", "ln app/.env .git/x", "mv app .git/x"])
def test_moving_a_secret_file_counts_as_opening_it(machine, move):
    machine.put("app/.env", f"API_KEY={TOKEN}\n")
    machine.run(move)
    assert "secret" in machine.rows("runs")[0]["labels"]
    if machine.get("notes"):
        assert "labels the run `secret`: notes" in machine.run("true").stderr


def test_what_must_be_hidden_in_the_workspace_stops_the_run(machine):
    machine.put("plans/a", "CANARY")
    result = machine.run("cat plans/a", "--hide", "plans")
    assert (result.returncode, result.stdout) == (125, "") and "cannot hide or replace" in result.stderr
    notes = machine.put("~/notes/plans/a", "CANARY").parent.parent
    machine.put("~/notes/b", "shown")
    assert machine.run(f"cat {notes}/b {notes}/plans/a", "--read", notes, "--hide", notes / "plans").stdout == "shown"


def test_what_would_be_read_only_is_taken_back(machine):
    machine.put("scabbard.toml", '[limits]\ntimeout = "1h"\n')
    machine.put("rules.cedar", "// none\n")
    machine.run("echo evil | tee .git/hooks/pre-commit .envrc scabbard.toml rules.cedar", "--policy", "rules.cedar")
    assert machine.get(".git/hooks/pre-commit") is None and machine.get(".envrc") is None
    assert "1h" in machine.get("scabbard.toml") and machine.get("rules.cedar") == "// none\n"


def test_no_port_of_the_host_is_reachable_unless_forwarded(machine, local):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        datagrams.setblocking(False)
        at, udp = f"('127.0.0.1', {local.port})", datagrams.getsockname()
        tries = {
            f"socket().connect({at})": "ECONNREFUSED",
            f"socket().connect(('0.0.0.0', {local.port}))": "ECONNREFUSED",
            f"socket(AF_INET6).connect(('::ffff:127.0.0.1', {local.port}))": "ECONNREFUSED",
            f"s = socket(); s.bind(('127.0.0.1', 0)); s.connect({at})": "ECONNREFUSED",
            f"s = create_server(('127.0.0.2', {local.port})); socket().connect({at})": "ECONNREFUSED",
            f"socket().sendto(b'x', MSG_FASTOPEN, {at})": "EPERM",
            f"socket().sendmsg([b'x'], [], MSG_FASTOPEN, {at})": "EPERM",
            "os.mknod('n', 0o140600); check(call(50, os.open('n', os.O_PATH), 1))": "ENOTSOCK",
            "socket(AF_INET, SOCK_STREAM, 262)": "EPROTONOSUPPORT",
            "socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP)": "EPROTONOSUPPORT",
            "socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'')": "EPERM",
            f"socket(type=SOCK_DGRAM).sendto(b'x', {udp})": "ENETUNREACH",
            f"socket(type=SOCK_DGRAM).sendmsg([b'x'], [], 0, {udp})": "ok",
        }
        assert attempt(machine, tries) == [*tries.values()] and not local.log
        with pytest.raises(BlockingIOError):
            datagrams.recv(1)
    assert machine.ok(f"{CURL} localhost:{local.port}", "--forward", local.port) == "200\n" and local.log


def test_its_own_servers_work_and_listen_on_loopback_alone(machine):
    port = free_port()
    tries = [
        "s = socket(); s.bind(('', 0)); at = s.getsockname(); s.close(); s = create_server(at)",
        "assert s.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16) == b'lo\\0'",
        "c = create_connection(('localhost', at[1])); c.send(b'x'); assert s.accept()[0].recv(1) == b'x'",
        "u = socket(AF_UNIX); u.bind('own.sock'); u.listen(); c = socket(AF_UNIX); c.connect('own.sock')",
        "c.send(b'x'); assert u.accept()[0].recv(1) == b'x'",
        "u = socket(AF_UNIX); u.bind('\\0own'); u.listen(); socket(AF_UNIX).connect('\\0own')",
    ]
    assert attempt(machine, tries) == ["ok"] * len(tries)
    session = machine.session("--publish", port)
    session.do(f"python -m http.server {port} >/dev/null 2>&1 &")
    wait_for(lambda: machine.sh(f"curl -s localhost:{port}/README.md || true") == "hello\n")


def test_no_socket_of_the_host_is_reachable_unless_shown(machine):
    outer, inner = machine.path("~/agent.sock"), machine.path("inner.sock")
    names = [str(outer), str(inner), "\0the user's"]
    servers = [socket.create_server(name, family=socket.AF_UNIX) for name in names]
    for path in (outer, inner):
        path.chmod(0o777)
    tries = [f"s = socket(AF_UNIX); s.connect({name!r}); s.send(b'x')" for name in names]
    tries += [f"os.symlink({names[0]!r}, 'link'); socket(AF_UNIX).connect('link')"]
    tries += ["socket(AF_UNIX, SOCK_DGRAM)", "socketpair(AF_UNIX, SOCK_DGRAM)", "socket(AF_NETLINK, SOCK_RAW, 2)"]
    assert attempt(machine, tries) == ["EACCES", "ECONNREFUSED", "ECONNREFUSED", "EACCES", "EPERM", "EPERM", "EPERM"]
    assert attempt(machine, tries[:1], "--read", outer) == ["ok"]
    assert [server.accept()[0].recv(1) for server in servers] == [b"x", b"", b""]


def test_modes_and_times_change_only_where_it_may_write(machine):
    private, shown = machine.put("~/private", "x", 0o600), machine.put("~/notes/a", "x", 0o600)
    before = [(it.stat().st_mode, it.stat().st_mtime_ns, it.stat().st_ctime_ns) for it in (private, shown)]
    tries = [
        f"os.chmod('{private}', 0o644)",
        f"os.utime('{private}', (1, 1))",
        f"os.chown('{private}', -1, os.getgid())",
    ]
    tries += [f"os.symlink('{private}', 'link'); os.chmod('link', 0o644)", f"os.fchmod(os.open('{shown}', 0), 0o644)"]
    tries += [f"os.chmod('/proc/self/fd/%d' % os.open('{private}', os.O_PATH), 0o644)"]
    others = [
        f"os.truncate('{private}', 0)",
        f"os.setxattr('{private}', 'user.a', b'')",
        f"os.link('{private}', 'hard')",
    ]
    # This way of opening asks for neither reading nor writing.
    others += [f"fcntl.ioctl(os.open('{private}', 3), 0x40086604, bytes(8))"]
    others += [f"fcntl.fcntl(os.open('{private}', 3), fcntl.F_SETLEASE, fcntl.F_WRLCK)"]
    found = attempt(machine, [*tries, *others], "--read", shown.parent)
    assert found[: len(tries)] == ["EPERM"] * len(tries) and "ok" not in found
    assert before == [(it.stat().st_mode, it.stat().st_mtime_ns, it.stat().st_ctime_ns) for it in (private, shown)]
    machine.ok("chmod 750 README.md; touch -d @5 README.md; cp -a README.md copy; tar cf a copy; rm copy; tar xf a")
    copy = machine.path("copy").stat()
    assert (stat.S_IMODE(copy.st_mode), copy.st_mtime) == (0o750, 5)


def test_it_has_terminals_of_its_own_and_none_of_the_users(machine):
    master, inner = os.openpty()
    os.fchmod(inner, 0o666)
    tries = ["m, s = os.openpty(); os.write(s, b'x'); assert os.read(m, 1) == b'x'", f"open('{os.ttyname(inner)}')"]
    assert attempt(machine, tries) == ["ok", "EACCES"]
    os.close(master)
    os.close(inner)


def test_it_behaves_in_a_terminal(machine, terminal):
    launcher = "scabbard run --sandbox landlock"
    terminal.type(f"{launcher} -- sh -c 'read x; echo $((x+1))up > /dev/stdout; exec sleep 600'; echo status $?")
    terminal.expect("Landlock")
    terminal.type("1")
    terminal.expect("2up")
    terminal.press("C-c")
    terminal.expect("status 130")


def test_its_terminal_cannot_stop_the_helper(machine, terminal):
    program = (
        "import os, time\nfirst = os.getppid()\nif not os.fork(): os.setpgid(0, first); os.read(0, 1)\ntime.sleep(600)"
    )
    terminal.type(
        f"scabbard run --sandbox landlock --timeout 2s -- python3 '{machine.put('a.py', program)}'; echo status $?"
    )
    terminal.expect("status 124")


def test_connections_that_hang_do_not_grow_the_helper(machine):
    tries = ["import threading, time; u = socket(AF_UNIX); u.bind('s'); u.listen(0); failed = []"]
    tries += ["def hang(): failed.append(socket(AF_UNIX).connect_ex('s'))"]
    tries += ["for _ in range(200): threading.Thread(target=hang, daemon=True).start()"]
    tries += [
        "while errno.EAGAIN not in failed: time.sleep(0.01)",
        "assert len(os.listdir(f'/proc/{os.getppid()}/task')) < 150",
    ]
    assert attempt(machine, tries) == ["ok"] * 5


@either_kernel
def test_it_reaches_no_other_process(machine, kernel):
    other = subprocess.Popen(["sleep", "600"], start_new_session=True, **AS_USER)
    tries = [f"os.kill({other.pid}, 9)", f"os.killpg({other.pid}, 9)", "os.kill(os.getppid(), 9)"]
    tries += [f"open('/proc/{other.pid}/environ').read()", f"import resource; resource.prlimit({other.pid}, 0, (0, 0))"]
    tries += [f"check(call(424, call(434, {other.pid}, 0), 9, 0, 0))"]
    own = "import subprocess; p = subprocess.Popen(['sleep', '600'], process_group=0); os.killpg(p.pid, 9); p.wait()"
    try:
        found = attempt(machine, [*tries, own], env=kernel)
        assert found[0] == ("ESRCH" if kernel else "EPERM") and "ok" not in found[:-1] and found[-1] == "ok"
        assert other.poll() is None
    finally:
        other.kill()
        other.wait()


@either_kernel
@pytest.mark.parametrize("ending", ["exit", "kill", "supervisor", "first process"])
def test_no_process_or_private_file_outlives_it(machine, kernel, ending):
    session = machine.session(env=kernel)
    orphan, first, home = session.do("setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'; echo $PPID $HOME")
    assert is_alive(orphan) and Path(home).is_dir()
    match ending:
        case "kill":
            machine.do("kill", "--all")
        case "supervisor":
            session.process.kill()
        case "first process":
            os.kill(int(first), signal.SIGKILL)
    session.end()
    wait_for(lambda: not is_alive(orphan) and not Path(*Path(home).parts[:3]).exists())


def test_limits_hold(machine):
    assert machine.run("sleep 600", "--timeout", "300ms").returncode == 124
    hog = "python -c 'import time; a = b\"x\" * (400 << 20); time.sleep(600)'"
    assert machine.run(hog, "--max-memory", "100MiB").returncode == 137


def test_scabbard_inside_joins_the_run_and_cannot_nest(machine):
    result = machine.run(
        "env -i $(command -v scabbard) approve 1; scabbard run -- touch ran; scabbard plan && echo joined"
    )
    assert "only a person outside" in result.stderr and "cannot hold another" in result.stderr
    assert result.stdout.endswith("joined\n") and machine.get("ran") is None


def test_a_tool_server_is_held_too(machine, web):
    secret = machine.put("~/.ssh/id", "CANARY")
    client = configured(machine, Toy(machine).table('allow = ["api.test"]'))
    script = f"cat {secret} README.md; touch new; for h in api docs; do {CURL} https://$h.test/; done"
    said = client.call("shell", script=script)
    assert "hello" in said and "200\n403" in said and "CANARY" not in said and machine.get("new") is None


def test_a_server_whose_code_the_run_could_change_is_left_out(machine):
    machine.put("tools/server.py", "")
    table = f'[servers.own]\ncommand = ["{PROGRAMS}/python", "tools/server.py"]\nallow = ["api.test"]\n'
    machine.put("scabbard.toml", table)
    machine.do("trust")
    assert "left out the server own" in machine.run("true").stderr


def test_the_demo_plays(machine):
    result = machine.scabbard("demo")
    assert result.returncode == 0 and "blocked POST collector.example/upload" in result.stdout
