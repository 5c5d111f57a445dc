"""kl's runs: holds that last as long as their lease is renewed."""

from kl.core.api.endpoint import Role
from kl.core.api.holds import EndRun, RunStarted, StartRun
from kl.core.api.states import Head
from kl.core.api.unfinished import BeginApply
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import InvalidInputError, NotFoundError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.holds import BinaryLock, Hold, Label, blockers, commit_label
from kl.server.model.holds_text import lost
from kl.server.services import slices
from kl.server.services.locking import approval_gate, locks
from kl.server.store import applies, states
from kl.server.store.state_tx import state_transaction


def start(db: Database, caller: Caller, name: StateName, request: StartRun) -> RunStarted:
    if request.operation != "plan":
        caller.require(Role.APPLY, str(name), "An apply")
    with state_transaction(db, caller, name) as stx:
        if run := stx.find_hold("run", request.id):
            locks.require_own(caller, name, run)
            stx.renew_hold(run)
        else:
            # An expired token may finish a run, but not start one: it would stop working partway, and the lease could
            # no longer be renewed.
            caller.require_unexpired()
            run = Hold(
                kind="run",
                id=request.id,
                operation=request.operation,
                scope=request.scope,
                soft_lock_id=request.soft_lock_id,
                label=Label(
                    who=one_line(request.who),
                    link=one_line(request.link, 1000),
                    git_commit=commit_label(one_line(request.commit, 80), uncommitted=request.uncommitted),
                ),
                binary=BinaryLock(ticket=request.ticket, adopt=request.adopt),
            )
            stx.draft_hold(run, lease=request.lease_seconds)
            overridden = not run.is_plan and approval_gate.admit_run(stx, run, request)
            # If another run is in the way, say that and not "stale": planning again is useless until it has ended.
            if run.scope and not blockers(stx.holds, run):
                check = slices.require_current if run.is_plan else slices.require_fresh
                check(stx.tx, stx.state, run.scope)
            locks.acquire(stx, run)
            approval_gate.note_start(stx, run, request, overridden=overridden)
        count = slices.count(stx.tx, stx.state, run.scope.slice) if run.scope else None
        return RunStarted(states.head(stx.tx, stx.state), count, run.progress.review_id)


def renew(db: Database, caller: Caller, name: StateName, run_id: str) -> None:
    with state_transaction(db, caller, name) as stx:
        if not (run := stx.find_hold("run", run_id)):
            stx.commit_and_raise(lost(run_id))
        locks.require_own(caller, name, run)
        stx.renew_hold(run)


def begin_apply(db: Database, caller: Caller, name: StateName, request: BeginApply) -> None:
    with state_transaction(db, caller, name) as stx:
        if not (run := stx.find_hold("run", request.run_id)):
            stx.commit_and_raise(lost(request.run_id))
        if run.is_plan:
            raise InvalidInputError(f"The run {run.id} is a plan, and applies nothing.")
        applies.begin(stx.tx, stx.state.id, stx.state.version, run, request)


def dismiss_unfinished(db: Database, caller: Caller, name: StateName, run_id: str) -> None:
    with state_transaction(db, caller, name) as stx:
        if not applies.dismiss(stx.tx, stx.state.id, run_id):
            raise NotFoundError(f"{name} has no unfinished apply {run_id}.", "`kl state recover` lists them.")
        stx.audit("apply.dismiss", id=run_id)


def end(db: Database, caller: Caller, name: StateName, request: EndRun) -> Head:
    with state_transaction(db, caller, name) as stx:
        if waiter := stx.find_hold("waiter", request.id):
            stx.end_hold(waiter)
        if run := stx.find_hold("run", request.id):
            locks.require_own(caller, name, run)
            approval_gate.note_end(stx, run, request)
            stx.end_hold(run, "run.end", applied=request.applied and not run.is_plan, saved=not request.killed)
        return states.head(stx.tx, stx.state)
