"""What a run did to files can be seen and taken back, whatever it left behind."""

import os
import signal
import subprocess
import time

import pytest

from machine import CURL, IS_ROOT, TOKEN, USER, wait_for

READ = f"{CURL} https://docs.test/page"
LISTED = ["--allow", "docs.test"]
TREE = "find . -printf '%p %y %m %l\\n' | sort | cat -v; find . -type f -exec sha256sum {} + | sort | cat -v"


def changes(machine, *words):
    return {row["path"]: row["change"] for row in machine.rows("diff", *words)}


def latest(machine):
    return machine.rows("runs")[0]["id"]


def undo_id(output):
    return output.split("`scabbard undo ")[-1].split("`")[0]


def test_every_kind_of_file_comes_back_and_the_undo_can_be_undone(machine):
    machine.put(".gitignore", "*.db\n")
    machine.put("data/local.db", "ignored")
    machine.put("tool", "#!/bin/sh\n", 0o2751)
    machine.put("large", os.urandom(5 << 20))
    machine.sh(r"""mkdir -m 700 empty; mkdir locked; touch locked/a; chmod 500 locked; ln -s nowhere link; mkfifo pipe
                   printf x > "$(printf 'odd\n\377\033[2J')"; touch -- -rf""")
    before = machine.sh(TREE)
    machine.run("chmod -R u+w .; rm -rf .git ./* .gitignore; echo junk > data; mkdir -p tool/inner; ln -s / large")
    after = machine.sh(TREE)
    assert "\x1b" not in machine.do("diff")
    undone = machine.do("undo")
    assert machine.sh(TREE) == before and "count as the run's" in undone and "\x1b" not in undone
    assert "nothing to undo" in machine.do("undo")
    machine.do("undo", undo_id(undone))
    assert machine.sh(TREE) == after and "verifies" in machine.do("verify")


def test_diff_shows_patches_but_no_secret(machine):
    machine.put("mode", "")
    machine.run(f"echo more >> README.md; chmod 755 mode; mkdir -p a/b; echo A={TOKEN} > .env; git commit -qam x")
    found = {path: change for path, change in changes(machine).items() if not path.startswith(".git/")}
    assert found == {"README.md": "modified", "mode": "modified", "a/b": "added", ".env": "added"}
    text = machine.do("diff")
    assert "     hello\n    +more" in text and "mode 644 to 755" in text and "in .git" in text and TOKEN not in text
    assert changes(machine, latest(machine)[:6], "a") == {"a/b": "added"}


def test_some_paths_can_be_undone_and_a_dry_run_changes_nothing(machine):
    machine.put("src/a", "a")
    machine.put("src/b", "b")
    machine.run("rm -r src; echo x > new")
    assert "would restore  src/a" in machine.do("undo", "--dry-run") and machine.get("src/a") is None
    machine.do("undo", "src/a")
    assert [machine.get(name) for name in ("src/a", "src/b", "new")] == ["a", None, "x\n"]
    machine.do("undo", "b", cwd="src")
    assert [machine.get(name) for name in ("src/b", "new")] == ["b", "x\n"]


@pytest.mark.parametrize("length", [1, 4, 7])
def test_a_deleted_file_that_is_named_like_the_start_of_a_run_is_taken_for_a_path(machine, length):
    machine.run("echo early > early")
    name = latest(machine)[:length]
    assert ("early" in machine.scabbard("diff", name).stdout) == (length > 1)
    machine.put(name, "mine")
    machine.run(f"rm {name}; echo x > new")
    machine.do("undo", name)
    assert [machine.get(path) for path in (name, "early", "new")] == ["mine", "early\n", "x\n"]


def test_a_later_edit_is_kept_unless_forced(machine):
    machine.run("echo agent > README.md; mkdir made; echo agent > made/a")
    machine.put("README.md", "mine\n")
    machine.put("made/mine", "mine\n")
    result = machine.scabbard("undo")
    assert result.returncode == 1 and "README.md: it was changed after the run" in result.stdout
    assert [machine.get(name) for name in ("README.md", "made/a", "made/mine")] == ["mine\n", None, "mine\n"]
    forced = machine.do("undo", "--force")
    assert [machine.get(name) for name in ("README.md", "made/mine")] == ["hello\n", "mine\n"]
    machine.do("undo", undo_id(forced))
    assert machine.get("README.md") == "mine\n"


def test_undo_goes_back_to_the_last_checkpoint_before_an_event(machine, web):
    machine.run(f"echo good > a; {READ}; echo bad > a; echo bad > b", *LISTED)
    assert changes(machine, "--to", "untrusted") == {"a": "modified", "b": "added"}
    [request], start = machine.rows("log", "--action", "net.read"), machine.rows("log")[0]
    machine.do("undo", "--to", request["id"])
    assert (machine.get("a"), machine.get("b")) == ("good\n", None)
    assert "the run's start" in machine.scabbard("undo", "--to", start["id"], "--force").stderr
    assert machine.get("a") is None
    machine.run("touch c")
    assert "read no untrusted input" in machine.do("undo", "--to", "untrusted") and machine.get("c") == ""


def test_undo_follows_no_link_that_the_run_left(machine):
    machine.put("src/config", "mine")
    machine.put("notes", "mine")
    outside = machine.put("~/elsewhere/config", "untouched")
    machine.run(f"rm -r src notes; ln -s {outside.parent} src; ln -s {outside} notes; ln -s {outside.parent} new")
    machine.do("undo", "src/config")
    machine.do("undo")
    assert (machine.get("src/config"), machine.get("notes"), outside.read_text()) == ("mine", "mine", "untouched")
    assert not machine.path("src").is_symlink() and not machine.path("new").is_symlink()


def test_undo_removes_what_is_locked_deep_or_no_file(machine):
    before = machine.sh(TREE)
    deep = "import os\nfor _ in range(3000): os.mkdir('dd'); os.chdir('dd')"
    listen = "import socket; socket.socket(socket.AF_UNIX).bind('s')"
    script = f'mkdir -p a/b; touch a/b/c; chmod 0 a/b/c a/b a README.md; python3 -c "{deep}"; python3 -c "{listen}"'
    machine.run(f"{script}; mkfifo p; chmod 500 .")
    machine.do("undo")
    assert machine.sh(TREE) == before


def test_a_change_that_keeps_size_and_time_or_goes_through_a_mapping_is_seen(machine, web):
    machine.put("mapped", "hello\n")
    time.sleep(0.05)
    mapping = (
        "import mmap, os, time; m = mmap.mmap(os.open('mapped', os.O_RDWR), 0); m[0] = m[0]; time.sleep(.05);"
        "os.system('curl -s https://docs.test'); m[0] = 74"
    )
    same = "touch -r README.md /tmp/t; echo HELLO > README.md; touch -r /tmp/t README.md"
    machine.run(f'{same}; python3 -c "{mapping}"', *LISTED)
    assert changes(machine) == {"README.md": "modified", "mapped": "modified"}


def test_rebuildable_folders_are_left_out_and_named_and_no_mark_hides_a_change(machine):
    for name in ("Cargo.toml", "target/big", "web/node_modules/a/index.js", "tools/pyvenv.cfg", "src/a"):
        machine.put(name, "unique-" + name)
    first = machine.run("rm -r target; touch src/CACHEDIR.TAG; echo x > src/a; mkdir node_modules; mv web app")
    assert all(name in first.stderr for name in ("target", "web/node_modules", "tools", "rebuildable"))
    assert "target: no checkpoint has it" in machine.do("undo")
    assert machine.get("src/a") == "unique-src/a" and machine.get("web/node_modules/a/index.js")
    assert not machine.path("node_modules").exists() and not machine.path("app").exists()
    machine.put("src/CACHEDIR.TAG", "")
    assert machine.run("rm src/a").stderr == "" and changes(machine) == {"src/a": "deleted"}


def test_a_file_too_large_to_keep_is_read_only_unless_named(machine):
    machine.put("data/model", "x" * 200_000)
    limit = "--undo-max-file=100kB"
    result = machine.run("echo y > data/model; rm -f data/model; mv data moved; truncate -s 1G made", limit)
    assert "read-only" in result.stderr and "data/model" in result.stderr and len(machine.get("moved/model")) == 200_000
    assert "made: no copy can be kept" in machine.scabbard("undo").stdout and len(machine.get("data/model")) == 200_000
    machine.do("undo", "--force")
    assert not machine.path("made").exists()
    named = machine.run("echo y > data/model", limit, "--write=data/model")
    assert "undo does not cover data/model" in named.stderr and machine.get("data/model") == "y\n"
    assert machine.scabbard("undo").returncode == 1


def test_what_write_names_is_covered_and_what_is_hidden_or_skipped_is_not(machine):
    for name in ("~/notes/a", "~/single", "private/a", "cache/a"):
        machine.put(name, "old")
    flags = ["--write=~/notes", "--write=~/single", "--hide=private", "--undo-skip=cache"]
    session = machine.session(*flags)
    session.do("echo new | tee ~/notes/a ~/single cache/a")
    machine.put("private/a", "the user's")
    assert "cache (named by --undo-skip)" in session.end().stderr
    machine.do("undo")
    names = ("~/notes/a", "~/single", "private/a", "cache/a")
    assert [machine.get(name) for name in names] == ["old", "old", "the user's", "new\n"]


def test_git_stays_whole_when_the_user_has_gone_on(machine):
    commit, start = "echo {0} > {0}; git add {0}; git commit -qm {0}", machine.sh("git rev-parse HEAD")
    machine.run(commit.format("agent"))
    machine.sh("touch README.md; git status")
    machine.do("undo")
    assert machine.sh("git rev-parse HEAD; git status --porcelain; git fsck") == start
    machine.run(commit.format("agent"))
    machine.sh(commit.format("user"))
    assert "builds on the run's" in machine.scabbard("undo").stdout
    assert machine.sh("git fsck; git log --format=%s; git status --porcelain") == "user\nagent\nstart\n D agent\n"


def test_undo_works_after_a_killed_supervisor_and_keeps_later_edits(machine):
    session = machine.session()
    session.do("rm README.md; echo agent > a; echo agent > b")
    session.process.kill()
    wait_for(lambda: "ended" in next((machine.state / "open").iterdir()).read_text())
    time.sleep(0.05)
    machine.put("b", "mine")
    machine.put("c", "mine")
    assert "interrupted" in machine.scabbard("undo").stderr
    assert [machine.get(name) for name in ("README.md", "a", "b", "c")] == ["hello\n", None, "mine", "mine"]


def test_overlapping_runs_are_undone_each_from_its_own_start(machine):
    first = machine.session()
    first.do("echo 1 > one")
    one, second = latest(machine), machine.session()
    assert "still going" in machine.scabbard("undo", one).stderr and changes(machine, one) == {"one": "added"}
    first.end()
    second.do("echo 2 > two")
    assert latest(machine) in machine.do("undo", one) and (machine.get("one"), machine.get("two")) == (None, "2\n")
    second.end()
    machine.do("undo", "two")
    assert machine.get("two") is None


def test_an_interrupted_undo_is_finished_by_the_next_command(machine):
    machine.sh("mkdir many; cd many; seq 3000 | split -l 1 -a 3")
    before = machine.sh(TREE)
    machine.run("rm -r many")
    undo = machine.popen([machine.binary, "undo"])
    wait_for(lambda: machine.path("many/xaab").exists())
    undo.send_signal(signal.SIGKILL)
    undo.wait()
    assert machine.sh(TREE) != before
    assert "is now finished" in machine.run("true").stderr and machine.sh(TREE) == before


def test_no_secret_is_stored_in_the_clear(machine):
    machine.put(".env", f"KEY={TOKEN}\n")
    machine.put("prod.tfstate", f'{{"token": "{TOKEN}"}}' + " " * (5 << 20))
    machine.put("CLAUDE.md", "@.env\n")
    machine.run("cat .env > copy; rm .env.* 2>/dev/null; echo > .env", "--write=.env")
    assert TOKEN.encode() not in machine.stored()
    machine.do("undo")
    assert machine.get(".env") == f"KEY={TOKEN}\n"


@pytest.mark.parametrize("size", [100_000, 5 << 20])
def test_a_damaged_snapshot_is_found_before_any_file_is_touched(machine, size):
    content = os.urandom(size)
    machine.put("work", content)
    machine.run("rm work README.md; touch new")
    pack = max((machine.state / "snapshots/packs").iterdir(), key=lambda pack: pack.stat().st_size)
    with pack.open("r+b") as file:
        file.seek(pack.stat().st_size // 2)
        file.write(b"rot!")
    result = machine.scabbard("undo")
    assert result.returncode == 2 and "work: the snapshot is damaged" in result.stderr
    assert (machine.get("README.md"), machine.get("new")) == (None, "")
    machine.do("undo", "README.md")
    machine.put("work", content)
    machine.run("rm work")
    machine.do("undo")
    assert machine.path("work").read_bytes() == content


def test_an_unreadable_file_or_a_snapshot_over_the_cap_stops_the_run(machine):
    machine.put("closed", "x", 0)
    result = machine.run("touch ran")
    assert result.returncode == 125 and "closed: Permission denied" in result.stderr and "--undo-skip" in result.stderr
    machine.put("data/a", "x" * 2_000_000)
    result = machine.run("touch ran", "--undo-skip=closed", "--undo-max-size=1MB")
    assert result.returncode == 125 and "data (" in result.stderr and machine.get("ran") is None
    assert machine.run("touch ran", "--no-undo").returncode == 0
    assert "has no checkpoints" in machine.scabbard("undo").stderr


def test_a_full_disk_stops_the_run_before_it_starts(machine):
    for number in range(20):
        machine.put(f"data/{number}", os.urandom(200_000))
    small = machine.put("~/small/keep", "").parent
    script = "mount -t tmpfs -o size=2m none ~/small; scabbard run -- touch ran; ls ~/small/snapshots/packs"
    result = machine.finish(machine.popen(["unshare", "-Urm", "sh", "-c", script], {"SCABBARD_HOME": str(small)}))
    assert "No space left on device" in result.stderr and result.stdout == "" and machine.get("ran") is None


def test_another_users_files_are_named_and_stay_as_they_are(machine):
    # Without root, the folder of another user can only be one that already exists.
    theirs = machine.path("volume") if IS_ROOT else "/usr/share/doc"
    if IS_ROOT:
        subprocess.run(["install", "-D", "-m", "644", "/dev/null", theirs / "rows"], check=True)
        os.chown(machine.put("key", "x", 0o600), USER - 1, -1)
    result = machine.run("rm -f key", f"--write={theirs}")
    assert "another user's" in result.stderr and machine.path("key").exists() == IS_ROOT


def test_the_cap_and_gc_give_up_the_oldest_runs(machine):
    def size():
        return sum(pack.stat().st_size for pack in (machine.state / "snapshots/packs").iterdir())

    told = ""
    for _ in range(5):
        told += machine.run("head -c 300000 /dev/urandom > data", "--undo-max-size=1200kB").stderr
    runs = [run["id"] for run in machine.rows("runs")]
    assert size() <= 1_200_000 and "given up" in machine.scabbard("undo", runs[-1]).stderr
    assert runs[-1] in told
    machine.do("gc", "--max-size=700kB")
    assert size() <= 700_000 and "given up" in machine.scabbard("undo", runs[1]).stderr
    machine.do("undo", runs[0])
    machine.do("gc", "--max-size=0")
    assert size() == 0 and "modified" in machine.do("why", "data")
    machine.run("rm README.md")
    machine.do("undo")
    assert machine.get("README.md") == "hello\n"


def test_a_checkout_cannot_switch_undo_off(machine):
    machine.put("scabbard.toml", '[undo]\nenabled = false\nskip = ["README.md"]\n')
    machine.run("rm README.md")
    machine.do("undo")
    assert machine.get("README.md") == "hello\n" and "--no-undo" in machine.do("trust")


def test_a_checkpoints_own_read_of_a_secret_file_labels_nothing(machine, web):
    machine.put(".env", "A=1\n")
    session = machine.session(*LISTED, "--read=.env")
    machine.sh("sed -i s/1/2/ .env")
    machine.do("diff")
    assert session.do(f"{READ}; {READ}") == ["200", "200"] and session.end().returncode == 0
    assert machine.rows("runs")[0]["labels"] == ["untrusted", "private"] and changes(machine) == {".env": "modified"}


def test_work_in_a_folder_that_looks_rebuildable_is_not_lost(machine):
    machine.run("mkdir -p tool node_modules/a; touch tool/pyvenv.cfg tool/main.py")
    time.sleep(0.05)
    machine.put("node_modules/a/patch.js", "mine")
    undone = machine.do("undo")
    assert machine.get("node_modules/a/patch.js") == "mine" and machine.get("tool/main.py") is None
    machine.do("undo", undo_id(undone))
    assert machine.get("tool/main.py") == ""


def test_what_is_skipped_and_was_renamed_is_moved_back(machine):
    machine.put("data/rows", "rows")
    machine.run("mv data old", "--undo-skip=data")
    assert "moved     data" in machine.do("undo") and machine.sh("ls . data") == ".:\nREADME.md\ndata\n\ndata:\nrows\n"
    assert machine.scabbard("undo", "README.txt").returncode == 2


def test_undo_leaves_another_work_trees_commits(machine):
    machine.sh("git worktree add -q ../a; git worktree add -q ../b")
    session = machine.session(cwd="../a")
    session.do("git commit -q --allow-empty -m own")
    machine.run("git commit -q --allow-empty -m other", cwd="../b")
    other = latest(machine)
    machine.sh("git commit -q --allow-empty -m user")
    session.end()
    result = machine.scabbard("undo", cwd="../a")
    assert other in result.stderr and "another work tree" in result.stdout and "refs/heads/a" in result.stdout
    assert (
        machine.sh("git fsck --no-dangling; git log --format=%s --no-walk=unsorted a b main") == "start\nother\nuser\n"
    )


@pytest.mark.parametrize(
    ("script", "later", "check"),
    [
        ("git branch feature", "git switch -q feature", "git rev-parse feature"),
        ("git clone -q . lib", "git -C lib commit -q --allow-empty -m mine", "git -C lib remote get-url origin"),
        (
            "cd sub; git switch -qc new; git commit -q --allow-empty -m run",
            "git -C sub commit -q --allow-empty -m mine",
            "git -C sub log -1 --format=%s | grep mine",
        ),
    ],
)
def test_a_repository_that_the_user_has_built_on_is_left(machine, script, later, check):
    machine.sh('git -c protocol.file.allow=always submodule -q add "$PWD" sub; git commit -qm sub')
    machine.run(script)
    machine.sh(later)
    assert "builds on the run's work" in machine.scabbard("undo").stdout and machine.sh(check)


def test_staging_after_a_run_that_only_looked_is_no_conflict(machine):
    machine.run("touch README.md new; git status")
    machine.sh("touch mine; git add mine")
    machine.do("undo")
    assert machine.sh("git status --porcelain") == "A  mine\n"


def test_a_run_that_fills_the_stores_disk_can_be_undone(machine):
    small = machine.put("~/small/keep", "").parent
    junk = "rm README.md; for n in 1 2 3 4; do head -c 3000000 /dev/urandom > junk$n; done"
    script = f"mount -t tmpfs -o size=6m none ~/small; scabbard run -- sh -c '{junk}'; scabbard undo --force"
    result = machine.finish(machine.popen(["unshare", "-Urm", "sh", "-c", script], {"SCABBARD_HOME": str(small)}))
    assert result.returncode == 0 and machine.sh("ls") == "README.md\n"
