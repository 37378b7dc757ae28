"""Builds the wheel with maturin, after putting the `scabbard` command in it. That is what sets sandboxes up."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

DATA = Path(__file__).parent / "data"
SCRIPTS, SHARE = DATA / "scripts", DATA / "data/share"
COMPLETIONS = {
    "bash": "bash-completion/completions/scabbard",
    "zsh": "zsh/site-functions/_scabbard",
    "fish": "fish/vendor_completions.d/scabbard.fish",
}


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    """The setting `profile` names Cargo's."""
    profile = (config_settings or {}).get("profile", "release")
    cargo = ["cargo", "build", "--locked", "--bins", "--profile", profile, "--message-format=json-render-diagnostics"]
    lines = subprocess.run(cargo, cwd=SCRIPTS.parents[2], check=True, stdout=subprocess.PIPE).stdout.splitlines()
    [program] = filter(None, (json.loads(line).get("executable") for line in lines))
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "-o", SCRIPTS / "scabbard", program], check=True)
    try:
        subprocess.run([program, "man", SHARE / "man/man1"], check=True)
        for shell, name in COMPLETIONS.items():
            (SHARE / name).parent.mkdir(parents=True, exist_ok=True)
            (SHARE / name).write_bytes(subprocess.check_output([program, "completions", shell]))
        settings = {"maturin.build-args": ["--profile", profile]}
        return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))
    finally:
        shutil.rmtree(DATA)
