"""Choosing the binary that the user's settings, or a saved plan, ask for."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from kl.client.settings import Settings
from kl.errors import BinaryNotFoundError
from kl.terraform.binaries.binary import Binary
from kl.terraform.binaries.pins import OLDEST_SERIES, parse_pin, support_level
from kl.terraform.binaries.resolve import Finder
from kl.terraform.binaries.versions import Family, Release


def choose(directory: Path, settings: Settings, environ: Mapping[str, str], warn: Callable[[str], None]) -> Binary:
    name, version = settings.bin, settings.version
    binary = Finder(directory, environ, warn).choose(
        name.value if name else None, parse_pin(*version) if version else None
    )
    if support_level(binary.family, binary.version) == "unsupported":
        oldest = Release(OLDEST_SERIES[binary.family])
        warn(f"{binary.title} is unsupported: kl is made for {oldest} and later.")
    return replace(binary, reason=f"named by {name.source}; {binary.reason}") if name else binary


def for_saved_plan(
    directory: Path,
    settings: Settings,
    environ: Mapping[str, str],
    warn: Callable[[str], None],
    family: Family,
    version: str,
) -> Binary:
    """Only the release that made a plan can read it, so it overrides every setting but a flag."""
    name, asked = settings.bin, settings.version
    binary = Finder(directory, environ, warn).exact(family, version, name.value if name else None)
    release = Release.read(binary.version)
    if asked and release and not parse_pin(*asked).allows(release):
        clash = f"The plan was made with {binary.title}, but {asked.source} asks for {asked.value}."
        if asked.is_flag:
            raise BinaryNotFoundError(clash, f"Leave {asked.source} out, or plan again with that version.")
        warn(f"{clash} kl uses the plan's.")
    return binary
