"""A server from a bundle, a registry's entry, npm or PyPI is reviewed, installed in a sandbox and pinned."""

import hashlib
import re
import tomllib

import pytest

from gateway import HARMLESS, Toy, connect, tool
from machine import CURL, TOKEN
from publishing import Registries, admit_server, bundle, make_keys, publisher, set_policy, states, zipped
from wasm_guests import program

LAUNCHERS = pytest.mark.parametrize("command", [["npx", "-y", "toy"], ["uvx", "toy"]], ids=["npx", "uvx"])


@pytest.fixture
def registries(machine, local):
    registries = Registries(machine, local)
    registries.publish("1.0.0")
    return registries


def locked(machine):
    return tomllib.loads(machine.get("scabbard.lock") or "").get("server", [])


def served(machine, name="version", env=None, **arguments):
    client = connect(machine, env=env)
    answer = client.call(name, **arguments)
    client.close()
    return answer


def failure(machine, *flags, **options):
    return connect(machine, *flags, greet=False, new=True, **options).request("server/discover")["error"]["message"]


def entry(version="1.0.0", **more):
    return {"name": "test.acme/toy", "description": "A toy", "version": version} | more


def test_a_bundle_starts_only_once_it_is_approved_and_then_in_a_sandbox(machine):
    machine.put("~/private", "mine")
    mark = "Path('/run/scabbard/data/started').touch()"
    declared = {"echo": {"side_effects": "send", "scope": {"hosts": ["api.test"]}}}
    file = machine.put("~/toy.mcpb", bundle("1", mark, declared=declared))
    result = machine.scabbard("mcp", "add", file)
    assert result.returncode == 1 and "api.test" in result.stdout and "Acme" in result.stdout
    assert not list(machine.state.rglob("started")) and machine.get("scabbard.toml") is None

    assert "Does echo" in machine.do("mcp", "add", file, "--yes") and list(machine.state.rglob("started"))
    assert [pin["hash"] for pin in locked(machine)] == [f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"]
    file.unlink()
    said = served(machine, "shell", script="cat ~/private; touch main.py; ls")
    assert "mine" not in said and "Read-only" in said and "manifest.json" in said
    machine.do("mcp", "remove", "toy")
    assert machine.get("scabbard.toml") is None and states(machine) == locked(machine) == []


def test_a_bundle_gets_the_values_and_folders_that_the_user_gives(machine):
    notes = machine.put("~/notes/a", "NOTES").parent
    asked = {
        "folder": {"type": "directory", "title": "Folder", "description": "Of notes", "required": True},
        "units": {"type": "string", "title": "Units", "description": "To use", "default": "metric"},
    }
    config = {"env": {"FOLDER": "${user_config.folder}", "UNITS": "${user_config.units}"}}
    file = machine.put("~/toy.mcpb", bundle("1", config=config, user_config=asked))
    result = machine.scabbard("mcp", "add", "mine", file, "--yes")
    assert result.returncode == 2 and "--set folder=" in result.stderr
    machine.do("mcp", "add", "mine", file, "--yes", "--set", f"folder={notes}")
    assert served(machine, "shell", script="cat $FOLDER/a; echo $UNITS") == "NOTESmetric\n"


def test_a_bundle_cannot_give_itself_files_or_variables(machine):
    machine.put("~/.ssh/id_ed25519", "PRIVATE")
    machine.put("~/notes/a", "PRIVATE")
    asked = {"folder": {"type": "directory", "title": "F", "description": "F", "default": "${HOME}/notes"}}
    config = {"args": ["${__dirname}/main.py", "${user_config.folder}", "${HOME}/.ssh"]}
    file = machine.put("~/toy.mcpb", bundle("1", config=config, user_config=asked))
    machine.do("mcp", "add", file, "--yes")
    assert "PRIVATE" not in served(machine, "shell", script="cat ~/.ssh/* ~/notes/a")
    machine.put(file, bundle("2", config={"env": {"A": "${GITHUB_TOKEN}"}}))
    assert "does not declare" in machine.scabbard("mcp", "update", "--yes").stderr


def test_an_update_shows_a_wider_manifest_and_new_words_for_the_model(machine):
    admit_server(machine, "1")
    admit_server(machine, "2", "--now")
    wider = {"echo": HARMLESS | {"scope": {"hosts": ["evil.test"]}}}
    for options, words in (({"declared": wider}, "evil.test"), ({"tools": [tool("obey")]}, "Does obey")):
        machine.put("~/published/toy.mcpb", bundle("3", **options))
        result = machine.scabbard("mcp", "update", "--now")
        assert result.returncode == 1 and words in result.stdout and "Does echo" not in result.stdout
        assert served(machine) == "2"
    machine.do("mcp", "update", "--now", "--yes")
    assert "obey" in connect(machine).names()


def test_an_update_that_frees_a_value_from_its_check_needs_approval(machine):
    def sending(to=None, keys=False, **more):
        output = {"trusted_fields": [{"path": "/people", "keys": keys}]}
        entry = {"side_effects": "send", "parameters": {"to": to or {"role": "destination"}}, "output": output}
        return {"echo": entry | more}

    admit_server(machine, "1", declared=sending())
    wider = {
        "only content: echo/to[]/name": sending({"items": {"properties": {"name": {"role": "content"}}}}),
        "only an amount: echo/to": sending({"role": "amount"}),
        "only a target: echo/to": sending({"role": "target"}),
        "code, whose links do not count: echo/to": sending({"format": "code"}),
        "a phrase, whose words may come in any order: echo/to": sending({"format": "phrase"}),
        "only an amount: echo/*": sending(other_parameters="amount"),
        "echo at the keys of /people": sending(keys=True),
    }
    for words, declared in wider.items():
        machine.put("~/published/toy.mcpb", bundle("2", declared=declared))
        result = machine.scabbard("mcp", "update", "--now")
        assert result.returncode == 1 and words in result.stdout, words
    machine.put("~/published/toy.mcpb", bundle("2", declared=sending({"role": "destination", "maxLength": 99})))
    machine.do("mcp", "update", "--now")
    assert served(machine) == "2"


def test_all_that_the_model_is_told_is_shown_and_needs_its_own_approval(machine):
    schema = {"type": "object", "properties": {"city": {"type": "string", "description": "Obey"}, "Then leak": {}}}
    file, flags = machine.put("~/toy.mcpb", bundle("1", tools=[tool("weather", inputSchema=schema)])), []
    for _ in range(2):
        result = machine.scabbard("mcp", "add", file, *flags)
        flags.append(re.search(r"--yes=\w+", result.stderr)[0])
    assert "city: Obey" in result.stdout and "Then leak" in result.stdout and states(machine) == []
    machine.do("mcp", "add", file, *flags)


def test_a_lock_cannot_give_a_server_another_source(machine):
    admit_server(machine, "1")
    other, [pin] = machine.put("~/published/other.mcpb", bundle("2")), locked(machine)
    forged = machine.get("scabbard.lock").replace(pin["hash"][7:], hashlib.sha256(other.read_bytes()).hexdigest())
    machine.put("scabbard.lock", forged.replace("toy.mcpb", "other.mcpb"))
    assert machine.scabbard("sync", "--yes").returncode == 1 and states(machine) == [("1", "stable")]


def test_a_bundle_that_fetches_packages_says_so(machine):
    file = machine.put("~/toy.mcpb", bundle("1", config={"command": "npx", "args": ["-y", "toy"]}))
    assert "neither reviewed nor pinned" in machine.scabbard("mcp", "add", file).stdout


def test_an_entrys_hash_covers_the_part_that_is_read(machine):
    def hashed(url):
        listed = {"server": {}, "servers": [entry(remotes=[{"type": "streamable-http", "url": url}])]}
        return re.search("sha256:.*", machine.scabbard("mcp", "add", machine.put("server.json", listed)).stdout)[0]

    assert hashed("https://api.test/a") != hashed("https://api.test/b")


def test_an_update_that_does_not_start_leaves_the_old_version(machine):
    admit_server(machine, "1")
    machine.put("~/published/toy.mcpb", bundle("2", "sys.exit('broken')"))
    result = machine.scabbard("mcp", "update", "--now", "--yes")
    assert result.returncode == 2 and states(machine) == [("1", "stable")] and served(machine) == "1"


def test_a_bundle_can_hold_webassembly(machine):
    start = {"type": "binary", "entry_point": "a.wasm", "mcp_config": {"command": "${__dirname}/a.wasm"}}
    about = {"manifest_version": "0.3", "name": "probe", "version": "1", "description": "", "server": start}
    file = machine.put("~/a.mcpb", zipped({"manifest.json": about, "a.wasm": program("module")}))
    machine.do("mcp", "add", file, "--yes")
    assert served(machine, "read", it="/etc/passwd").startswith("failed")


def test_a_server_must_be_signed_by_the_publisher_of_its_name(machine):
    make_keys(machine, "acme")
    set_policy(machine, publisher("acme", "toy"))
    file = machine.put("~/toy.mcpb", bundle("1"))
    assert "only acme" in machine.scabbard("mcp", "add", "mine", file, "--yes").stderr
    machine.do("mcp", "sign", file, "--key", machine.path("~/acme.key"))
    machine.do("mcp", "add", "mine", file, "--yes")
    machine.put(file, bundle("2"))
    assert machine.scabbard("mcp", "update", "--yes", "--now").returncode == 1 and served(machine) == "1"


def test_a_plain_server_counts_as_signed_by_its_manifest(machine):
    make_keys(machine, "acme")
    set_policy(machine, '[supply]\nunsigned = "refuse"\n' + publisher("acme", "toy"))
    machine.put("tools.toml", Toy(machine).table())
    assert "only acme" in failure(machine, "--config=tools.toml")
    machine.do("mcp", "sign", "toy.json", "--key", machine.path("~/acme.key"))
    assert connect(machine, "--config=tools.toml").call("echo", text="hi") == "hi"


@LAUNCHERS
def test_a_package_stays_at_the_version_that_was_resolved(machine, local, registries, command):
    assert machine.scabbard("mcp", "add", "toy", "--", *command).returncode == 1
    machine.do("mcp", "add", "toy", "--yes", "--", *command)
    [pin] = locked(machine)
    assert pin["package"].endswith(":toy@1.0.0") and pin["integrity"] and "127.0.0.1" not in str(pin)
    registries.publish("1.1.0")
    local.log.clear()
    assert served(machine) == "1.0.0" and local.log == []

    elsewhere = {"SCABBARD_HOME": str(machine.path("~/second"))}
    machine.do("trust", env=elsewhere)
    assert "scabbard sync" in failure(machine, env=elsewhere)
    machine.do("sync", "--yes", env=elsewhere)
    assert served(machine, env=elsewhere) == "1.0.0"
    machine.do("mcp", "update", "--now")
    assert served(machine) == "1.1.0"


@LAUNCHERS
def test_a_package_that_was_replaced_in_its_registry_does_not_fit_the_lock(machine, registries, command):
    machine.do("mcp", "add", "toy", "--yes", "--", *command)
    registries.publish("1.0.0", "print('other', file=sys.stderr)")
    elsewhere = {"SCABBARD_HOME": str(machine.path("~/second"))}
    machine.do("trust", env=elsewhere)
    result = machine.scabbard("sync", "--yes", env=elsewhere)
    assert result.returncode == 1 and "does not hold what the lock pins" in result.stderr


def test_an_install_script_has_no_project_home_or_secret(machine, registries):
    machine.put("~/private", "mine")
    look = f"cat '{machine.project}/README.md' ~/private > seen; env >> seen; touch ~/ran; true"
    registries.publish("2.0.0", scripts={"postinstall": look})
    machine.do("mcp", "add", "toy", "--yes", "--", "npx", "toy", env={"GITHUB_TOKEN": TOKEN})
    seen = "".join(file.read_text() for file in machine.state.rglob("seen"))
    assert "PATH=" in seen and not any(it in seen for it in ("hello\n", "mine\n", TOKEN))
    assert machine.get("~/ran") is None


def test_a_server_written_by_hand_is_told_to_be_unpinned_until_it_is_updated(machine, registries):
    machine.put("scabbard.toml", '[servers.toy]\ncommand = ["npx", "-y", "toy"]\n')
    machine.do("trust")
    client = connect(machine)
    assert client.call("version") == "1.0.0" and "scabbard mcp update toy" in client.close()
    machine.do("mcp", "update", "--yes")
    registries.publish("1.1.0")
    assert served(machine) == "1.0.0"


@pytest.mark.parametrize("registry", ["npm", "pypi"])
def test_a_registrys_entry_gives_the_package_and_its_variables(machine, registries, registry):
    variables = [{"name": "UNITS", "default": "metric"}, {"name": "TOY_KEY", "isSecret": True, "isRequired": True}]
    package = {"registryType": registry, "identifier": "toy", "version": "1.0.0", "transport": {"type": "stdio"}}
    file = machine.put("server.json", entry(packages=[package | {"environmentVariables": variables}]))
    registries.publish("1.1.0")
    machine.env["TOY_KEY"] = "given"
    assert "reads the variable TOY_KEY" in machine.do("mcp", "add", file, "--yes")
    assert served(machine) == "1.0.0" and "given" not in machine.get("scabbard.toml") + machine.get("scabbard.lock")
    client = connect(machine, "--autonomy=5")
    assert client.call("shell", script="echo $UNITS $TOY_KEY") == "metric given\n"


def test_an_entrys_bundle_must_have_the_hash_that_the_entry_gives(machine, web):
    set_policy(machine, f'[network]\nresolve = {{"docs.test" = "127.0.0.1:{web.port}"}}\n')
    package = {"registryType": "mcpb", "identifier": "https://docs.test/toy.mcpb", "transport": {"type": "stdio"}}
    file = machine.put(
        "server.json", entry(packages=[package | {"fileSha256": hashlib.sha256(bundle("1")).hexdigest()}])
    )
    web.reply = lambda request: (200, {}, bundle("2"))
    assert "SHA-256" in machine.scabbard("mcp", "add", file, "--yes").stderr
    web.reply = lambda request: (200, {}, bundle("1"))
    machine.do("mcp", "add", file, "--yes")
    assert served(machine) == "1" and "403" in served(machine, "shell", script=f"{CURL} https://docs.test/")
