"""Hashes of the files and folders that a configuration reads. Paths start from the root module, as the binary's do."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kl.changed.secret_hashes import secret_hash
from kl.config.listing import read_file
from kl.core.digests import digest

MISSING = b"missing"
# Beyond these, planning the block is likely to be quicker than hashing what it names.
_MOST_FILES = 50_000
_MOST_BYTES = 2**30
_MOST_SECRETS = 50
_WILDCARD = re.compile(r"[*?{\[\\]")
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Lookup(NamedTuple):
    """The content of a file or folder or, with a `pattern`, the names that `fileset` finds in it.

    `secret` is set where the code treats the content as sensitive.
    """

    path: str
    pattern: str = ""
    secret: bool = False


class _TooMuchError(Exception):
    pass


class Files:
    """Each thing is looked up once. Make a new one to see whether anything has changed since."""

    def __init__(self, directory: Path, data_dir: Path, state_name: str) -> None:
        self._state_name = state_name
        self._secrets = 0
        self._directory = directory
        self._providers = os.path.realpath(data_dir / "providers")
        self._hashes: dict[Lookup, bytes | None] = {}
        self._matches: dict[Lookup, list[str] | None] = {}

    def hash(self, lookup: Lookup) -> bytes | None:
        """None for what cannot be read, or is too large."""
        if lookup not in self._hashes:
            if lookup.pattern:
                names = self.matching(lookup.path, lookup.pattern)
                self._hashes[lookup] = None if names is None else digest(*map(os.fsencode, names))
            else:
                hashed = self._content(self._real(lookup.path))
                self._hashes[lookup] = self._of_secret(lookup, hashed) if lookup.secret and hashed else hashed
        return self._hashes[lookup]

    def _of_secret(self, lookup: Lookup, hashed: bytes) -> bytes | None:
        self._secrets += 1
        return secret_hash(hashed, self._state_name, lookup.path) if self._secrets <= _MOST_SECRETS else None

    def modes(self, path: str) -> bytes:
        """A hash of the permissions of a file, or of the files in a folder. Call it only for what has a `hash`."""
        real = self._real(path)
        files = [os.path.join(real, name) for name in sorted(self._walk(real))] or [real]
        return digest(*(b"%o" % os.stat(file).st_mode for file in files if os.path.isfile(file)))

    def text(self, path: str) -> str | None:
        """None if it is no regular file."""
        real = self._real(path)
        return read_file(Path(real)).decode(errors="replace") if os.path.isfile(real) else None

    def matching(self, directory: str, pattern: str) -> list[str] | None:
        """At least what `fileset` finds: after a `{` or a `[`, anything is taken to match."""
        lookup = Lookup(directory, pattern)
        if lookup not in self._matches:
            try:
                self._matches[lookup] = self._glob(self._real(directory), pattern)
            except (OSError, ValueError, _TooMuchError):
                self._matches[lookup] = None
        return self._matches[lookup]

    def _real(self, path: str) -> str:
        # The binary removes `..` from the text of a path before it follows any link.
        return os.path.join(self._directory, os.path.normpath(os.path.expanduser(path)))

    def _glob(self, directory: str, pattern: str) -> list[str]:
        if _WILDCARD.search(directory):
            raise _TooMuchError  # The binary reads these as part of the pattern.
        pattern = os.path.normpath(pattern.lstrip("/") or ".")
        plain = re.split(r"[{\[\\]", pattern, maxsplit=1)[0]
        parts = re.findall(r"\*\*/?|.", plain, re.DOTALL)
        expression = "".join(_GLOB_PARTS.get(part) or re.escape(part) for part in parts)
        matches = re.compile(expression if plain == pattern else f"{expression}.*", re.DOTALL).fullmatch
        start = _WILDCARD.split(pattern, maxsplit=1)[0].rpartition("/")[0]
        depth = _MOST_FILES if "**" in pattern else pattern.count("/") - len(Path(start).parts)
        found = (os.path.join(start, name) for name in self._walk(os.path.join(directory, start), depth))
        return sorted(filter(matches, found))

    def _walk(self, top: str, depth: int = _MOST_FILES) -> Iterator[str]:
        """The files below a folder, relative to it. Links are followed."""
        pending = [("", depth)] if os.path.isdir(top) else []
        count = 0
        while pending:
            folder, left = pending.pop()
            with os.scandir(os.path.join(top, folder)) as entries:
                for entry in entries:
                    count += 1
                    if count > _MOST_FILES:
                        raise _TooMuchError
                    if not entry.is_dir():
                        yield os.path.join(folder, entry.name)
                    elif left:
                        pending.append((os.path.join(folder, entry.name), left - 1))

    def _content(self, path: str) -> bytes | None:
        if not os.path.lexists(path):
            return MISSING
        try:
            if not os.path.isdir(path):
                return _file_hash(path)
            if Path(self._providers).is_relative_to(os.path.realpath(path)):
                return None
            names = sorted(self._walk(path))
            if sum(os.path.getsize(os.path.join(path, name)) for name in names) > _MOST_BYTES:
                return None
            return digest(*(digest(os.fsencode(name), _file_hash(os.path.join(path, name))) for name in names))
        except (OSError, _TooMuchError):
            return None


def _file_hash(path: str) -> bytes:
    status = os.stat(path)
    # Reading a pipe would take its content away from the binary.
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_BYTES:
        raise _TooMuchError
    with open(path, "rb") as file:
        # Of the mode, Git keeps only whether a file can be run, so only that is the same everywhere.
        return hashlib.file_digest(file, "sha256").digest() + (b"x" if status.st_mode & stat.S_IXUSR else b"")
