"""The binary's output in a scoped run, line by line."""

import re
import threading
from collections import defaultdict

from kl.terraform.streams import Sink, emit

_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_BOX_TOP, _BOX_SIDE, _BOX_BOTTOM = (char.encode() for char in "╷│╵")
_TARGET_WARNINGS = (b"Warning: Resource targeting is in effect", b"Warning: Applied changes may be incomplete")
# Both end with these words, in every release of either family.
_LAST_WORDS = b"part of an error message."
_LONGEST_WARNING = 40
_OUTPUTS_EVENT = re.compile(rb'\{"@level":"info","@message":"Outputs: \d+"')
_PROGRESS = re.compile(rb"\S.*: (?:Refreshing state|Preparing import|Reading|Still|Read complete|Opening|Closing)")


class WithoutTargetWarnings:
    """A sink that drops the two warnings that -target "is not for routine use". Call `flush` after the last line.

    Whatever does not turn out to be one of them, whole, is passed on.
    """

    def __init__(self, sink: Sink | None = None) -> None:
        self._sink = sink or emit
        self._pending = defaultdict[int, list[bytes]](list)

    def __call__(self, descriptor: int, line: bytes) -> None:
        pending = self._pending[descriptor]
        plain = _plain(line)
        in_warning = any(_plain(each) in _TARGET_WARNINGS for each in pending)
        if not in_warning and plain in (b"", _BOX_TOP):
            self._pass_on(descriptor)
        pending.append(line)
        if not in_warning:
            if plain not in (b"", _BOX_TOP, *_TARGET_WARNINGS):
                self._pass_on(descriptor)
            return
        boxed = _plain(pending[0]) == _BOX_TOP
        words = b" ".join(b" ".join(map(_plain, pending)).split())
        if words.endswith(_LAST_WORDS + b" " + _BOX_BOTTOM if boxed else _LAST_WORDS):
            pending.clear()
        elif len(pending) > _LONGEST_WARNING or plain == _BOX_BOTTOM:
            self._pass_on(descriptor)

    def _pass_on(self, descriptor: int) -> None:
        for line in self._pending[descriptor]:
            self._sink(descriptor, line)
        self._pending[descriptor].clear()

    def flush(self) -> None:
        for descriptor in list(self._pending):
            self._pass_on(descriptor)


def _plain(line: bytes) -> bytes:
    return _COLOUR.sub(b"", line).removeprefix(_BOX_SIDE).strip()


class HeldOutput:
    """A sink that shows a plan's progress at once, and keeps the rest until `release`.

    With `as_printed`, the warnings about -target stay in.
    """

    def __init__(self, sink: Sink | None = None, *, as_printed: bool) -> None:
        self._sink = sink or emit
        self._as_printed = as_printed
        self._held: list[tuple[int, bytes]] = []
        self._lock = threading.Lock()

    def __call__(self, descriptor: int, line: bytes) -> None:
        with self._lock:
            if not self._held and _PROGRESS.match(_plain(line)):
                self._sink(descriptor, line)
            else:
                self._held.append((descriptor, line))

    def release(self) -> list[bytes]:
        """Returns the lines that were held."""
        filtered = WithoutTargetWarnings(self._sink)
        for descriptor, line in self._held:
            (self._sink if self._as_printed else filtered)(descriptor, line)
        filtered.flush()
        released, self._held = self._held, []
        return [line for _, line in released]


class WithoutOutputs:
    """A sink for an apply that keeps its closing list of outputs, as text or as an event, in `outputs`."""

    def __init__(self, sink: Sink | None = None) -> None:
        self.outputs: list[tuple[int, bytes]] = []
        self._sink = sink or emit
        self._completed_on: int | None = None

    def __call__(self, descriptor: int, line: bytes) -> None:
        if descriptor == self._completed_on or _OUTPUTS_EVENT.match(line):
            self.outputs.append((descriptor, line))
            return
        if _plain(line).startswith(b"Apply complete! "):
            self._completed_on = descriptor
        self._sink(descriptor, line)
