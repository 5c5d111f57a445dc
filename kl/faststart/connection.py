"""One connection from Terraform. It makes one for each instance of a provider, and never closes it.

The first call to the provider decides who serves the connection. kl itself answers a call for schemas. After any other
call, the bytes go to a real process and back, unchanged.

To move an instance elsewhere, kl sends HTTP/2's GOAWAY. gRPC then opens a new connection, and repeats there the calls
that were not served. That happens when an instance that got its schema from kl needs a process, and when one that has
only validated, and is idle, must give its process to the next. So Terraform's validation and its plan share processes,
but no process serves two instances at once, and none is configured twice.
"""

import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Protocol

from hyperframe.frame import GoAwayFrame, SettingsFrame

from kl.faststart import grpc
from kl.faststart.grpc import Frame, FrameReader
from kl.faststart.process import IDENTITY_CALLS, OUTPUT_CALL, SCHEMA_CALLS, Process
from kl.faststart.schemas import Replies

_TO_PROVIDER = "/tfplugin"
_FOR_SCHEMAS = frozenset([*SCHEMA_CALLS.values(), *IDENTITY_CALLS.values()])
_CONFIGURES = ("Configure", "ConfigureProvider")
# A plan makes these calls only after it has configured the instance.
_ONLY_VALIDATES = re.compile("Validate(?!Provider).*|CallFunction")
_NEEDS_NO_CONFIGURATION = re.compile("(Validate|Prepare|Get|Stop).*|CallFunction")
# gRPC repeats a call only once. By this time, all calls that it had to repeat have arrived on a new connection.
_SETTLING_SECONDS = 1.0


class Source(Protocol):
    """Where a connection gets its answers."""

    has_lost_process: bool

    def replies(self) -> Replies: ...

    def take_process(self) -> Process: ...


class Connection:
    def __init__(self, client: socket.socket, source: Source) -> None:
        self._client, self._source = client, source
        self._reader = FrameReader(client, from_client=True)
        self._lock = threading.Lock()
        self._opened_at = time.monotonic()
        self._process: Process | None = None
        self._server: socket.socket | None = None
        self._calls: set[int] = set()
        self._last_stream = 0
        self._is_reconnection = self._is_configured = self._only_validates = self._has_given_up = False

    def serve(self) -> None:
        """Returns when either side has closed."""
        # Before each connection comes a probe, which sends nothing.
        if self._client.recv(len(grpc.PREFACE), socket.MSG_WAITALL) != grpc.PREFACE:
            return
        self._client.sendall(SettingsFrame().serialize())
        batches, first = self._batches(), list[Frame]()
        for batch in batches:
            first += batch
            if call := next((each.method for each in batch if each.method.startswith(_TO_PROVIDER)), None):
                break
        else:
            return
        self._is_reconnection = all(each.method != OUTPUT_CALL for each in first)
        # gRPC also reconnects after a crash. That instance must fail, and not go on with an unconfigured process.
        if self._is_reconnection and self._source.has_lost_process:
            return
        (self._answer if call in _FOR_SCHEMAS else self._forward)(chain([first], batches))

    def give_up_process(self) -> Process | None:
        """None unless the instance can do without it."""
        with self._lock:
            is_settled = not self._is_reconnection or time.monotonic() > self._opened_at + _SETTLING_SECONDS
            if self._calls or self._is_configured or self._has_given_up or not (self._only_validates and is_settled):
                return None
            self._has_given_up = True
        assert self._server
        _shut(self._server)
        return self._process

    def _batches(self) -> Iterator[list[Frame]]:
        """Without the acknowledgement of the settings that `serve` sent, of which the next server knows nothing."""
        is_awaited = True
        for batch in self._reader.batches():
            if is_awaited and (found := next((each for each in batch if each.acknowledges_settings), None)):
                batch.remove(found)
                is_awaited = False
            yield batch

    def _answer(self, batches: Iterator[list[Frame]]) -> None:
        server, replies = grpc.Server(self._client), self._source.replies()
        refused: int | None = None
        for batch in batches:
            for frame in batch:
                if refused is None and frame.method.startswith(_TO_PROVIDER) and frame.method not in _FOR_SCHEMAS:
                    refused = frame.stream
                if refused is None or frame.stream < refused:
                    server.receive(frame)
                    self._last_stream = max(self._last_stream, frame.stream)
                    if frame.method in _FOR_SCHEMAS:
                        is_schema = frame.method in SCHEMA_CALLS.values()
                        server.answer(frame.stream, replies.schema if is_schema else replies.identities)
            server.send()
            if refused and server.is_idle:
                self._send_away()
                break
        _discard(self._client)

    def _forward(self, batches: Iterator[list[Frame]]) -> None:
        self._process = self._source.take_process()
        with grpc.connect(self._process.socket) as server:
            self._server = server
            replying = threading.Thread(target=self._forward_replies, args=(server,), daemon=True)
            replying.start()
            try:
                server.sendall(grpc.PREFACE)
                for batch in batches:
                    if not self._admit(batch):
                        break
                    server.sendall(b"".join([each.raw for each in batch]))
                    if self._is_configured:
                        _copy(self._reader.rest, self._client, server)
            except OSError:
                pass  # The process has crashed, or was given up. `_forward_replies` tells Terraform.
            finally:
                _shut(server)
                replying.join()
        _discard(self._client)

    def _admit(self, batch: list[Frame]) -> bool:
        """Note the calls that begin. False if they must not reach the process."""
        with self._lock:
            if self._has_given_up:
                return False
            for frame in batch:
                self._last_stream = max(self._last_stream, frame.stream)
                if frame.method.startswith(_TO_PROVIDER):
                    name = frame.method.rpartition("/")[2]
                    self._calls.add(frame.stream)
                    self._is_configured |= name in _CONFIGURES
                    self._only_validates |= bool(_ONLY_VALIDATES.fullmatch(name))
                    if self._is_reconnection and not (self._is_configured or _NEEDS_NO_CONFIGURATION.fullmatch(name)):
                        return False
            return True

    def _forward_replies(self, server: socket.socket) -> None:
        reader = FrameReader(server, from_client=False)
        with suppress(OSError):
            for batch in reader.batches():
                # First, because Terraform may open its next connection as soon as it has the reply.
                with self._lock:
                    self._calls -= {each.stream for each in batch if each.ends_call}
                self._client.sendall(b"".join([each.raw for each in batch]))
                if self._is_configured:
                    _copy(reader.rest, server, self._client)
        if self._has_given_up:
            with suppress(OSError):
                self._send_away()
        else:
            self._source.has_lost_process = True
            _shut(self._client)

    def _send_away(self) -> None:
        self._client.sendall(GoAwayFrame(last_stream_id=self._last_stream).serialize())


def _copy(first: bytes, source: socket.socket, destination: socket.socket) -> None:
    destination.sendall(first)
    while data := source.recv(grpc.CHUNK):
        destination.sendall(data)


def _discard(client: socket.socket) -> None:
    """The connection stays open, since a failed write could make gRPC overlook the GOAWAY."""
    while client.recv(grpc.CHUNK):
        pass


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
