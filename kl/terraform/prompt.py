"""Asking for a variable's value in the binary's place, and in its words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from kl.core.text import printable
from kl.terraform import streams


def ask(name: str, description: str, *, secret: bool, descriptor: int) -> str | None:
    """None if there is no more input."""
    about = "".join(f"  {printable(line)}\n" for line in description.splitlines())
    question = f"var.{printable(name)}\n{about}" + ("\n" if about else "") + "  Enter a value: "
    with _unseen_typing() if secret and os.isatty(0) else nullcontext():
        streams.emit(descriptor, question.encode(errors="replace"))
        answer = _read_line()
    streams.emit(descriptor, b"\n")
    return None if answer is None else os.fsdecode(answer).rstrip()


def _read_line() -> bytes | None:
    """Byte by byte, so that what follows in a pipe is left for the next question."""
    line = bytearray()
    try:
        while byte := os.read(0, 1):
            if byte == b"\n":
                return bytes(line).replace(b"\0", b"")
            line += byte
    except OSError:
        pass
    return None


@contextmanager
def _unseen_typing() -> Iterator[None]:
    import termios

    before = termios.tcgetattr(0)
    hidden = list(before)
    hidden[3] &= ~termios.ECHO  # The local modes.
    termios.tcsetattr(0, termios.TCSANOW, hidden)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)
