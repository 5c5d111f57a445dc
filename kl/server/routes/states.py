"""A state's newest version, and whole documents in and out."""

from kl.core.api.endpoint import OfState
from kl.core.api.states import DELETE, DOCUMENT, HEAD, REPLACE, AtVersion, Delete, Head, Replace, WriteResult
from kl.server.routes.routing import Call, api
from kl.server.services.writes import whole_state
from kl.server.store import audit, states, versions
from kl.server.store.uploads import Upload


@api(HEAD)
def head(call: Call, _: OfState) -> Head:
    with call.db.reading() as tx:
        return states.head(tx, states.find(tx, call.name))


@api(DOCUMENT)
def document(call: Call, request: AtVersion) -> bytes:
    with call.db.reading() as tx:
        state = states.find(tx, call.name)
        number = state.version if request.version is None else request.version
        content = versions.read(tx, state, number)
    audit.record_later(call.db, call.caller, "state.read", str(call.name), version=number)
    return content.data


@api(REPLACE)
def replace(call: Call, request: Replace) -> WriteResult:
    upload = Upload.ahead(call.db, call.name, call.body, call.md5)
    return whole_state.replace(call.db, call.caller, call.name, upload, request)


@api(DELETE)
def delete(call: Call, request: Delete) -> WriteResult:
    return whole_state.delete(call.db, call.caller, call.name, request)


ROUTES = [head, document, replace, delete]
