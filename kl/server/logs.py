"""The server's log: one line an event, on stderr. No line holds text that could quote a token or a state."""

import logging
import os
import queue
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

import msgspec

from kl.core.text import printable
from kl.server import metrics

request_id: ContextVar[str] = ContextVar("request_id", default="")
_BACKLOG = 10_000
_DRAIN_SECONDS = 2


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    # A library's arguments may be anything that it was handed, so only its fixed words are kept.
    ours = record.name.startswith("kl.")
    words = record.msg.strip().partition("\n")[0] if isinstance(record.msg, str) else ""
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": record.levelname.lower(),
        "message": printable(record.getMessage() if ours else f"{record.name}: {words}"),
        "request_id": request_id.get(),
        **getattr(record, "fields", {}),
    }
    if record.exc_info and (error := record.exc_info[1]):
        frames = traceback.walk_tb(error.__traceback__)
        fields["exception"] = f"{type(error).__module__}.{type(error).__qualname__}"
        fields["stack"] = [f"{'/'.join(PurePath(f.f_code.co_filename).parts[-2:])}:{line}" for f, line in frames]
    return {name: value for name, value in fields.items() if value not in (None, "")}


def as_json(record: logging.LogRecord) -> bytes:
    return msgspec.json.encode(_fields(record))


def as_text(record: logging.LogRecord) -> bytes:
    fields = _fields(record)
    words = [fields.pop("time"), fields.pop("level").upper(), fields.pop("message", "")]
    return printable(" ".join(words + [f"{name}={value}" for name, value in fields.items()])).encode()


class _Handler(logging.Handler):
    """A thread does the writing, so that a reader who stalls costs lines and never holds up a request."""

    def __init__(self, *, json: bool) -> None:
        super().__init__()
        self._format = as_json if json else as_text
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() < _BACKLOG:
            self._lines.put(self._format(record) + b"\n")
        else:
            metrics.DROPPED_LINES.inc()

    def _write(self) -> None:
        while line := self._lines.get():
            try:
                while line:
                    line = line[os.write(2, line) :]
            except OSError:
                metrics.DROPPED_LINES.inc()

    def drain(self) -> None:
        self._lines.put(b"")
        self._writer.join(_DRAIN_SECONDS)


def announce(message: str) -> None:
    """For what scripts wait on, which no level may hide."""
    log = logging.getLogger(__name__)
    log.setLevel(logging.INFO)
    log.info(message)


@contextmanager
def to_stderr(*, json: bool, level: str) -> Iterator[None]:
    handler = _Handler(json=json)
    logging.root.addHandler(handler)
    logging.captureWarnings(True)
    logging.getLogger("kl").setLevel(level.upper())
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
        handler.drain()
