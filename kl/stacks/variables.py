"""One command's -var flags, shared out among its stacks. Terraform refuses one that a stack does not declare."""

from collections.abc import Sequence

from kl.client.context import Context
from kl.config.variables import declared_variables
from kl.errors import UsageError
from kl.stacks.model import Stack


def name_in(flag: str) -> str | None:
    """None for a -var-file."""
    return flag.removeprefix("-var=").partition("=")[0] if flag.startswith("-var=") else None


def names_in(flags: Sequence[str]) -> set[str]:
    return {name for flag in flags if (name := name_in(flag)) is not None}


def for_stack(flags: Sequence[str], context: Context) -> list[str]:
    declared = declared_variables(context.directory, tofu=True) if names_in(flags) else {}
    return [flag for flag in flags if name_in(flag) in (None, *declared)]


def require_declared(flags: Sequence[str], stacks: Sequence[Stack]) -> None:
    """A misspelt one would otherwise be dropped in silence."""
    unknown = names_in(flags)
    for stack in stacks:
        if unknown:
            unknown -= declared_variables(stack.context.directory, tofu=True).keys()
    if unknown:
        # The name is not repeated: without its `=`, it may be a secret.
        raise UsageError("A -var names a variable that none of these stacks declares.", "Write it as -var NAME=VALUE.")
