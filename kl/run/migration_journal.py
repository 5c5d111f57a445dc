"""Edits to a stack's directory that can be taken back, even by a later kl if this one is killed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from kl.core import atomic
from kl.errors import ConflictError, InvalidInputError, LockedError

_NAME = "kl-migration.json"


class _File(msgspec.Struct):
    """None stands for no file."""

    before: bytes | None
    after: bytes | None


class Journal(msgspec.Struct):
    """`files` are named relative to the stack. `versions` has what the server held once each state was stored."""

    files: dict[str, _File]
    versions: dict[str, int] = {}


class Edits:
    def __init__(self, directory: Path, data_dir: Path, journal: Journal) -> None:
        self._directory = directory
        self._data_dir = data_dir
        self.journal = journal

    @classmethod
    def begin(
        cls, directory: Path, data_dir: Path, changes: Mapping[Path, bytes | None], versions: dict[str, int]
    ) -> "Edits":
        """Write the journal. No file is changed yet."""
        files = {os.path.relpath(path, directory): _File(_content(path), new) for path, new in changes.items()}
        edits = cls(directory, data_dir, Journal(files, versions))
        edits.save()
        return edits

    @classmethod
    def interrupted(cls, directory: Path, data_dir: Path) -> "Edits | None":
        path = data_dir / _NAME
        if not path.is_file():
            return None
        try:
            return cls(directory, data_dir, msgspec.json.decode(path.read_bytes(), type=Journal))
        except msgspec.DecodeError:
            raise InvalidInputError(
                f"{path} is damaged.",
                "Restore the backend block from version control, delete that file, and run `init`.",
            ) from None

    def save(self) -> None:
        self._data_dir.mkdir(exist_ok=True)
        atomic.write(self._data_dir / _NAME, msgspec.json.encode(self.journal))

    def are_applied(self) -> bool:
        """Whether the configuration has left its old form. The user may have edited it further."""
        sources = {name: file for name, file in self.journal.files.items() if not self._is_record(name)}
        return all(_content(self._directory / name) != file.before for name, file in sources.items())

    def _is_record(self, name: str) -> bool:
        """Terraform's own records change with any `init` or `workspace select`, and hold nobody's work."""
        return os.path.dirname(os.path.normpath(self._directory / name)) == os.path.normpath(self._data_dir)

    def apply(self) -> None:
        self._write({name: file.after for name, file in self.journal.files.items()})

    def take_back(self) -> None:
        self._write({name: file.before for name, file in self.journal.files.items()})

    def finish(self) -> None:
        """Leave the files as they are now."""
        (self._data_dir / _NAME).unlink(missing_ok=True)

    def _write(self, contents: Mapping[str, bytes | None]) -> None:
        paths = {name: Path(os.path.normpath(self._directory / name)) for name in contents}
        for name, file in self.journal.files.items():
            if not self._is_record(name) and _content(paths[name]) not in (file.before, file.after):
                raise ConflictError(
                    f"{paths[name]} was edited while the stack was being moved, so kl leaves it alone.",
                    f"Give it the old backend block, delete {self._data_dir / _NAME}, run `init -reconfigure`, "
                    "and migrate again.",
                )
        for name, content in contents.items():
            if content is None:
                paths[name].unlink(missing_ok=True)
            elif content != _content(paths[name]):
                atomic.write_source(paths[name], content)


def is_open(data_dir: Path) -> bool:
    """Whether a move has begun to edit the stack, and has neither been proved nor taken back."""
    return (data_dir / _NAME).is_file()


@contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    """A second `kl migrate` would take this one's journal for that of an interrupted run, and undo its edits."""
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LockedError(
                "Another `kl migrate` is working in this directory, or an apply is.", "Wait for it to end."
            ) from None
        yield
    finally:
        os.close(descriptor)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
