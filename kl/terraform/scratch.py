"""Temporary folders and files that hold secrets, and so must not outlast kl even if it is killed."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kl.core import atomic
from kl.terraform import streams

# Its input ends when kl does. A binary that is still stopping may add a file during the first try.
_REMOVER = streams.IGNORE_SIGNALS + 'read done || rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'


@contextmanager
def folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """Only its owner can open it. If kl is killed, a helper process removes it."""
    with ExitStack() as stack:
        made = tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
        try:
            if os.name == "posix":
                stack.callback(streams.tell, streams.start_helper(stack, _REMOVER, made.name), "done")
            yield Path(made.name)
        finally:
            made.cleanup()


@contextmanager
def secret_file(content: bytes) -> Iterator[Path]:
    """A path at which this user's processes can read `content`. On Linux it is in kl's memory, and on no disk."""
    if sys.platform == "linux":
        with open(os.memfd_create("kl-secret"), "wb") as file:
            file.write(content)
            file.flush()
            # /proc may number processes differently from `getpid`, as in a container that shares the host's.
            yield Path("/proc/self").resolve() / "fd" / str(file.fileno())
    else:
        with folder("kl-secret-") as private:
            atomic.write(private / "secret", content, durable=False)
            yield private / "secret"
