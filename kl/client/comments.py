"""Keeping one comment of a pull request up to date."""

import itertools
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec
from msgspec import Struct

from kl.client import proxies, tls
from kl.client.forges import PullRequest
from kl.core.digests import digest
from kl.core.hosts import ConnectionOptions
from kl.errors import KlError

T = TypeVar("T")

MARKER_BYTES = 100
_MARKER = re.compile(r"<!-- kilolock (\w+) run (\d{1,18})\.(\d{1,18}) -->")
_PAUSES = (1.0, 4.0)
_LONGEST_PAUSE = 60
_MOST_PAGES = 100


class _User(Struct):
    """GitHub has `login`, and GitLab `username`."""

    login: str = ""
    username: str = ""


class _Comment(Struct):
    id: int
    body: str | None = None
    user: _User | None = None
    author: _User | None = None


class _Viewer(Struct):
    viewer: _User


class _Answer(Struct):
    data: _Viewer


class _Own(NamedTuple):
    run: tuple[int, int]
    id: int


class _RefusedError(KlError):
    def __init__(self, message: str, hint: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message, hint)
        self.retry_after = retry_after


def post(
    pull: PullRequest,
    subject: str,
    text: str,
    environ: Mapping[str, str],
    sleep: Callable[[float], None] = time.sleep,
) -> bool:
    """Create or update the comment about `subject`. Returns False if a newer run's is there, and leaves that alone."""
    trust, proxy = tls.client_context(ConnectionOptions(), None, environ), proxies.proxy_for(pull.api_url, environ)
    with httpx.Client(headers=dict(pull.headers), timeout=20, verify=trust, proxy=proxy, trust_env=False) as http:
        thread = _Thread(pull, http, digest(subject.encode(errors="replace")).hex()[:16])
        # Each try reads the comments again: a write with no answer may have worked, or a newer run may have come.
        for pause in _PAUSES:
            try:
                return thread.write(text)
            except _RefusedError as error:
                if error.retry_after is None or error.retry_after > _LONGEST_PAUSE:
                    raise
                sleep(max(pause, error.retry_after))
        return thread.write(text)


class _Thread:
    def __init__(self, pull: PullRequest, http: httpx.Client, key: str) -> None:
        self._pull, self._http, self._key = pull, http, key
        self._author: _User | None = None

    def write(self, text: str) -> bool:
        pull = self._pull
        content = {"body": f"<!-- kilolock {self._key} run {pull.run[0]}.{pull.run[1]} -->\n{text}"}
        if not (own := self._own()):
            created = self._decoded(self._send("POST", pull.comments_path, json=content), _Comment)
            self._author = created.user or created.author
            # Two runs may both have found none. Each then sees both comments, and keeps the same one.
            own = self._own()
        elif own[-1].run <= pull.run:
            self._send(pull.update_method, f"{pull.comment_path}{own[-1].id}", json=content)
        for older in own[:-1]:
            self._send("DELETE", f"{pull.comment_path}{older.id}", allowed=404)
        return not own or own[-1].run <= pull.run

    def _own(self) -> list[_Own]:
        """From old to new. Anyone can write the marker, so the author must be this token's too."""
        found = set()
        for page in itertools.count(1):
            reply = self._send("GET", self._pull.comments_path, params={"per_page": 100, "page": page})
            for comment in self._decoded(reply, list[_Comment]):
                marker = _MARKER.match(comment.body or "")
                if marker and marker[1] == self._key and (comment.user or comment.author) == self._who_am_i():
                    found.add(_Own((int(marker[2]), int(marker[3])), comment.id))
            # The link itself is not followed, so that the token goes to no other address.
            if "next" not in reply.links and not reply.headers.get("x-next-page"):
                break
            if page == _MOST_PAGES:
                raise _RefusedError(f"There are more than {_MOST_PAGES} pages of comments.")
        return sorted(found)

    def _who_am_i(self) -> _User:
        if self._author is None:
            reply = self._send("GET", "/user", allowed=403 if self._pull.forge == "GitHub" else None)
            self._author = self._decoded(reply, _User) if reply.is_success else self._github_app()
        return self._author

    def _github_app(self) -> _User:
        """An app's token, such as the job's own, is no user's. Only GraphQL tells whose it is."""
        if not self._pull.graphql_url:
            return _User("github-actions[bot]")
        reply = self._send("POST", "", url=self._pull.graphql_url, json={"query": "{ viewer { login } }"})
        return self._decoded(reply, _Answer).data.viewer

    def _send(
        self, method: str, path: str, *, url: str = "", allowed: int | None = None, **options: Any
    ) -> httpx.Response:
        """No error repeats the forge's or the library's words, which may quote the token."""
        forge = self._pull.forge
        try:
            reply = self._http.request(method, url or self._pull.api_url.rstrip("/") + path, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _RefusedError(f"{forge} cannot be reached: {type(error).__name__}.", retry_after=0) from None
        status, wait = reply.status_code, _asked_wait(reply)
        if reply.is_success or (status == allowed and wait is None):
            return reply
        if wait is not None:
            raise _RefusedError(f"{forge} answered {status}, and asks to try later.", retry_after=wait)
        raise _RefusedError(f"{forge} answered {status}.", self._pull.permission if status in (401, 403, 404) else "")

    def _decoded(self, reply: httpx.Response, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except msgspec.DecodeError:
            raise _RefusedError(f"{self._pull.forge} gave an answer that kl cannot read.") from None


def _asked_wait(reply: httpx.Response) -> float | None:
    """In seconds, or None if trying again is of no use. GitHub's rate limits answer 403 as well as 429."""
    after, reset = (reply.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if reply.status_code in (403, 429, 503) and after.isdecimal():
        return float(after)
    if reply.status_code in (403, 429) and reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0, float(reset) - time.time())
    return 0 if reply.status_code == 429 or reply.is_server_error else None
