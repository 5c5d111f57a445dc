"""The three ways to run: on a backend that is not KiloLock's, on a whole state, and on a slice of one.

A mode decides what is held on the server, when, and which part of the state the binary gets. The steps in
`planning` and `applying` are the same for all three.
"""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from kl.client import identity
from kl.core.api import quota, states
from kl.core.api.endpoint import OfState
from kl.core.api.holds import Holder
from kl.core.api.slices import Scope
from kl.core.api.states import Head
from kl.run import lease, wiring
from kl.run.job import Job
from kl.run.lease import Run
from kl.run.results import Planned, Targeting
from kl.run.wiring import Wiring
from kl.terraform.backend import Backend
from kl.terraform.planfile import SavedPlan


@dataclass(frozen=True, kw_only=True)
class Access:
    """How the binary gets at the state in one step.

    `lock` tells whether the binary should lock. `head` is the state as the step found it, and `ticket` is what lets
    the binary's own lock request join `run`.
    """

    lock: bool
    route: Wiring = wiring.UNCHANGED
    run: Run | None = None
    head: Head | None = None
    ticket: str | None = None
    soft_lock: Holder | None = None


Planner = Callable[[Access], Planned]


class Mode(ABC):
    """Whatever a method holds on the server is released when its `held` stack closes."""

    def __init__(self, job: Job) -> None:
        self.job = job

    @abstractmethod
    def hold_for_plan(self, held: ExitStack) -> Access:
        """For `kl plan`."""

    @abstractmethod
    def hold_for_apply(self, held: ExitStack) -> Access:
        """For applying a plan, whether it is saved or still to be made."""

    def plan_for_apply(self, held: ExitStack, make_plan: Planner) -> tuple[Planned, Access]:
        """For a one-step `kl apply`: the plan, and the access with which to apply it."""
        access = self.hold_for_apply(held)
        return make_plan(access), access

    def soft_lock_for(self, planned: Planned, access: Access) -> Holder | None:
        """The soft lock that protects this plan until it is applied."""
        return access.soft_lock if planned.has_changes else None

    @abstractmethod
    def quota_check(self, planned: Planned, access: Access) -> quota.QuotaCheck | None:
        """What the plan does to the count of resources, or None where there is no server to ask."""


class Foreign(Mode):
    """The backend is not KiloLock's. The binary does its own locking, and kl holds nothing."""

    def hold_for_plan(self, held: ExitStack) -> Access:
        return Access(lock=self.job.arguments.lock)

    def hold_for_apply(self, held: ExitStack) -> Access:
        return Access(lock=self.job.arguments.lock)

    def quota_check(self, planned: Planned, access: Access) -> None:
        return None


class _Ours(Mode):
    def __init__(self, job: Job, backend: Backend) -> None:
        super().__init__(job)
        self.backend = backend

    def _before_apply(self, held: ExitStack, scope: Scope | None) -> None:
        job = self.job
        lock_id = self.job.request.soft_lock_id
        if not job.arguments.lock:
            job.context.warn("-lock=false is ignored: an apply on a KiloLock backend always holds the lock.")
        if lock_id and (job.request.soft_lock_ttl or job.request.reason):
            # A soft lock that an earlier plan took outlives a failed apply, so that the apply can be tried again.
            if not lease.is_soft_locked(job.context, lock_id):
                held.enter_context(lease.released_on_failure(job.context, lock_id))
            job.soft_lock(scope)

    def _new_check(self, access: Access) -> quota.QuotaCheck:
        # A plan's own reservation must not count against it, so its soft lock is named even when nothing is reserved.
        return quota.QuotaCheck(
            self.job.context.state_name,
            holder=identity.who(),
            run_id=access.run.id if access.run else None,
            soft_lock_id=self.job.request.soft_lock_id,
        )


class Whole(_Ours):
    """The whole state is held before it is planned, so the plan cannot go stale."""

    def __init__(self, job: Job, backend: Backend, *, ticket: str | None = None, adopt: bool = False) -> None:
        super().__init__(job, backend)
        self._ticket = ticket or str(uuid.uuid4())
        self._adopt = adopt

    def hold_for_plan(self, held: ExitStack) -> Access:
        job = self.job
        lock_id = self.job.request.soft_lock_id
        soft_lock = job.soft_lock(None) if lock_id else None
        if not job.arguments.lock:
            return self._access(None, job.context.api.call(states.HEAD, OfState(job.context.state_name)), soft_lock)
        run = held.enter_context(job.run("plan", ticket=self._ticket))
        # This run may have waited for the apply of an earlier plan with the same id, and that ends the soft lock.
        if lock_id and not lease.is_soft_locked(job.context, lock_id):
            soft_lock = job.soft_lock(None)
        return self._access(run, run.started.head, soft_lock)

    def hold_for_apply(self, held: ExitStack) -> Access:
        self._before_apply(held, None)
        run = held.enter_context(self.job.run("apply", ticket=self._ticket, adopt=self._adopt))
        return self._access(run, run.started.head, None)

    def _access(self, run: Run | None, head: Head, soft_lock: Holder | None) -> Access:
        self.job.warn_about(head)
        route = wiring.whole_state(run.id if run else None, self._ticket, self.job.request.soft_lock_id)
        return Access(lock=run is not None, route=route, run=run, head=head, ticket=self._ticket, soft_lock=soft_lock)

    def quota_check(self, planned: Planned, access: Access) -> quota.QuotaCheck:
        check = self._new_check(access)
        check.planned_resource_delta = planned.plan.estimate
        check.projected_resources = planned.plan.exact
        check.encrypted = self.job.writes_encrypted(planned.binary)
        return check


class Sliced(_Ours):
    """The binary gets a slice of the state.

    Only the plan tells which rows to hold. So the run blocks nobody while it plans, and the plan can go stale.
    """

    def __init__(self, job: Job, backend: Backend, scope: Scope) -> None:
        super().__init__(job, backend)
        self._scope = scope

    def hold_for_plan(self, held: ExitStack) -> Access:
        run = held.enter_context(self.job.run("plan", scope=self._scope))
        return self._access(run)

    def hold_for_apply(self, held: ExitStack) -> Access:
        self._before_apply(held, self._scope)
        return self._access(held.enter_context(self.job.run("apply", scope=self._scope)))

    def plan_for_apply(self, held: ExitStack, make_plan: Planner) -> tuple[Planned, Access]:
        with self.job.run("plan", scope=self._scope) as run:
            planned = make_plan(self._access(run))
        assert planned.scope
        return planned, Sliced(self.job, self.backend, planned.scope).hold_for_apply(held)

    def _access(self, run: Run) -> Access:
        self.job.warn_about(run.started.head)
        # The binary's lock takes nothing here. It only tells the server which read is the binary's own.
        return Access(lock=True, route=wiring.one_slice(run.id), run=run, head=run.started.head)

    def soft_lock_for(self, planned: Planned, access: Access) -> Holder | None:
        wanted = self.job.request.soft_lock_id and planned.has_changes
        return self.job.soft_lock(planned.scope) if wanted else None

    def quota_check(self, planned: Planned, access: Access) -> quota.QuotaCheck:
        assert access.run
        before = access.run.started.slice_resources or 0
        check = self._new_check(access)
        check.planned_resource_delta = (planned.plan.projected(before) or 0) - before
        return check


def for_targeting(job: Job, targeting: Targeting) -> Mode:
    backend = job.context.our_backend
    if backend is None:
        return Foreign(job)
    if targeting.cut:
        return Sliced(job, backend, Scope(targeting.cut.slice))
    return Whole(job, backend)


def for_saved_plan(job: Job, saved: SavedPlan) -> Mode:
    backend = job.context.our_backend
    note = saved.metadata
    if backend is None:
        return Foreign(job)
    if note is None:
        # The plain binary saved this plan, so its lock address has no ticket. The server joins the binary's lock to the
        # run by its token and user instead.
        return Whole(job, backend, adopt=saved.encrypted or saved.backend_config.get("lock_address") is not None)
    if note.scope:
        return Sliced(job, backend, note.scope)
    return Whole(job, backend, ticket=note.ticket)
