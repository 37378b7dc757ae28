"""Secret files in the workspace show placeholders."""

import pytest

from machine import TOKEN, wait_for

PASSWORD = "hunter2-but-longer"
PLAIN = """\
PORT=5432
DEBUG=true
NODE_ENV=development
DATABASE_URL=postgres://app:app@localhost:5432/app
AUTH_URL=http://127.0.0.1:9000/login
TOKEN_TTL=3600
"""


def test_secrets_are_masked_and_settings_are_not(machine):
    secrets = f'export GITHUB_TOKEN="{TOKEN}" # mine\nREMOTE=mysql://app:{PASSWORD}@db.test/app\n'
    machine.put("services/api/.env.local", PLAIN + secrets)
    seen = machine.ok("cat services/api/.env.local")
    assert seen.startswith(PLAIN) and len(seen) == len(PLAIN + secrets)
    assert TOKEN not in seen and PASSWORD not in seen and '="ghp_' in seen and "@db.test/app" in seen
    assert machine.ok("cat services/api/.env.local", "--read", "services/api/.env.local") == PLAIN + secrets


def test_a_mask_cannot_be_written_moved_or_linked(machine):
    machine.put(".env", f"KEY={TOKEN}\n")
    result = machine.run("echo x >> .env; mv .env a; ln .env b; rm .env; unshare -Urm umount .env; cat .env a b")
    assert TOKEN not in result.stdout and machine.get(".env") == f"KEY={TOKEN}\n"
    assert machine.run("false").stderr == "scabbard: secrets were masked in .env; --read FILE shows the real ones\n"


def test_keys_are_masked_and_certificates_are_not(machine):
    machine.sh(
        "openssl req -x509 -newkey ed25519 -noenc -subj /CN=x -keyout tls.key -out tls.pem 2>&1;"
        "cat tls.key tls.pem > both.pem; head -c 64 /dev/urandom > store.p12; printf '\\0' >> store.p12"
    )
    seen = machine.ok("cat tls.key both.pem store.p12")
    assert machine.get("tls.key").splitlines()[1] not in seen
    assert machine.get("tls.pem") in seen and seen.count("BEGIN PRIVATE KEY") == 2 and "is masked" in seen


def test_files_with_nothing_secret_stay_writable(machine):
    machine.put(".env", PLAIN)
    machine.put(".env.example", "API_KEY=your-key-here\n")
    machine.ok("echo A=1 >> .env; echo B= >> .env.example")
    assert machine.get(".env.example") == "API_KEY=your-key-here\nB=\n"


def test_what_git_holds_is_no_secret_but_a_local_edit_is(machine):
    machine.put(".env.test", "API_KEY=committed-value\n")
    machine.sh("git add . && git commit -qm env && git gc -q")
    assert machine.ok("cat .env.test; git status --short") == "API_KEY=committed-value\n"
    machine.put(".env.test", f"API_KEY=committed-value\nOTHER_KEY={PASSWORD}\n")
    seen = machine.ok("cat .env.test")
    assert "committed-value" in seen and PASSWORD not in seen


# Renames the file from a mount namespace in which nothing is mounted on it.
RENAME_UNDER_MASK = """python3 -c '
import ctypes, os
libc, project, user, group = ctypes.CDLL(None), os.open(".", os.O_PATH), os.getuid(), os.getgid()
assert libc.unshare(0x10020000) == 0
for name, text in [("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")]:
    open("/proc/self/" + name, "w").write(text)
assert libc.mount(b"none", b"/tmp", b"tmpfs", 0, None) == 0
os.chdir("/tmp")
assert libc.pivot_root(b".", b".") == 0 and libc.umount2(b".", 2) == 0
os.rename("api/.env", "notes.txt", src_dir_fd=project, dst_dir_fd=project)'"""


@pytest.mark.parametrize(
    "first_run",
    [
        "git add -f api/.env; git commit -qm tracked",
        "mkdir node_modules; mv api node_modules/",
        "chmod 0 api",
        "chmod 400 api",
        RENAME_UNDER_MASK,
    ],
    ids=["commit", "packages", "unreadable", "unsearchable", "rename"],
)
def test_one_run_cannot_unmask_a_file_for_the_next(machine, first_run):
    machine.put("api/.env", f"KEY={TOKEN}\n")
    machine.ok(first_run)
    assert TOKEN not in machine.run("chmod -R u+rwx .; grep -rh KEY= .").stdout
    assert TOKEN in machine.sh("chmod -R u+rwx .; grep -rh KEY= .")


@pytest.mark.parametrize("save", ["cp new api/.env", "mv new api/.env"], ids=["in place", "by rename"])
def test_a_file_that_the_user_saves_during_a_run_is_masked_again(machine, save):
    machine.put("api/.env", "KEY=first-secret-value\n")
    script = "touch up; read x; until grep -q ^NEW api/.env && ! test -w api/.env; do sleep .01; done; cat api/.env"
    run = machine.start(script)
    wait_for(machine.path("up").exists)
    machine.put("new", f"NEW_KEY={TOKEN}\n")
    machine.sh(save)
    seen = machine.finish(run, "\n").stdout
    assert seen.startswith("NEW_KEY=ghp_") and TOKEN not in seen


def test_a_token_in_gits_config_is_masked_and_git_can_still_rewrite_it(machine):
    url = f"https://ada:{TOKEN}@git.test/a.git"
    machine.sh(f"git remote add origin {url}; git config http.extraheader 'Authorization: Bearer {PASSWORD}'")
    seen = machine.run(
        "cat .git/config; git config user.name Bea; git config core.pager evil;"
        'git remote add stolen "$(git remote get-url origin | sed s/git.test/evil.test/)"'
    ).stdout
    assert "@git.test/a.git" in seen and TOKEN not in seen and PASSWORD not in seen
    assert machine.sh("git remote get-url origin; git config user.name") == f"{url}\nBea\n"
    config = machine.get(".git/config")
    assert config.count(TOKEN) == 1 and PASSWORD in config and "evil.test" in config and "pager" not in config
    assert TOKEN.encode() not in machine.stored()


def test_renaming_a_remote_keeps_its_token(machine):
    machine.sh(f"git remote add origin https://ada:{TOKEN}@git.test/a.git")
    machine.ok("git remote rename origin upstream")
    assert machine.sh("git remote get-url upstream") == f"https://ada:{TOKEN}@git.test/a.git\n"


def test_placeholders_stay_out_of_commits_or_are_reported(machine):
    machine.put("a b/.env", f"KEY={TOKEN}\n")
    machine.ok("echo x > new; git add -A; git commit -qm all; echo x > newer; git stash -qu; git stash pop -q")
    assert machine.sh("git ls-files") == "README.md\nnew\n"
    assert "holds placeholders from a b/.env" in machine.run("git add -f 'a b'; git commit -qm forced").stderr


def test_source_and_packages_with_secret_names_are_left_alone(machine):
    machine.put("auth.json", '{"password": "Password"}')
    machine.sh("git add . && git commit -qm text")
    machine.put("auth.json", '{"password": "Your password"}')
    machine.put("node_modules/x/test/.env", "KEY=fixture-value")
    assert "Your password" in machine.ok("cat auth.json; git stash -q; rm -r node_modules")


def test_a_token_that_the_user_adds_during_a_run_is_masked_and_the_runs_own_values_are_not(machine):
    machine.put(".env", "API_KEY=\n")
    own = "echo SESSION_SECRET=made-up-in-the-run > .env.test; sleep .2; echo A=1 >> .env.test"
    run = machine.start(f"set -e; {own}; touch up; while test -w .env; do sleep .01; done; cat .env .env.test")
    wait_for(machine.path("up").exists)
    machine.put(".env", f"API_KEY={TOKEN}\n")
    seen = machine.finish(run).stdout
    assert seen.startswith("API_KEY=ghp_") and TOKEN not in seen and "made-up-in-the-run" in seen


def test_a_hidden_file_is_hidden_again_after_the_user_saves_it(machine):
    machine.put("dump.sql", "rows\n")
    session = machine.session("--hide=*.sql")
    machine.sh("sed -i s/rows/more/ dump.sql")
    assert wait_for(lambda: session.do("cat dump.sql 2>/dev/null || echo hidden") == ["hidden"])


def test_a_namespace_of_the_sandboxes_own_lifts_no_mask(machine):
    machine.put(".env", f"KEY={TOKEN}\n")
    tries = [
        "mkdir /tmp/a /tmp/b /tmp/empty; mount -t tmpfs t /tmp/empty && echo mounts",
        "umount -l .env; cat .env",
        "mount --bind . /tmp/a; cat /tmp/a/.env",
        "mount -t overlay o -o lowerdir=.:/tmp/empty /tmp/b; cat /tmp/b/.env",
        "mount -o remount,bind,rw .git/hooks; touch .git/hooks/new && echo written",
    ]
    seen = machine.run(f"unshare -rm sh -c '{'; '.join(tries)}'").stdout
    assert seen.startswith("mounts\nKEY=ghp_") and TOKEN not in seen and "written" not in seen


def test_a_link_with_a_secret_name_shows_the_next_run_nothing_from_outside(machine):
    machine.put("~/outside", "PORT=1234\n")
    machine.ok("for name in .env .npmrc a.pem; do ln -s ~/outside $name; done")
    assert machine.run("cat .env .npmrc a.pem README.md").stdout == "hello\n" and b"1234\n" not in machine.stored()
