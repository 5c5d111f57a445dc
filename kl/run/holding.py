"""What a run holds on the server, and so which part of the state Terraform gets.

A whole state is held before it is planned, so its plan cannot go stale. For a slice, only the plan tells which rows to
hold: the run blocks nobody while it plans, and holding the rows afterwards raises StalePlanError if they have changed.
On a backend that is not KiloLock's, Terraform does its own locking.

Whatever a function takes is released when its `held` stack closes.
"""

import uuid
from contextlib import ExitStack

from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.core.api.holds import Holder
from kl.core.api.slices import Scope, Slice
from kl.core.api.states import Head
from kl.run import lease, wiring
from kl.run.job import Job
from kl.run.lease import Run
from kl.run.results import Access, Planned
from kl.terraform.planfile import SavedPlan


def nothing(job: Job) -> Access:
    """For a run with nothing to plan."""
    return Access(lock=False, head=read_head(job))


def slice_for_plan(job: Job, held: ExitStack, slice_: Slice) -> Access:
    return _on_slice(held.enter_context(job.run("plan", scope=Scope(slice_))))


def scope_for_apply(job: Job, held: ExitStack, scope: Scope) -> Access:
    _before_apply(job, held, scope)
    return _on_slice(held.enter_context(job.run("apply", scope=scope)))


def whole_for_plan(job: Job, held: ExitStack) -> Access:
    if not job.context.our_backend:
        return Access(lock=job.arguments.lock)
    ticket = str(uuid.uuid4())
    lock_id = job.request.soft_lock_id
    soft_lock = job.soft_lock(None)
    if not job.arguments.lock:
        return _on_whole(job, None, read_head(job), ticket, soft_lock)
    run = held.enter_context(job.run("plan", ticket=ticket))
    # This run may have waited for the apply of an earlier plan with the same id, and that ends the soft lock.
    if lock_id and not lease.is_soft_locked(job.context, lock_id):
        soft_lock = job.soft_lock(None)
    return _on_whole(job, run, run.started.head, ticket, soft_lock)


def whole_for_apply(job: Job, held: ExitStack, *, ticket: str | None = None, adopt: bool = False) -> Access:
    if not job.context.our_backend:
        return Access(lock=job.arguments.lock)
    ticket = ticket or str(uuid.uuid4())
    _before_apply(job, held, None)
    run = held.enter_context(job.run("apply", ticket=ticket, adopt=adopt))
    return _on_whole(job, run, run.started.head, ticket)


def for_saved_plan(job: Job, held: ExitStack, saved: SavedPlan) -> Access:
    note = saved.metadata
    if note is None:
        # Plain Terraform saved this plan, so its lock address has no ticket. The server joins its lock to the run by
        # its token and user instead.
        return whole_for_apply(job, held, adopt=saved.encrypted or saved.backend_config.get("lock_address") is not None)
    if note.scope and job.context.our_backend:
        return scope_for_apply(job, held, note.scope)
    return whole_for_apply(job, held, ticket=note.ticket)


def soft_lock_for(job: Job, planned: Planned) -> Holder | None:
    """The soft lock that protects this plan until it is applied. That of a slice can be taken only now."""
    return (planned.access.soft_lock or job.soft_lock(planned.scope)) if planned.has_changes else None


def read_head(job: Job) -> Head:
    return job.context.api.call(states.HEAD, OfState(job.context.state_name))


def _before_apply(job: Job, held: ExitStack, scope: Scope | None) -> None:
    lock_id = job.request.soft_lock_id
    if not job.arguments.lock:
        job.context.warn("-lock=false is ignored: an apply on a KiloLock backend always holds the lock.")
    if lock_id and (job.request.soft_lock_ttl or job.request.reason):
        # A soft lock that an earlier plan took outlives a failed apply, so that the apply can be tried again.
        if not lease.is_soft_locked(job.context, lock_id):
            held.enter_context(lease.released_on_failure(job.context, lock_id))
        job.soft_lock(scope)


def _on_whole(job: Job, run: Run | None, head: Head, ticket: str, soft_lock: Holder | None = None) -> Access:
    route = wiring.whole_state(run.id if run else None, ticket, job.request.soft_lock_id)
    return Access(lock=run is not None, route=route, run=run, head=head, ticket=ticket, soft_lock=soft_lock)


def _on_slice(run: Run) -> Access:
    # Terraform's lock takes nothing here. It only tells the server which read is Terraform's own.
    return Access(lock=True, route=wiring.one_slice(run.id), run=run, head=run.started.head)
