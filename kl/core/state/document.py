"""A state document as rows, and the way back to its exact bytes.

A row is one resource block in one module instance, one root output, or the check results.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from kl.core.addresses import block_address, unit_of
from kl.core.text import one_line
from kl.errors import InvalidInputError

Kind = Literal["managed", "data", "output", "checks"]
CHECKS = "check_results"
FORMAT = 4

_LONGEST_UNIT = 600  # PostgreSQL bounds the size of an index entry.
_SECTIONS = ("outputs", "resources", CHECKS)
_Name = Annotated[str, msgspec.Meta(min_length=1, pattern=r"\A[^\x00]*\Z")]
_Path = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
_Serial = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Lineage = Annotated[str, msgspec.Meta(max_length=200, pattern=r"\A[^\x00]*\Z")]


class Piece(NamedTuple):
    """A row's bytes, not yet decoded. For a resource block `key` is empty: only decoding tells its address."""

    key: str
    raw: Raw


class Row(NamedTuple):
    """`needs` holds the stored dependencies of all instances, which are addresses without keys."""

    key: str
    kind: Kind
    unit: str
    resources: int
    needs: list[str]
    raw: bytes | Raw


@dataclass(frozen=True)
class Document:
    """An encrypted document has no pieces."""

    data: bytes | bytearray
    serial: int
    lineage: str
    terraform_version: str
    encrypted: bool
    pieces: list[Piece]


class _Instance(Struct, gc=False):
    deposed: str | None = None
    dependencies: list[_Path] | None = None


class _Block(Struct, gc=False):
    type: _Name
    name: _Name
    mode: Literal["managed", "data"] = "managed"
    module: _Path | None = None
    instances: list[_Instance] | None = None


class _Named(Struct, gc=False):
    type: Raw
    name: Raw


class _AnyObject(Struct, gc=False):
    pass


class _Output(Struct):
    sensitive: bool | None = None


class _Layout(Struct, array_like=True):
    """The bytes between the rows, and the order of the rows.

    Each step is the distance from one row to the next in the sorted list of keys. It is nearly always 1, and the gaps
    are nearly all alike, so a layout compresses to very little.
    """

    gaps: list[bytes]
    steps: list[int]


def _read(raw: bytes | bytearray | Raw, shape: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(raw, type=shape)
    except RecursionError:
        raise _not_a_state("it is nested too deeply") from None
    except msgspec.ValidationError:
        # The decoder's own message is left out, because it may quote a secret from the state.
        raise _not_a_state(f"{what} has the wrong shape") from None
    except (msgspec.DecodeError, UnicodeError):
        raise _not_a_state("it is not JSON, or is cut off") from None


def _not_a_state(reason: str) -> InvalidInputError:
    hint = "Send what `terraform state pull` prints."
    return InvalidInputError(f"This is not a state document: {reason}.", hint, {"reason": reason})


def split(data: bytes | bytearray) -> Document:
    top: dict[str, Raw] = _read(data, dict[str, Raw], "its top level")
    # The binaries read keys without regard to case. They would use a section named "Resources" that we had not counted.
    if odd := [name for name in top if name not in _SECTIONS and name.casefold() in _SECTIONS]:
        raise _not_a_state(f"{odd[0]!r} is not in lower case")
    encrypted = "encrypted_data" in top and "version" not in top
    if not encrypted and (version := _read(top.get("version", b"null"), int | None, "`version`")) != FORMAT:
        raise _not_a_state("it has no `version`" if version is None else f"its format is {version}, not {FORMAT}")
    if "serial" not in top:
        raise _not_a_state("it has no `serial`")
    return Document(
        data,
        _read(top["serial"], _Serial, "`serial`"),
        _read(top.get("lineage", b'""'), _Lineage, "`lineage`"),
        one_line(_read(top.get("terraform_version", b"null"), str | None, "`terraform_version`") or "", 64),
        encrypted,
        [] if encrypted else list(_pieces(top)),
    )


def _pieces(top: Mapping[str, Raw]) -> Iterator[Piece]:
    for name, raw in top.items():
        if name == "resources":
            # A piece costs some 200 bytes, so a long list of `{}` is refused before any is made.
            _read(raw, list[_Named] | None, "a resource block" if memoryview(raw)[0] == ord("[") else "`resources`")
            yield from (Piece("", block) for block in _read(raw, list[Raw] | None, "`resources`") or [])
        elif name == "outputs":
            outputs = _read(raw, dict[_Name, Raw] | None, "`outputs`") or {}
            yield from (Piece(f"output.{key}", value) for key, value in outputs.items())
        elif name == CHECKS and _read(raw, list[_AnyObject] | None, f"`{CHECKS}`"):
            yield Piece(CHECKS, raw)


def describe(piece: Piece) -> Row:
    if piece.key == CHECKS:
        return Row(CHECKS, "checks", CHECKS, 0, [], piece.raw)
    if piece.key:
        _read(piece.raw, _Output, "an output")
        row = Row(piece.key, "output", piece.key, 0, [], piece.raw)
    else:
        block: _Block = _read(piece.raw, _Block, "a resource block")
        key, instances = block_address(block.module or "", block.mode, block.type, block.name), block.instances or []
        current = sum(not instance.deposed for instance in instances) if block.mode == "managed" else 0
        needs = sorted({address for instance in instances for address in instance.dependencies or ()})
        row = Row(key, block.mode, unit_of(key), current, needs, piece.raw)
    if len(row.unit) > _LONGEST_UNIT:
        raise _not_a_state(f"a name in it is longer than {_LONGEST_UNIT} characters")
    return row


def require_distinct(keys: Sequence[str]) -> None:
    seen = set[str]()
    for key in keys:
        if key in seen:
            raise _not_a_state(f"it holds {one_line(key)} twice")
        seen.add(key)


def layout_of(document: Document, keys: Sequence[str]) -> bytes:
    """`keys` are those of the document's pieces, in their order."""
    data = document.data
    layout = _Layout([], [])
    ranks = {key: rank for rank, key in enumerate(sorted(keys))}
    position, previous, gap = 0, 0, b""
    for key, piece in zip(keys, document.pieces, strict=True):
        raw = memoryview(piece.raw)
        guess = position + len(gap)
        start = guess if data.startswith(raw, guess) else data.find(raw, position)
        # Repeated JSON keys can put a piece out of order. Its bytes then stay in a gap.
        if start >= 0:
            gap = bytes(data[position:start])
            layout.gaps.append(gap)
            layout.steps.append(ranks[key] - previous)
            position, previous = start + len(raw), ranks[key]
    layout.gaps.append(bytes(memoryview(data)[position:]))
    return msgspec.msgpack.encode(layout)


def join(packed_layout: bytes, rows: Mapping[str, bytes]) -> bytes:
    """The bytes that `layout_of` was given."""
    layout = msgspec.msgpack.decode(packed_layout, type=_Layout)
    keys = sorted(rows)
    parts, rank = [layout.gaps[0]], 0
    for step, gap in zip(layout.steps, layout.gaps[1:], strict=True):
        rank += step
        parts += (rows[keys[rank]], gap)
    return b"".join(parts)


def compose(serial: int, lineage: str, terraform_version: str, rows: Iterable[tuple[str, str, bytes]]) -> bytes:
    """A document of the server's own making, from rows given as key, kind and bytes."""
    encode = msgspec.json.encode
    outputs, blocks, checks = list[bytes](), list[bytes](), b"null"
    for key, kind, raw in sorted(rows):
        if kind == "output":
            outputs.append(encode(key.removeprefix("output.")) + b": " + raw)
        elif kind == "checks":
            checks = raw
        else:
            blocks.append(raw)
    parts = [b'{\n  "version": %d,\n  "terraform_version": %s,' % (FORMAT, encode(terraform_version))]
    parts.append(b'\n  "serial": %d,\n  "lineage": %s,' % (serial, encode(lineage)))
    for opening, items, closing in [(b'\n  "outputs": {', outputs, b"},"), (b'\n  "resources": [', blocks, b"],")]:
        parts.append(opening)
        for number, item in enumerate(items):
            parts += (b",\n    " if number else b"\n    ", item)
        parts.append(b"\n  " + closing if items else closing)
    return b"".join([*parts, b'\n  "check_results": ', checks, b"\n}\n"])
