"""install_with_rattler.py PREFIX PACKAGE...: installs from conda-forge, where there is no conda client."""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, packages: list[str]) -> None:
    specs = [rattler.MatchSpec(package, strict=False) for package in packages]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
os._exit(0)  # rattler's threads can crash the interpreter as it shuts down
