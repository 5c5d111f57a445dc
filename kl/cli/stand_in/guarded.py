"""plan, apply and destroy of a stand-in: kl's run, with what the binary would print."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import cast

import typer

from kl.cli.run import plan_apply, progress
from kl.cli.run.flags import RunOptions, build_request
from kl.cli.stand_in import pass_through, rewriting
from kl.cli.stand_in.dialogue import Dialogue
from kl.cli.terminal import output
from kl.client.context import Context
from kl.errors import UsageError
from kl.run import applying, planning, remote_execution
from kl.run.job import Request
from kl.run.results import Outcome
from kl.terraform.arguments import FLAGS, Command, parse_boolean

# Terragrunt and Atlantis make it easier to set a variable than to add a flag.
VARIABLES = {
    "KL_SOFT_LOCK_ID": "--soft-lock-id",
    "KL_SOFT_LOCK_TTL": "--soft-lock-ttl",
    "KL_SOFT_LOCK_REASON": "--reason",
    "KL_LEASE": "--lease",
    "KL_REQUIRE_QUOTA": "--require-quota",
    "KL_NO_SLICE": "--no-slice",
}
# The binary has the first two itself. The others would be ignored, since the context is open already.
_NOT_TAKEN = ("--json", "--state", "--server", "--terraform-bin", "--iac-version")


class _CancelledError(Exception):
    pass


def run(context: Context, words: list[str]) -> int:
    command = cast(Command, words[0])
    given, flags, positional = _read_words(context, words[1:])
    if len(positional) > (1 if command == "apply" else 0):
        raise UsageError("Too many command line arguments.", "Flags go before a plan file, and -chdir=DIR first.")
    request = replace(build_request(command, given, flags), stand_in=True)
    arguments = request.arguments
    as_json = _is_on("json", arguments.both)
    if as_json and command != "plan" and not (positional or arguments.auto_approve):
        # The binary refuses this before it reads anything, and does so in its own JSON.
        return pass_through.without_token(context, [command, *flags], replace_process=True)
    if as_json:
        arguments.input = False
    summary = plan_apply.open_summary(given, arguments.out or next(iter(positional), None))
    colour = not _is_on("no-color", arguments.both)
    if not colour:
        output.console(stderr=True).no_color = True

    with ExitStack() as filters:
        reporter = _Reporter(context, request, summary, command, colour=colour)
        if remote_execution.is_possible(context) and not (summary or request.files):
            return remote_execution.hand_over(context, request, reporter, command, *positional)
        if command == "plan":
            outcome = planning.plan(context, request, reporter)
            progress.show_soft_lock(outcome, request)
            if outcome.has_changes and not as_json and not context.environ.get("TF_IN_AUTOMATION"):
                reporter.dialogue(outcome).show_next_step(arguments)
            return 2 if arguments.detailed_exitcode and outcome.has_changes else 0
        if positional:
            applying.apply_saved(context, request, reporter, Path(positional[0]))
            return 0
        if as_json:
            filters.enter_context(rewriting.stdout_through(rewriting.OneJsonRun(destroy=command == "destroy")))
        elif command == "destroy":
            reporter.filters = filters
        try:
            applying.apply(context, request, reporter)
        except _CancelledError:
            return 1
        return 0


class _Reporter(progress.Terminal):
    """kl's own lines go to stderr as usual. The question is the binary's, on stdout."""

    def __init__(
        self, context: Context, request: Request, summary: Path | None, command: Command, *, colour: bool
    ) -> None:
        super().__init__(request, summary)
        self._context = context
        self._request = request
        self._command = command
        self._colour = colour
        self.filters: ExitStack | None = None

    def dialogue(self, outcome: Outcome) -> Dialogue:
        return Dialogue(outcome.binary, self._context.workspace, colour=self._colour)

    def judged(self, outcome: Outcome) -> None:
        super().judged(outcome)
        if self._request.arguments.auto_approve or not outcome.has_changes:
            self._before_apply()

    def confirm(self, outcome: Outcome) -> None:
        if not self.dialogue(outcome).ask(self._request.arguments):
            print("Destroy cancelled." if self._request.arguments.destroy else "Apply cancelled.")
            sys.stdout.flush()
            raise _CancelledError
        self._before_apply()

    def _before_apply(self) -> None:
        """Start rewriting stdout, to end a destroy with the binary's own summary.

        That makes stdout a pipe that is read line by line. Any earlier, the plan would not see the terminal's width,
        and the question, which ends with no newline, would not be shown.
        """
        if self.filters:
            self.filters.enter_context(rewriting.stdout_through(rewriting.DestroySummary()))
            self.filters = None


def _is_on(name: str, flags: list[str]) -> bool:
    values = [flag.partition("=")[2] or "true" for flag in flags if flag.partition("=")[0] == f"-{name}"]
    return bool(values) and parse_boolean(f"-{name}", values[-1])


def _read_words(context: Context, words: list[str]) -> tuple[RunOptions, list[str], list[str]]:
    """kl's options, the binary's flags, and the words after them. As in the binary, flags end at the first word."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(RunOptions)
    parser = typer.main.get_command(app)
    is_switch = {
        flag: getattr(option, "is_flag", False)
        for option in parser.params
        for flag in (*option.opts, *option.secondary_opts)
        if flag.startswith("--") and flag not in _NOT_TAKEN
    }
    own: list[str] = []

    def take(flag: str, value: str, source: str) -> None:
        if not is_switch[flag]:
            own.append(f"{flag}={value}")
        elif parse_boolean(source, value):
            own.append(flag)

    for variable, flag in VARIABLES.items():
        if value := context.environ.get(variable):
            take(flag, value, variable)
    flags: list[str] = []
    positional: list[str] = []
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.lstrip("-").partition("=")
        if word == "--":
            positional += remaining
        elif not word.startswith("-") or word == "-":
            positional += [word, *remaining]
        elif f"--{name}" in is_switch:
            if not equals:
                value = "true" if is_switch[f"--{name}"] else next(remaining, "")
            take(f"--{name}", value, word.partition("=")[0])
        else:
            flags.append(word)
            if name in FLAGS and FLAGS[name].metavar and not equals:
                flags += islice(remaining, 1)
    try:
        given: RunOptions = parser.main(own, standalone_mode=False)
    except typer.TyperException as error:
        raise UsageError(error.format_message(), "Run `kl plan --help` for kl's own options.") from None
    return given, flags, positional
