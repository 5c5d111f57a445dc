"""Differences between versions, impact, rollback, and moves between states."""

from kl.core.api import changes, moves
from kl.core.api.changes import Compare, Difference, Impact, OfAddress, PreviewRollback, RollBack, RollbackPreview
from kl.core.api.moves import Move, Moved
from kl.core.api.states import WriteResult
from kl.server.routes.routing import Call, api
from kl.server.services.views import differences, impact
from kl.server.services.writes import move, rollback


@api(changes.DIFF)
def diff(call: Call, request: Compare) -> Difference:
    return differences.difference(call.db, call.caller, call.name, request)


@api(changes.IMPACT)
def impact_of(call: Call, request: OfAddress) -> Impact:
    return impact.of_address(call.db, call.caller, call.name, request)


@api(changes.PREVIEW_ROLLBACK)
def preview_rollback(call: Call, request: PreviewRollback) -> RollbackPreview:
    return rollback.preview(call.db, call.caller, call.name, request)


@api(changes.ROLL_BACK)
def roll_back(call: Call, request: RollBack) -> WriteResult:
    return rollback.roll_back(call.db, call.caller, call.name, request)


@api(moves.MOVE)
def move_objects(call: Call, request: Move) -> Moved:
    return move.move(call.db, call.caller, call.name, request)


ROUTES = [diff, impact_of, preview_rollback, roll_back, move_objects]
