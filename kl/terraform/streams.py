"""A running binary's stdout and stderr.

A write to a broken pipe kills the binary on the spot, with its state unsaved. So the binary never writes to a pipe
that someone else may close: it writes to a relay, which goes on reading when its own reader has gone.
"""

import os
import stat
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

# Takes the descriptor that a line was meant for, and the line.
Sink = Callable[[int, bytes], None]

# systemd stops a job by signalling every process in it. kl's helpers must outlast the binary, which is still saving.
IGNORE_SIGNALS = "trap '' INT TERM HUP; "
_RELAY = IGNORE_SIGNALS + "cat; exec cat >/dev/null"


def live(stack: ExitStack, stdout: int, sink: Sink | None) -> tuple[int, int]:
    """The descriptors for a child's stdout and stderr. Two that lead to one place stay one, to keep their order."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    stderr = _route(stack, 2, sink)
    if os.path.sameopenfile(stdout, 2):
        return stderr, stderr
    return _route(stack, stdout, sink), stderr


def emit(descriptor: int, data: bytes) -> None:
    """Write all of it, or as much as anyone still reads."""
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


def _route(stack: ExitStack, descriptor: int, sink: Sink | None) -> int:
    if sink:
        descriptor = _pipe_into(stack, descriptor, sink)
    mode = os.fstat(descriptor).st_mode
    if os.name != "posix" or not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return descriptor
    relay = start_helper(stack, _RELAY, descriptor)
    assert relay.stdin
    return relay.stdin.fileno()


def _pipe_into(stack: ExitStack, descriptor: int, sink: Sink) -> int:
    reader, writer = os.pipe()

    def pump() -> None:
        with open(reader, "rb") as lines:
            for line in lines:
                sink(descriptor, line)

    thread = threading.Thread(target=pump, name="output", daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(os.close, writer)
    return writer


def start_helper(
    stack: ExitStack, script: str, stdout: int = subprocess.DEVNULL, *, own_session: bool = True
) -> "subprocess.Popen[bytes]":
    """Start a shell script that would outlive a killed kl. `stack` closes its input and waits for it."""
    helper = subprocess.Popen(
        ["/bin/sh", "-c", script],
        env={"PATH": os.pathsep.join([os.defpath, os.environ.get("PATH", "")])},
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        start_new_session=own_session,
    )
    return stack.enter_context(helper)
