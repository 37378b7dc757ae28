"""The wheel gives the native command, with its completions and its manual."""

import os
import subprocess
from pathlib import Path

from machine import PROGRAMS


def check_command(machine, command):
    with command.open("rb") as file:
        assert file.read(4) == b"\x7fELF"
    machine.sh(f"{command} demo", cwd="~/", env={"PATH": "/usr/bin:/bin"})


def test_pip_installs_the_native_command_and_its_demo_plays(machine, bare_python):
    check_command(machine, Path(bare_python).with_name("scabbard"))


def test_uv_installs_the_native_command_and_its_demo_plays(machine):
    [wheel] = Path(os.environ["SCABBARD_WHEELS"]).glob("*.whl")
    copy = machine.put(f"~/{wheel.name}", wheel.read_bytes())
    machine.sh(f"{PROGRAMS}/uv tool install --quiet --offline --python {PROGRAMS}/python {copy}")
    check_command(machine, machine.path("~/.local/bin/scabbard"))


def test_pip_installs_the_manual_and_the_completions(machine, bare_python):
    share = Path(bare_python).parent.parent / "share"
    assert "\\-\\-allow" in (share / "man/man1/scabbard-run.1").read_text()
    assert (share / "zsh/site-functions/_scabbard").read_text() == machine.do("completions", "zsh")
    script = f"""source {share}/bash-completion/completions/scabbard
        COMP_WORDS=(scabbard team jo) COMP_CWORD=2; _scabbard scabbard jo team; echo $COMPREPLY"""
    assert subprocess.check_output(["bash", "-c", script], text=True) == "join\n"


def test_the_release_workflow_is_valid():
    subprocess.run(
        [PROGRAMS / "actionlint", Path(__file__).parent.parent / ".github/workflows/release.yml"], check=True
    )


def test_on_windows_the_binary_says_what_to_use_instead(tmp_path):
    """No other system is at hand, so this builds the same source with its conditions turned round."""
    source = (Path(__file__).parent.parent / "crates/cli/src/main.rs").read_text()
    (tmp_path / "main.rs").write_text(source.replace("unix", "windows"))
    subprocess.run(["rustc", "--edition=2024", "-o", tmp_path / "scabbard", tmp_path / "main.rs"], check=True)
    result = subprocess.run([tmp_path / "scabbard", "run", "--", "true"], capture_output=True, text=True)
    assert result.returncode == 125 and "WSL 2" in result.stderr
