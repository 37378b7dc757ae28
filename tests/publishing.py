"""A publisher's side: skills, bundles and packages, and the places that they are fetched from."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

from gateway import ACTING, HARMLESS, tool

TOY = (Path(__file__).parent / "servers/toy.py").read_text()
# Where a run with no known agent finds the skill `notes`.
NOTES = "~/.agents/skills/notes"


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), json.dumps(content) if isinstance(content, dict) else content)
    return packed.getvalue()


def skill_files(version, script="", name="notes", front="", text="Run run.sh."):
    """The script prints the version first."""
    about = f'---\nname: {name}\ndescription: Takes notes\nversion: "{version}"\n{front}\n---\n{text}\n'
    return {"SKILL.md": about, "run.sh": f"echo {version}\n{script}\n"}


def write_skill(machine, version, script="", folder="~/published/notes", key=None, **options):
    machine.path(f"{folder}/skill.oms.sig").unlink(missing_ok=True)
    for name, text in skill_files(version, script, **options).items():
        machine.put(f"{folder}/{name}", text)
    if key:
        machine.do("skill", "sign", machine.path(folder), "--key", machine.path(f"~/{key}.key"))
    return machine.path(folder)


def admit_skill(machine, version, script="", *flags, **options):
    return machine.do("skill", "add", write_skill(machine, version, script, **options), "--yes", *flags)


def make_keys(machine, *names):
    for name in names:
        machine.sh(f"cd; openssl ecparam -name prime256v1 -genkey -noout -out {name}.key")
        machine.sh(f"cd; openssl pkey -in {name}.key -pubout -out {name}.pub")


def set_policy(machine, text):
    machine.put("~/.config/scabbard/scabbard.toml", text)


def publisher(name, *names, more=""):
    return f'[publishers.{name}]\nkey = "~/{name}.pub"\nnames = {json.dumps(names)}\n{more}\n'


def states(machine, *command):
    return [(row["version"], row["state"]) for row in machine.rows(*(command or ["rollout"]))]


def toy_source(version, at_start="", tools=()):
    """The toy server as one file. Its tool `version` tells which it is."""
    spec = {"tools": [*map(tool, ACTING), tool("version", version), *tools], "log": "/dev/null"}
    own = TOY.replace("SPEC = Path(sys.argv[1])", at_start).replace("json.loads(SPEC.read_text())", repr(spec))
    return f"#!/usr/bin/env python3\n{own}"


def bundle(version, at_start="", tools=(), declared=None, config=None, files=None, **more):
    """An .mcpb with a manifest of Scabbard's in it."""
    start = {"command": "python3", "args": ["${__dirname}/main.py"]} | (config or {})
    about = {"manifest_version": "0.3", "name": "toy", "version": version, "description": "A toy"}
    about |= {"author": {"name": "Acme"}, "server": {"type": "python", "entry_point": "main.py", "mcp_config": start}}
    entries = dict.fromkeys([*ACTING, "version"], HARMLESS) | (declared or {})
    manifest = {"server": {"name": "toy"}, "tools": [{"name": name} | entry for name, entry in entries.items()]}
    own = {"manifest.json": about | more, "main.py": toy_source(version, at_start, tools), "scabbard.json": manifest}
    return zipped(own | (files or {}))


def admit_server(machine, version, *flags, **options):
    """Adds the server `toy`, or updates it."""
    file = machine.put("~/published/toy.mcpb", bundle(version, **options))
    is_there = "servers.toy" in (machine.get("scabbard.toml") or "")
    return machine.do("mcp", *(["update", "toy"] if is_there else ["add", file]), "--yes", *flags)


class Registries:
    """An npm registry and a Python index on the user's localhost, each with the package `toy`."""

    def __init__(self, machine, server):
        self.base, self.files, self.versions = f"http://127.0.0.1:{server.port}", {}, {}
        machine.use_programs()
        machine.put("~/.npmrc", f"registry={self.base}/npm/\nupdate-notifier=false\n")
        machine.put("~/.config/uv/uv.toml", f'[[index]]\nurl = "{self.base}/simple"\ndefault = true\n')
        server.reply = lambda request: self.files.get(request.path, (404, {}, b""))

    def publish(self, version, at_start="", scripts=None):
        source = toy_source(version, at_start)
        about = {"name": "toy", "version": version, "bin": {"toy": "main.js"}, "scripts": scripts or {}}
        launcher = "#!/usr/bin/env node\nrequire('child_process')"
        launcher += ".spawnSync('python3', [__dirname + '/main.py', ...process.argv.slice(2)], {stdio: 'inherit'})"
        module = tarball(
            {"package/package.json": json.dumps(about), "package/main.js": launcher} | {"package/main.py": source}
        )
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(module).digest()).decode()
        self.versions[version] = about | {"dist": {"tarball": f"{self.base}/{version}.tgz", "integrity": integrity}}
        packument = {"name": "toy", "dist-tags": {"latest": version}, "versions": self.versions}
        self.serve("/npm/toy", json.dumps(packument).encode(), "application/json")
        self.serve(f"/{version}.tgz", module)

        info = {
            "METADATA": f"Metadata-Version: 2.1\nName: toy\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ntoy = toy:main\n",
            "RECORD": "toy.py,,\n",
        }
        own = {f"toy-{version}.dist-info/{name}": text for name, text in info.items()}
        self.serve(f"/toy-{version}-py3-none-any.whl", zipped(own | {"toy.py": source + "def main(): pass\n"}))
        wheels = {path: hashlib.sha256(reply[2]).hexdigest() for path, reply in self.files.items() if ".whl" in path}
        links = (f'<a href="{path}#sha256={digest}">{path[1:]}</a>' for path, digest in wheels.items())
        self.serve("/simple/toy/", "".join(links).encode(), "text/html")

    def serve(self, path, content, kind="application/octet-stream"):
        self.files[path] = (200, {"content-type": kind}, content)
