"""Terraform or OpenTofu, as an object. No other code starts the binary, except to ask for its version."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from kl.errors import BinaryFailedError
from kl.terraform import command_line, diagnostics, runner, workdir
from kl.terraform.binaries.binary import Binary
from kl.terraform.runner import Cancellation, Completed
from kl.terraform.streams import CAPTURED, LIVE, Output
from kl.terraform.variables import Variables, through_environment

# These start providers and build nothing.
_WRAPPED = ("plan", "show", "validate")
# Under -json these print a stream of events. Other commands print one document, which may hold any value.
_WITH_EVENTS = ("apply", "destroy", "init", "plan", "query", "refresh", "test")
_CLI_ARGS = "TF_CLI_ARGS"
# 2 is "there are changes", under -detailed-exitcode.
SUCCESS_CODES = (0, 2)


@dataclass(frozen=True)
class Step:
    """One start of the binary. `words` begin with the command, and `directory` holds the configuration."""

    binary: Binary
    words: Sequence[str] = field(repr=False)
    directory: Path
    env: Mapping[str, str] = field(repr=False)
    output: Output

    @property
    def command(self) -> str:
        return command_line.name(self.words)


Start = Callable[[Step], Completed]
# Runs a step that builds nothing, by calling `Start` once or more. It may change the step's `env` and `output`.
Wrapper = Callable[[Step, Start], Completed]


@dataclass(frozen=True)
class Terraform:
    """A binary, the stack's directory that it was chosen for, and its whole environment. Threads may share it.

    A method that is named after a command raises BinaryFailedError if the command fails. `hidden` flags reach the
    binary through its environment, since `ps` shows arguments to every user.
    """

    binary: Binary
    directory: Path
    env: Mapping[str, str] = field(repr=False)
    wrapper: Wrapper | None = None
    # Where the configuration is, if not in `directory`.
    chdir: Path | None = None

    def with_variables(self, variables: Mapping[str, str]) -> "Terraform":
        return replace(self, env={**self.env, **variables})

    def in_copy(self, folder: Path, variables: Mapping[str, str] | None = None) -> "Terraform":
        """Working on another folder's configuration. It starts in `directory`, where a shim picks the same release."""
        return replace(self.with_variables(variables or {}), chdir=folder)

    def in_scratch(self, folder: Path) -> "Terraform":
        """Working on a throw-away configuration, away from the user's backend, workspace and flags."""
        kept = {name: value for name, value in self.env.items() if name[:3] != "TF_" or name.startswith("TF_VAR_")}
        own = {"TF_DATA_DIR": ".kl-data", "TF_IN_AUTOMATION": "1", "CHECKPOINT_DISABLE": "1"}
        return replace(self, env=kept | own, chdir=folder)

    def plan(
        self,
        out: Path,
        flags: Sequence[str] = (),
        *,
        hidden: Sequence[str] = (),
        output: Output = CAPTURED,
        cancellation: Cancellation | None = None,
    ) -> None:
        done = self.run(["plan", f"-out={out}", *flags], hidden=hidden, output=output, cancellation=cancellation)
        self._require(done, "plan", output)

    def apply(
        self,
        plan: Path,
        flags: Sequence[str] = (),
        *,
        hidden: Sequence[str] = (),
        output: Output = CAPTURED,
        cancellation: Cancellation | None = None,
    ) -> None:
        done = self.run(["apply", *flags, str(plan)], hidden=hidden, output=output, cancellation=cancellation)
        self._require(done, "apply", output)

    def show(self, plan: Path, variables: Sequence[str] = ()) -> bytes:
        """A plan's JSON. It holds secrets in clear: never log, store or send it.

        Here and below, `variables` are -var and -var-file flags, which the binary may need to find a key or a module.
        """
        hint = "A plan needs the binary that made it, its providers (`kl init`) and, if it is encrypted, its key."
        done = self._ask(["show", "-json", "-no-color", str(plan.absolute())], variables)
        return self._require(done, "read the plan", hint=hint)

    def state_pull(self, variables: Sequence[str] = ()) -> bytes:
        return self._require(self._ask(["state", "pull"], variables), "read the state")

    def state_push(self, state: bytes, variables: Sequence[str] = ()) -> None:
        """The state goes through a pipe, which keeps it off the disk."""
        self._require(self._ask(["state", "push", "-"], variables, state), "store the state")

    def state_list(self, variables: Sequence[str] = ()) -> list[str]:
        done = self._ask(["state", "list"], variables)
        if done.returncode and b"No state file" in done.stderr:
            return []
        return self._require(done, "list the state").decode(errors="replace").splitlines()

    def workspaces(self, variables: Sequence[str] = ()) -> list[str]:
        listed = self._require(self._ask(["workspace", "list"], variables), "list the workspaces")
        # After an empty line there may be a remark about the selected workspace.
        lines = listed.decode(errors="replace").partition("\n\n")[0].splitlines()
        return [line[2:].strip() for line in lines if line[:2] in ("* ", "  ") and line[2:].strip()]

    def console(self, expression: str, variables: Sequence[str] = ()) -> str:
        done = self.run(["console", "-no-color"], hidden=variables, input=f"{expression}\n".encode())
        return self._require(done, "evaluate an expression").decode(errors="replace")

    def pass_through(self, words: Sequence[str], output: Output = LIVE) -> int:
        """The user's own command line, and its exit code. A -chdir in it leads from where kl is to `directory`."""
        options, command = command_line.split(words)
        name, env = command_line.name(command), self.env
        with ExitStack() as stack:
            if name == "refresh" and self.binary.goes_on_after_bad_variables and command_line.opens_backend(command):
                flags, env = stack.enter_context(self._variables_checked(name, command[1:]))
                words = [*options, name, *flags]
            done = self._dispatch(words, workdir.launch_as_typed, env, output, None, None)
        if done.hid_error:
            self._require(done, f"run `{name}`", output)
        return done.returncode

    def run(
        self,
        words: Sequence[str],
        *,
        hidden: Sequence[str] = (),
        output: Output = CAPTURED,
        input: bytes | None = None,
        cancellation: Cancellation | None = None,
    ) -> Completed:
        """Any command, for a caller that judges the result itself."""
        env = through_environment(command_line.name(words).replace(" ", "_"), hidden, self.env)
        chdir = [f"-chdir={self.chdir}"] if self.chdir else []
        return self._dispatch([*chdir, *words], workdir.launch, env, output, input, cancellation)

    @contextmanager
    def _variables_checked(self, command: str, words: Sequence[str]) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The command's other flags, and an environment that gives it its variables, once these are known to be good.

        Failing afterwards would be too late for `refresh`, which stores what it finds with the default values, such as
        nothing at all in another region. `modules` reads the same variables, and opens no backend.
        """
        given, others = command_line.variable_flags(command, words, self.env)
        with Variables(given).repeatable(self.directory) as variables:
            self._require(self._ask(["modules"], variables), f"read the configuration and variables for `{command}`")
            yield others, through_environment(command, variables, without_cli_args(self.env))

    def _ask(self, words: Sequence[str], variables: Sequence[str], input: bytes | None = None) -> Completed:
        """A command whose output kl parses, so the user's TF_CLI_ARGS must not change it."""
        hidden = variables if self.binary.show_takes_variables else ()
        return replace(self, env=without_cli_args(self.env)).run(words, hidden=hidden, input=input)

    def _dispatch(
        self,
        words: Sequence[str],
        place: Callable[[Sequence[str], Path, Mapping[str, str]], workdir.Launch],
        env: Mapping[str, str],
        output: Output,
        input: bytes | None,
        cancellation: Cancellation | None,
    ) -> Completed:
        options, command = command_line.split(words)

        def start(step: Step) -> Completed:
            return self._start(step, place([*options, *step.words], self.directory, step.env), input, cancellation)

        step = Step(self.binary, command, self.chdir or self.directory, place(words, self.directory, env).env, output)
        if self.wrapper and step.command in _WRAPPED and not command_line.only_prints_usage(words):
            return self.wrapper(step, start)
        return start(step)

    def _start(
        self, step: Step, launch: workdir.Launch, input: bytes | None, cancellation: Cancellation | None
    ) -> Completed:
        watch = diagnostics.ErrorWatch(json_events=_may_print_events(step), on_warning=step.output.on_warning)
        # In a session at the console, an error is only the answer to one line.
        is_session = step.command == "console" and not step.output.capture and os.isatty(0)
        # A version manager's shim may go by the folder that it starts in, or by -chdir.
        same_release = self.binary.shim_variables if command_line.working_directory(launch.words) else {}
        done = runner.run(
            [self.binary.path, *launch.words],
            cwd=launch.cwd,
            env={**launch.env, **same_release},
            output=step.output,
            input=input,
            listeners={} if is_session else watch.listeners,
            cancellation=cancellation,
        )
        if watch.saw_error and done.returncode in SUCCESS_CODES:
            _remove_saved_plan(step)
            return done._replace(returncode=1, hid_error=True)
        return done

    def _require(self, done: Completed, purpose: str, output: Output = CAPTURED, hint: str = "") -> bytes:
        if not done.returncode:
            return done.stdout
        cause = ": it reported an error, and went on" if done.hid_error else f" (exit {done.returncode})"
        failure = f"{self.binary.title} failed to {purpose}{cause}."
        if output.capture:
            raise BinaryFailedError(f"{failure}\n{diagnostics.excerpt(done.stderr)}", hint)
        if done.hid_error:
            raise BinaryFailedError(
                failure, "The error is above. Ignore what follows it, which may rest on default values."
            )
        raise BinaryFailedError(failure, "Its own message is above.")


def without_cli_args(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(_CLI_ARGS)}


def _remove_saved_plan(step: Step) -> None:
    """A plan that Terraform saved after an error rests on default values, and nothing in the file says so."""
    if step.command == "plan":
        outs, _ = command_line.extract(command_line.with_implied("plan", step.words[1:], step.env), ("out",))
        if outs and outs[-1].value and (path := step.directory / outs[-1].value).is_file():
            path.resolve().unlink()


def _may_print_events(step: Step) -> bool:
    """A wrong yes costs only a pipe."""
    texts = [*step.words, *(value for name, value in step.env.items() if name.startswith(_CLI_ARGS))]
    return step.command in _WITH_EVENTS and any("-json" in text for text in texts)
