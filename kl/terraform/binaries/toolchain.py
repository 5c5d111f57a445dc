"""The `toolchain` extra, which `kl iac install` needs, and how to add it wherever kl is installed."""

import shlex
import sys
from importlib.util import find_spec

_REQUIREMENT = "py-rattler>=0.30"


def command_to_add() -> str | None:
    """None if it is there. It names the library, since neither a checkout nor kl's own wheel need be at hand."""
    if find_spec("rattler"):
        return None
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", _REQUIREMENT])
    # The environments that uv makes have no pip.
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, _REQUIREMENT])


def install_hint(family: str, version: str) -> str:
    """The commands that get a release, in backquotes."""
    first = command_to_add()
    return f"{f'`{first}` and then ' if first else ''}`kl iac install {family} {version}`"
