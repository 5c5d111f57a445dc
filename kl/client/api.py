"""The API client: one call for every declared endpoint, with failures turned into `kl.errors`."""

import base64
import hashlib
import os
import ssl
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, cast

import httpx
import msgspec

from kl.client import proxies, tls
from kl.core import urls
from kl.core.api.endpoint import Endpoint, ReplyT, RequestT
from kl.core.api.platform import VERSION_HEADER
from kl.core.hosts import ConnectionOptions
from kl.core.text import one_line
from kl.core.version import VERSION
from kl.errors import (
    ForbiddenError,
    InvalidInputError,
    KlError,
    UnauthenticatedError,
    UnavailableError,
    VersionMismatchError,
    error_class,
)

_CONNECT_SECONDS = 5.0
_RETRY_PAUSES = (0.2, 1.0)
_BUSY = (429, 502, 503, 504)
_NO_OPTIONS = ConnectionOptions()


class NoSuchPathError(UnavailableError):
    """Something other than this project's server answered 404 or 405."""


class Api:
    """`url` is the server's base, without credentials. The token goes to that address only: no redirect is followed.

    Several threads may call at once.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        *,
        ca_bundle: str | None = None,
        options: ConnectionOptions = _NO_OPTIONS,
        environ: Mapping[str, str] | None = None,
        transport: httpx.BaseTransport | None = None,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.url = url.rstrip("/")
        self._has_token = bool(token)
        self._sleep = sleep
        if token and not (token.isascii() and token.isprintable()):
            raise UnauthenticatedError("The token holds characters that no token has.", "Copy it again.")
        environ = os.environ if environ is None else environ
        self._headers = _checked(options.headers) | {"content-type": "application/json", VERSION_HEADER: VERSION}
        if token:
            self._headers["authorization"] = f"Bearer {token.strip()}"
        # Left to itself, httpx would load its trust store for plain HTTP too, which is slow.
        is_https = self.url.startswith("https:")
        trust = tls.client_context(options, ca_bundle, environ) if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._proxy = proxies.proxy_for(self.url, environ)
        self._client = httpx.Client(verify=trust, transport=transport, proxy=self._proxy, trust_env=False)
        # A client that nobody closes must not leave its connections open in a program that runs on.
        weakref.finalize(self, self._client.close).atexit = False

    def close(self) -> None:
        self._client.close()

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
        query, content, headers = None, body, self._headers
        if endpoint.uses_query:
            query = {name: value for name, value in msgspec.to_builtins(request).items() if value is not None}
        if body is not None:
            headers = headers | {"content-md5": _md5(body)}
        elif not endpoint.uses_query:
            content = msgspec.json.encode(request)
        limits = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
        try:
            sent = self._client.build_request(
                endpoint.method,
                self.url + endpoint.path,
                params=query or None,
                headers=headers,
                content=content,
                timeout=limits,
            )
        except httpx.InvalidURL as error:
            raise self._unreachable(str(error)) from None
        reply = self._send(sent, _RETRY_PAUSES if retry else ())
        if reply.status_code != 200:
            raise self._refusal(reply)
        if endpoint.reply is bytes:
            return cast(ReplyT, reply.content)
        try:
            return msgspec.json.decode(reply.content, type=endpoint.reply)
        except msgspec.DecodeError:
            if (theirs := reply.headers.get(VERSION_HEADER, VERSION)) != VERSION:
                raise VersionMismatchError(
                    f"This kl is {VERSION}, and cannot read a reply of the server, which is {one_line(theirs, 40)}.",
                    "Upgrade the older of the two.",
                ) from None
            raise UnavailableError(
                *self._not_kilolock(f"gave a reply to {endpoint.path} that kl cannot read")
            ) from None

    def _send(self, request: httpx.Request, pauses: tuple[float, ...]) -> httpx.Response:
        try:
            reply = self._client.send(request)
            if not pauses or reply.status_code not in _BUSY:
                return reply
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            # Another try would wait as long again, or meet the same certificate.
            if not pauses or isinstance(error, httpx.TimeoutException) or "CERTIFICATE_VERIFY_FAILED" in cause:
                raise self._unreachable(cause) from None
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

    def _refusal(self, reply: httpx.Response) -> KlError:
        if reply.status_code == 401:
            cause = "refused the token: it is unknown, expired or revoked" if self._has_token else "needs a token"
            return UnauthenticatedError(f"The server at {self.url} {cause}.", "Set KL_TOKEN, or run `kl login`.")
        try:
            error = msgspec.json.decode(reply.content, type=_ErrorReply).error
        except msgspec.DecodeError:
            if reply.status_code == 403:
                return ForbiddenError(f"The server at {self.url} refused access.", "Check the token's grants.")
            kind = NoSuchPathError if reply.status_code in (404, 405) else UnavailableError
            return kind(*self._not_kilolock(f"answered {reply.status_code} {one_line(reply.reason_phrase)}"))
        # Later servers give their version, and say themselves what to upgrade.
        if error.code == InvalidInputError.code and VERSION_HEADER not in reply.headers:
            return VersionMismatchError(
                f"The server at {self.url} is older than this kl, and refused its request: {error.message}",
                f"Upgrade the server to {VERSION}.",
            )
        return error_class(error.code)(error.message, error.hint, error.details)

    def _not_kilolock(self, what: str) -> tuple[str, str]:
        return (
            f"The server at {self.url} {what}.",
            "Check that this address is a KiloLock server, and any proxy before it.",
        )


def _md5(body: bytes) -> str:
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
