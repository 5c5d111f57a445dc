"""One real provider process, started and ended as Terraform's plugin library, go-plugin, does it."""

import os
import re
import select
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kl.faststart import grpc
from kl.faststart.interface import UnfitError
from kl.faststart.packages import Package
from kl.faststart.schemas import Replies
from kl.terraform.runner import Placement, starting

SCHEMA_CALLS = {5: "/tfplugin5.Provider/GetSchema", 6: "/tfplugin6.Provider/GetProviderSchema"}
IDENTITY_CALLS = {protocol: f"/tfplugin{protocol}.Provider/GetResourceIdentitySchemas" for protocol in SCHEMA_CALLS}
OUTPUT_CALL = "/plugin.GRPCStdio/StreamStdio"
_SHUTDOWN_CALL = "/plugin.GRPCController/Shutdown"
_PLUGIN_VARIABLES = {
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "5,6",
    "PLUGIN_MIN_PORT": "10000",
    "PLUGIN_MAX_PORT": "25000",
}
# kl inherits this if a provider started it. It would make the process ask for TLS.
_CERTIFICATE = "PLUGIN_CLIENT_CERT"
_HANDSHAKE = re.compile(rb"1\|(?P<protocol>[56])\|unix\|(?P<socket>[^|]+)\|grpc\|?")
_PANIC = re.compile(rb"(?m)^(?:panic|fatal error): ")
# These three are Terraform's own limits.
_START_SECONDS, _EXIT_SECONDS, _PANIC_LINES = 60, 2, 101
_PANIC_BYTES = 2**16
_LOG_PAUSE_SECONDS = 0.005


class Surroundings(NamedTuple):
    """What a provider inherits from Terraform."""

    directory: Path
    env: Mapping[str, str]
    placement: Placement


class Process:
    """It starts in the background. Its socket is in the private `folder`, because it has no TLS."""

    def __init__(self, package: Package, surroundings: Surroundings, folder: Path) -> None:
        self.package = package
        self.gave_schema = False
        self._folder = folder
        self._greeted = threading.Event()
        self._panic = b""
        self._address: tuple[int, str] | None = None
        directory, env, placement = surroundings
        with starting():
            self._process = subprocess.Popen(
                [package.program],
                cwd=directory,
                env={name: value for name, value in env.items() if name != _CERTIFICATE}
                | _PLUGIN_VARIABLES
                | {"PLUGIN_UNIX_SOCKET_DIR": str(folder)},
                stdin=placement.stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=placement.detached,
                close_fds=False,
            )
        # What `kill` takes to end it, with the programs that it has started where that is possible.
        self.kill_target = -self._process.pid if placement.detached else self._process.pid
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    @property
    def protocol(self) -> int:
        return self._ready()[0]

    @property
    def socket(self) -> str:
        return self._ready()[1]

    def ask_for_schema(self) -> Replies:
        schema = grpc.call(self.socket, SCHEMA_CALLS[self.protocol], _START_SECONDS)
        if schema is None:
            raise UnfitError(f"{self.package.title} gives no schema")
        self.gave_schema = True
        return Replies(schema, grpc.call(self.socket, IDENTITY_CALLS[self.protocol], _START_SECONDS))

    def ask_to_exit(self) -> None:
        if not self._greeted.is_set():
            self._process.kill()
            return
        with suppress(OSError, UnfitError):
            grpc.call(self.socket, _SHUTDOWN_CALL, _EXIT_SECONDS)

    def wait(self, asked_at: float) -> None:
        """One that has not exited in time is killed."""
        self._reader.join(max(asked_at + _EXIT_SECONDS - time.monotonic(), 0))
        self._process.kill()
        self._process.wait()

    @property
    def panic(self) -> bytes:
        """The start of the stack trace, if it has crashed."""
        return b"\n".join(self._panic.splitlines()[:_PANIC_LINES])

    def _ready(self) -> tuple[int, str]:
        self._greeted.wait(_START_SECONDS)
        if self._address is None:
            raise UnfitError(f"{self.package.title} did not start as kl expects")
        return self._address

    def _greet(self, line: bytes) -> None:
        """A process's first line says where it listens."""
        with suppress(OSError):
            if handshake := _HANDSHAKE.fullmatch(line.strip()):
                path = Path(os.fsdecode(handshake["socket"]))
                if not path.is_relative_to(self._folder):  # An older go-plugin uses the temporary folder.
                    path = path.rename(self._folder / str(self._process.pid))
                self._address = int(handshake["protocol"]), str(path)
                threading.Thread(target=_discard_prints, args=(str(path),), daemon=True).start()
        self._greeted.set()

    def _read_output(self) -> None:
        """A provider always writes its whole log, which may hold secrets. Only a stack trace is kept."""
        assert self._process.stdout
        assert self._process.stderr
        with self._process.stdout as stdout, self._process.stderr as stderr:
            pipes, poll, line, tail = {stdout.fileno(), stderr.fileno()}, select.poll(), b"", b" \n"
            for pipe in pipes:
                poll.register(pipe, select.POLLIN)
            while pipes:
                for pipe, _ in poll.poll():
                    data = os.read(pipe, grpc.CHUNK)
                    if not data:
                        pipes.remove(pipe)
                        poll.unregister(pipe)
                    elif pipe == stderr.fileno():
                        tail = self._look_for_panic(tail, data)
                        if len(data) < grpc.CHUNK // 8:  # Waking for each line would cost more than the relaying does.
                            time.sleep(_LOG_PAUSE_SECONDS)
                    elif not self._greeted.is_set():
                        line, ended, _ = (line + data).partition(b"\n")
                        if ended:
                            self._greet(line)
        self._greeted.set()

    def _look_for_panic(self, tail: bytes, data: bytes) -> bytes:
        """`tail` is the end of the last read, since a line may be split between two. Returns the next one."""
        text = tail + data
        if self._panic:
            self._panic = (self._panic + data)[:_PANIC_BYTES]
        elif (b"panic: " in text or b"fatal error: " in text) and (found := _PANIC.search(text, 1)):
            self._panic = text[found.start() :]
        return text[-len(b"\nfatal error: ") :]


def _discard_prints(socket: str) -> None:
    """go-plugin sends what a provider prints to whoever makes this call. With no such reader, printing would block."""
    with suppress(OSError):
        for _ in grpc.stream(socket, OUTPUT_CALL, None):
            pass
