"""Sending a form twice does its work once. Each form that a page shows has a CSRF token of its own, which names it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from starlette.responses import Response

from kl.errors import KlError
from kl.server.auth.sign_ins import LIFETIME_SECONDS
from kl.server.console.visit import Visit
from kl.server.store import sent_forms

# After a double click, a browser shows the second reply alone. So that must be the first reply again, which may hold a
# new secret, and so is kept only this long and only in memory.
_REPLY_SECONDS = 5
_replies: dict[bytes, Future[Response]] = {}


def answer_once(visit: Visit, handle: Callable[[Visit], Response]) -> Response:
    """A form that was edited after going back is another form. One that was refused may be sent again."""
    digest = visit.db.digest(b"form ", repr([visit.path, sorted(visit.fields.items())]).encode())
    mine = Future[Response]()
    if (first := _replies.setdefault(digest, mine)) is not mine:
        return first.result()
    try:
        mine.set_result(_answer_unless_sent(visit, handle, digest))
    except Exception as error:
        del _replies[digest]
        mine.set_exception(error)
        raise
    forget = threading.Timer(_REPLY_SECONDS, _replies.pop, [digest])
    forget.daemon = True
    forget.start()
    return mine.result()


def _answer_unless_sent(visit: Visit, handle: Callable[[Visit], Response], digest: bytes) -> Response:
    if not sent_forms.claim(visit.db, digest, visit.caller.token_id, LIFETIME_SECONDS):
        path, query = visit.shown_page
        return visit.done("You had sent this form already, so nothing was done a second time.", path, "info", **query)
    try:
        return handle(visit)
    except KlError as error:
        # After a failure of the server itself, the work may have been done.
        if error.status < 500:
            sent_forms.release(visit.db, digest)
        raise
