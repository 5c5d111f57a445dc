"""What fast start remembers between commands. Any entry may be missing or damaged, and is then made again."""

import hashlib
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import platformdirs

from kl.core import atomic

if sys.platform != "win32":
    import fcntl

MAX_BYTES = 256 * 2**20
# What a file takes on disk at least, which also bounds the number of entries.
_BLOCK = 2**16
_CHECKSUM_BYTES = 4


class Cache:
    """Several processes may use it at once. Those that need the same entry wait for the first to make it."""

    def __init__(self, folder: Path | None = None, max_bytes: int = MAX_BYTES) -> None:
        self._folder = folder or platformdirs.user_cache_path("kilolock", appauthor=False) / "providers"
        self._max_bytes = max_bytes

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        """`make` must not use the cache. If the folder cannot be written, it is called every time."""
        path = self._folder / hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()
        if (content := _read(path)) is not None:
            return content
        with ExitStack() as stack:
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(open(self._folder / f".lock-{path.name[0]}", "wb")), fcntl.LOCK_EX)
            if (content := _read(path)) is None:
                content = make()
                with suppress(OSError):
                    atomic.write(path, _checksum(path, content) + content, durable=False)
                    self._evict()
        return content

    def _evict(self) -> None:
        """Those that were used longest ago go first."""
        entries = [(path.stat(), path) for path in self._folder.iterdir() if not path.name.startswith(".lock")]
        total = 0
        for status, path in sorted(entries, key=lambda each: -each[0].st_mtime):
            total += max(status.st_size, _BLOCK)
            if total > self._max_bytes:
                path.unlink(missing_ok=True)


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.readall()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return content if checksum == _checksum(path, content) else None


def _checksum(path: Path, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES)
