"""What every request gets, whichever application answers it: an id, safe headers, a log line and metrics."""

import logging
import time
import uuid
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kl.core.api.platform import VERSION_HEADER
from kl.core.names import StateName
from kl.errors import ForbiddenError, KlError
from kl.server import logs, metrics, release
from kl.server.caller import ANONYMOUS, Caller
from kl.server.db.database import Database
from kl.server.routes.routing import json_failure
from kl.server.store import audit

log = logging.getLogger(__name__)
_KEY = "kl.record"
_AUDITED_STATUSES = (402, 403, 409, 413, 422, 423)


class _InternalError(KlError):
    code, status = "internal", 500


class _AbandonedError(KlError):
    code, status = "abandoned", 499


@dataclass
class RequestRecord:
    """What is recorded of one request. Whoever answers it fills this in before the response starts.

    It holds a route's pattern and a checked state name, never the request's own text, which may hold a secret.
    """

    caller: Caller
    client_version: str | None
    method: str = "other"
    route: str = "unknown"
    state: StateName | None = None
    error: KlError | None = None
    body_bytes: int = 0
    # Probes and scrapes are logged at debug level only.
    quiet: bool = False

    def fail(self, error: Exception) -> KlError:
        """Note a failure, and return what the client may be told of it."""
        error = release.with_version_as_cause(error, self.client_version)
        if isinstance(error, KlError):
            self.error = error
        elif isinstance(error, ClientDisconnect):
            self.error = _AbandonedError("The client went away before its body had arrived.")
        else:
            log.error("The request failed", exc_info=error)
            self.error = _InternalError("The server failed.", f"Its log has the cause, under {self.caller.request_id}.")
        return self.error


def record_of(request: Request) -> RequestRecord:
    record: RequestRecord = request.scope[_KEY]
    return record


class Recorded:
    """ASGI middleware. It also answers, in JSON, for an application that raises before it has responded."""

    def __init__(self, app: ASGIApp, db: Database) -> None:
        self._app = app
        self._db = db

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = uuid.uuid4().hex
        logs.request_id.set(request_id)
        client_version = Headers(scope=scope).get(VERSION_HEADER)
        record = scope[_KEY] = RequestRecord(Caller(ANONYMOUS, request_id=request_id), client_version)
        started = time.monotonic()
        responded = False

        async def record_and_send(message: Message) -> None:
            nonlocal responded
            if message["type"] == "http.response.start":
                responded = True
                headers = MutableHeaders(scope=message)
                headers["X-Request-Id"] = request_id
                headers[VERSION_HEADER] = release.VERSION
                headers["X-Content-Type-Options"] = "nosniff"
                headers.setdefault("Cache-Control", "no-store")
                self._record(record, scope, message["status"], time.monotonic() - started)
            await send(message)

        with metrics.UNDER_WAY.track_inprogress():
            try:
                await self._app(scope, receive, record_and_send)
            except Exception as error:
                if responded:
                    raise
                await json_failure(record.fail(error))(scope, receive, record_and_send)

    def _record(self, record: RequestRecord, scope: Scope, status: int, seconds: float) -> None:
        error = record.error
        metrics.REQUESTS.labels(record.method, record.route, status).inc()
        metrics.SECONDS.labels(record.method, record.route).observe(seconds)
        if error:
            metrics.ERRORS.labels(error.code).inc()
            if "kept_write" in error.details:
                metrics.KEPT_WRITES.inc()
            if error.status in _AUDITED_STATUSES:
                self._audit_refusal(record, error)
        fields = {
            "method": record.method,
            "route": record.route,
            "status": status,
            "error": error and error.code,
            "state": record.state and str(record.state),
            "actor": record.caller.name,
            "token_id": record.caller.token_id,
            "client": scope["client"][0] if scope.get("client") else None,
            "body_bytes": record.body_bytes or None,
            "milliseconds": round(seconds * 1000, 1),
        }
        level = logging.DEBUG if record.quiet else logging.INFO
        log.log(logging.ERROR if status >= 500 else level, "request", extra={"fields": fields})

    def _audit_refusal(self, record: RequestRecord, error: KlError) -> None:
        # `state` is set only where the caller has some role. An attempt on another tenant's state is filed under the
        # caller's own prefix, so that the other tenant learns nothing of the caller.
        path = str(record.state) if record.state else record.caller.audit_path
        audit.record_repeating(
            self._db,
            record.caller,
            "refused",
            path,
            cause=error.code,
            route=f"{record.method} {record.route}",
            reason=error.message if isinstance(error, ForbiddenError) else None,
        )
