"""Installs the rivals and the projects of the comparison. It is the only step that uses the network."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from machine import PROGRAMS

RIVALS = Path(os.environ.get("SCABBARD_RIVALS", f"/var/tmp/scabbard-rivals-{os.geteuid()}"))
# sandbox-runtime needs socat and ripgrep. Node, Codex and Rust are those of scripts/tools.
CONDA = {"bubblewrap": "0.11.1", "socat": "1.8.1.3", "ripgrep": "15.2.0"}
NPM = {"@anthropic-ai/sandbox-runtime": "0.0.84", "mcp-proxy": "6.11.8"}
PYPI = {"fastmcp": "4.2.12", "mcp": "2.4.1", "pytest": "9.2.0"}
CRATES = {
    "regex": "1.12.2",
    "regex-automata": "0.4.13",
    "regex-syntax": "0.8.8",
    "aho-corasick": "1.1.3",
    "memchr": "2.7.6",
}
PYGMENTS = "2.19.2"
MAIN = 'fn main() { println!("{}", regex::Regex::new("b[a-z]+").unwrap().find("it is built").unwrap().as_str()); }\n'


def run(*command: str | Path, cwd: Path = RIVALS) -> str:
    env = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    return subprocess.check_output(command, cwd=cwd, env=env, text=True)


def install_programs() -> None:
    run(
        Path(__file__).resolve().parents[1] / "scripts/conda-prefix", RIVALS / "programs", *map("=".join, CONDA.items())
    )
    run(
        "npm", "install", "--global", "--prefix", RIVALS / "npm", "--no-fund", "--no-audit", *map("@".join, NPM.items())
    )
    run(PROGRAMS / "python", "-m", "venv", "python")
    run("python/bin/pip", "install", "--quiet", *map("==".join, PYPI.items()))


def fetch_projects() -> None:
    crate = RIVALS / "projects/crate"
    for folder in ("src", ".cargo"):
        (crate / folder).mkdir(parents=True)
    pins = "".join(f'{name} = "={version}"\n' for name, version in CRATES.items())
    (crate / "Cargo.toml").write_text(f'[package]\nname = "app"\nedition = "2021"\n[workspace]\n[dependencies]\n{pins}')
    (crate / "src/main.rs").write_text(MAIN)
    (crate / ".cargo/config.toml").write_text(run("cargo", "vendor", cwd=crate))
    source = ["--no-deps", "--no-binary", "pygments", f"pygments=={PYGMENTS}"]
    run("python/bin/pip", "download", "--quiet", "--dest", "projects", *source)
    with tarfile.open(RIVALS / f"projects/pygments-{PYGMENTS}.tar.gz") as archive:
        archive.extractall(RIVALS / "projects", filter="data")


def main() -> None:
    os.umask(0o022)
    RIVALS.mkdir(parents=True, exist_ok=True)
    if RIVALS.lstat().st_uid != os.geteuid():
        sys.exit(f"{RIVALS} belongs to another user; set SCABBARD_RIVALS")
    stamp, wanted = RIVALS / "installed", repr((CONDA, NPM, PYPI, CRATES, PYGMENTS, MAIN, str(PROGRAMS)))
    if stamp.exists() and stamp.read_text() == wanted:
        return
    stamp.unlink(missing_ok=True)
    for folder in ("programs", "npm", "python", "projects"):
        shutil.rmtree(RIVALS / folder, ignore_errors=True)
    install_programs()
    fetch_projects()
    stamp.write_text(wanted)


if __name__ == "__main__":
    main()
