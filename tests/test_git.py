"""Ordinary work with git."""

import base64
import subprocess

import pytest

from machine import AS_USER, PROGRAMS, TOKEN, free_port, is_open, wait_for


@pytest.fixture
def forge(machine, web):
    """Serves the repositories in `~/forge` at git.test, to those who have the token."""
    machine.sh("git clone -q --bare . ~/forge/site.git; git clone -q --bare . ~/forge/library.git")

    def reply(request):
        login = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic "))
        if not login.endswith(f":{TOKEN}".encode()):
            return 401, {"www-authenticate": 'Basic realm="forge"'}, b""
        env = {
            "GIT_PROJECT_ROOT": str(machine.path("~/forge")),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        }
        backend = ["git", "http-backend"]
        done = subprocess.run(
            backend, input=request.body, env=machine.env | env, capture_output=True, cwd="/", **AS_USER
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), body

    web.reply = reply
    machine.env["FORGE_TOKEN"] = TOKEN
    machine.flags += ["--trust", "git.test"]


def test_commits_and_moving_a_folder_work(machine):
    machine.put("old/.env", f"KEY={TOKEN}\n")
    machine.ok("echo x > old/f; git add old/f; git commit -qm f; git mv old new; git commit -qm moved; git gc -q")
    assert machine.sh("git log --format='%an %s'; git ls-files") == "Ada moved\nAda f\nAda start\nREADME.md\nnew/f\n"


def test_a_user_who_signs_commits_can_still_commit(machine):
    machine.sh("git config --global commit.gpgSign true")
    result = machine.run("git commit -q --allow-empty -m inside")
    assert result.returncode == 0 and "not signed" in result.stderr


def test_a_linked_work_tree_works_and_cannot_harm_the_others(machine):
    machine.sh("git worktree add -q ../one; git worktree add -q ../two")
    machine.ok("git commit -q --allow-empty -m inside; git worktree add -q inner; git -C inner status", cwd="../one")
    machine.run(f"git worktree prune; echo x > '{machine.project}/.git/hooks/pre-commit'; echo x > .git", cwd="../one")
    assert machine.sh("git -C ../one log -1 --format=%s; git -C ../two status --short") == "inside\n"
    assert machine.get(".git/hooks/pre-commit") is None


def test_push_with_upstream_over_https(machine, forge):
    machine.sh("git remote add origin https://git.test/site.git")
    script = (
        "git checkout -qB topic; head -c 3M /dev/urandom > f; git add f; git commit -qm f; git push -qu origin topic"
    )
    assert machine.run(script).returncode != 0
    machine.ok(f"{script}; git fetch -q", "--secret", "FORGE_TOKEN@git.test")
    assert machine.sh("git -C ~/forge/site.git rev-parse topic") == machine.sh("git rev-parse @{upstream}")
    kinds = {(event["action"], event["resource"]) for event in machine.rows("log")}
    assert ("net.write", "POST git.test/site.git/git-receive-pack") in kinds


def test_a_token_in_the_remotes_url_is_brokered(machine, forge):
    machine.sh(f"git remote add origin https://ada:{TOKEN}@git.test/site.git")
    assert TOKEN not in machine.ok("git checkout -qb topic; git push -qu origin topic; git remote -v")
    assert machine.sh("git config branch.topic.remote") == "origin\n" and TOKEN in machine.get(".git/config")


def test_submodules_can_be_added_updated_and_worked_in(machine, forge):
    machine.flags += ["--secret", "FORGE_TOKEN@git.test"]
    machine.ok("""
        git submodule -q add https://git.test/library.git deps/library; git commit -qm library
        git submodule -q deinit --all; git submodule -q update --init; git mv deps third-party; sleep .2
    """)
    machine.ok("git commit -q --allow-empty -m inner", cwd="third-party/library")
    assert machine.sh("git -C third-party/library log -1 --format=%s") == "inner\n"
    machine.run("git -C third-party/library config core.fsmonitor evil")
    assert "evil" not in machine.get(".git/modules/deps/library/config")


def test_ssh_reaches_a_listed_host_and_port(machine):
    machine.use_programs()
    port, folder = free_port(), machine.path("~/sshd")
    machine.sh("mkdir ~/sshd; cd ~/sshd; ssh-keygen -qN '' -t ed25519 -f host")
    machine.popen([PROGRAMS / "sshd", "-Def", "/dev/null", "-h", folder / "host", "-p", port, "-o", "PidFile=none"])
    wait_for(lambda: is_open(port))
    machine.flags += ["--resolve", f"git.test=127.0.0.1:{port}"]
    # The server proves its key in a full exchange, and then turns the stranger away.
    login = "ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=seen git@git.test true"
    unlisted = machine.run(login, "--allow", "git.test")
    assert "allow it: --allow git.test:22" in unlisted.stderr and machine.get("seen") is None
    assert "--allow HOST:PORT" in machine.run(login.replace("ssh ", "ssh -p 2222 ")).stderr
    assert "Permission denied" in machine.run(login, "--allow", "git.test:22").stderr
    assert machine.get("~/sshd/host.pub").split()[1] in machine.get("seen")
