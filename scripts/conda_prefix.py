"""Installs packages of conda-forge with rattler. `conda-prefix` runs it, with its own arguments."""

import asyncio
import sys

from rattler import MatchSpec, VirtualPackage, install, solve


async def create(prefix: str, words: list[str]) -> None:
    wanted = [MatchSpec(word) for word in words if word != "--no-deps"]
    records = await solve(
        ["conda-forge"], wanted, virtual_packages=VirtualPackage.detect(), add_pip_as_python_dependency=True
    )
    if "--no-deps" in words:
        records = [record for record in records if any(spec.matches(record) for spec in wanted)]
    await install(records, prefix, execute_link_scripts=True, show_progress=False)


asyncio.run(create(sys.argv[1], sys.argv[2:]))
