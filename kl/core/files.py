"""Reading a file whole, up to a size that a machine's memory can hold."""

from pathlib import Path
from typing import IO

from kl.errors import TooLargeError

# For states and plans. It allows 100,000 instances of 10 kB each.
MAX_DOCUMENT = 2**30
# For what people write: settings, configuration, variables, tokens.
MAX_TEXT = 2**26
_CHUNK = 2**24


def read_bytes(path: Path, limit: int = MAX_DOCUMENT) -> bytes:
    """`path` may be a pipe or a device, whose size is known only by reading it."""
    if not path.is_file():
        with path.open("rb") as stream:
            return read_stream(stream, str(path), limit)
    require_size(path.stat().st_size, str(path), limit)
    return path.read_bytes()


def read_stream(stream: IO[bytes], name: str, limit: int = MAX_DOCUMENT) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        require_size(size, name, limit)
        chunks.append(chunk)
    return b"".join(chunks)


def require_size(size: int, name: str, limit: int = MAX_DOCUMENT) -> None:
    if size > limit:
        raise TooLargeError(
            f"{name} is larger than {limit // 2**20:,} MiB, the most that kl reads.", "Check that it is the right file."
        )
