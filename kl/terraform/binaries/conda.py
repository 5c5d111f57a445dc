"""Checksummed builds from conda-forge, through the optional py-rattler."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from kl.errors import KlError
from kl.terraform.binaries import toolchain

T = TypeVar("T")
_CHANNELS = ["conda-forge"]


def install_package(spec: str, prefix: Path) -> None:
    async def fetch() -> None:
        import rattler

        records = await rattler.solve(_CHANNELS, [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    _run(fetch, spec)


def package_versions(name: str) -> set[str]:
    """Those that are built for this machine."""

    async def query() -> set[str]:
        import rattler

        found = await rattler.Gateway().query(_CHANNELS, [rattler.Subdir.current()], [name], recursive=False)
        return {str(record.version) for records in found for record in records}

    return _run(query, name)


def _run(work: Callable[[], Awaitable[T]], wanted: str) -> T:
    if command := toolchain.command_to_add():
        raise KlError("Installing binaries needs the `toolchain` extra.", f"Add it with: {command}")

    async def main() -> T:
        return await work()

    try:
        return asyncio.run(main())
    except Exception as error:  # py-rattler's errors share no base class
        raise KlError(
            f"conda-forge could not supply {wanted}: {str(error).strip()}", "Check the version and the network."
        ) from None
