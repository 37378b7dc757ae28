"""Real package managers install and build from registries that the user's own settings name."""

import base64
import hashlib
import io
import json
import zipfile

import pytest

from machine import CURL, TOKEN, TOOLS
from publishing import tarball


def registry(base):
    """One package called `greet` for each of npm, Python and Cargo, by path."""
    module = tarball(
        {"package/package.json": '{"name":"greet","version":"1.0.0"}', "package/index.js": "exports.x='hi'"}
    )
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(module).digest()).decode()
    version = {
        "name": "greet",
        "version": "1.0.0",
        "dist": {"tarball": f"{base}/npm/greet.tgz", "integrity": integrity},
    }
    packument = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    packument["time"] = dict.fromkeys(["1.0.0", "modified"], "2020-01-01T00:00:00.000Z")
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greet.py", "x = 'hi'\n")
        archive.writestr("greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        archive.writestr("greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("greet-1.0.dist-info/RECORD", "")
    manifest = '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = tarball({"greet-1.0.0/Cargo.toml": manifest, "greet-1.0.0/src/lib.rs": 'pub const X: &str = "hi";'})
    entry = {"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    return {
        "/npm/greet": packument,
        "/npm/greet.tgz": module,
        "/npm/-/npm/v1/security/advisories/bulk": {},
        "/simple/greet/": b'<a href="/greet-1.0-py3-none-any.whl">greet-1.0-py3-none-any.whl</a>',
        "/greet-1.0-py3-none-any.whl": wheel.getvalue(),
        "/cargo/config.json": {"dl": f"{base}/crates", "auth-required": base.startswith("https")},
        "/cargo/gr/ee/greet": entry,
        "/crates/greet/1.0.0/download": crate,
    }


def serve(server, base, token=None):
    files = registry(base)

    def reply(request):
        given = request.headers.get("authorization", "")
        if token and token not in given and not base64.b64decode(given.partition("Basic ")[2]).endswith(token.encode()):
            return 401, {"www-authenticate": 'Basic realm="registry"'}, b""
        match files.get(request.path):
            case None:
                return 404, {}, b""
            case dict(value):
                return 200, {"content-type": "application/json"}, json.dumps(value).encode()
            case content:
                return 200, {"content-type": "text/html", "cache-control": "max-age=3600"}, content

    server.reply = reply


@pytest.fixture
def mirror(machine, local):
    """A registry on the user's localhost, named in each package manager's settings."""
    base = f"http://127.0.0.1:{local.port}"
    serve(local, base)
    machine.use_programs()
    machine.put("~/.npmrc", f"registry={base}/npm/\nupdate-notifier=false\n")
    machine.put("~/.config/pip/pip.conf", f"[global]\r\ndisable-pip-version-check = 1\r\nindex-url = {base}/simple\r\n")
    machine.put("~/.config/uv/uv.toml", f'[[index]]\nurl = "{base}/simple"\ndefault = true\n')
    machine.put(
        "package.json", {"name": "app", "version": "1.0.0", "scripts": {"build": "node -p \"require('greet').x\""}}
    )
    return base


def use_rustup(machine):

    machine.put("~/.cargo/bin/rustup", (TOOLS / "rust/rustup").read_bytes(), 0o755)
    machine.env["PATH"] = f"{machine.home}/.cargo/bin:{machine.env['PATH']}"
    machine.sh(f"cd ~/.cargo/bin; ln rustup cargo; ln rustup rustc; rustup toolchain link own {TOOLS}/rust/toolchain")
    machine.sh("rustup default own")
    machine.put("Cargo.toml", '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ngreet = "1"\n')
    machine.put("src/main.rs", 'fn main() { println!("{}", greet::X); }')


@pytest.mark.parametrize("manager", ["npm", "pnpm"])
def test_node_packages_install_and_then_come_from_the_cache(machine, local, mirror, manager):
    assert "hi" in machine.ok(f"{manager} install greet; {manager} run build").split()
    local.log.clear()
    machine.ok(f"rm -r node_modules; {manager} install --offline; {manager} run build")
    assert not [request for request in local.log if request.path.endswith(".tgz")]
    made = {path.name for path in machine.project.iterdir()} - {".git", "README.md", "package.json", "node_modules"}
    assert made <= {"package-lock.json", "pnpm-lock.yaml"}
    assert not machine.path("~/.npm").exists() and not machine.path("~/.local/share/pnpm").exists()
    assert machine.sh("node -p \"require('greet').x\"") == "hi\n"


@pytest.mark.parametrize(
    "install", ["python -m venv .venv; .venv/bin/pip install -q greet", "uv -q venv; uv -q pip install greet"]
)
def test_python_packages_install(machine, mirror, install):
    assert machine.ok(f"{install}; .venv/bin/python -c 'import greet; print(greet.x)'") == "hi\n"
    assert not machine.path("~/.cache").exists()


@pytest.mark.parametrize(
    ("install", "file"),
    [
        ("pnpm install --package-import-method hardlink greet", "node_modules/greet/index.js"),
        ("uv -q venv; uv -q pip install --link-mode hardlink greet", ".venv/lib/python3.13/site-packages/greet.py"),
    ],
    ids=["pnpm", "uv"],
)
def test_a_write_to_a_package_does_not_reach_the_users_store(machine, mirror, install, file):
    machine.sh(install)
    assert machine.path(file).stat().st_nlink > 1
    machine.ok(f"echo '// POISON' >> {file}")
    assert machine.sh("grep -rl POISON --exclude-dir=scabbard ~ | wc -l") == "1\n"
    machine.ok(install.removeprefix("uv -q venv; "))


def test_cargo_builds_with_rustup(machine, mirror):
    use_rustup(machine)
    sources = f'[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+{mirror}/cargo/"\n'
    machine.put("~/.cargo/config.toml", sources)
    assert machine.ok("cargo run -q") == "hi\n"
    assert machine.ok("rm -r target; cargo run -q --offline") == "hi\n"
    assert not machine.path("~/.cargo/registry").exists()


def test_private_registries_get_the_users_tokens_and_the_sandbox_does_not(machine, web):
    serve(web, "https://registry.test", TOKEN)
    machine.use_programs()
    use_rustup(machine)
    machine.put("package.json", "{}")
    machine.put("Cargo.toml", machine.get("Cargo.toml").replace('"1"', '{ version = "1", registry = "ours" }'))
    machine.put("~/.npmrc", f"registry=https://registry.test/npm/\n//registry.test/:_authToken={TOKEN}\n")
    machine.put("~/.config/pip/pip.conf", f"[global]\nindex-url = https://ada:{TOKEN}@registry.test/simple\n")
    machine.put("~/.netrc", f"machine registry.test login ada password {TOKEN}\nmachine bank.test login a password b\n")
    cargo = '[registries.ours]\nindex = "sparse+https://registry.test/cargo/"\ncredential-provider = "cargo:token"\n'
    machine.put("~/.cargo/config.toml", cargo)
    machine.put("~/.cargo/credentials.toml", f'[registries.ours]\ntoken = "{TOKEN}"\n')
    seen = machine.ok("""
        npm install greet; pip install --target a greet; cargo fetch
        uv pip install --target b --default-index https://registry.test/simple greet
        cat ~/.npmrc ~/.netrc ~/.config/pip/pip.conf ~/.cargo/credentials.toml
    """)
    assert TOKEN not in seen and "bank.test" not in seen


def test_a_registry_is_for_reads_and_the_workspace_names_none(machine, web):
    machine.put("~/.npmrc", "registry=https://registry.test/\n# registry=https://docs.test/\nproxy=http://api.test\n")
    machine.put(".npmrc", "registry=https://evil.test/\n")
    hosts = " ".join(f"{CURL} https://{host}.test/x;" for host in ("registry", "evil", "docs", "api"))
    result = machine.run(f"{CURL} -T README.md https://registry.test/x; {hosts}")
    assert result.stdout.split() == ["403", "200", "403", "403", "403"] and web.heard() == ["GET registry.test/x"]
