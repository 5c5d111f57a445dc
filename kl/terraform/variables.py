"""The variables of one command, read once and given to every step of the binary.

The plain binary reads `-var-file=<(sops -d ...)` once. kl runs it several times (plan, a second plan, show, apply), and
a pipe is empty the second time, so variables would fall back to their defaults in silence. kl therefore keeps what a
pipe held in memory, and serves it through a named pipe as often as it is read. Nothing is written to disk.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kl.config.listing import automatic_variable_files
from kl.core.files import MAX_TEXT, read_bytes
from kl.terraform import cli_args, scratch, streams

_VAR_FILE = "-var-file="
_TRIES_TO_END = 20
# Its input ends when kl closes it, or is killed.
_PUT_BACK = streams.IGNORE_SIGNALS + 'read done; mv -f -- "$1" "$2"; rm -f -- "$1"'


class Variables:
    """The -var and -var-file flags of one command, in their order. Several threads may share it."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._flags = flags
        self._piped: dict[Path, bytes] = {}
        self._reading = threading.Lock()

    @contextmanager
    def repeatable(self, directory: Path) -> Iterator[list[str]]:
        """The same flags, with every file fit to be read again and again, by one program at a time."""
        with ExitStack() as stack:
            served = []
            for flag in self._flags:
                path = directory / flag.removeprefix(_VAR_FILE)
                content = self._read(path) if is_read_once(flag, directory) else None
                if content is None:
                    served.append(flag)
                else:
                    served.append(f"{_VAR_FILE}{stack.enter_context(_served(path.name, content))}")
            yield served

    def _read(self, path: Path) -> bytes | None:
        """A file that cannot be read is the binary's to report."""
        with self._reading, suppress(OSError):
            if os.name == "posix" and path not in self._piped:
                self._piped[path] = read_bytes(path, MAX_TEXT)
        return self._piped.get(path)


def is_read_once(flag: str, directory: Path) -> bool:
    """Whether the flag is a -var-file that names no regular file."""
    path = directory / flag.removeprefix(_VAR_FILE)
    # /dev/stdin may be a regular file, but some steps run with no input.
    is_descriptor = path.parts[1:3] in (("dev", "stdin"), ("dev", "fd"), ("proc", "self"))
    return flag.startswith(_VAR_FILE) and (is_descriptor or not os.path.isfile(path))


def come_through_pipes(flags: Iterable[str], directory: Path) -> bool:
    """If so, only one program at a time may read the variables."""
    return any(is_read_once(flag, directory) for flag in flags) or bool(_automatic_pipes(directory))


def _automatic_pipes(directory: Path) -> list[Path]:
    return [path.resolve() for path in automatic_variable_files(directory) if path.is_fifo()]


@contextmanager
def automatic_pipes_repeatable(directory: Path) -> Iterator[None]:
    """The same for a `terraform.tfvars` or `*.auto.tfvars` that is a named pipe, as secret managers mount them.

    Terraform finds these by name, so kl's own pipe stands in for each, and the user's is put back afterwards.
    """
    with ExitStack() as stack:
        for path in _automatic_pipes(directory):
            aside = path.with_name(f".{path.name}.kl-aside")
            try:
                os.link(path, aside)
            except OSError:
                continue  # Another run serves this pipe already, or its folder cannot be written.
            streams.start_helper(stack, _PUT_BACK, str(aside), str(path))
            stack.enter_context(_serving(path, read_bytes(path, MAX_TEXT)))
        yield


@contextmanager
def _served(name: str, content: bytes) -> Iterator[Path]:
    """The pipe keeps the file's name, because the binary tells JSON from HCL by it."""
    with scratch.folder("kl-variables-") as folder, _serving(folder / name, content):
        yield folder / name


@contextmanager
def _serving(path: Path, content: bytes) -> Iterator[None]:
    """Make a named pipe that gives `content` to one reader after another."""
    over, spare = threading.Event(), path.with_name(f".{path.name}.kl-next")

    def renew() -> None:
        spare.unlink(missing_ok=True)
        os.mkfifo(spare, 0o600)
        spare.replace(path)

    def serve() -> None:
        while not over.is_set():
            with suppress(BrokenPipeError, FileNotFoundError), open(os.open(path, os.O_WRONLY), "wb") as pipe:
                # The next reader gets a new pipe. On this one, the present reader might get the content twice.
                renew()
                pipe.write(content)

    renew()
    thread = threading.Thread(target=serve, name="variables", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        # The thread must have ended before the user's pipe is put back, or it would replace that too.
        for _ in range(_TRIES_TO_END):
            with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"):
                thread.join(0.05)
            if not thread.is_alive():
                break


def through_environment(step: str, flags: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """An environment that gives the binary's `step` these flags. Other users cannot see it, as they can arguments."""
    return {**env, f"TF_CLI_ARGS_{step}": cli_args.join(flags)} if flags else dict(env)
