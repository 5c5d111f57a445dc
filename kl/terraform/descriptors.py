"""Handing open files down to the programs that one thread starts, and not to those of another stack's thread."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

if sys.platform != "win32":
    import fcntl

# Each open descriptor, with the number that it has in the program.
_handed_down: ContextVar[tuple[tuple[int, int], ...]] = ContextVar("handed down", default=())
_starting = threading.Lock()


@contextmanager
def handed_down(descriptor: int, number: int | None = None) -> Iterator[None]:
    """Programs get it under `number`, or else under its own. Raises OSError if kl uses that number itself."""
    if number is not None:
        with _starting:
            _placeholder(number)
    token = _handed_down.set((*_handed_down.get(), (descriptor, descriptor if number is None else number)))
    try:
        yield
    finally:
        _handed_down.reset(token)


@contextmanager
def inherited() -> Iterator[None]:
    """Around the start of every program that keeps kl's inheritable descriptors. One thread is inside at a time."""
    with _starting, ExitStack() as stack:
        for descriptor, number in _handed_down.get():
            if number == descriptor:
                os.set_inheritable(descriptor, True)
                stack.callback(os.set_inheritable, descriptor, False)
            else:
                os.dup2(descriptor, number)
                stack.callback(os.dup2, _placeholder(number), number, inheritable=False)
        yield


@cache
def _placeholder(number: int) -> int:
    """Takes the number for good, so that no thread opens anything there. Returns what fills it between two starts."""
    nothing = os.open(os.devnull, os.O_RDONLY)
    taken = fcntl.fcntl(nothing, fcntl.F_DUPFD_CLOEXEC, number)
    if taken != number:
        os.close(taken)
        # Python opens nothing as inheritable, so an inheritable one is a parent kl's, and may be replaced here.
        if not os.get_inheritable(number):
            os.close(nothing)
            raise OSError("the descriptor is taken")
        os.dup2(nothing, number, inheritable=False)
    return nothing
