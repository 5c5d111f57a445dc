"""Runs, soft locks, and who holds what."""

from kl.core.api import holds as endpoints
from kl.core.api import unfinished
from kl.core.api.endpoint import Empty
from kl.core.api.holds import (
    EndRun,
    Holder,
    Holders,
    ListHolders,
    OfHold,
    Released,
    ReleaseSoftLock,
    RunStarted,
    StartRun,
    TakeSoftLock,
)
from kl.core.api.states import Head
from kl.core.names import parse_prefix
from kl.server.routes.routing import Call, api
from kl.server.services.locking import locks, runs, soft_locks
from kl.server.store import holds


@api(endpoints.START_RUN)
def start_run(call: Call, request: StartRun) -> RunStarted:
    return runs.start(call.db, call.caller, call.name, request)


@api(endpoints.RENEW_RUN)
def renew_run(call: Call, request: OfHold) -> Empty:
    runs.renew(call.db, call.caller, call.name, request.id)
    return Empty()


@api(unfinished.BEGIN)
def begin_apply(call: Call, request: unfinished.BeginApply) -> Empty:
    runs.begin_apply(call.db, call.caller, call.name, request)
    return Empty()


@api(unfinished.DISMISS)
def dismiss_unfinished(call: Call, request: unfinished.Dismiss) -> Empty:
    runs.dismiss_unfinished(call.db, call.caller, call.name, request.run_id)
    return Empty()


@api(endpoints.END_RUN)
def end_run(call: Call, request: EndRun) -> Head:
    return runs.end(call.db, call.caller, call.name, request)


@api(endpoints.SOFT_LOCK)
def soft_lock(call: Call, request: TakeSoftLock) -> Holder:
    return soft_locks.take(call.db, call.caller, call.name, request)


@api(endpoints.SOFT_UNLOCK)
def soft_unlock(call: Call, request: ReleaseSoftLock) -> Released:
    return soft_locks.release(call.db, call.caller, call.name, request)


@api(endpoints.FORCE_UNLOCK)
def force_unlock(call: Call, request: OfHold) -> Released:
    return locks.force_unlock(call.db, call.caller, call.name, request.id)


@api(endpoints.HOLDERS)
def holders(call: Call, request: ListHolders) -> Holders:
    if request.state_name is not None:
        call.enter(request.state_name)
    with call.db.reading() as tx:
        return Holders(holds.visible(tx, call.caller, parse_prefix(request.prefix), call.state))


ROUTES = [start_run, renew_run, begin_apply, end_run, dismiss_unfinished, soft_lock, soft_unlock, force_unlock, holders]
