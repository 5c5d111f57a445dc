"""The little of gRPC that fast start needs, on the h2 library: making a call, answering one, and reading frames."""

import socket
from collections.abc import Iterator
from typing import NamedTuple

import hpack
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from hyperframe.frame import Frame as ParsedFrame
from hyperframe.frame import HeadersFrame, RstStreamFrame, SettingsFrame

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
CHUNK = 2**16
_FRAME_HEADER, _MESSAGE_HEADER = 9, 5
_END_STREAM = _ACK = 1
_OK, _UNIMPLEMENTED = b"0", b"12"
_CONTENT_TYPE = ("content-type", "application/grpc")


class Frame(NamedTuple):
    """`method` is set where a client's frame begins a call."""

    raw: bytes
    type: int
    flags: int
    stream: int
    method: str = ""

    @property
    def ends_call(self) -> bool:
        """For a server's frame."""
        return self.type == RstStreamFrame.type or (self.type == HeadersFrame.type and bool(self.flags & _END_STREAM))

    @property
    def acknowledges_settings(self) -> bool:
        return self.type == SettingsFrame.type and bool(self.flags & _ACK)


class FrameReader:
    """Splits what a socket receives into HTTP/2 frames, and leaves them as they are. `rest` is an unfinished one."""

    def __init__(self, source: socket.socket, *, from_client: bool) -> None:
        self._source = source
        self._headers = hpack.Decoder() if from_client else None
        self.rest = b""

    def batches(self) -> Iterator[list[Frame]]:
        while received := self._source.recv(CHUNK):
            data, start, frames = self.rest + received, 0, []
            while (end := start + _FRAME_HEADER + int.from_bytes(data[start : start + 3])) <= len(data):
                frames.append(self._frame(data[start:end]))
                start = end
            self.rest = data[start:]
            yield frames

    def _frame(self, raw: bytes) -> Frame:
        frame = Frame(raw, raw[3], raw[4], int.from_bytes(raw[5:_FRAME_HEADER]))
        if self._headers is None or frame.type != HeadersFrame.type:
            return frame
        parsed, _ = ParsedFrame.parse_frame_header(memoryview(raw[:_FRAME_HEADER]))
        parsed.parse_body(memoryview(raw[_FRAME_HEADER:]))
        assert isinstance(parsed, HeadersFrame)
        return frame._replace(method=dict[str, str](self._headers.decode(parsed.data))[":path"])  # type: ignore[arg-type]


def connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


def call(path: str, method: str, timeout: float | None) -> bytes | None:
    """The reply to an empty request, or None if the server lacks the method. Raises OSError."""
    return b"".join(parts)[_MESSAGE_HEADER:] if (parts := list(stream(path, method, timeout))) else None


def stream(path: str, method: str, timeout: float | None) -> Iterator[bytes]:
    """The reply's bytes as they come."""
    peer = H2Connection(H2Configuration(client_side=True))
    peer.initiate_connection()
    peer.send_headers(
        1,
        [
            *((":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", method)),
            *(_CONTENT_TYPE, ("te", "trailers")),
        ],
    )
    peer.send_data(1, _message(b""), end_stream=True)
    for receiver in (None, 1):
        peer.increment_flow_control_window(2**26, receiver)
    with connect(path) as server:
        server.settimeout(timeout)
        server.sendall(peer.data_to_send())
        while data := server.recv(CHUNK):
            for event in peer.receive_data(data):
                if isinstance(event, events.DataReceived):
                    peer.acknowledge_received_data(event.flow_controlled_length, 1)
                    yield event.data
                elif isinstance(event, events.ResponseReceived | events.TrailersReceived) and event.stream_ended:
                    if dict(event.headers).get(b"grpc-status") in (_OK, _UNIMPLEMENTED):
                        return
                    raise ConnectionError(f"{method} failed")
            server.sendall(peer.data_to_send())
    raise ConnectionError(f"{method} got no answer")


class Server:
    """Answers the calls that it is told to, and leaves others open."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._peer = H2Connection(H2Configuration(client_side=False))
        self._peer.initiate_connection()
        self._peer.receive_data(PREFACE)
        self._unsent: dict[int, memoryview] = {}

    @property
    def is_idle(self) -> bool:
        return not self._unsent

    def receive(self, frame: Frame) -> None:
        self._peer.receive_data(frame.raw)

    def answer(self, stream: int, reply: bytes | None) -> None:
        """None says that there is no such method."""
        headers = [(":status", "200"), _CONTENT_TYPE]
        if reply is None:
            self._peer.send_headers(stream, [*headers, ("grpc-status", _UNIMPLEMENTED.decode())], end_stream=True)
        else:
            self._peer.send_headers(stream, headers)
            self._unsent[stream] = memoryview(_message(reply))

    def send(self) -> None:
        """As much as the client has room for."""
        peer = self._peer
        for stream, data in list(self._unsent.items()):
            while (size := min(len(data), peer.local_flow_control_window(stream), peer.max_outbound_frame_size)) > 0:
                peer.send_data(stream, bytes(data[:size]))
                data = self._unsent[stream] = data[size:]
            if not data:
                peer.send_headers(stream, [("grpc-status", _OK.decode())], end_stream=True)
                del self._unsent[stream]
        self._client.sendall(peer.data_to_send())


def _message(content: bytes) -> bytes:
    """The first byte says that it is not compressed."""
    return len(content).to_bytes(_MESSAGE_HEADER) + content
