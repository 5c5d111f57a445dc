"""Where the binary leaves a state that it could not store, and keeping parallel applies from sharing that file.

The binary always writes `errored.tfstate` in its working directory, so of two applies that fail there, the second would
overwrite the only record of what the first built. While applies overlap, kl makes that name a link to /dev/fd/N. Each
binary inherits a file of its own as descriptor N, so the one link leads each to a different file. This needs nothing
from kl at the moment of the write, when kl may be frozen or dead.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kl.terraform import descriptors

NAME = "errored.tfstate"
_OTHER_NAMES = "errored-*.tfstate"
# Above what shells and kl itself use, and below the smallest usual limit on open files, 256.
_DESCRIPTOR = 213
_LINK_TARGET = f"/dev/fd/{_DESCRIPTOR}"


def found_in(directory: Path) -> list[Path]:
    """The states that earlier applies left here."""
    candidates = [directory / NAME, *sorted(directory.glob(_OTHER_NAMES))]
    return [path for path in candidates if not _is_our_link(path) and has_content(path)]


def has_content(path: Path) -> bool:
    try:
        return path.is_file() and path.stat().st_size > 0
    except OSError:
        return False


def another_name(directory: Path) -> Path:
    return directory / _OTHER_NAMES.replace("*", secrets.token_hex(4))


@contextmanager
def kept_apart(directory: Path, own_file: Path) -> Iterator[bool]:
    """For one apply. Yields whether it started alone in the directory.

    One that did not writes to `own_file`. One that did writes there only if another has started since.
    """
    with ExitStack() as stack:
        try:
            alone = _join(stack, directory, own_file)
        except (ImportError, OSError):  # Windows, or a file system with no locks or links.
            alone = True
        yield alone


def remove_stale_link(directory: Path) -> None:
    """A kl that was killed leaves the link behind."""
    if _is_our_link(directory / NAME):
        with suppress(OSError), ExitStack() as stack:
            lock = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, lock)
            _tidy_if_alone(lock, directory / NAME)


def _tidy_if_alone(lock: int, shared: Path) -> bool:
    """Every apply holds a shared lock on the directory, so whoever gets an exclusive one is alone there."""
    import fcntl

    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    if _is_our_link(shared):
        shared.unlink()
    return True


def _join(stack: ExitStack, directory: Path, own_file: Path) -> bool:
    import fcntl

    shared = directory / NAME
    own_file.parent.mkdir(parents=True, exist_ok=True)
    own = os.open(own_file, os.O_RDWR | os.O_CREAT, 0o600)
    stack.callback(os.close, own)
    stack.enter_context(descriptors.handed_down(own, _DESCRIPTOR))
    lock = os.open(directory, os.O_RDONLY)
    stack.callback(os.close, lock)
    # The binary inherits the lock, and so still counts if kl is killed.
    stack.enter_context(descriptors.handed_down(lock))

    def leave() -> None:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_UN)
            _tidy_if_alone(lock, shared)
            fcntl.flock(lock, fcntl.LOCK_UN)

    alone = _tidy_if_alone(lock, shared)
    if alone:
        _set_aside(shared)
    fcntl.flock(lock, fcntl.LOCK_SH)
    stack.callback(leave)
    while not alone and not _is_our_link(shared):
        try:
            shared.symlink_to(_LINK_TARGET)
        except FileExistsError:
            _set_aside(shared)
    return alone


def _set_aside(shared: Path) -> None:
    """Free the name. A binary that is writing the file at this moment goes on writing it under the new name."""
    if _is_our_link(shared):
        return
    aside = another_name(shared.parent)
    with suppress(FileNotFoundError):
        shared.rename(aside)
    if _is_our_link(aside):  # Another apply made the link between the look and the move.
        aside.unlink()


def _is_our_link(path: Path) -> bool:
    try:
        return os.readlink(path) == _LINK_TARGET
    except OSError:
        return False
