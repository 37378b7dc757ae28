"""First steps, settings, and bad input."""

import os
import re

import pytest

from machine import CURL, PROGRAMS, TOKEN

# Starts a program that can make neither a user namespace nor a Landlock domain: the kernel stacks only 16 of those.
NO_SANDBOX = """import ctypes, os, sys
call = ctypes.CDLL(None).syscall
ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)
while call(446, call(444, (ctypes.c_uint64 * 1)(1 << 11), 8, 0), 0) == 0: pass
os.execv(sys.argv[1], sys.argv[1:])"""


def test_the_demo_plays_and_leaves_nothing(machine):
    machine.put("~/tmp/keep", "")
    result = machine.scabbard("demo", env={"TMPDIR": str(machine.path("~/tmp"))})
    assert result.returncode == 0 and "blocked POST collector.example/upload" in result.stdout
    assert result.stdout.count("\n  yes  ") == 10
    assert os.listdir(machine.path("~/tmp")) == ["keep"] and not machine.state.exists()
    assert machine.scabbard("demo-agent").returncode == 2


def without_a_sandbox(machine, *arguments):
    machine.restrict(as_root=True)
    return machine.finish(machine.popen([PROGRAMS / "python", "-c", NO_SANDBOX, machine.binary, *arguments]))


def test_doctor_passes_here_and_prints_the_fix_where_no_sandbox_works(machine):
    assert machine.rows("doctor")[0]["state"] == "ok"
    result = without_a_sandbox(machine, "doctor")
    assert result.returncode == 1 and "user.max_user_namespaces = " in result.stdout


def test_nothing_runs_without_a_sandbox(machine):
    result = without_a_sandbox(machine, "run", "--", "touch", "ran")
    assert result.returncode == 125 and "scabbard doctor" in result.stderr and machine.get("ran") is None


def test_init_writes_a_config_whose_examples_are_all_valid(machine):
    assert machine.scabbard("init").returncode == 0
    assert machine.run("true").stderr == ""
    text = machine.get("scabbard.toml")
    assert machine.scabbard("init").returncode == 2 and machine.get("scabbard.toml") == text
    machine.put("scabbard.toml", re.sub(r"(?m)^# (?=\w+ = |\[)", "", text))
    for name in ("~/notes/a", ".env.test", "../sibling-project/a", "rules.cedar", "vendor/a"):
        machine.put(name, "")
    machine.sh("mkdir keys; openssl ecparam -name prime256v1 -genkey -noout | openssl pkey -pubout > keys/acme.pub")
    result = machine.scabbard("trust")
    assert result.returncode == 0 and "--allow api.github.com" in result.stdout and "gh auth token" in result.stdout


def test_a_workspaces_config_only_narrows_until_it_is_trusted(machine, web):
    machine.put("private.txt", TOKEN)
    config = f"""
        [files]
        hide = ["private.txt"]
        [network]
        allow = ["api.test"]
        [secrets.KEY]
        hosts = ["api.test"]
        command = ["sh", "-c", "touch {machine.home}/ran; echo some-value"]
    """
    machine.put("scabbard.toml", config)
    script = f"cat private.txt; {CURL} https://api.test/"
    result = machine.run(script)
    assert result.stdout == "403\n" and "scabbard trust" in result.stderr and machine.get("~/ran") is None
    machine.scabbard("trust")
    assert machine.run(script).stdout == "200\n"
    machine.put("scabbard.toml", config + "\n")
    assert machine.run(script).stdout == "403\n"
    assert machine.run(script, "--config", "scabbard.toml").stdout == "200\n"


def test_an_untrusted_config_cannot_raise_a_limit_and_a_flag_can(machine):
    machine.put("~/.config/scabbard/scabbard.toml", '\ufeff# mine\r\n[limits]\r\ntimeout = "300ms"\r\n')
    machine.put("scabbard.toml", "[limits]\ntimeout = 3600\n")
    assert machine.run("sleep 600").returncode == 124
    assert machine.run("sleep .5", "--timeout", "1h").returncode == 0


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("[network]\nalow = []", ["own.toml:2:1", "unknown key `alow`", "`allow`"]),
        ('[network]\nallow = "a.test"', ["own.toml:2:9", "brackets"]),
        ('[network]\nallow = ["ok.test",\n  "https://a.test/x"]', ["own.toml:3:3", "give the host alone: a.test"]),
        ('\n[files]\nread = ["~/absent"]', ["own.toml:3:9", "does not exist"]),
        ('[files]\nwrite = ["~"]', ["own.toml:2:10", "the home folder"]),
        ('[secrets.UNSET]\nhosts = ["a.test"]', ["own.toml:1:10", "export UNSET"]),
        ('[secrets.A]\nhosts = ["*"]', ["own.toml:2:10", "every host"]),
        ('[limits]\nmax_memory = "lots"', ["own.toml:2:14", "500MiB"]),
        ("version = 2", ["own.toml:1:11", "upgrade"]),
        ("[files", ["own.toml:1:"]),
        ("a = 1".encode("utf-16"), ["UTF-8"]),
        ("#" * (5 << 20), ["4 MiB"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_stops_the_run_with_its_place_and_a_hint(machine, config, expected):
    machine.put("own.toml", config)
    result = machine.run("touch ran", "--config", "own.toml")
    assert result.returncode == 125 and all(part in result.stderr for part in [*expected, "hint:"])
    assert machine.get("ran") is None and machine.rows("runs") == []


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("\nforbid (principal, action resource);", "rules.cedar:2:"),
        ("\n\nforbid (principal, action, resource) when { context.paht == 1 };", "rules.cedar:3:"),
        ("forbid (principal, action, resource) when { " + "(" * 9999, "may nest"),
        ("forbid (principal, action, resource) when { " + "true && " * 9999 + "true };", "may nest"),
    ],
    ids=["syntax", "schema", "deep", "long"],
)
def test_a_bad_policy_stops_the_run(machine, rules, expected):
    machine.put("rules.cedar", rules)
    result = machine.run("touch ran", "--policy", "rules.cedar")
    assert result.returncode == 125 and expected in result.stderr and "hint:" in result.stderr
    assert machine.get("ran") is None


@pytest.mark.parametrize(
    "flag",
    [
        "--secret=UNSET@a.test",
        f"--secret={TOKEN}",
        "--read=absent",
        "--write=absent",
        "--forward=0",
        "--timeout=soon",
        "--agent=x",
        "--x",
    ],
)
def test_a_bad_flag_stops_the_run(machine, flag):
    result = machine.run("touch ran", flag)
    assert result.returncode == 125 and TOKEN not in result.stderr and machine.get("ran") is None


@pytest.mark.parametrize("folder", ["/", "~/.", "~/..", "/tmp"])
def test_a_workspace_that_is_too_wide_is_refused(machine, folder):
    result = machine.run("true", cwd=folder)
    assert result.returncode == 125 and "cannot be the workspace" in result.stderr
