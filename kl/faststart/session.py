"""Serving the providers of one step, on sockets that only this user can reach, from threads of kl's own process."""

import json
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from kl.faststart import checks, type_names
from kl.faststart.cache import Cache
from kl.faststart.connection import Connection
from kl.faststart.interface import ListBlocks, UnfitError, reason_for
from kl.faststart.packages import Package
from kl.faststart.process import Process, Surroundings
from kl.faststart.provider import Provider
from kl.terraform import command_line, runner, scratch, streams
from kl.terraform.backend import data_directory
from kl.terraform.driver import Step

# It reads process ids from kl. If its input ends without `done`, kl has been killed.
_KILLER = streams.IGNORE_SIGNALS + (
    'while read id; do [ "$id" = done ] && exit; set -- "$@" "$id"; done; for id; do kill -s KILL -- "$id"; done'
)
# A socket's path has at most 107 bytes, and go-plugin's name for one up to 17.
_LONGEST_FOLDER = 90
# A container has its own files and network, which the providers would have to share.
_SPACES = ("ns/mnt", "ns/net")
# Terraform's own words, which people search for.
_CRASH = b"\nStack trace from the %b plugin:\n\n%b\n\nError: The %b plugin crashed!\n\n"
_CRASH_ADVICE = b"This is a bug in the provider. Send the stack trace above to its maintainers.\n\n"


class Session:
    """`trouble` is why kl had to fail a call that a provider might have served."""

    def __init__(self, step: Step, list_blocks: ListBlocks, folder: Path, on_start: Callable[[Process], None]) -> None:
        self.trouble: str | None = None
        self._step, self._list_blocks, self._folder, self._on_start = step, list_blocks, folder, on_start
        self._expected = Surroundings(step.directory.resolve(), dict(step.env), runner.placement(step.env, step.output))
        self._found: Surroundings | None = None
        self._has_other_words = False
        self._lock = threading.Lock()
        self._is_closed = False
        self._providers: list[Provider] = []
        self._processes: list[Process] = []
        self._sockets: list[socket.socket] = []
        self._threads: list[threading.Thread] = []
        self._sources: list[bytes] = []

    def prepare(self, packages: Sequence[Package]) -> None:
        """Check the packages, and fill the cache. No package is started before all have passed."""
        cache = Cache()
        self._providers = [Provider(each, cache, self._expected, self._start, self._texts) for each in packages]
        for provider in self._providers:
            # A shim may change the environment, so its providers wait until Terraform connects.
            if self._step.command in ("plan", "validate") and not self._step.binary.is_shim:
                provider.start_early()
        for provider in self._providers:
            provider.protocol()
            if provider.package.is_large:
                provider.schema()

    def listen(self) -> Step:
        """Check the configuration. Returns the step, changed to use this session's providers."""
        step = self._step
        modules = checks.read_modules(step.binary, step.directory, step.env)
        checks.require_constraints_met(modules, [each.package for each in self._providers])
        self._sources = [file.source for module in modules for file in module.files]
        for provider in (each for each in self._providers if each.package.is_large):
            declared = checks.declared_types(modules, provider.package)
            if unknown := declared - provider.schema().types:
                raise UnfitError(f"{provider.package.title} has no type {min(unknown)[1]}")
            # A file may spell a name with escapes.
            self._sources += [name.encode() for _, name in declared]
        sockets = {each.package.address: self._listen_for(each) for each in self._providers}
        return replace(step, env={**step.env, checks.REATTACH: json.dumps(sockets)})

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        asked_at = time.monotonic()
        for process in self._processes:
            process.ask_to_exit()
        for process in self._processes:
            process.wait(asked_at)
        for thread in self._threads:
            thread.join()

    def crash_report(self) -> bytes:
        """What Terraform prints last if a provider that it started has crashed."""
        panics = {
            os.fsencode(os.path.basename(each.package.program)): each.panic for each in self._processes if each.panic
        }
        return b"".join(_CRASH % (name, panic, name) + _CRASH_ADVICE for name, panic in panics.items())

    def _start(self, package: Package, surroundings: Surroundings) -> Process:
        with self._lock:
            if self._is_closed:
                raise ConnectionAbortedError
            self._processes.append(process := Process(package, surroundings, self._folder))
            self._on_start(process)
        return process

    def _texts(self) -> list[bytes] | None:
        if self._has_other_words:
            return None
        step = replace(self._step, env=(self._found or self._expected).env)
        others = type_names.beyond_configuration(step, self._list_blocks)
        return None if others is None else [*self._sources, *others]

    def _listen_for(self, provider: Provider) -> dict[str, object]:
        protocol, path = provider.protocol(), str(self._folder / f"kl{self._providers.index(provider)}")
        listener = socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        self._serve(listener, lambda: self._accept(listener, provider))
        # Without `Test`, Terraform would kill `Pid` when it is done with an instance.
        address = {"Network": "unix", "String": path}
        return {"Protocol": "grpc", "ProtocolVersion": protocol, "Pid": os.getpid(), "Test": True, "Addr": address}

    def _serve(self, opened: socket.socket, work: Callable[[], None]) -> None:
        """Do the work in a thread, and then close the socket. That fails Terraform's calls, if it still has any."""

        def run() -> None:
            with opened:
                try:
                    work()
                except ConnectionError:
                    pass
                except Exception as error:
                    self.trouble = self.trouble or reason_for(error)

        with self._lock:
            if self._is_closed:
                opened.close()
                return
            self._sockets.append(opened)
            self._threads.append(threading.Thread(target=run, daemon=True))
            self._threads[-1].start()

    def _accept(self, listener: socket.socket, provider: Provider) -> None:
        while not self._is_closed:
            try:
                client, _ = listener.accept()
            except OSError:
                if self._is_closed:
                    return
                raise
            self._serve(client, partial(self._connect, client, provider))

    def _connect(self, client: socket.socket, provider: Provider) -> None:
        provider.move_to(self._surroundings_of(client))
        provider.connections.append(connection := Connection(client, provider))
        connection.serve()

    def _surroundings_of(self, client: socket.socket) -> Surroundings:
        """Those of the process that connects. A script may have changed them, or it may be another Terraform."""
        step, expected = self._step, self._expected
        pid, _, _ = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i")))
        process = Path(f"/proc/{pid}")
        try:
            env = {name: value for name, _, value in (each.partition("=") for each in _strings(process / "environ"))}
            words = command_line.split(_strings(process / "cmdline")[1:])[1]
            directory = (process / "cwd").readlink()
            is_contained = any((process / each).readlink() != Path("/proc/self", each).readlink() for each in _SPACES)
        except OSError:
            env = {}
        if not env.pop(checks.REATTACH, ""):
            # Some sandboxes do not tell who connects.
            if step.binary.is_shim:
                raise UnfitError(f"kl cannot see the environment that {step.binary.path} sets")
            return expected
        found = expected._replace(directory=directory, env=env)
        with self._lock:
            self._has_other_words |= words != list(step.words)
            first = self._found = self._found or found
        has_same_data = data_directory(directory, env) == data_directory(expected.directory, expected.env)
        if is_contained or directory != expected.directory or not has_same_data or found != first:
            raise UnfitError("a script has run Terraform in another folder, environment or container")
        checks.require_usual_settings(step.binary, directory, env)
        return found


def _strings(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).split("\0")[:-1]


@contextmanager
def session(step: Step, list_blocks: ListBlocks) -> Iterator[Session]:
    """No process or socket outlasts it, even if kl is killed."""
    checks.require_known_release(step.binary)
    checks.require_usual_settings(step.binary, step.directory, step.env)
    with ExitStack() as stack:
        folder = stack.enter_context(scratch.folder("kl-"))
        if len(os.fsencode(folder)) > _LONGEST_FOLDER:
            raise UnfitError("the path of the temporary folder is too long for a socket")
        killer = streams.start_helper(stack, _KILLER)
        opened = Session(step, list_blocks, folder, lambda process: streams.tell(killer, str(process.kill_target)))
        try:
            yield opened
        finally:
            with runner.shielded():
                opened.close()
                streams.tell(killer, "done")
