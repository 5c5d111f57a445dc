"""Putting a release into kl's own store, whole or not at all."""

import os
import tempfile
from pathlib import Path

from kl.errors import BinaryNotFoundError
from kl.terraform.binaries import candidates, conda
from kl.terraform.binaries.binary import Binary
from kl.terraform.binaries.pins import Pin
from kl.terraform.binaries.probe import probe
from kl.terraform.binaries.versions import TITLES, Family, Release

_PACKAGES: dict[Family, str] = {"terraform": "terraform", "tofu": "opentofu"}
_LISTED = 12


def pick_release(family: Family, pin: Pin) -> Release:
    if pin.exact and installed(family, pin.exact):
        return pin.exact
    offered = sorted(filter(None, map(Release.read, conda.package_versions(_PACKAGES[family]))), key=lambda r: r.order)
    matches = [release for release in offered if pin.selects(release)]
    if not matches:
        raise BinaryNotFoundError(
            f"conda-forge has no {TITLES[family]} that matches {pin.text} for this machine.",
            f"Its newest are: {', '.join(map(str, offered[-_LISTED:])) or 'none'}. "
            f"kl also finds a release that you put on PATH as {family}-VERSION.",
        )
    return matches[0 if pin.prefer == "oldest" else -1]


def installed(family: Family, release: Release) -> Binary | None:
    try:
        return _verified(_home(family, release), family, release)
    except BinaryNotFoundError:
        return None


def install(family: Family, release: Release) -> Binary:
    home = _home(family, release)
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=home.parent) as scratch:
        fresh = Path(scratch, "fresh")
        conda.install_package(f"{_PACKAGES[family]}=={release}", fresh)
        _verified(fresh, family, release)
        if home.exists() and not installed(family, release):
            home.rename(Path(scratch, "damaged"))
        try:
            fresh.rename(home)
        except OSError:
            if not home.exists():  # Otherwise another install was quicker.
                raise
    return _verified(home, family, release)


def _home(family: Family, release: Release) -> Path:
    return candidates.own_store() / family / str(release)


def _verified(prefix: Path, family: Family, release: Release) -> Binary:
    path = next(filter(os.path.isfile, candidates.executables(prefix, family)), prefix / "bin" / family)
    try:
        binary = probe(path, prefix, os.environ)
    except BinaryNotFoundError as error:
        raise BinaryNotFoundError(f"The build of {TITLES[family]} {release} {error.message}.") from None
    if (binary.family, binary.version) != (family, str(release)):
        raise BinaryNotFoundError(f"The build of {TITLES[family]} {release} reports itself as {binary.title}.")
    return binary
