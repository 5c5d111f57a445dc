"""One attempt at one delivery.

This opens its own socket, where an HTTP library would look the name up again after we had judged its address.
"""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

import msgspec

from kl.core.api.access import Event
from kl.core.durations import format_duration
from kl.server.db.database import Database
from kl.server.services.webhooks import messages
from kl.server.services.webhooks.destinations import is_public

TIMEOUT_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 3600.0
# After a 429 that names no time.
_USUAL_PAUSE_SECONDS = 10.0


class Target(msgspec.Struct):
    """The sealed part of a webhook."""

    url: str
    secret: str


class Attempt(NamedTuple):
    """`result` is in our own words. A receiver's are never kept, as they may repeat the address."""

    delivered: bool
    result: str
    # Whether the receiver answered at all.
    answered: bool = False
    # The seconds for which it asked to be left alone.
    pause: float = 0


class _PrivateAddressError(Exception):
    pass


def send(db: Database, webhook: Any, delivery_id: str, event: Event) -> Attempt:
    """`webhook` is its row. No transaction may be open, since this waits for the receiver."""
    target = msgspec.json.decode(db.sealer.open(webhook.target), type=Target)
    body = messages.as_slack(event) if webhook.format == "slack" else messages.as_json(event)
    headers = messages.signed_headers(target.secret, delivery_id, int(time.time()), body)
    return post(target.url, body, headers, allow_private=webhook.allow_private)


def post(
    url: str, body: bytes, headers: Mapping[str, str], *, allow_private: bool, timeout: float = TIMEOUT_SECONDS
) -> Attempt:
    deadline = time.monotonic() + timeout
    try:
        status, retry_after = _request(urlsplit(url), body, headers, allow_private, deadline)
    except _PrivateAddressError:
        return Attempt(False, "not sent: the name leads to a loopback or private address")
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        late = time.monotonic() >= deadline or isinstance(error, TimeoutError)
        return Attempt(False, f"no answer in {timeout:g} seconds" if late else _cause(error))
    if 200 <= status < 300:
        return Attempt(True, f"answered {status}", answered=True)
    if 300 <= status < 400:
        return Attempt(False, f"answered {status}, and redirects are not followed", answered=True)
    pause = _seconds_in(retry_after) or (_USUAL_PAUSE_SECONDS if status == 429 else 0)
    wait = f", and is left alone for {format_duration(pause)}" if pause else ""
    return Attempt(False, f"answered {status}{wait}", answered=True, pause=pause)


def _seconds_in(retry_after: str) -> float:
    """The header holds a number of seconds, or a date."""
    try:
        text = retry_after.strip()
        seconds = float(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), LONGEST_PAUSE_SECONDS)


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, socket.gaierror | UnicodeError):
        return "its name cannot be resolved"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return "it gave no HTTP answer"


@cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python 3.13 turns this on, and would refuse many private authorities that earlier releases accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _request(
    url: SplitResult, body: bytes, headers: Mapping[str, str], allow_private: bool, deadline: float
) -> tuple[int, str]:
    """The reply's status and its Retry-After."""
    host = url.hostname or ""
    port = url.port or (443 if url.scheme == "https" else 80)
    with ExitStack() as stack:
        connected = stack.enter_context(_connect(host, port, allow_private, deadline))
        # A socket's timeout is for each read, and a receiver could send one byte at a time for ever.
        timer = threading.Timer(deadline - time.monotonic(), _cut_off, [stack.enter_context(connected.dup())])
        timer.daemon = True
        timer.start()
        stack.callback(timer.cancel)
        connection = stack.enter_context(closing(http.client.HTTPConnection(host, port)))
        connection.sock = _tls().wrap_socket(connected, server_hostname=host) if url.scheme == "https" else connected
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        connection.request("POST", path, body, {"Host": url.netloc, **headers})
        with connection.getresponse() as response:
            # Headers that were cut off read as if they had ended.
            if time.monotonic() >= deadline:
                raise TimeoutError
            return response.status, response.headers.get("Retry-After", "")


def _cut_off(connected: socket.socket) -> None:
    with suppress(OSError):
        connected.shutdown(socket.SHUT_RDWR)


def _connect(host: str, port: int, allow_private: bool, deadline: float) -> socket.socket:
    addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if not (allow_private or all(map(is_public, addresses))):
        raise _PrivateAddressError
    failure: OSError = TimeoutError()
    for position, address in enumerate(addresses):
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            break
        try:
            # An address that does not answer, such as IPv6 with no route, must leave time for the next.
            is_last = position == len(addresses) - 1
            connected = socket.create_connection((address, port), remaining if is_last else remaining / 2)
        except OSError as error:
            failure = error
        else:
            connected.settimeout(remaining)
            return connected
    raise failure
