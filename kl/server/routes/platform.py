"""The server's health and version, and facts about the caller."""

from importlib.metadata import version

from sqlalchemy import select
from starlette.responses import Response

from kl.core.api.endpoint import Empty, Role
from kl.core.api.platform import IAC_VERSIONS, VERSION, WHOAMI, IacVersions, Identity, ListIacVersions, ServerVersion
from kl.core.holds import moment
from kl.server.routing import JSON, Call, Route, api
from kl.server.store import platform, tables

_OK = b'{"status":"ok"}'


def alive(_: Call) -> Response:
    return Response(_OK, media_type=JSON)


def ready(call: Call) -> Response:
    with call.db.reading() as tx:
        call.db.sealer.open(tx.execute(select(tables.meta.c.value).filter_by(name="salt")).scalar_one())
    return Response(_OK, media_type=JSON)


@api(VERSION)
def server_version(_call: Call, _: Empty) -> ServerVersion:
    return ServerVersion("kilolock", version("kilolock"))


@api(WHOAMI)
def whoami(call: Call, _: Empty) -> Identity:
    caller = call.caller
    return Identity(caller.name, caller.role, caller.scope, moment(caller.expires_at) if caller.expires_at else None)


@api(IAC_VERSIONS)
def iac_versions(call: Call, request: ListIacVersions) -> IacVersions:
    return IacVersions(platform.iac_versions(call.db, request.limit))


ROUTES = [
    Route("GET", "/healthz", Role.OUTPUTS, "public", "Whether the process is alive", alive),
    Route("GET", "/readyz", Role.OUTPUTS, "public", "Whether the database answers", ready),
    server_version,
    whoami,
    iac_versions,
]
