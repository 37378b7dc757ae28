"""Builds the wheel with maturin, after putting the `scabbard` command in it. That is what sets sandboxes up."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

SCRIPTS = Path(__file__).parent / "data/scripts"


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
        settings = {"maturin.build-args": ["--profile", profile]}
        return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))
    finally:
        os.remove(SCRIPTS / "scabbard")
