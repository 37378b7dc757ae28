"""What a sandbox sees of the machine."""

import os
import socket

import pytest

from machine import TOKEN, wait_for


def test_streams_and_exit_statuses_pass_through(machine):
    result = machine.run("tr a-z A-Z; echo aside >&2; exit 3", typed="abc")
    assert (result.returncode, result.stdout, result.stderr) == (3, "ABC", "aside\n")
    assert machine.run("kill -TERM $$").returncode == 143
    assert machine.scabbard("run", "--", "./README.md").returncode == 126
    assert machine.scabbard("run", "--", "absent").returncode == 127


def test_a_run_leaves_nothing_in_the_project_or_the_home(machine):
    listing = "find ~ -path ~/.local -prune -o -print | sort"
    before = machine.sh(listing)
    machine.ok('echo x > "$(mktemp)"; echo x > ~/note; echo x > /var/tmp/note; echo x > /dev/shm/note')
    assert machine.sh(listing) == before
    assert machine.ok("ls -A /tmp; test ! -e ~/note") == ""


def test_only_the_workspace_of_the_home_is_there(machine):
    machine.put("~/.ssh/id_ed25519", TOKEN)
    machine.put("../other/file", TOKEN)
    machine.sh("ln -s ../other/file link")
    result = machine.run(f"cat ~/.ssh/id_ed25519 ../other/file link; ls {machine.state}; cat README.md")
    assert result.stdout == "hello\n"
    assert machine.ok("cat link", "--read", "../other") == TOKEN


def test_the_workspace_is_the_whole_work_tree(machine):
    machine.put("src/deep/file", "")
    assert machine.ok("pwd; cat ../../README.md", cwd="src/deep") == f"{machine.project}/src/deep\nhello\n"


def test_a_home_kept_in_git_is_not_the_workspace(machine):
    machine.put("~/loose/file", "")
    machine.sh("git init -q ~")
    assert ".git\n" not in machine.ok("ls -A ~", cwd="~/loose")


def test_read_and_write_name_what_else_is_shown(machine):
    machine.put("~/notes/a", "old")
    machine.put("~/out/a", "old")
    machine.run("echo new | tee ~/notes/a ~/out/a README.md", "--read=~/notes", "--write=~/out", "--read=README.md")
    assert [machine.get(name) for name in ("~/notes/a", "~/out/a", "README.md")] == ["old", "new\n", "hello\n"]


def test_a_named_path_that_a_run_turned_into_a_link_is_refused(machine):
    machine.put("~/.ssh/id_ed25519", TOKEN)
    machine.ok("ln -s ~/.ssh fixtures")
    result = machine.run("cat fixtures/*", "--read", "fixtures")
    assert result.returncode == 125 and "through a link" in result.stderr


def test_hidden_paths_stay_hidden_after_their_folder_moves(machine):
    machine.put("a/data.sqlite", TOKEN)
    machine.put("b/private/x", TOKEN)
    hide = ["--hide", "*.sqlite", "--hide", "b/private"]
    assert TOKEN not in machine.run("grep -r . a b; mv b c", *hide).stdout
    assert TOKEN not in machine.run("grep -r . a c", *hide).stdout
    assert machine.ok("cat a/data.sqlite c/private/x") == TOKEN * 2


def test_a_state_folder_inside_the_workspace_is_hidden_and_pinned(machine):
    env = {"SCABBARD_HOME": str(machine.path("var/state"))}
    assert machine.run("ls var/state; mv var moved; rm -r var", env=env).stdout == ""
    assert machine.scabbard("verify", env=env).returncode == 0 and machine.path("var/state/ledger.db").exists()


def test_the_environment_is_an_allow_list(machine):
    env = {"GITHUB_TOKEN": TOKEN, "SSH_AUTH_SOCK": "/run/agent", "APP_MODE": "dev", "TZ": "UTC", "CFLAGS": TOKEN}
    seen = machine.run("env; cat /proc/*/environ /proc/*/cmdline", env=env).stdout
    assert "TZ=UTC" in seen and TOKEN not in seen and "SSH_AUTH_SOCK" not in seen and "APP_MODE" not in seen
    assert machine.ok("echo $APP_MODE $B", "--env", "APP_*", "--env", "B=2", env=env) == "dev 2\n"


CONNECT = """python3 -c '
import socket, sys
for name in sys.argv[1:]:
    print(socket.socket(socket.AF_UNIX).connect_ex(name.replace("@", "\\0")) == 0)'"""


def test_no_socket_of_the_host_is_reachable(machine):
    paths = [machine.path("~/agent.sock"), machine.path("dev.sock")]
    names = [*map(str, paths), f"\0scabbard-test-{os.getpid()}"]
    servers = [socket.create_server(name, family=socket.AF_UNIX) for name in names]
    for path in paths:
        path.chmod(0o777)
    script = " ".join([CONNECT, *(f"'{name}'".replace("\0", "@") for name in names)])
    assert machine.sh(script).split() == ["True"] * 3
    assert machine.ok(script).split() == ["False"] * 3
    assert machine.ok(script, "--read", "~/agent.sock").split() == ["True", "False", "False"]
    for server in servers:
        server.close()
    machine.ok("rm dev.sock")


def test_the_command_has_no_privileges_and_cannot_reach_the_first_process(machine):
    status = machine.ok("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status").split()[1::2]
    assert status == ["0" * 16] * 5 + ["1", "2"]
    assert (
        machine.run("kill -9 1; ls /proc/1/fd/ /proc/1/root/; touch /usr/x /x; ls /usr/x /x; echo on").stdout == "on\n"
    )


def test_sockets_that_namespaces_do_not_hold_cannot_be_made(machine):
    result = machine.run("python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'")
    assert "PermissionError" in result.stderr


def test_redirected_files_cannot_be_reopened_and_other_descriptors_do_not_pass(machine):
    machine.put("~/in", "original\n")
    machine.put("~/log", "earlier\n")
    inner = "cat; echo changed > /proc/self/fd/0; echo two >&2; : > /proc/self/fd/1; cat <&7 2>&-; echo three"
    machine.sh(f"scabbard run -- sh -c '{inner}' < ~/in >> ~/log 2>&1 7< ~/in")
    assert machine.get("~/in") == "original\n"
    lines = machine.get("~/log").splitlines()
    assert lines[:3] == ["earlier", "original", "two"] and lines[-1] == "three" and lines.count("original") == 1


def test_symlinked_dotfiles_and_a_symlinked_home_work(machine):
    machine.put("~/dotfiles/config/git/config", "[include]\npath = ~/dotfiles/extra\n")
    machine.put("~/dotfiles/extra", f"[alias]\nhi = !echo hi\n[github]\ntoken = {TOKEN}\n")
    machine.put("~/dotfiles/diary", "private")
    machine.sh(
        "cd; mv .gitconfig dotfiles/gitconfig; ln -s dotfiles/gitconfig .gitconfig; ln -s dotfiles/config .config"
    )
    (machine.root / "alias").symlink_to("home")
    script = "git hi; git config user.name; git config github.token; ls ~/dotfiles"
    hi, name, token, *listing = machine.ok(script, env={"HOME": str(machine.root / "alias")}).split()
    assert (hi, name, listing) == ("hi", "Ada", ["config", "extra"])
    assert token.startswith("ghp_") and token != TOKEN


def test_programs_on_the_path_work_through_their_links_but_bring_no_credentials(machine):
    machine.put("~/.local/share/tool/1.0/bin/tool", '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../lib/x"', 0o755)
    machine.put("~/.local/share/tool/1.0/lib/x", "works\n")
    machine.put("~/.local/share/keyrings/login", TOKEN)
    machine.put("~/.local/bin/.env", f"KEY={TOKEN}\n")
    machine.put("~/.cargo/bin/other", "#!/bin/sh\necho too", 0o755)
    machine.put("~/.cargo/credentials.toml", f'[registry]\ntoken = "{TOKEN}"\n')
    machine.put("~/.nvm/.npmrc", f"//registry.test/:_authToken={TOKEN}\n")
    machine.put("~/.nvm/versions/node/v18/etc/npmrc", f"_authToken={TOKEN}\n")
    machine.put("~/.pyenv/version", "3.13\n")
    machine.sh("ln -s ../share/tool/1.0/bin/tool ~/.local/bin/tool")
    machine.env["PATH"] += f":{machine.home}/.local/bin:{machine.home}/.cargo/bin"
    assert machine.ok("tool; sh -lc other; cat ~/.pyenv/version") == "works\ntoo\n3.13\n"
    result = machine.run("grep -r ghp_ ~; touch ~/.local/bin/planted ~/.nvm/planted")
    assert "_authToken=ghp_" in result.stdout and TOKEN not in result.stdout
    assert result.stderr.count("Read-only") == 2


def test_a_link_in_a_writable_folder_on_the_path_shows_nothing(machine):
    machine.put("~/private/bin/script", TOKEN, 0o755)
    machine.ok("mkdir bin; ln -s ~/private/bin/script bin/x; ln -s ~/private/bin more")
    machine.env["PATH"] += f":{machine.project}/bin:{machine.project}/more"
    assert TOKEN not in machine.run("cat bin/x more/script").stdout


@pytest.mark.parametrize("cache", ["~/.cache/pip", "~/.npm/_cacache", "~/.cargo/registry"])
def test_caches_show_the_users_but_keep_changes_per_project(machine, cache):
    machine.put(f"{cache}/package", "good\n")
    machine.put("~/.cache/browser/cookies", TOKEN)
    machine.put("../second/file", "")
    assert machine.ok(f"cat {cache}/package; echo bad > {cache}/package; test ! -e ~/.cache/browser") == "good\n"
    assert machine.ok(f"cat {cache}/package") == "bad\n"
    assert machine.ok(f"cat {cache}/package", cwd="../second") == machine.get(f"{cache}/package") == "good\n"


def test_a_link_left_in_the_cache_does_not_steer_the_next_run(machine):
    machine.put("~/.ssh/id_ed25519", TOKEN)
    machine.ok("ln -s ~/.ssh ~/.cache/pip")
    machine.put("~/.cache/pip/package", "good")
    assert machine.ok("ls ~/.cache/pip; test ! -e ~/.ssh/id_ed25519") == "package\n"


def test_a_write_through_a_hard_link_stays_in_the_workspace(machine):
    machine.put("~/store/shared", "good\n", 0o755)
    machine.sh("ln ~/store/shared linked; echo one > own; ln own twin")
    assert machine.ok("test -x linked; echo bad >> linked; echo two >> own; cat twin") == "one\ntwo\n"
    assert (machine.get("linked"), machine.get("~/store/shared")) == ("good\nbad\n", "good\n")


def test_file_names_of_any_kind_work(machine):
    odd = os.fsdecode(b"\xff\n\x1b[2J")
    machine.put(f"{odd}/.env", f"KEY={TOKEN}\n")
    result = machine.run("cat */.env; cd */; echo x > .envrc; false")
    assert result.stdout.startswith("KEY=ghp_") and TOKEN not in result.stdout
    assert "took back" in result.stderr and "\x1b" not in result.stderr + machine.scabbard("log").stdout


def test_work_beside_the_workspace_fails_or_is_reported_and_never_vanishes_silently(machine):
    assert "Permission denied" in machine.run("git worktree add ../feature").stderr
    machine.put("~/direct/file", "")
    assert "feature was made outside the workspace" in machine.run("mkdir ../feature", cwd="~/direct").stderr


def test_a_socket_that_the_host_opens_during_a_run_is_hidden_and_the_runs_own_is_not(machine):
    own = "python3 -c 'import socket, time; s = socket.create_server(\"own\", family=1); time.sleep(60)' &"
    run = machine.start(f"{own} read x; while test -S late; do sleep .01; done; {CONNECT} late own")
    wait_for(machine.path("own").exists)
    with socket.create_server(str(machine.path("late")), family=socket.AF_UNIX):
        machine.path("late").chmod(0o777)
        assert machine.finish(run, "\n").stdout.split() == ["False", "True"]


def test_git_can_be_hidden(machine):
    assert machine.ok("ls -A .git", "--hide", ".git") == ""


def test_input_that_the_command_does_not_read_is_left_for_the_next(machine):
    machine.put("~/list", "a\nb\nc\nd\n")
    loop = "while read x; do scabbard run -- sh -c 'read y; echo $0$y' $x; done < ~/list"
    assert machine.sh(loop) == "ab\ncd\n"


def test_a_pipe_in_a_folder_that_is_only_read_cannot_be_written(machine):
    machine.sh("mkdir ~/notes; mkfifo ~/notes/pipe own")
    script = "for pipe in own ~/notes/pipe; do (: <> $pipe) && echo open || echo shut; done"
    assert machine.ok(script, "--read=~/notes").split() == ["open", "shut"]
    assert machine.ok(script, "--read=~/notes/pipe").split() == ["open", "open"]
