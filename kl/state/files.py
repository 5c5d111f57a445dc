"""State files on disk: finding them in a folder tree, reading them, and writing them privately."""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from kl.core import atomic
from kl.errors import ConflictError, InvalidInputError
from kl.state import import_names

_SNIFFED = 2048
_NOT_ENTERED = {".terraform": "a working directory's own records", ".git": None}


def find_states(root: Path) -> Iterator[tuple[Path, str | None]]:
    """Each state file below `root`, in a fixed order, and each look-alike with the reason for passing it over."""

    def refuse(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, onerror=refuse):
        for name in sorted(folders):
            path = Path(folder, name)
            if reason := _NOT_ENTERED.get(name, "a link to a folder" if path.is_symlink() else None):
                yield path, reason
        folders[:] = sorted(set(folders) - set(_NOT_ENTERED))
        for name in sorted(files):
            path = Path(folder, name)
            if import_names.is_named_like_a_state(name):
                empty = path.exists() and not (path.is_file() and path.stat().st_size)
                yield path, import_names.reason_to_skip(name) or ("empty" if empty else None)
            elif _starts_like_a_state(path):
                yield path, import_names.reason_to_skip(name)


def _starts_like_a_state(path: Path) -> bool:
    """A bucket's keys need no extension."""
    if not path.is_file():
        return False
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            start = file.read(_SNIFFED).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    except (OSError, EOFError, zlib.error):
        return False
    return start.startswith(b"{") and b'"lineage"' in start and b'"serial"' in start


def write_private(path: Path, data: bytes, *, overwrite: bool) -> None:
    """Mode 0600, and whole or not at all."""
    if path.is_dir():
        raise InvalidInputError(f"{path} is a folder.", "Name a file, or add --all to export every state into it.")
    if path.is_file() and not overwrite and (path.stat().st_size != len(data) or path.read_bytes() != data):
        raise ConflictError(f"{path} exists and holds something else.", "Choose another name, or add --overwrite.")
    if not path.exists():
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
    atomic.write(path, data)
