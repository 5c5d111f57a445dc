"""Running the binary. This module is the one owner of signals.

One interrupt makes the binary finish what is under way and save its state. A second makes it exit at once, and lose
that work. So however a stop signal is sent (to kl, to its process group, or to every process of a job), the binary must
get exactly one.

With a person at a terminal, the child stays in kl's process group, so that programs under it can prompt on /dev/tty.
Otherwise it gets a session of its own, where it outlives a kill of kl's whole group and can still save.
"""

import ctypes
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kl.errors import BinaryFailedError, InterruptedRunError
from kl.terraform import descriptors, streams

_POSIX = os.name == "posix"
# Tools such as timeout(1) signal a process and then its group. Nobody presses Ctrl-C twice this fast.
_SAME_KEYPRESS_SECONDS = 0.2
# systemd and CI runners may signal each process of a job in turn. kl waits this long to see whether the binary gets the
# signal too, before it sends one itself.
_BROADCAST_SECONDS = {signal.SIGINT: 0.5, signal.SIGTERM: 1.0}
# A shell script that interrupts the binary if kl is killed. It reads the binary's process id from kl, and then waits
# for a second line, which means that no interrupt is needed. If the pipe closes first, kl has died. PR_SET_PDEATHSIG
# would fire once for each of kl's threads, which would be several interrupts.
_WATCHER = streams.IGNORE_SIGNALS + 'read who && { read done || { kill -s INT -- "$who"; kill -s CONT -- "$who"; }; }'
# kl cannot see which signals the binary gets. So this idle process runs beside it. If a signal kills it, that signal
# went to the whole group or job, and the binary has had it too.
_WITNESS = "read line"
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))


class Completed(NamedTuple):
    """The streams are empty unless they were captured. A death by signal N gives 128 + N.

    `hid_error` tells that the binary reported an error and yet exited as if all were well. `returncode` is then 1.
    """

    returncode: int
    stdout: bytes
    stderr: bytes
    hid_error: bool = False


class Placement(NamedTuple):
    """A program's standard input, with None for kl's own, and whether it has a session of its own."""

    stdin: int | None
    detached: bool


class Cancellation:
    """Lets another thread interrupt, once, the program that `run` was given this for.

    Afterwards, `cut_short` tells that the program was killed, crashed or was forced out, with no time to save.
    """

    def __init__(self) -> None:
        self.requested = False
        self.cut_short = False

    def request(self) -> None:
        self.requested = True
        for child in list(_state.children):
            if child.cancellation is self:
                child.interrupt()


class _Child:
    """A running program, which is `detached` if it has a session of its own."""

    def __init__(self, stack: ExitStack, cancellation: Cancellation | None, *, detached: bool) -> None:
        self.cancellation = cancellation
        self.detached = detached
        self.forced_out = False
        self._watcher = streams.start_helper(stack, _WATCHER) if _POSIX else None
        self._witness = streams.start_helper(stack, _WITNESS, own_session=detached) if _POSIX else None
        self._interrupted = threading.Lock()

    def watch(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        self._tell_watcher(str(-process.pid if self.detached else process.pid))

    def pass_on(self, number: int, *, again: bool) -> None:
        """Turn a signal that kl got into an interrupt, unless the program got that signal too."""
        self.forced_out |= again
        if again and self.detached:
            self.interrupt(again=True)
        elif number in _BROADCAST_SECONDS:
            threading.Thread(target=self._unless_signalled, args=(number, again), daemon=True).start()
        else:
            self.interrupt()

    def _unless_signalled(self, number: signal.Signals, again: bool) -> None:
        if self._witness is None:  # On Windows, Ctrl-C reaches every process of the console.
            return
        with suppress(subprocess.TimeoutExpired):
            if self._witness.wait(_BROADCAST_SECONDS[number]) in (-signal.SIGINT, -signal.SIGTERM):
                self.needs_no_interrupt()
                return
        self.interrupt(again=again)

    def interrupt(self, *, again: bool = False) -> None:
        first = self._interrupted.acquire(blocking=False)
        if first or again:
            self.send(signal.SIGINT)
        if first:
            self._tell_watcher("done")

    def needs_no_interrupt(self) -> None:
        if self._interrupted.acquire(blocking=False):
            self._tell_watcher("done")

    def send(self, number: int) -> None:
        if self._process.returncode is None:
            with suppress(OSError):
                (os.killpg if self.detached else os.kill)(self._process.pid, number)

    def _tell_watcher(self, line: str) -> None:
        if self._watcher:
            streams.tell(self._watcher, line)


class _State:
    def __init__(self) -> None:
        self.children: set[_Child] = set()
        self.active = False
        self.shields = 0
        self.signalled_at: float | None = None


_state = _State()


def interrupted() -> bool:
    return _state.signalled_at is not None


def check_interrupt() -> None:
    if interrupted():
        raise InterruptedRunError("Interrupted.")


def _on_stop_signal(number: int, _: object) -> None:
    previous = _state.signalled_at
    _state.signalled_at = time.monotonic()
    # Only another Ctrl-C may force the binary out. A CI runner's SIGTERM after its SIGINT must not.
    again = number == signal.SIGINT and previous is not None and _state.signalled_at - previous > _SAME_KEYPRESS_SECONDS
    children = list(_state.children)
    for child in children:
        child.pass_on(number, again=again)
    if not children and not _state.shields and (previous is None or again):
        raise KeyboardInterrupt


def _on_hangup(number: int, frame: object) -> None:
    # Printing to a terminal that is gone raises, which would cut the clean-up short.
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)
    _on_stop_signal(number, frame)


def _on_suspend(_number: int, _: object) -> None:
    # A child that ran on would be building under a lease that nobody renews.
    children = list(_state.children)
    for child in children:
        child.send(signal.SIGSTOP)
    os.kill(os.getpid(), signal.SIGSTOP)
    for child in children:
        child.send(signal.SIGCONT)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def signals() -> Iterator[None]:
    """Pass SIGINT, SIGTERM and SIGHUP on to running children as one interrupt; with none running, unwind kl."""
    if _state.active or not _on_main_thread():
        yield
        return
    handlers: dict[int, Callable[[int, object], None]] = dict.fromkeys([signal.SIGINT, signal.SIGTERM], _on_stop_signal)
    if _POSIX:
        optional = {signal.SIGHUP: _on_hangup, signal.SIGTSTP: _on_suspend}
        handlers |= {n: handler for n, handler in optional.items() if signal.getsignal(n) != signal.SIG_IGN}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    _state.active = True
    try:
        yield
    except KeyboardInterrupt:
        raise InterruptedRunError("Interrupted.") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _state.active = False
        _state.signalled_at = None


@contextmanager
def shielded() -> Iterator[None]:
    """Let a clean-up finish. A signal that arrives meanwhile is only noted."""
    if not _on_main_thread():  # Only that one is ever unwound by a signal.
        yield
        return
    _state.shields += 1
    try:
        yield
    finally:
        _state.shields -= 1


def colour_flags(*, stdout_to_stderr: bool) -> list[str]:
    """The binaries colour their output wherever it goes, and know nothing of NO_COLOR."""
    wanted = os.environ.get("FORCE_COLOR") or os.isatty(2 if stdout_to_stderr else 1)
    return [] if wanted and not os.environ.get("NO_COLOR") else ["-no-color"]


def placement(env: Mapping[str, str], output: streams.Output) -> Placement:
    """For a program that this thread starts."""
    # Of several programs that run side by side, none may read what is typed, or die with the terminal.
    in_background = output.sink is not None and not _on_main_thread()
    attended = not in_background and is_attended(env)
    return Placement(subprocess.DEVNULL if output.capture or in_background else None, _POSIX and not attended)


def run(
    argv: Sequence[str | Path],
    *,
    cwd: Path,
    env: Mapping[str, str],
    output: streams.Output = streams.LIVE,
    input: bytes | None = None,
    listeners: Mapping[int, streams.Listener] | None = None,
    cancellation: Cancellation | None = None,
) -> Completed:
    """Run a program to its end. Raises InterruptedRunError if a signal kept it from starting or from succeeding.

    `input` is for captured output only. `listeners` hear the streams, by descriptor, wherever they go.
    """
    with signals(), shielded(), ExitStack() as stack:
        check_interrupt()
        stdout, stderr = streams.connect(stack, output, listeners or {})
        stdin, detached = placement(env, output)
        child = _Child(stack, cancellation, detached=detached)
        try:
            with starting():
                process = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env=env,
                    stdin=stdin if input is None else subprocess.PIPE,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=child.detached,
                    close_fds=not _POSIX,  # A flag such as -var-file=<(...) names a descriptor that kl inherited.
                )
        except OSError as error:
            raise BinaryFailedError(
                f"Cannot run {argv[0]} in {cwd}: {error.strerror}.", "Check both; `kl iac which` shows the choice."
            ) from None
        child.watch(process)
        _state.children.add(child)
        try:
            if interrupted() or (cancellation and cancellation.requested):
                child.interrupt()
            out, err = process.communicate(input)
        finally:
            child.needs_no_interrupt()
            _state.children.discard(child)
        code = process.returncode
        if output.capture:
            for stream, listener in (listeners or {}).items():
                listener(out if stream == streams.STDOUT else err)
        if cancellation:
            cancellation.cut_short = code not in (0, 1) or child.forced_out
        if code:
            check_interrupt()
        return Completed(code if code >= 0 else 128 - code, out or b"", err or b"")


def is_attended(env: Mapping[str, str]) -> bool:
    """Whether a program can ask someone at a terminal."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    # A CI runner may give a job a terminal, but nobody types there, and it signals the whole group twice.
    return not env.get("CI")


@contextmanager
def starting() -> Iterator[None]:
    """Around the start of a program that must outlive SIGHUP, which would kill the binary with its state unsaved.

    A program inherits that a signal is ignored. Only the main thread may call `signal.signal`, hence Python's C API.
    """
    with descriptors.inherited(), ExitStack() as stack:
        if _POSIX:
            handler = _set_handler(signal.SIGHUP, int(signal.SIG_IGN))
            stack.callback(_set_handler, signal.SIGHUP, handler)
        yield
