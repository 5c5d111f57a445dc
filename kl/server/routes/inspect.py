"""Lists, history, searches, and which states read which."""

from kl.core.api.endpoint import OfState
from kl.core.api.inspect import (
    HISTORY,
    QUERY,
    SECRETS,
    STATES,
    STATUS,
    FindResources,
    ListStates,
    ListVersions,
    Page,
    Resource,
    Search,
    Secret,
    StateSummary,
    Status,
    Version,
)
from kl.core.api.links import LINKS, PUBLIC_OUTPUTS, READERS, Link, Links, ListLinks, OutputNames
from kl.server.routes.routing import Call, api
from kl.server.services.views import catalog, history, links, masking, search

_READERS_A_PAGE = 500


@api(STATES)
def list_states(call: Call, request: ListStates) -> Page[StateSummary]:
    return catalog.listing(call.db, call.caller, request)


@api(STATUS)
def status(call: Call, _: OfState) -> Status:
    return catalog.status(call.db, call.name, call.caller)


@api(HISTORY)
def list_versions(call: Call, request: ListVersions) -> Page[Version]:
    return history.history(call.db, call.name, request)


@api(QUERY)
def query(call: Call, request: FindResources) -> Page[Resource]:
    return search.resources(call.db, call.caller, request)


@api(SECRETS)
def secrets(call: Call, request: Search) -> Page[Secret]:
    return search.secrets(call.db, call.caller, request)


@api(LINKS)
def list_links(call: Call, request: ListLinks) -> Page[Link]:
    return links.listing(call.db, call.caller, request.contains, request.cursor or "", _READERS_A_PAGE)


@api(READERS)
def readers(call: Call, _: OfState) -> Links:
    with call.db.reading() as tx:
        return Links(links.downstream(tx, call.caller, call.name))


@api(PUBLIC_OUTPUTS)
def public_outputs(call: Call, _: OfState) -> OutputNames:
    with call.db.reading() as tx:
        return OutputNames(masking.public_outputs(tx, call.caller)(str(call.name)))


ROUTES = [list_states, status, list_versions, query, secrets, list_links, readers, public_outputs]
