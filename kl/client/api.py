"""The API client: one call for every declared endpoint, with failures turned into `kl.errors`."""

import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

import msgspec

from kl.client import proxies
from kl.client.connection import Connection, NoReplyError, Reply, Request
from kl.core import urls
from kl.core.api.endpoint import Endpoint, ReplyT, RequestT
from kl.core.hosts import ConnectionOptions
from kl.core.text import one_line
from kl.errors import (
    ForbiddenError,
    InvalidInputError,
    KlError,
    UnauthenticatedError,
    UnavailableError,
    error_class,
)

if TYPE_CHECKING:
    import httpx

_RETRY_PAUSES = (0.2, 1.0)
_BUSY = (429, 502, 503, 504)
_NO_OPTIONS = ConnectionOptions()


class UnreadableReplyError(UnavailableError):
    """The server said 200, but not as a KiloLock server would."""


class UnknownRouteError(UnavailableError):
    """A KiloLock server lacks the route, most likely because it is of an older release."""


class Api:
    """`url` is the server's base, without credentials. The token goes to that address only: no redirect is followed.

    A client for `few_requests` starts much sooner, but opens a connection for each of them.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        *,
        ca_bundle: str | None = None,
        options: ConnectionOptions = _NO_OPTIONS,
        environ: Mapping[str, str] | None = None,
        transport: "httpx.BaseTransport | None" = None,
        sleep: Callable[[float], None] = time.sleep,
        few_requests: bool = False,
    ) -> None:
        self.url = url.rstrip("/")
        self._has_token = bool(token)
        self._sleep = sleep
        if token and not (token.isascii() and token.isprintable()):
            raise UnauthenticatedError("The token holds characters that no token has.", "Copy it again.")
        environ = os.environ if environ is None else environ
        self._headers = _checked(options.headers) | {"content-type": "application/json"}
        if token:
            self._headers["authorization"] = f"Bearer {token.strip()}"
        trust = None
        if self.url.startswith("https:"):
            from kl.client import tls

            trust = tls.client_context(options, ca_bundle, environ)
        self._proxy = proxies.proxy_for(self.url, environ)
        self._connection: Connection
        if few_requests and not (self._proxy or transport):
            from kl.client.socket_connection import SocketConnection

            self._connection = SocketConnection(trust)
        else:
            from kl.client.httpx_connection import HttpxConnection

            self._connection = HttpxConnection(trust, self._proxy, transport)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Api":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self,
        endpoint: Endpoint[RequestT, ReplyT],
        request: RequestT,
        body: bytes | None = None,
        *,
        timeout: float = 120.0,
        retry: bool = True,
    ) -> ReplyT:
        """Send one request. Pass `retry=False` where a repeat does harm, as it would make a second token."""
        sent = Request(endpoint.method, self.url + endpoint.path, {}, self._headers, None, timeout)
        if endpoint.uses_query:
            fields = msgspec.to_builtins(request)
            sent = sent._replace(query={name: value for name, value in fields.items() if value is not None})
        else:
            sent = sent._replace(content=msgspec.json.encode(request))
        if body is not None:
            sent = sent._replace(content=body, headers=self._headers | {"content-md5": _md5(body)})
        reply = self._send(sent, _RETRY_PAUSES if retry else ())
        if reply.status in (404, 405):
            from kl.core.api.quota import GO_SERVER_PATHS

            if endpoint.path in GO_SERVER_PATHS:
                sent = sent._replace(url=self.url + GO_SERVER_PATHS[endpoint.path])
                reply = self._send(sent, ())
        if reply.status != 200:
            raise self._refusal(sent, reply)
        if endpoint.reply is bytes:
            return cast(ReplyT, reply.content)
        try:
            return msgspec.json.decode(reply.content, type=endpoint.reply)
        except msgspec.DecodeError:
            error = self._not_kilolock(f"gave a reply to {endpoint.path} that kl cannot read")
            raise UnreadableReplyError(error.message, error.hint) from None

    def _send(self, request: Request, pauses: tuple[float, ...]) -> Reply:
        try:
            reply = self._connection.send(request)
            if not pauses or reply.status not in _BUSY:
                return reply
        except NoReplyError as error:
            if not (pauses and error.may_retry):
                raise self._unreachable(error.cause) from None
        self._sleep(pauses[0])
        return self._send(request, pauses[1:])

    def _unreachable(self, cause: str) -> UnavailableError:
        way, hint = "", "Check the address and that `kl serve` is running; `kl doctor` tests both."
        if self._proxy:
            way = f" through the proxy {urls.shown(self._proxy)}"
            hint = "Check the proxy, or list the server in NO_PROXY."
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            hint = "Name its certificate authority in KL_CA_BUNDLE."
        elif "CERTIFICATE_REQUIRED" in cause:
            hint = "It wants a client certificate. Set the backend's client_certificate_pem and client_private_key_pem."
        return UnavailableError(f"Cannot reach the KiloLock server at {self.url}{way}: {cause}.", hint)

    def _refusal(self, request: Request, reply: Reply) -> KlError:
        if reply.status == 401:
            cause = "refused the token: it is unknown, expired or revoked" if self._has_token else "needs a token"
            return UnauthenticatedError(f"The server at {self.url} {cause}.", "Set KL_TOKEN, or run `kl login`.")
        try:
            error = msgspec.json.decode(reply.content, type=_ErrorReply).error
        except msgspec.DecodeError:
            if reply.status == 403:
                return ForbiddenError(f"The server at {self.url} refused access.", "Check the token's grants.")
            return self._not_kilolock(f"answered {reply.status} {one_line(reply.reason)}")
        if error.message == "No such route.":
            route = urlsplit(request.url).path
            return UnknownRouteError(
                f"The server at {self.url} has no route {route}, so it may be older than this kl.",
                "Upgrade the server first, or use the kl of its release. If it is up to date, check the address.",
            )
        return error_class(error.code)(error.message, error.hint, error.details)

    def _not_kilolock(self, what: str) -> UnavailableError:
        return UnavailableError(
            f"The server at {self.url} {what}.",
            "Check that this address is a KiloLock server, and any proxy before it.",
        )


def _md5(body: bytes) -> str:
    import base64
    import hashlib

    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    """With names in lower case. The HTTP library's own complaint would quote the value, which may be a secret."""
    for name, value in headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            raise InvalidInputError(f"The backend's header {one_line(name)} holds a character that no header can.")
    return {name.lower(): value.strip() for name, value in headers.items()}


class _Error(msgspec.Struct):
    code: str
    message: str
    hint: str = ""
    details: dict[str, Any] = {}


class _ErrorReply(msgspec.Struct):
    error: _Error
