"""Installs the wheel as a user would, in fresh environments outside the checkout."""

import os
import subprocess
from pathlib import Path

from machine import PROGRAMS, TOOLS


def packages(environment):
    [folder] = environment.glob("lib/python3.*/site-packages")
    return folder


def make_environment(folder):
    subprocess.run([PROGRAMS / "python", "-m", "venv", "--without-pip", folder], check=True, umask=0o022)
    return folder / "bin/python"


def install_wheel(folder):
    """Returns an interpreter that has the wheel and nothing else."""
    python, [wheel] = make_environment(folder), Path(os.environ["SCABBARD_WHEELS"]).glob("*.whl")
    pip = [PROGRAMS / "python", "-m", "pip", "--python", python, "install", "--quiet", "--no-index", wheel]
    subprocess.run(pip, check=True, umask=0o022)
    return python


def add_frameworks(folder, bare):
    """Returns an interpreter that has the agent frameworks too."""
    python = make_environment(folder)
    places = [packages(bare.parent.parent), packages(TOOLS / "frameworks")]
    (packages(folder) / "others.pth").write_text("".join(f"{place}\n" for place in places))
    return python
