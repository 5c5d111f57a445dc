"""Planning and applying the stacks of a set, each in its turn.

A reader cannot be planned before its upstream's outputs are final. So a set goes in rounds: plan what can be planned,
apply it, and then plan what was waiting for that.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from kl.core.text import one_line
from kl.stacks.finding import require_apart
from kl.stacks.initializing import initialize
from kl.stacks.members import Member, Steps
from kl.stacks.model import Stack
from kl.stacks.order import Order
from kl.stacks.scheduling import side_by_side

_NAMED = 3


class Rounds:
    """`members` is in the order of the applies. That is the reverse of the stacks' order when they are destroyed."""

    def __init__(self, order: Order, members: Iterable[Member], steps: Steps, jobs: int) -> None:
        self.order, self._steps, self._jobs = order, steps, jobs
        self._of = {member.stack: member for member in members}
        self._numbers = {stack: number for number, stack in enumerate(self._of)}
        self._destroys = steps.request.arguments.destroy
        self.members: list[Member] = []
        self._earlier: dict[Stack, list[Member]] = {}
        self._arrange()

    def with_status(self, *statuses: str) -> list[Member]:
        return [member for member in self.members if member.status in statuses]

    def plan(self) -> None:
        """Afterwards, a stack is still `waiting` only if something that it reads has yet to change."""
        self._each(self.with_status("waiting"), self._steps.compare)
        self._initialize()
        self._each([each for each in self.members if not each.is_done], self._plan_if_ready, self._sources)
        # Only its plan may have shown what a stack reads.
        if seen := [each for each in self.members if each.places_read]:
            for member in seen:
                self.order.add_seen(member.stack, member.places_read)
                member.places_read = {}
            self.order.sort()
            self._arrange()
        for member in self.members:
            if not member.is_done:
                self._is_held_up(member, [] if self._destroys else self._earlier[member.stack])
        if not self._destroys:
            self._reverse_removals()

    def apply(self, soft_lock_id: str | None, *, has_limits: bool) -> None:
        """A stack is left for the next round while one that it follows is, or an earlier workspace of its own."""
        remaining = [each for each in self.members if not each.is_done]
        before, last_in = {}, dict[str, Member]()
        for member in remaining:
            before[member] = [each] if (each := last_in.get(member.stack.directory)) else []
            last_in[member.stack.directory] = member
        # The sum was judged with the room that earlier plans free, so those go first.
        freeing = [each for each in remaining if has_limits and _frees_room(each)]

        def waits_for(member: Member) -> list[Member]:
            return self._earlier[member.stack] + (freeing if member.check and not _frees_room(member) else [])

        def apply_if_ready(member: Member) -> None:
            earlier = self._earlier[member.stack]
            if failed := next((each for each in earlier if each.has_failed), None):
                member.skip(_after_failure(failed))
            elif pending := next((each for each in earlier + before[member] if not each.is_done), None):
                if member.status == "planned":
                    member.reason = f"comes after {pending.stack.label}"
            elif member.status != "waiting" and (member.status != "planned" or member.is_cleared):
                if member.plan_file:
                    self._steps.apply(member, soft_lock_id)
                member.is_done = True

        self._each(remaining, apply_if_ready, waits_for)

    def _reverse_removals(self) -> None:
        """A reader that gives up an output which its upstream removes must let go of the object before that goes."""
        planned = {each.stack.state_name: each for each in self.with_status("planned")}
        for link in self.order.links:
            reader, source = planned.get(link.reader), planned.get(link.source)
            changes = source.outcome.plan.output_changes if source and source.outcome else {}
            if reader and source and any(changes.get(name) == ("delete",) for name in link.outputs):
                self.order.turn_round(reader.stack, source.stack)
        self._arrange()

    def _arrange(self) -> None:
        stacks = self.order.stacks
        self.members = [self._of[stack] for stack in (stacks[::-1] if self._destroys else stacks)]
        earlier = defaultdict[Stack, list[Member]](list)
        for stack in stacks:
            for other in stack.after:
                first, second = (stack, other) if self._destroys else (other, stack)
                earlier[second].append(self._of[first])
        self._earlier = {stack: earlier[stack] for stack in stacks}

    def _initialize(self) -> None:
        variables = self._steps.request.arguments.variables

        needy = [each for each in self.members if not each.is_done and (each.status == "waiting" or each.plan_file)]
        if not needy:
            return
        failures = initialize([each.stack for each in needy], variables, self._jobs, self._steps.logs)
        for stack, error in failures.items():
            self._of[stack].fail(error)
        require_apart(self.order.stacks)
        # A module that has just been installed may read other states. A saved set keeps its order.
        if self.order.is_from_code:
            self.order.read_code([each.stack for each in needy if each.status == "waiting"], variables)
            self.order.sort()
            self._arrange()

    def _sources(self, member: Member) -> list[Member]:
        """A plan to destroy reads its upstream as it is, since that is destroyed afterwards."""
        return [] if self._destroys else [self._of[source] for source in member.stack.reads]

    def _plan_if_ready(self, member: Member) -> None:
        if not self._is_held_up(member, self._sources(member)) and member.status == "waiting":
            self._steps.plan(member, self._numbers[member.stack])

    def _is_held_up(self, member: Member, earlier: list[Member]) -> bool:
        if failed := next((each for each in earlier if each.has_failed), None):
            member.skip(_after_failure(failed))
            return True
        reasons = (_reason_to_wait(member.stack, source) for source in self._sources(member))
        if reason := next(filter(None, reasons), None):
            member.wait(reason)
        return reason is not None

    def _each(
        self,
        members: Sequence[Member],
        work: Callable[[Member], None],
        waits_for: Callable[[Member], Iterable[Member]] = lambda _: (),
    ) -> None:
        side_by_side(
            [member.stack for member in members],
            lambda stack: work(self._of[stack]),
            self._jobs,
            self._steps.logs.finished,
            lambda stack: (each.stack for each in waits_for(self._of[stack])),
        )


def _reason_to_wait(reader: Stack, source: Member) -> str | None:
    used, label = reader.reads[source.stack], source.stack.label
    if source.status == "waiting":
        return f"reads {label}, which is waiting"
    if source.status != "planned":
        return None
    if source.altered is None:
        return f"reads {label}, which is new"
    names = sorted(source.altered if used is None else source.altered & used)
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return f"{label} changes its {', '.join(map(one_line, names[:_NAMED]))}{more}" if names else None


def _after_failure(failed: Member) -> str:
    if failed.status == "skipped":
        return failed.reason
    return f"{failed.stack.label} {'was refused' if failed.status == 'refused' else 'failed'}"


def _frees_room(member: Member) -> bool:
    details = member.check.details if member.check else None
    return details is not None and any(change < 0 for change in details.type_changes.values())
