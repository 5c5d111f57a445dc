"""A connection for commands that send two or three small requests, and would spend most of their time loading httpx.

Each request opens a socket of its own, straight to the server. httptools reads the reply.
"""

import socket
from contextlib import ExitStack
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import httptools

from kl.client.connection import CONNECT_SECONDS, NoReplyError, Reply, Request

if TYPE_CHECKING:
    import ssl

_URL_PUNCTUATION = "/%:@!$&'()*+,;="


class SocketConnection:
    """`trust` is for an https address, and None for plain HTTP."""

    def __init__(self, trust: "ssl.SSLContext | None") -> None:
        self._trust = trust

    def send(self, request: Request) -> Reply:
        try:
            url = urlsplit(request.url)
            with ExitStack() as stack:
                address = (url.hostname, url.port or (443 if self._trust else 80))
                link = stack.enter_context(socket.create_connection(address, min(request.timeout, CONNECT_SECONDS)))
                if self._trust:
                    link = stack.enter_context(self._trust.wrap_socket(link, server_hostname=url.hostname))
                link.settimeout(request.timeout)
                link.sendall(_head(request, url) + (request.content or b""))
                return _ReplyReader().read(link)
        except (TimeoutError, ValueError) as error:
            raise NoReplyError(error, may_retry=False) from None
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise NoReplyError(error, may_retry=True) from None

    def close(self) -> None:
        """Nothing stays open between requests."""


def _head(request: Request, url: SplitResult) -> bytes:
    query = {name: str(value).lower() if isinstance(value, bool) else value for name, value in request.query.items()}
    target = quote(url.path, safe=_URL_PUNCTUATION) + (f"?{urlencode(query, doseq=True)}" if query else "")
    headers = {"host": url.netloc.encode("idna").decode(), "user-agent": "kl", **request.headers, "connection": "close"}
    if request.content is not None:
        headers["content-length"] = str(len(request.content))
    lines = [f"{request.method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode("ascii")


class _ReplyReader:
    """httptools calls the `on_` methods as it parses."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.on_message_begin()

    def read(self, link: socket.socket) -> Reply:
        while not self._complete and (data := link.recv(2**16)):
            self._parser.feed_data(data)
        # A reply that gives no length ends when the connection does.
        if not self._complete and (self._has_length or not self._status):
            raise ConnectionError("the connection was closed before the reply was complete")
        return Reply(self._status, self._reason.decode("ascii", "replace"), b"".join(self._body))

    def on_message_begin(self) -> None:
        self._status = 0
        self._reason = b""
        self._body: list[bytes] = []
        self._has_length = False
        self._complete = False

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, _value: bytes) -> None:
        self._has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        # A 1xx reply comes before the real one.
        status = self._parser.get_status_code()
        self._status = status if status >= 200 else 0

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        self._complete = self._status != 0
