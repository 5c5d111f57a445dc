"""One stack's part in a set: its plan and its apply, made of the steps of a single run."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec

from kl.changed.unchanged import unchanged_report
from kl.config.variables import declared_variables
from kl.core.api.quota import QuotaCheck
from kl.core.api.reviews import Review
from kl.core.state import remote_state
from kl.errors import KlError, LockedError, QuotaExceededError, RuleError, StalePlanError, UsageError
from kl.run import commands, inputs, plan_checks, preparing, reading, saving, unchanged, wiring
from kl.run.job import Job, Reporter, Request
from kl.run.judging import judge, quota_check
from kl.run.planning import make_plan
from kl.run.results import Outcome
from kl.scoped.selection import Nothing
from kl.stacks import reads, remainder
from kl.stacks.model import Outputs, Progress, Result, Stack
from kl.stacks.scheduling import failure_to
from kl.stacks.variables import for_stack
from kl.terraform.planfile import PlanFile
from kl.terraform.variables import Variables

Activity = Literal["comparing", "planning", "describing", "applying", "recording"]
_UNSAFE = re.compile(r"[^A-Za-z0-9._]+")


class StackReporter(Reporter, Protocol):
    def write(self, descriptor: int, line: bytes) -> None:
        """Terraform's output."""


class Logs(Progress, Protocol):
    def reporter(self, stack: Stack, activity: Activity) -> StackReporter:
        """It is used in the stack's own thread, until `finished`."""


@dataclass(eq=False)
class Member(Result):
    """`plan_file` is set from its plan until its apply. An empty plan is applied too, which records its baseline.

    `altered` has the outputs that the plan changes, and `check` what it asks of the quota.
    """

    plan_file: Path | None = None
    check: QuotaCheck | None = None
    altered: Outputs = frozenset()
    inputs: bytes | None = None
    review: Review | None = None
    has_consent: bool = False
    # Its plan has its consent, and any approval that it needs.
    is_cleared: bool = False
    # The plan of an apply that failed in an earlier run, and its `inputs`.
    unfinished: tuple[Path, bytes | None] | None = None
    places_read: dict[str, str] = field(default_factory=dict)
    # Nothing is left to do, in this stack or in those that it follows.
    is_done: bool = False

    def fail(self, error: KlError) -> None:
        self.status = "refused" if isinstance(error, RuleError | QuotaExceededError) else "failed"
        self.error, self.reason, self.is_done = error, "", True

    def skip(self, reason: str) -> None:
        self.status, self.reason, self.is_done = "skipped", reason, True

    def wait(self, reason: str) -> None:
        """Any plan that it has was made from outputs that are about to change."""
        self.status, self.reason = "waiting", reason
        self.outcome = self.plan_file = self.check = self.review = None
        self.has_consent = self.is_cleared = False


@dataclass
class Steps:
    """`request` is the command's. `flags` are the run options that flags set, which win over each stack's settings.

    With a `folder`, plans are saved there. `missing` are variables that the first plans had and this command lacks.
    `apply_variables` are the flags that go with a plan which an earlier command saved.
    """

    request: Request
    flags: Mapping[str, Any]
    logs: Logs
    folder: Path | None
    missing: Sequence[str] = ()
    apply_variables: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._variables = Variables(self.request.arguments.variables)

    def run(self, member: Member, activity: Activity, work: Callable[[Job], None]) -> None:
        """A failure is the member's. The job has no soft lock, which is taken once the whole set is known to fit."""
        stack, given = member.stack, self.request.arguments
        if activity not in ("comparing", "describing"):
            self.logs.started(stack, activity)
        with (
            failure_to(member.fail, stack),
            closing(stack.context) as context,
            self._variables.repeatable(context.directory) as variables,
        ):
            hidden = for_stack(variables[: given.variables_from_environment], context)
            arguments = replace(
                given,
                variables=for_stack(variables, context),
                variables_from_environment=len(hidden),
                input=False,
                out=None,
            )
            reporter = self.logs.reporter(stack, activity)
            options = vars(replace(context.settings.run_options(self.flags), soft_lock_id=None))
            work(Job(context, replace(self.request, arguments=arguments, sink=reporter.write, **options), reporter))

    def compare(self, member: Member) -> None:
        """Under --changed, find with no `init` and no binary that there is nothing to plan."""
        arguments = self.request.arguments
        if member.stack.state_name and not (arguments.destroy or arguments.refresh_only or self.missing):
            self.run(member, "comparing", partial(_compare, member))

    def plan(self, member: Member, number: int) -> None:
        # Messages about a saved plan give its file's name.
        name = f"{number}-{_UNSAFE.sub('-', member.stack.label)[-100:].strip('-.')}.tfplan"
        self.run(member, "planning", partial(self._plan, member, self.folder / name if self.folder else None))

    def apply(self, member: Member, soft_lock_id: str | None) -> None:
        activity: Activity = "recording" if member.status == "unchanged" else "applying"
        self.run(member, activity, partial(self._apply, member, soft_lock_id))

    def _plan(self, member: Member, path: Path | None, job: Job) -> None:
        declared = declared_variables(job.context.directory, tofu=True) if self.missing else {}
        if name := next((each for each in self.missing if each in declared), None):
            raise UsageError(
                f"The saved file does not hold var.{name}, which its plans were made with.",
                f"Give it again, with -var or TF_VAR_{name}.",
            )
        job.arguments = replace(job.arguments, out=str(path) if path else None)
        with inputs.captured(job, plans=True), ExitStack() as held:
            preparing.prepare(job)
            digest = remainder.inputs_of(job.context, job.arguments.variables) if path else None
            planned = make_plan(job, held, applying=False)
            outcome = member.outcome = judge(job, planned, None)
            check = quota_check(job, planned) if outcome.has_changes else None
            member.check = msgspec.structs.replace(check, run_id=None) if check else None
            member.altered = _altered(outcome)
            # A digest would let someone test guesses at what an encrypted plan hides.
            member.inputs = None if outcome.encrypted else digest
            if not isinstance(outcome.selection, Nothing):
                member.places_read = {} if member.stack.reads_are_known else _places_read(job, outcome)
                member.has_consent = not outcome.has_changes or _only_finishes(job, member, outcome)
                if path and (outcome.has_changes or not job.arguments.destroy):
                    if self.request.arguments.out:
                        plan_checks.warn_about_files_made(job, outcome)
                    PlanFile(outcome.path).save(saving.note_for(job, outcome), path)
                    member.plan_file, member.outcome = path, replace(outcome, path=path)
        member.status, member.reason = "planned" if outcome.has_changes else "unchanged", ""

    def _apply(self, member: Member, soft_lock_id: str | None, job: Job) -> None:
        assert member.plan_file
        planned = member.outcome
        arguments = replace(job.arguments, plan_file=str(member.plan_file), destroy=False, refresh_only=False, plan=[])
        # A plan holds its variables, except for ephemeral ones and those that make its key.
        if planned is None:
            arguments.variables = for_stack(self.apply_variables, job.context)
        else:
            arguments.unknown = []
            if not (planned.encrypted or planned.binary.saved_plan_takes_variables):
                arguments.variables = []
        request = replace(job.request, arguments=arguments, soft_lock_id=soft_lock_id)
        try:
            applied = commands.apply_saved(job.context, request, job.reporter, member.plan_file)
        except (StalePlanError, LockedError) as error:
            # An empty plan builds nothing, so it may give way to another run. Its upstream must be as it was.
            if member.status == "planned" or "upstream" in error.details:
                raise
        else:
            member.outcome = replace(planned, head=applied.head) if planned else applied
        member.status, member.reason = "applied" if member.status == "planned" else "unchanged", ""
        member.plan_file = None


def _compare(member: Member, job: Job) -> None:
    if not job.request.changed:
        return
    with inputs.captured(job, plans=True):
        job.check_backend()
        preparing.require_state_is_complete(job.context)
        if report := unchanged_report(job.context, job.arguments):
            planned = replace(unchanged.planned(job, job.context.binary, Path()), changed=report)
            member.outcome, member.status, member.reason = judge(job, planned, None), "unchanged", ""


def _altered(outcome: Outcome) -> Outputs:
    """A state that does not exist yet cannot be read at all. A new output counts, as a reader may `try` it."""
    if outcome.has_changes and outcome.head and not outcome.head.exists:
        return None
    return frozenset(name for name, actions in outcome.plan.output_changes.items() if actions != ("no-op",))


def _places_read(job: Job, outcome: Outcome) -> dict[str, str]:
    found = (each for each in reading.data_sources(job, outcome) if each.type == remote_state.TYPE)
    return {each.address: reads.place_read(each.attributes, job.context) for each in found}


def _only_finishes(job: Job, member: Member, outcome: Outcome) -> bool:
    if not (member.unfinished and member.inputs and member.unfinished[1] == member.inputs):
        return False
    earlier = reading.inspect(job, wiring.for_show(job.context, outcome.binary), member.unfinished[0])
    return remainder.is_rest_of(outcome.plan, earlier)
