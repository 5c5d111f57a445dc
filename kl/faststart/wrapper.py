"""Running a step with fast start where that is safe, and without it where anything is in doubt."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from kl.faststart import packages
from kl.faststart.interface import NOT_PLANNED, ListBlocks, UnfitError, Verdict, reason_for
from kl.terraform import streams
from kl.terraform.driver import SUCCESS_CODES, Start, Step, Terraform
from kl.terraform.runner import Completed

if TYPE_CHECKING:
    from kl.faststart.session import Session


class FastStart:
    """A `Terraform.wrapper`. Threads may share it. `verdict` is that of its last `plan`."""

    def __init__(self, list_blocks: ListBlocks, warn: Callable[[str], None], *, is_wanted: Callable[[], bool]) -> None:
        self.verdict = NOT_PLANNED
        self._list_blocks, self._warn, self._is_wanted = list_blocks, warn, is_wanted

    def __call__(self, step: Step, start: Start) -> Completed:
        is_wanted = self._is_wanted()
        with ExitStack() as stack:
            try:
                if not is_wanted:
                    raise UnfitError("it is turned off")
                session = self._open(stack, step)
                served = session.listen()
            except Exception as error:  # Whatever went wrong, Terraform can do without fast start.
                stack.close()
                return self._without(step, start, reason_for(error))
            self._record(step, Verdict(True))
            done = start(served)
        if done.returncode in SUCCESS_CODES:
            return done
        if session.trouble:
            self._warn(
                f"Fast start failed, because {session.trouble}. Running `{step.command}` again without it. "
                "KL_FAST_START=0 turns it off."
            )
            return self._without(step, start, session.trouble)
        return _with_report(done, step.output, session.crash_report())

    def warm(self, terraform: Terraform) -> None:
        """Fill the cache for the providers that `init` has installed."""
        step = Step(terraform.binary, ["init"], terraform.directory, terraform.env, streams.CAPTURED)
        if self._is_wanted():
            with suppress(Exception), ExitStack() as stack:
                self._open(stack, step)

    def _open(self, stack: ExitStack, step: Step) -> "Session":
        if sys.platform != "linux":
            raise UnfitError("it needs Linux")
        installed = packages.installed(step.directory, step.env)
        if not any(each.is_large for each in installed):
            raise UnfitError("no provider is large enough to gain from it")
        # Every command loads this module, and few need HTTP/2, which takes 30 ms to import.
        session: Session = stack.enter_context(import_module("kl.faststart.session").session(step, self._list_blocks))
        session.prepare(installed)
        return session

    def _without(self, step: Step, start: Start, reason: str) -> Completed:
        self._record(step, Verdict(False, reason))
        return start(step)

    def _record(self, step: Step, verdict: Verdict) -> None:
        if step.command == "plan":
            self.verdict = verdict


def _with_report(done: Completed, output: streams.Output, report: bytes) -> Completed:
    if output.capture:
        return done._replace(stderr=done.stderr + report)
    for line in report.splitlines(keepends=True):
        (output.sink or streams.emit)(streams.STDERR, line)
    return done
