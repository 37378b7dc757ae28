"""The crates depend on each other as docs/architecture.md draws them, and on nothing that they do not use."""

import re
import tomllib

from manual import FENCE, ROOT

# Its manifest says why it has this one.
KEPT_FOR_FEATURES = {("python", "indicatif")}
LIBRARY_NAMES = {"rustls-webpki": "webpki"}


def dependencies(crate, *kinds):
    manifest = tomllib.loads((ROOT / "crates" / crate / "Cargo.toml").read_text())
    tables = [manifest, *manifest.get("target", {}).values()]
    return {name for table in tables for kind in kinds for name in table.get(kind, {})}


def crates():
    return sorted(file.parent.name for file in ROOT.glob("crates/*/Cargo.toml"))


def floors():
    """The line of the drawing that each crate is on. The names come first in a line."""
    drawing, found = FENCE.search((ROOT / "docs/architecture.md").read_text())[2], {}
    for number, line in enumerate(drawing.splitlines()):
        for word in line.split():
            if word not in crates() or word in found:
                break
            found[word] = number
    return found


def test_each_crate_imports_only_those_below_it():
    floor = floors()
    imports = [
        (crate, name.removeprefix("scabbard-"))
        for crate in crates()
        for name in dependencies(crate, "dependencies", "build-dependencies")
        if name.startswith("scabbard-")
    ]
    assert imports and {crate for pair in imports for crate in pair} <= floor.keys()
    assert [(user, used) for user, used in imports if floor[user] >= floor[used]] == []


def test_each_dependency_is_used():
    unused, named = set(), set()
    for crate in crates():
        words = {word for file in ROOT.glob(f"crates/{crate}/**/*.rs") for word in re.findall(r"\w+", file.read_text())}
        named |= (own := dependencies(crate, "dependencies", "dev-dependencies", "build-dependencies"))
        unused |= {(crate, name) for name in own if LIBRARY_NAMES.get(name, name.replace("-", "_")) not in words}
    assert unused == KEPT_FOR_FEATURES
    assert tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["dependencies"].keys() <= named
