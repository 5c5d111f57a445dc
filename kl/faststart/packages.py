"""The installed packages of the locked providers, found and checked as Terraform does it."""

import base64
import hashlib
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kl.config.listing import read_file
from kl.config.requirements import LOCK_FILE, LockedProvider, locked_providers
from kl.faststart.cache import Cache
from kl.faststart.interface import UnfitError
from kl.terraform.backend import data_directory

# Below this size, checking and starting a provider takes Terraform less time than kl needs to serve it.
LARGE_BYTES = 50 * 2**20
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# A file that is changed twice within one tick of its file system's clock keeps its times.
_FINE_TICK_NS, _COARSE_TICK_NS = 2 * 10**7, 2 * 10**9


class Package(NamedTuple):
    """`program` is the path as Terraform would give it, so it may be relative to the stack's directory."""

    address: str
    locked: LockedProvider
    folder: Path
    program: str
    is_large: bool

    @property
    def type(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def title(self) -> str:
        return f"{self.address.partition('/')[2]} {self.locked.version}"


def installed(directory: Path, env: Mapping[str, str]) -> list[Package]:
    try:
        locked = locked_providers(read_file(directory / LOCK_FILE))
    except FileNotFoundError:
        return []
    platform = f"linux_{_ARCHITECTURES.get(os.uname().machine)}"
    found = []
    for address, entry in locked.items():
        place = data_directory(Path(), env) / "providers" / address / entry.version / platform
        folder = directory / place
        name = re.compile(rf"terraform-provider-{re.escape(address.rpartition('/')[2])}([_.].*)?")
        programs = sorted(filter(name.fullmatch, os.listdir(folder))) if folder.is_dir() else []
        if not programs:
            raise UnfitError(f"{address} {entry.version} is not installed")
        is_large = (folder / programs[0]).stat().st_size >= LARGE_BYTES
        found.append(Package(address, entry, folder, os.path.normpath(place / programs[0]), is_large))
    return found


def checked_hash(package: Package, cache: Cache) -> str:
    """The package's `h1:` hash, if the lock file allows it. It is remembered while the same files are unchanged."""
    files = _files(package.folder)

    def compute() -> bytes:
        newest = max(each.changed_ns for each in files)
        tick = _FINE_TICK_NS if newest % 10**9 else _COARSE_TICK_NS
        time.sleep(min(max(newest + tick - time.time_ns(), 0), tick) / 10**9)
        lines = b"".join(b"%b  %b\n" % (_digest(package.folder / each.name), os.fsencode(each.name)) for each in files)
        if _files(package.folder) != files:
            raise UnfitError(f"the package of {package.title} is being changed")
        return b"h1:" + base64.b64encode(hashlib.sha256(lines).digest())

    computed = cache.get(f"hash {files}", compute).decode()
    if package.locked.hashes and computed not in package.locked.hashes:
        raise UnfitError(f"the package of {package.title} matches no checksum in {LOCK_FILE}")
    return computed


class _File(NamedTuple):
    """No program can set `changed_ns` back, as it can `modified_ns`."""

    name: str
    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def _files(folder: Path, prefix: str = "") -> list[_File]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                found += _files(Path(entry.path), f"{prefix}{entry.name}/")
            elif entry.is_file() and "\n" not in entry.name:
                it = entry.stat()
                found.append(
                    _File(prefix + entry.name, it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns)
                )
            else:
                raise UnfitError(f"{entry.path} is not an ordinary file")
    return sorted(found, key=lambda each: os.fsencode(each.name))


def _digest(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
