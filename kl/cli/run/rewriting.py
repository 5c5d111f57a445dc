"""Making the output of `plan -out` and then `apply PLAN` read as that of one `apply` or `destroy`."""

import json
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

Rewrite = Callable[[bytes], bytes]
_APPLY_SUMMARY = re.compile(rb"Apply complete! Resources: .*?(\d+ destroyed)")
_DESTROY_SUMMARY = rb"Destroy complete! Resources: \1"


@contextmanager
def stdout_through(rewrite: Rewrite) -> Iterator[None]:
    """Pass each line that this process or a child writes to stdout through `rewrite`."""
    sys.stdout.flush()
    original = os.dup(1)
    reading, writing = os.pipe()
    os.dup2(writing, 1)
    os.close(writing)

    copier = _copy(reading, original, rewrite)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        copier.join()
        os.close(original)


@contextmanager
def file_through(path: Path, rewrite: Rewrite) -> Iterator[Path]:
    """A named pipe that programs may open in turn. Each line that they write goes through `rewrite` into `path`."""
    with ExitStack() as stack:
        target = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        stack.callback(os.close, target)
        pipe = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kl-events-")), "events")
        os.mkfifo(pipe, 0o600)
        reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(reading, True)
        # While this end is open, the reader sees no end between one program and the next.
        held = os.open(pipe, os.O_WRONLY)
        stack.callback(_copy(reading, target, rewrite).join)
        stack.callback(os.close, held)
        yield pipe


def _copy(reading: int, writing: int, rewrite: Rewrite) -> threading.Thread:
    def copy() -> None:
        with open(reading, "rb") as source:
            for line in source:
                rest = rewrite(line)
                # If our own reader has gone, read on: a full or broken pipe would stop the binary in mid-apply.
                with suppress(OSError):
                    while rest:
                        rest = rest[os.write(writing, rest) :]

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    return copier


class DestroySummary:
    """`destroy` ends with a summary of its own, and lists no outputs after it."""

    def __init__(self) -> None:
        self._ended = False

    def __call__(self, line: bytes) -> bytes:
        if self._ended:
            # Some releases end the summary's colour on the line after it.
            return b"\x1b[0m" if self._still_coloured(line) else b""
        if not _APPLY_SUMMARY.match(line):
            return line
        self._ended = True
        self._coloured = b"\x1b" not in line
        return _APPLY_SUMMARY.sub(_DESTROY_SUMMARY, line)

    def _still_coloured(self, line: bytes) -> bool:
        coloured, self._coloured = self._coloured, False
        return coloured and line.startswith(b"\x1b[0m")


class OneJsonRun:
    """Drops the messages that the second step repeats: the version, the planned changes and the plan's warnings."""

    def __init__(self, *, destroy: bool) -> None:
        self._destroy = destroy
        self._steps = 0
        self._applied = False
        self._planned: set[str] = set()

    def __call__(self, line: bytes) -> bytes:
        try:
            message = json.loads(line)
            kind = message["type"]
        except (ValueError, LookupError, TypeError):
            return line
        if kind == "version":
            self._steps += 1
            return line if self._steps == 1 else b""
        if kind in ("planned_change", "planned_action_invocation") or message.get("@level") == "warn":
            content = json.dumps(message | {"@timestamp": None})
            if self._steps > 1 and content in self._planned:
                return b""
            if self._steps == 1:
                self._planned.add(content)
        if self._destroy and kind == "change_summary" and message["changes"].get("operation") == "apply":
            self._applied = True
            return _as_destroy(message)
        return b"" if self._applied and kind == "outputs" else line


def _as_destroy(message: dict[str, Any]) -> bytes:
    message["@message"] = _APPLY_SUMMARY.sub(_DESTROY_SUMMARY, message["@message"].encode()).decode()
    message["changes"]["operation"] = "destroy"
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"
