"""`[run] var_files`: the variable files that every run of a stack reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kl.client.context import Context
from kl.config.variables import declared_variables
from kl.core.names import WORKSPACE
from kl.core.text import one_line
from kl.errors import InvalidInputError
from kl.terraform import cli_args, command_line
from kl.terraform.arguments import Arguments
from kl.terraform.variables import Variables, is_read_once


def workspace_of(context: Context) -> str:
    """The value of `terraform.workspace`, also before `init` has selected the one that a `cloud` block names."""
    backend = context.backend
    if backend and backend.type == "cloud" and backend.cloud and backend.cloud.is_single:
        return backend.cloud.workspace
    return context.workspace


def flags(context: Context, workspace: str | None = None) -> list[str]:
    """The paths lead from the stack's directory, as those of -var-file do."""
    setting = context.settings.lists["var_files"]
    # One setting at the top of a repository also reaches stacks that have nothing to set.
    if not (setting.values and declared_variables(context.directory, tofu=True)):
        return []
    workspace = workspace or workspace_of(context)
    names = [each.replace(WORKSPACE, workspace) for each in setting.values]
    for name in names:
        if not (context.directory / name).exists():
            raise InvalidInputError(
                f"{context.directory} has no {one_line(name)}, which var_files in {setting.file} names for the "
                f"workspace {one_line(workspace)}.",
                "Add the file, or select another workspace. A stack that needs none can set var_files = [].",
            )
    return [f"-var-file={name}" for name in names]


def added_to(arguments: Arguments, context: Context) -> Arguments:
    """They come first, so that TF_CLI_ARGS and the command line win."""
    first = flags(context)
    return replace(
        arguments,
        variables=[*first, *arguments.variables],
        variables_from_environment=len(first) + arguments.variables_from_environment,
    )


@contextmanager
def for_words(context: Context, words: Sequence[str]) -> Iterator[tuple[Context, Sequence[str]]]:
    """For a command line that Terraform gets as it was typed, except that a pipe among its files can be read again."""
    options, (command, *rest) = command_line.split(words)
    context = for_command(context, command)
    typed, others = command_line.variable_flags(command, rest, {})
    with Variables(typed).repeatable(context.directory) as served:
        context = context.with_variable_flags([*context.variable_flags, *served])
        yield context, words if served == typed else [*options, command, *served, *others]


def for_command(context: Context, command: str) -> Context:
    """The files come first in the command's TF_CLI_ARGS."""
    context = context.with_variables(cli_args.before(command, flags(context), context.environ))
    return seen_by_kl(context, command_line.variable_flags(command, [], context.environ)[0])


def seen_by_kl(context: Context, given: Sequence[str]) -> Context:
    """For flags that go to Terraform unchanged. Reading a pipe would take its content away."""
    return context.with_variable_flags([flag for flag in given if not is_read_once(flag, context.directory)])
