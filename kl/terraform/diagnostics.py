"""Noticing that the binary has reported an error, whatever its exit code says.

Terraform 1.15.0 to 1.15.5 report a variable file that they cannot read, go on with the defaults, and exit 0.
"""

import re
from collections.abc import Callable

from kl.terraform.streams import STDERR, STDOUT, Listener

_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
# An error starts after an empty line or, in colour, after the top of its box. Only stderr is searched, because values
# and warnings, which go to stdout, may hold the same text.
_AS_TEXT = re.compile("(?:\n\n|╷\n│ )Error: ".encode())
# Under -json, errors are events on stdout.
_AS_EVENT = re.compile(rb'\n\{"@level":"error"')
_WARNING = re.compile('(?:\n\n|╷\n│ )Warnings?:|\n\\{"@level":"warn"'.encode())
# Enough to find a match that is split between two reads, with its colour codes.
_OVERLAP = 256


def without_colour(text: bytes) -> bytes:
    return _COLOUR.sub(b"", text)


def excerpt(stderr: bytes) -> str:
    """The end of what the binary said, for a message."""
    return without_colour(stderr).decode(errors="replace").strip()[-2000:]


class ErrorWatch:
    """Give the binary's output to `listeners`. Then `saw_error` tells."""

    def __init__(self, *, json_events: bool, on_warning: Callable[[], None] | None = None) -> None:
        self.saw_error = False
        self.listeners = {STDERR: _listener({_AS_TEXT: self._note_error})}
        on_stdout: dict[re.Pattern[bytes], Callable[[], None]] = {_AS_EVENT: self._note_error} if json_events else {}
        if on_warning:
            on_stdout[_WARNING] = on_warning
        if on_stdout:
            self.listeners[STDOUT] = _listener(on_stdout)

    def _note_error(self) -> None:
        self.saw_error = True


def _listener(wanted: dict[re.Pattern[bytes], Callable[[], None]]) -> Listener:
    """Each function is called at its pattern's first match."""
    recent = b"\n\n"

    def listen(data: bytes) -> None:
        nonlocal recent
        text = recent + data
        recent = text[-_OVERLAP:]
        plain = without_colour(text) if wanted else b""
        for pattern in [each for each in wanted if each.search(plain)]:
            wanted.pop(pattern)()

    return listen
