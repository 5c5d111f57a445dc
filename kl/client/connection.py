"""What `Api` needs from an HTTP library."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

CONNECT_SECONDS = 5.0


class Request(NamedTuple):
    method: str
    url: str
    query: Mapping[str, Any]
    headers: Mapping[str, str]
    content: bytes | None
    timeout: float


class Reply(NamedTuple):
    status: int
    reason: str
    content: bytes


class NoReplyError(Exception):
    """`may_retry` is false where another try would fail in the same way, or wait as long again."""

    def __init__(self, error: Exception, *, may_retry: bool) -> None:
        self.cause = str(error) or type(error).__name__
        self.may_retry = may_retry and "CERTIFICATE_VERIFY_FAILED" not in self.cause


class Connection(Protocol):
    """Several threads may send at once. No redirect is followed."""

    def send(self, request: Request) -> Reply: ...

    def close(self) -> None: ...
