"""A stand-in's plan, apply and destroy: kl's run, with what the binary would print."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kl.cli.run import plan_apply, progress, rewriting
from kl.cli.stand_in.dialogue import Dialogue
from kl.run.results import Outcome


class CancelledError(Exception):
    """The user did not say yes, and has been told so in the binary's words."""


class Reporter(plan_apply.Reporter):
    """kl's own lines go to stderr as usual. The question and the closing lines are the binary's, on stdout."""

    stand_in = True

    @contextmanager
    def running(self) -> Iterator[None]:
        line = self.line
        self._needs_destroy_summary = line.command == "destroy" and not line.arguments.json
        with ExitStack() as self._filters:
            if line.arguments.json and line.command != "plan" and not line.arguments.plan_file:
                one_run = rewriting.OneJsonRun(destroy=line.command == "destroy")
                self._filters.enter_context(rewriting.stdout_through(one_run))
            yield

    def judged(self, outcome: Outcome) -> None:
        super().judged(outcome)
        if self.line.arguments.auto_approve or not outcome.has_changes:
            self._before_apply()

    def confirm(self, outcome: Outcome) -> None:
        if not self._dialogue(outcome).ask(self.line.arguments):
            print("Destroy cancelled." if self.line.arguments.destroy else "Apply cancelled.")
            sys.stdout.flush()
            raise CancelledError
        self._before_apply()

    def finished(self, outcome: Outcome) -> None:
        if self.line.command != "plan":
            return
        progress.show_soft_lock(outcome, self.request)
        if outcome.has_changes and not self.line.arguments.json and not self.context.environ.get("TF_IN_AUTOMATION"):
            self._dialogue(outcome).show_next_step(self.line.arguments)

    def _dialogue(self, outcome: Outcome) -> Dialogue:
        return Dialogue(outcome.binary, self.context.workspace, colour=not self.line.arguments.no_color)

    def _before_apply(self) -> None:
        """Start rewriting stdout, to end a destroy with the binary's own summary.

        That makes stdout a pipe that is read line by line. Any earlier, the plan would not see the terminal's width,
        and the question, which ends with no newline, would not be shown.
        """
        if self._needs_destroy_summary:
            self._filters.enter_context(rewriting.stdout_through(rewriting.DestroySummary()))
            self._needs_destroy_summary = False
