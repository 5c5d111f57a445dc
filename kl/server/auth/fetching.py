"""Calling an OIDC provider: over https, with no redirect, and within a bounded size and time."""

import time
from collections.abc import Mapping
from typing import TypeVar

import httpx
import msgspec

from kl.core.hosts import is_loopback
from kl.core.text import one_line

T = TypeVar("T")
TIMEOUT_SECONDS = 5
_LARGEST_REPLY = 2**20


class FetchError(Exception):
    """Its text completes a sentence about the provider. `status` is set if the provider answered with a refusal."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class _OAuthError(msgspec.Struct):
    """RFC 6749, section 5.2. The description is left unread, because a provider may quote the request in it."""

    error: str
    # Entra ID's AADSTS numbers, which its documents are indexed by.
    error_codes: list[int] = []


def fetch(url: str, shape: type[T], headers: Mapping[str, str] = {}, form: Mapping[str, str] | None = None) -> T:
    """GET a JSON document, or POST `form` for one."""
    try:
        status, body = _request(url, headers, form)
        if status != 200:
            raise FetchError(f"it answered {status}{_error_code(body)}", status)
        return msgspec.json.decode(body, type=shape)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, RecursionError) as error:
        raise FetchError(one_line(str(error) or type(error).__name__)) from None


def _request(url: str, headers: Mapping[str, str], form: Mapping[str, str] | None) -> tuple[int, bytes]:
    if not (url.startswith("https://") or (url.startswith("http://") and is_loopback(url))):
        raise FetchError("its address is not https")
    body = b""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    headers = {"Accept": "application/json", "Accept-Encoding": "identity", **headers}
    with (
        httpx.Client(timeout=TIMEOUT_SECONDS, trust_env=not is_loopback(url)) as client,
        client.stream("POST" if form else "GET", url, headers=headers, data=form) as response,
    ):
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > _LARGEST_REPLY or time.monotonic() > deadline:
                raise FetchError("its reply is too large or too slow")
    return response.status_code, body


def _error_code(body: bytes) -> str:
    try:
        refusal = msgspec.json.decode(body, type=_OAuthError)
    except ValueError:
        return ""
    return ", " + one_line(" ".join([refusal.error, *(f"AADSTS{code}" for code in refusal.error_codes)]), 100)
