"""Checksummed builds from conda-forge, through the optional py-rattler."""

import asyncio
from pathlib import Path

from kl.errors import KlError


def install_package(spec: str, prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise KlError(
            "Installing binaries needs the `toolchain` extra.",
            "In a checkout of KiloLock, run: pip install '.[toolchain]'",
        ) from None

    async def fetch() -> None:
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    try:
        asyncio.run(fetch())
    except Exception as error:  # py-rattler's errors share no base class
        raise KlError(
            f"conda-forge could not supply {spec}: {str(error).strip()}", "Check the version and the network."
        ) from None
