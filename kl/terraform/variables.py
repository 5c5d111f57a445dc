"""The variables of one command, read once and given to every step of the binary.

The plain binary reads `-var-file=<(sops -d ...)` once. kl runs it several times (plan, a second plan, show, apply), and
a pipe is empty the second time, so variables would fall back to their defaults in silence. kl therefore keeps what a
pipe held in memory, and serves it through a named pipe as often as it is read. Nothing is written to disk.
"""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kl.core.files import MAX_TEXT, read_bytes
from kl.terraform import cli_args, scratch

_VAR_FILE = "-var-file="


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
                content = self._read_if_pipe(path) if flag.startswith(_VAR_FILE) else None
                if content is None:
                    served.append(flag)
                else:
                    served.append(f"{_VAR_FILE}{stack.enter_context(_served(path.name, content))}")
            yield served

    def _read_if_pipe(self, path: Path) -> bytes | None:
        """A file that cannot be read is the binary's to report."""
        # /dev/stdin may be a regular file, but some steps run with no input.
        is_descriptor = path.parts[1:3] in (("dev", "stdin"), ("dev", "fd"), ("proc", "self"))
        with self._reading, suppress(OSError):
            if os.name == "posix" and path not in self._piped and (is_descriptor or not path.is_file()):
                self._piped[path] = read_bytes(path, MAX_TEXT)
        return self._piped.get(path)


@contextmanager
def _served(name: str, content: bytes) -> Iterator[Path]:
    """The pipe keeps the file's name, because the binary tells JSON from HCL by it."""
    over = threading.Event()

    def serve() -> None:
        while not over.is_set():
            with suppress(BrokenPipeError, FileNotFoundError), open(os.open(path, os.O_WRONLY), "wb") as pipe:
                # The next reader gets a new pipe. On this one, the present reader might get the content twice.
                os.mkfifo(spare, 0o600)
                spare.replace(path)
                pipe.write(content)

    with scratch.folder("kl-variables-") as folder:
        path, spare = Path(folder, name), Path(folder, f"{name}.next")
        os.mkfifo(path, 0o600)
        thread = threading.Thread(target=serve, name="variables", daemon=True)
        thread.start()
        try:
            yield path
        finally:
            over.set()
            with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"):
                thread.join(0.1)


def through_environment(step: str, flags: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """An environment that gives the binary's `step` these flags. Other users cannot see it, as they can arguments."""
    return {**env, f"TF_CLI_ARGS_{step}": cli_args.join(flags)} if flags else dict(env)
