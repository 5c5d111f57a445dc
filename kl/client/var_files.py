"""`[run] var_files`: the variable files that every run of a stack reads."""

from dataclasses import replace

from kl.client.context import Context
from kl.config.variables import declared_variables
from kl.core.names import WORKSPACE
from kl.core.text import one_line
from kl.errors import InvalidInputError
from kl.terraform import cli_args
from kl.terraform.arguments import Arguments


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


def in_environment(context: Context, command: str) -> dict[str, str]:
    """For a command whose words kl leaves as they are. Terraform reads this variable before all other flags."""
    return cli_args.before(command, flags(context), context.environ)


def added_to(arguments: Arguments, context: Context) -> Arguments:
    """They come first, so that TF_CLI_ARGS and the command line win."""
    first = flags(context)
    return replace(
        arguments,
        variables=[*first, *arguments.variables],
        variables_from_environment=len(first) + arguments.variables_from_environment,
    )
