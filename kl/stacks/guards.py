"""What the server does for a whole set: judge its sum, keep its quota and soft locks, and hold its review."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import msgspec

from kl.client.context import Context
from kl.core import urls
from kl.core.api import holds, platform, quota, reviews
from kl.core.api.endpoint import Empty, Role
from kl.core.api.grants import describe
from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import Review
from kl.core.rules import require_admitted
from kl.errors import ConflictError, ForbiddenError, KlError, QuotaExceededError, RuleError, StalePlanError
from kl.plan.review_summary import within_limits
from kl.run import holding, inputs, lease, review
from kl.run.job import Job
from kl.stacks.members import Member, Steps
from kl.stacks.model import Stack
from kl.stacks.order import by_tenant
from kl.stacks.scheduling import side_by_side
from kl.terraform import runner

_SEVERITY = ("ok", "soft_exceeded", "hard_exceeded")
# All summaries of a set go in one request, so its plans share the room for values.
_VALUE_BYTES = 8 * 2**20


class Guards:
    """All of a set's states must be on one server, and the token of each stack must reach them all."""

    def __init__(self, members: Sequence[Member], steps: Steps, jobs: int) -> None:
        self._members, self._steps, self._jobs = members, steps, jobs
        self.soft_lock_id = steps.request.soft_lock_id
        # The names of the states that have the set's soft lock, and of those that got it from this command.
        self._locked = set[str]()
        self._newly_locked = set[str]()
        self._reservations: dict[Member, str] = {}

    def find_soft_locks(self) -> None:
        for tenant, stack in by_tenant(each.stack for each in self._members).items() if self.soft_lock_id else ():
            holders = stack.context.api.call(holds.HOLDERS, holds.ListHolders(tenant)).holders
            self._locked |= {
                each.state_name for each in holders if (each.kind, each.id) == ("soft_lock", self.soft_lock_id)
            }

    def judge(self, planned: Sequence[Member], *, reserve: bool) -> QuotaReply | None:
        """Mark the plans that are refused. Returns the gravest verdict, and of those the last."""
        checks = {
            member: msgspec.structs.replace(
                member.check,
                reserve=reserve,
                soft_lock_id=self.soft_lock_id if member.check.state_name in self._locked else None,
                override_rules=self._steps.request.override_rules,
                ttl_seconds=member.check.ttl_seconds + self._steps.request.wait_for_approval,
            )
            for member in planned
            if member.check
        }
        if not checks:
            return None
        runner.check_interrupt()
        replies = server_of(checks).api.call(quota.CHECK_SET, quota.SetCheck(list(checks.values()))).replies
        for (member, check), reply in zip(checks.items(), replies, strict=True):
            if outcome := member.outcome:
                summary = msgspec.structs.replace(outcome.summary, quota=reply)
                member.outcome = replace(outcome, quota=reply, summary=summary)
            if reply.reservation_id and not check.soft_lock_id:
                self._reservations[member] = reply.reservation_id
            try:
                require_admitted(reply, tried_override=check.override_rules is not None)
            except (QuotaExceededError, RuleError) as refusal:
                member.fail(refusal)
        return max(reversed(replies), key=lambda each: _SEVERITY.index(each.settled().status or "ok"))

    def take_soft_locks(self, members: Sequence[Member]) -> None:
        """A waiting stack is held whole. A plan was made with no lock kept, so its state must still be as it was."""

        def take(member: Member, job: Job) -> None:
            name, outcome = job.context.state_name, member.outcome
            job.request = replace(job.request, soft_lock_id=self.soft_lock_id)
            soft_lock = job.soft_lock(outcome.scope if outcome else None)
            if name not in self._locked:
                self._newly_locked.add(name)
            self._locked.add(name)
            if outcome and outcome.head:
                if not outcome.scope and holding.read_head(job).version != outcome.head.version:
                    raise StalePlanError(f"{name} has changed since it was planned.", "Plan again.")
                member.outcome = replace(outcome, soft_lock=soft_lock)

        if self.soft_lock_id:
            self._each([each for each in members if each.stack.state_name], take)

    def register(self, planned: Sequence[Member], waiting: Sequence[Member]) -> Review | None:
        """One review for those of these plans whose states are on the server. None if there is none, or one fails."""
        ours = [member for member in planned if member.stack.state_name]
        requests: dict[Member, reviews.Register] = {}

        def describe(member: Member, job: Job) -> None:
            outcome = member.outcome
            assert outcome
            assert outcome.head
            job.request = replace(job.request, soft_lock_id=self.soft_lock_id)
            with inputs.captured(job, plans=True):
                request = review.registration(job, outcome, base_version=outcome.head.version, quota=outcome.quota)
            request.summary = within_limits(request.summary, value_bytes=_VALUE_BYTES // len(ours))
            requests[member] = request

        self._each(ours, describe)
        if not ours or len(requests) < len(ours):
            return None
        requests[ours[0]].summary.waiting = [each.stack.state_name or each.stack.label for each in waiting]
        registered = server_of(ours).api.call(
            reviews.REGISTER_SET, reviews.RegisterSet([requests[each] for each in ours])
        )
        for member, own in zip(ours, registered.members, strict=True):
            member.review = own
            member.outcome = member.outcome and replace(member.outcome, review_id=registered.id)
        return registered

    def release_soft_locks(self, members: Iterable[Member], *, only_new: bool = False) -> None:
        """With `only_new`, those stay that protect the plans of an earlier command."""
        for member in members:
            if self.soft_lock_id and member.stack.state_name in (self._newly_locked if only_new else self._locked):
                with closing(member.stack.context) as context:
                    lease.release_plan_lock(context, self.soft_lock_id)
                member.outcome = member.outcome and replace(member.outcome, soft_lock=None)

    def release_reservations(self) -> None:
        """Those that an apply has not used up. They run out by themselves if this fails."""
        with runner.shielded():
            while self._reservations:
                member, reservation_id = self._reservations.popitem()
                with suppress(KlError), closing(member.stack.context) as context:
                    context.api.call(quota.RELEASE, quota.Release(context.state_name, reservation_id), retry=False)

    def _each(self, members: Sequence[Member], work: Callable[[Member, Job], None]) -> None:
        by_stack = {member.stack: member for member in members}

        def run(stack: Stack) -> None:
            self._steps.run(by_stack[stack], "describing", partial(work, by_stack[stack]))

        side_by_side(list(by_stack), run, self._jobs, self._steps.logs.finished)


def require_one_token(stacks: Sequence[Stack]) -> None:
    """Refuse before anything is planned. A CI job can get another token for each environment, so each is asked."""
    ours = {stack.state_name: stack for stack in stacks if stack.state_name}
    by_environment = {tuple(name.split("/")[:2]): stack for name, stack in ours.items()}
    for stack in by_environment.values() if len(ours) > 1 else ():
        with closing(stack.context) as context:
            token = context.api.call(platform.WHOAMI, Empty())
        for name, other in ours.items():
            is_reached = any(grant.allows(Role.PLAN, name) for grant in token.grants)
            if not is_reached and urls.same_server(other.context.server_url, context.server_url):
                raise ForbiddenError(
                    f"A set is judged as a whole, so one token must be able to plan all of its states. "
                    f"The token {token.name} has {describe(token.grants)}, which is not enough for {name}.",
                    "Give one token or trust rule all of them, or run a part at a time, with --workspace or folders.",
                )


def server_of(members: Iterable[Member]) -> Context:
    first, *others = (member.stack for member in members)
    for other in others:
        if not urls.same_server(other.context.server_url, first.context.server_url):
            raise ConflictError(
                f"{first.label} and {other.label} keep their states on different servers, and a set has one.",
                "Name the folders of one server at a time.",
            )
    return first.context
