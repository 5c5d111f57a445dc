"""OIDC issuers' signing keys."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jwt
import msgspec

from kl.core.hosts import is_loopback
from kl.core.text import one_line
from kl.errors import UnavailableError
from kl.server.auth.fetching import TIMEOUT_SECONDS, FetchError, fetch

log = logging.getLogger(__name__)
# Keys are fetched again after this long.
FRESH_SECONDS = 300
# While the issuer is down, the last keys are trusted for this long.
USABLE_SECONDS = 3600
FETCHES_A_MINUTE = 6
# How far an issuer's clock may be from ours.
LEEWAY_SECONDS = 60
SIGNING_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class Issuer:
    """A key that the issuer adds is found at once. One that it withdraws stops working within FRESH_SECONDS."""

    def __init__(self, url: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._url = url
        self._clock = clock
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = float("-inf")
        self._tries = deque([float("-inf")] * FETCHES_A_MINUTE, FETCHES_A_MINUTE)
        self._failing = False
        self._fetching = threading.Lock()

    def keys(self, key_id: str | None) -> list[jwt.PyJWK]:
        asked_at = self._clock()
        if found := self._held(key_id, FRESH_SECONDS):
            return found
        # Nobody queues behind an issuer that is down: that would use up the threads that writes need.
        if self._fetching.acquire(timeout=0 if self._failing else TIMEOUT_SECONDS):
            try:
                # Anyone can send a token with a made-up key id, so fetches are limited to a few a minute.
                if self._fetched_at < asked_at and self._tries[0] < self._clock() - 60:
                    self._refresh()
            finally:
                self._fetching.release()
        found = self._held(key_id, USABLE_SECONDS)
        if not found and (self._failing or self._fetched_at < asked_at - USABLE_SECONDS):
            raise UnavailableError(
                f"The server cannot fetch the keys of {self._url}.", "Try again; the server's log has the cause."
            )
        return found

    def _held(self, key_id: str | None, age: float) -> list[jwt.PyJWK]:
        recent = self._clock() - self._fetched_at < age
        return [key for key in self._keys if recent and key_id in (None, key.key_id)]

    def _refresh(self) -> None:
        self._tries.append(self._clock())
        try:
            self._keys = self._fetch()
            self._fetched_at = self._clock()
            self._failing = False
        except FetchError as error:
            self._failing = True
            log.error("The keys of %s cannot be fetched: %s", self._url, error)

    def _fetch(self) -> list[jwt.PyJWK]:
        found = fetch(f"{self._url}/.well-known/openid-configuration", _Discovery)
        if found.issuer.rstrip("/") != self._url:
            raise FetchError(f"its discovery document names another issuer, {one_line(found.issuer)}")
        # The keys may be on another host, as Google's are. But a remote issuer cannot have this machine called.
        if is_loopback(found.jwks_uri) and not is_loopback(self._url):
            raise FetchError("its jwks_uri is a loopback address")
        return signing_keys(fetch(found.jwks_uri, KeySet))


def signing_keys(published: KeySet) -> list[jwt.PyJWK]:
    keys = []
    for fields in published.keys:
        # A set may hold keys for other purposes, or of kinds that are newer than we are.
        if fields.get("kty") in ("RSA", "EC", "OKP") and fields.get("use", "sig") == "sig":
            with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
                keys.append(jwt.PyJWK(fields))
    return keys
