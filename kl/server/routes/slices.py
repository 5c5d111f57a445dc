"""What a slice is chosen from, and where kl sends a scoped run's snapshot that the binary could not save."""

from starlette.responses import Response

from kl.core.api.endpoint import OfState, Role
from kl.core.api.holds import RUN_PARAM
from kl.core.api.slices import BACKEND_PATH, BLOCKS, GRAPH, Blocks, Graph, ListBlocks
from kl.server.routes.routing import Call, Route, api
from kl.server.services import slices
from kl.server.services.writes import slice_merge
from kl.server.store.uploads import Upload

_SLICE = BACKEND_PATH + "{name}"


@api(GRAPH)
def graph(call: Call, _: OfState) -> Graph:
    return slices.graph(call.db, call.name)


@api(BLOCKS)
def blocks(call: Call, request: ListBlocks) -> Blocks:
    return slices.blocks(call.db, call.name, request.version, request.within)


def post(call: Call) -> Response:
    upload = Upload(call.db, call.body, call.md5)
    slice_merge.post(call.db, call.caller, call.name, upload, call.id_parameter(RUN_PARAM) or "")
    return Response()


ROUTES = [
    graph,
    blocks,
    Route("POST", _SLICE, Role.APPLY, "state", "Merge a scoped run's snapshot", post, "state", parameters=(RUN_PARAM,)),
]
