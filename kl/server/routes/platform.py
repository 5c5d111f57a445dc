"""The server's health, metrics, version and description, and facts about the caller."""

from functools import cache

import msgspec
from starlette.responses import Response

from kl.core.api.endpoint import Empty, Role
from kl.core.api.platform import IAC_VERSIONS, VERSION, WHOAMI, IacVersions, Identity, ListIacVersions, ServerVersion
from kl.server import metrics, release
from kl.server.db.readiness import require_ready
from kl.server.model.holds import moment
from kl.server.routes import openapi
from kl.server.routes.routing import JSON, Call, Route, all_routes, api
from kl.server.store import binary_versions

_OK = b'{"status":"ok"}'


def alive(_: Call) -> Response:
    return Response(_OK, media_type=JSON)


def ready(call: Call) -> Response:
    require_ready(call.db)
    return Response(_OK, media_type=JSON)


def scrape(call: Call) -> Response:
    return Response(metrics.exposition(call.db.later.backlog, call.db.later.dropped), media_type=metrics.CONTENT_TYPE)


@cache
def _description() -> bytes:
    return msgspec.json.encode(openapi.describe(all_routes(), release.VERSION))


def describe(_: Call) -> Response:
    return Response(_description(), media_type=JSON)


@api(VERSION)
def server_version(_call: Call, _: Empty) -> ServerVersion:
    return ServerVersion("kilolock", release.VERSION)


@api(WHOAMI)
def whoami(call: Call, _: Empty) -> Identity:
    caller = call.caller
    first = caller.all_grants[0]
    expires_at = moment(caller.expires_at) if caller.expires_at else None
    return Identity(caller.name, first.role, first.prefix, expires_at, list(caller.all_grants), caller.person)


@api(IAC_VERSIONS)
def iac_versions(call: Call, request: ListIacVersions) -> IacVersions:
    return IacVersions(binary_versions.iac_versions(call.db, request.limit))


ROUTES = [
    # These two must answer even when every worker is waiting for the database.
    Route("GET", "/healthz", Role.OUTPUTS, "public", "Whether the process is alive", alive, blocks=False),
    Route("GET", "/metrics", Role.OUTPUTS, "public", "Prometheus metrics", scrape, blocks=False),
    Route("GET", "/openapi.json", Role.OUTPUTS, "public", "This description", describe),
    Route("GET", "/readyz", Role.OUTPUTS, "public", "Whether the database can take a write", ready),
    server_version,
    whoami,
    iac_versions,
]
