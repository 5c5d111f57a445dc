"""A running binary's stdout and stderr.

A write to a broken pipe kills the binary on the spot, with its state unsaved. So every pipe that it writes to has a
reader that outlives both kl and whoever reads kl's output.
"""

import os
import selectors
import stat
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

if sys.platform != "win32":
    import termios
    import tty

# Takes the descriptor that a line was meant for, and the line.
Sink = Callable[[int, bytes], None]
# Takes a stream's bytes as they come, and then b"" for its end.
Listener = Callable[[bytes], None]

STDOUT, STDERR = 1, 2
# systemd stops a job by signalling every process in it. kl's helpers must outlast the binary, which is still saving.
IGNORE_SIGNALS = "trap '' INT TERM HUP; "
_COPY = "cat; exec cat >/dev/null"
_RELAY = IGNORE_SIGNALS + _COPY
# It holds a pipe that kl reads, given as its descriptor 2, and takes the reading over only if kl dies.
_STANDBY = IGNORE_SIGNALS + f"read done || {{ exec <&2 2>/dev/null; {_COPY}; }}"
# A program that the binary has left running may keep a pipe open for ever. kl stops reading after this much silence.
_SILENCE_SECONDS = 0.5


@dataclass(frozen=True)
class Output:
    """Where a program's output goes: by default, live to kl's own stdout and stderr.

    With `capture` it is returned instead. With a `sink`, each line goes there, from one thread for each program.
    `on_warning` is called if Terraform prints a warning.
    """

    capture: bool = False
    stdout_to_stderr: bool = False
    sink: Sink | None = None
    on_warning: Callable[[], None] | None = None


LIVE = Output()
CAPTURED = Output(capture=True)


def connect(stack: ExitStack, output: Output, listeners: Mapping[int, Listener]) -> tuple[int, int]:
    """The descriptors for a child's stdout and stderr. `listeners`, by stream, hear what passes."""
    if output.capture:
        return subprocess.PIPE, subprocess.PIPE
    for own in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            own.flush()
    meant = {STDOUT: STDERR if output.stdout_to_stderr else STDOUT, STDERR: STDERR}
    given = dict.fromkeys(meant, subprocess.DEVNULL) if output.sink else _unbreakable_pair(stack, meant[STDOUT])
    readers: dict[int, list[Listener]] = {}
    with ExitStack() as writing_ends:
        for stream, destination in given.items():
            if not (output.sink or stream in listeners):
                continue
            reader, given[stream] = _channel(stack, destination)
            writing_ends.callback(os.close, given[stream])
            deliver = _by_line(output.sink, meant[stream]) if output.sink else partial(emit, destination)
            readers[reader] = [listeners[stream], deliver] if stream in listeners else [deliver]
        # Windows cannot wait on several pipes at once.
        for group in [readers] if os.name == "posix" else [dict([each]) for each in readers.items()]:
            _start_reading(stack, group)
        stack.push(writing_ends.pop_all())
    return given[STDOUT], given[STDERR]


def emit(descriptor: int, data: bytes) -> None:
    """Write all of it, or as much as anyone still reads."""
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


def _unbreakable_pair(stack: ExitStack, stdout: int) -> dict[int, int]:
    """Two streams that lead to one place share a descriptor, to keep their order."""
    stderr = _unbreakable(stack, STDERR)
    return {STDOUT: stderr if os.path.sameopenfile(stdout, STDERR) else _unbreakable(stack, stdout), STDERR: stderr}


def _unbreakable(stack: ExitStack, descriptor: int) -> int:
    mode = os.fstat(descriptor).st_mode
    if os.name != "posix" or not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return descriptor
    relay = start_helper(stack, _RELAY, stdout=descriptor)
    assert relay.stdin
    return relay.stdin.fileno()


def _channel(stack: ExitStack, destination: int) -> tuple[int, int]:
    """A reading and a writing end. Before a terminal it is a terminal too, since the binary wraps text to its width."""
    if sys.platform != "win32" and os.isatty(destination):
        reader, writer = os.openpty()
        tty.setraw(writer)
        termios.tcsetwinsize(writer, termios.tcgetwinsize(destination))
    else:
        reader, writer = os.pipe()
    stack.callback(os.close, reader)
    if os.name == "posix":
        stack.callback(tell, start_helper(stack, _STANDBY, stdout=destination, stderr=reader), "done")
    return reader, writer


def _by_line(sink: Sink, descriptor: int) -> Listener:
    unfinished = bytearray()

    def take(data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            sink(descriptor, bytes(unfinished) + end + b"\n")
            unfinished.clear()
        unfinished.extend(rest)
        if unfinished and not data:
            sink(descriptor, bytes(unfinished))

    return take


def _start_reading(stack: ExitStack, readers: dict[int, list[Listener]]) -> None:
    """A listener's exception is raised once the child has ended. Until then its output is read and dropped."""
    ended = threading.Event()
    failures: list[Exception] = []

    def hand_on(reader: int, data: bytes) -> None:
        try:
            for listener in readers[reader] if not failures else ():
                listener(data)
        except Exception as error:
            failures.append(error)

    def read() -> None:
        while readers:
            is_last_look = ended.is_set()
            ready = _readable(readers)
            if ready or is_last_look:
                # stdout comes first, so that an error never overtakes the output that led to it.
                reader = next(each for each in readers if each in ready or not ready)
                data = _read_some(reader) if ready else b""
                hand_on(reader, data)
                if not data:
                    del readers[reader]

    def finish() -> None:
        ended.set()
        thread.join()
        if failures:
            raise failures[0]

    thread = threading.Thread(target=read, name="output", daemon=True)
    thread.start()
    stack.callback(finish)


def _readable(readers: Collection[int]) -> Collection[int]:
    if os.name != "posix":
        return readers
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader, selectors.EVENT_READ)
        return [key.fd for key, _ in selector.select(_SILENCE_SECONDS)]


def _read_some(reader: int) -> bytes:
    try:
        return os.read(reader, 2**16)
    except OSError:  # This is how a terminal reports its end.
        return b""


def start_helper(
    stack: ExitStack,
    script: str,
    *arguments: str,
    stdout: int = subprocess.DEVNULL,
    stderr: int = subprocess.DEVNULL,
    own_session: bool = True,
) -> "subprocess.Popen[bytes]":
    """Start a shell script that would outlive a killed kl. `stack` closes its input and waits for it."""
    helper = subprocess.Popen(
        ["/bin/sh", "-c", script, "kl", *arguments],
        env={"PATH": os.pathsep.join([os.defpath, os.environ.get("PATH", "")])},
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        start_new_session=own_session,
    )
    return stack.enter_context(helper)


def tell(helper: "subprocess.Popen[bytes]", line: str) -> None:
    assert helper.stdin
    with suppress(OSError, ValueError):
        os.write(helper.stdin.fileno(), f"{line}\n".encode())
