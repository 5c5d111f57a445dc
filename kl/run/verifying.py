"""The plan with no refresh that verifies what `--changed` chose. It blocks no other run."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

from kl.changed.trial import Trial
from kl.errors import BinaryFailedError, ForbiddenError, LockedError
from kl.run import holding
from kl.run.job import Job
from kl.run.planner import Planner, for_own_use
from kl.run.results import Access
from kl.scoped.cut import Cut
from kl.scoped.selection import Everything
from kl.terraform import planfile, runner, variables, warning_text
from kl.terraform.streams import STDERR, STDOUT, emit


class Verifier:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._printed: list[bytes] = []
        self._is_whole = False
        self._trial: Future[Trial | None] = Future()
        self._held = ExitStack()

    @property
    def warned(self) -> bool | None:
        """None unless it has planned the whole configuration."""
        return any(warning_text.missing(self._printed, (), colour=True)) if self._is_whole else None

    def start(self, selection: Everything | Cut, *, in_background: bool) -> bool:
        job = for_own_use(self._job, [*self._job.arguments.plan, "-refresh=false"])
        self._printed, self._is_whole, self._trial = [], isinstance(selection, Everything), Future()
        try:
            access, shadow = Access(lock=False), None
            if isinstance(selection, Cut):
                access = holding.slice_for_plan(job, self._held, selection.slice)
                shadow = self._held.enter_context(selection.shadow(job.context.environ))
        except (LockedError, ForbiddenError, OSError) as error:
            if job.arguments.lock and not isinstance(error, OSError):
                raise
            self._trial.set_result(None)
            return False
        path = self._held.enter_context(planfile.temporary())
        # This plan is a small one, so memory can be traded for time: that saves a third.
        planner = Planner(job, access, variables={"GOGC": job.context.environ.get("GOGC", "400")})

        def plan() -> Trial | None:
            try:
                planned = planner.plan(path, [], lambda _, line: self._printed.append(line), shadow)
            except BinaryFailedError:
                return None
            return Trial.of(planned, planfile.PlanFile(path))

        # In the background, a credential helper or another program could not ask at the terminal.
        is_piped = variables.come_through_pipes(job.arguments.variables, job.context.directory)
        if in_background and not is_piped and not runner.is_attended(job.context.environ):
            job.cancellation = access.run.cancellation if access.run else runner.Cancellation()
            self._trial = self._held.enter_context(ThreadPoolExecutor(1)).submit(plan)
            self._held.callback(job.cancellation.request)
            return True
        self._trial.set_result(plan())
        return False

    def result(self) -> Trial | None:
        """None if Terraform fails. The plan of everything that follows then gives the error, if a refresh leaves it."""
        with closing(self):
            trial = self._trial.result()
        runner.check_interrupt()
        return trial

    def close(self) -> None:
        """Stop the plan if it is still going on, and release what it held."""
        with runner.shielded():
            self._held.close()

    def show_warnings(self, shown: Iterable[bytes] = ()) -> None:
        """Those of its plan, unless the output that was `shown` has them already."""
        request, arguments = self._job.request, self._job.arguments
        if request.quiet:
            return
        plain = not request.stand_in and "-no-color" in runner.colour_flags(stdout_to_stderr=request.stdout_to_stderr)
        for line in warning_text.missing(self._printed, shown, colour=not (plain or arguments.no_color)):
            (request.sink or emit)(STDERR if request.stdout_to_stderr else STDOUT, line)
