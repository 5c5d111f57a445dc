"""The backup file.

It starts with the line `KiloLock backup 1`. Each record after that is an 8-byte length, a zstd frame of MessagePack,
and the SHA-256 of the previous record's digest and this frame. The last record is an End.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import IO, Any

import msgspec
import zstandard

from kl.errors import InvalidInputError

FORMAT_VERSION = 1
MAGIC = b"KiloLock backup "
_CHUNK = 2**20


class Start(msgspec.Struct, tag=True):
    schema: str
    release: str
    created_at: float


class TableStart(msgspec.Struct, tag=True):
    """`last_id` is the highest number that the table has given out, also to rows that are gone."""

    name: str
    columns: list[str]
    sealed: list[str]
    last_id: int


class Rows(msgspec.Struct, tag=True):
    rows: list[list[Any]]


class End(msgspec.Struct, tag=True):
    pass


Record = Start | TableStart | Rows | End


class Writer:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._digest, self._compress = stream, b"", zstandard.ZstdCompressor(level=1).compress
        self.size = stream.write(MAGIC + b"%d\n" % FORMAT_VERSION)

    def add(self, record: Record) -> None:
        frame = self._compress(msgspec.msgpack.encode(record))
        self._digest = hashlib.sha256(self._digest + frame).digest()
        self.size += self._stream.write(len(frame).to_bytes(8) + frame + self._digest)


def damaged(source: str) -> InvalidInputError:
    return InvalidInputError(f"{source} is cut off or damaged. Nothing was restored.", "Use another copy or backup.")


def read(stream: IO[bytes], source: str) -> Iterator[Record]:
    """Each record is checked before it is given, but only reaching the end shows that the file is whole."""
    match = re.fullmatch(re.escape(MAGIC) + rb"(\d+)\r?\n", stream.readline(64))
    if not match:
        raise InvalidInputError(f"{source} is not a KiloLock backup.", "Give a file as `kl server backup` wrote it.")
    if int(match[1]) != FORMAT_VERSION:
        message = f"{source} has backup format {int(match[1])}, and this release reads {FORMAT_VERSION}."
        raise InvalidInputError(message, "Upgrade kilolock.")
    digest = b""
    while True:
        frame = _exactly(stream, int.from_bytes(_exactly(stream, 8, source)), source)
        digest = hashlib.sha256(digest + frame).digest()
        if digest != _exactly(stream, len(digest), source):
            raise damaged(source)
        try:
            record: Record = msgspec.msgpack.decode(zstandard.decompress(frame), type=Record)
        except (msgspec.DecodeError, zstandard.ZstdError):
            raise damaged(source) from None
        if isinstance(record, End):
            break
        yield record
    if stream.read(1):
        raise damaged(source)


def _exactly(stream: IO[bytes], size: int, source: str) -> bytearray:
    """In pieces, since a damaged length may be any number."""
    data = bytearray()
    while len(data) < size:
        if not (piece := stream.read(min(size - len(data), _CHUNK))):
            raise damaged(source)
        data += piece
    return data
