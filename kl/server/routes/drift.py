"""Drift checks, and outside changes that nobody has accepted."""

from kl.core.api import drift
from kl.core.api.drift import AcceptChanges, DriftCheck, Unaccepted, UpdateUnaccepted
from kl.core.api.endpoint import Empty, OfState
from kl.server.routes.routing import Call, api
from kl.server.services import drift_checks


@api(drift.RECORD)
def record(call: Call, request: DriftCheck) -> Empty:
    drift_checks.record(call.db, call.caller, call.name, request)
    return Empty()


@api(drift.UNACCEPTED)
def unaccepted(call: Call, _: OfState) -> Unaccepted:
    return Unaccepted(drift_checks.unaccepted(call.db, call.name))


@api(drift.UPDATE_UNACCEPTED)
def update_unaccepted(call: Call, request: UpdateUnaccepted) -> Empty:
    drift_checks.update_unaccepted(call.db, call.caller, call.name, request)
    return Empty()


@api(drift.ACCEPT)
def accept(call: Call, request: AcceptChanges) -> Empty:
    drift_checks.accept(call.db, call.caller, call.name, request)
    return Empty()


ROUTES = [record, unaccepted, update_unaccepted, accept]
