"""The warnings in what Terraform has printed, as boxes in colour or as JSON events."""

from collections.abc import Iterable, Iterator

import msgspec

from kl.terraform.diagnostics import without_colour

_BOX_TOP, _BOX_SIDE, _BOX_BOTTOM = (char.encode() for char in "╷│╵")
_WARNING_EVENT = b'{"@level":"warn"'


class _Event(msgspec.Struct):
    diagnostic: msgspec.Raw = msgspec.Raw()


def missing(printed: Iterable[bytes], shown: Iterable[bytes], *, colour: bool) -> Iterator[bytes]:
    """The lines of those warnings in `printed` that are not in `shown`, which may have any style and width."""
    shown = list(shown)
    shown_text, shown_events = _words(shown), set(map(_diagnostic, shown))
    box: list[bytes] = []
    for line in printed:
        plain = without_colour(line).strip()
        if (diagnostic := _diagnostic(line)) and diagnostic not in shown_events:
            yield line
        elif plain == _BOX_TOP:
            box = [line]
        elif box and plain != _BOX_BOTTOM:
            box.append(line)
        elif box:
            if _words(box[1:]) not in shown_text:
                yield from [*box, line] if colour else [b"\n", *map(_unboxed, box[1:])]
            box = []


def _diagnostic(line: bytes) -> bytes:
    return bytes(msgspec.json.decode(line, type=_Event).diagnostic) if line.startswith(_WARNING_EVENT) else b""


def _unboxed(line: bytes) -> bytes:
    return without_colour(line).removeprefix(_BOX_SIDE).removeprefix(b" ")


def _words(lines: Iterable[bytes]) -> bytes:
    return b" ".join(word for line in lines for word in _unboxed(line).split())
