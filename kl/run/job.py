"""What a plan or an apply is asked to do, whom it reports to, and how it starts the binary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

from kl.changed.report import Report
from kl.client.context import Context
from kl.client.run_options import RunOptions
from kl.config.encryption import encrypts_state
from kl.core.api.holds import Holder
from kl.core.api.reviews import Review
from kl.core.api.slices import Scope
from kl.core.api.states import Head
from kl.core.text import plural
from kl.errors import BinaryFailedError, KlError, LockedError
from kl.faststart.interface import NOT_PLANNED, Verdict
from kl.run import unfinished_text
from kl.run.lease import LockWait, Run, take_soft_lock
from kl.run.results import Outcome
from kl.scoped.selection import Selection
from kl.terraform import runner
from kl.terraform.arguments import Arguments
from kl.terraform.binaries.binary import Binary
from kl.terraform.driver import Terraform
from kl.terraform.streams import Output, Sink


@dataclass(frozen=True)
class Request(RunOptions):
    arguments: Arguments = field(default_factory=Arguments)
    stdout_to_stderr: bool = False
    publishes: bool = False  # The summary goes into a file or a comment, so it needs any values that were asked for.
    quiet: bool = False  # The binary's output holds values, so some callers show only its errors.
    stand_in: bool = False  # kl is called as the binary, so stdout must be exactly what the binary would print.
    sink: Sink | None = None  # Takes the binary's output in place of the terminal, when stacks run side by side.


class Reporter(Protocol):
    def note(self, message: str) -> None: ...

    def waiting(self, refusal: LockedError, seconds_left: float) -> None: ...

    def selected(self, selection: Selection, changed: Report | None) -> None:
        """Called before each plan."""

    def judged(self, outcome: Outcome) -> None:
        """Called with the verdict, before a refusal is raised."""

    def registered(self, review: Review, page: str) -> None:
        """Called when a saved plan has got its review."""

    def confirm(self, outcome: Outcome) -> None:
        """Ask the user whether to apply. Raise unless they agree."""


class Job:
    """One `kl plan` or `kl apply`, with all that its steps share. It may start the binary several times."""

    def __init__(self, context: Context, request: Request, reporter: Reporter) -> None:
        self.context = context.with_fast_start(request.fast_start) if "fast_start" in request.from_flags else context
        self.request = request
        self.reporter = reporter
        self.arguments = request.arguments
        self.plan_digest: str | None = None  # Of the saved plan that is being applied.
        self.lock_wait = LockWait(self.arguments.lock_timeout, reporter.waiting)
        self.fast_start = NOT_PLANNED  # Of the last plan.
        self.cancellation: runner.Cancellation | None = None  # For a step that has no run to stop it.
        self._warned: set[str] = set()

    def check_backend(self) -> None:
        self.context.require_backend_agrees()
        if self.context.our_backend:
            return
        backend = self.context.backend
        what = f"the {backend.type if backend else 'local'} backend here is not KiloLock's"
        hint = "Move the state with `kl init --state NAME -- -migrate-state`."
        if backend and backend.type == "http" and not backend.address:
            what = "the http backend here has no address"
            hint = "Run `kl init`, or set TF_HTTP_ADDRESS."
        if self.request.soft_lock_id:
            raise KlError(f"A soft lock cannot be taken, because {what}.", hint)
        if self.request.require_quota:
            raise KlError(f"--require-quota cannot be met, because {what}.", hint)
        self.reporter.note(f"Quota preflight skipped: {what}.")

    def run(
        self,
        operation: Literal["plan", "apply"],
        *,
        ticket: str | None = None,
        adopt: bool = False,
        scope: Scope | None = None,
    ) -> Run:
        lease = self.request.lease
        soft_lock_id = self.request.soft_lock_id
        return Run(
            self.context,
            operation,
            lease,
            self.lock_wait,
            ticket=ticket,
            adopt=adopt,
            soft_lock_id=soft_lock_id,
            scope=scope,
            plan_digest=self.plan_digest,
            override_rules=self.request.override_rules,
        )

    def soft_lock(self, scope: Scope | None) -> Holder | None:
        """None unless the command names a soft lock."""
        request = self.request
        if request.soft_lock_id is None:
            return None
        ttl, reason = request.soft_lock_ttl, request.reason
        return take_soft_lock(
            self.context, request.soft_lock_id, self.lock_wait, ttl=ttl, reason=reason, for_plan=True, scope=scope
        )

    def warn_about(self, head: Head) -> None:
        """Say, once in a command, why objects may exist that the state lacks."""
        warnings = [unfinished_text.warning(apply) for apply in head.unfinished_applies]
        if head.kept_writes:
            warnings.append(
                f"{head.state_name} has {plural(head.kept_writes, 'refused write')} kept on the server, so resources "
                "may exist that the state lacks. Review with `kl state recover`."
            )
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self.context.warn(warning)

    def writes_encrypted(self, binary: Binary) -> bool:
        return binary.family == "tofu" and encrypts_state(self.context.directory, self.context.environ)

    def common_flags(self, *, lock: bool) -> list[str]:
        flags = [] if lock else ["-lock=false"]
        if self.arguments.lock_timeout:
            flags.append(f"-lock-timeout={self.arguments.lock_timeout:.3f}s")
        if not self.arguments.input:
            flags.append("-input=false")
        return flags + self.arguments.both

    def execute(
        self,
        terraform: Terraform,
        step: Literal["plan", "apply"],
        path: Path,
        flags: Sequence[str],
        run: Run | None,
        sink: Sink | None = None,
        on_warning: Callable[[], None] | None = None,
    ) -> None:
        """Plan into `path`, or apply it, with the output live or passed line by line to `sink`."""
        request = self.request
        if "-no-color" not in flags and not request.stand_in:
            flags = [*runner.colour_flags(stdout_to_stderr=request.stdout_to_stderr), *flags]
        # A secret that came in TF_CLI_ARGS goes on the same way, and not into arguments that `ps` shows to anyone.
        flags = list(flags)
        from_environment = self.arguments.variables[: self.arguments.variables_from_environment]
        hidden = [flag for flag in from_environment if flag in flags]
        for flag in hidden:
            flags.remove(flag)
        if run:
            run.require_held()
            run.apply_began |= step == "apply"
        fast_start = self.context.fast_start()
        start = replace(terraform, wrapper=fast_start).plan if step == "plan" else terraform.apply
        output = Output(request.quiet, request.stdout_to_stderr, sink or request.sink, on_warning)
        try:
            start(
                path, flags, hidden=hidden, output=output, cancellation=run.cancellation if run else self.cancellation
            )
        except BinaryFailedError:
            if run:
                run.confirm_held()
            raise
        finally:
            if step == "plan":
                self._explain(fast_start.verdict)

    def _explain(self, verdict: Verdict) -> None:
        if self.request.explain and verdict != self.fast_start:
            self.reporter.note(
                "Fast start: used." if verdict.used else f"Fast start: not used, because {verdict.reason}."
            )
        self.fast_start = verdict
