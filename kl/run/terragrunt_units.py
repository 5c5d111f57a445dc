"""Planning a Terragrunt unit as Terragrunt would."""

from pathlib import Path

from kl.client.context import Context
from kl.errors import InvalidInputError
from kl.terraform import arguments, cli_args, command_line, terragrunt


def prepared(context: Context) -> Context:
    """For a unit, the context of Terragrunt's copy, with its inputs and variable files. Otherwise `context` itself."""
    if not terragrunt.is_unit(context.directory, context.environ):
        return context
    environ = dict(context.environ)
    if context.settings.bin:
        environ["KL_IAC_BIN"] = context.settings.bin.value
    if context.settings.version:
        environ["KL_IAC_VERSION"] = context.settings.version.value
    invocation = terragrunt.plan_invocation(context.directory, environ)
    environ = invocation.environ
    variables = arguments.parse("plan", invocation.words, {}).variables
    # Terragrunt types its flags, so they must come after those of both variables, and win.
    environ["TF_CLI_ARGS_plan"] = cli_args.join(command_line.with_implied("plan", variables, environ))
    environ.pop("TF_CLI_ARGS", None)
    return context.derive(directory=Path(invocation.directory), environ=environ)


def require_ordinary_stack(context: Context) -> None:
    """Without Terragrunt, a unit has no backend. A plan would start from an empty state and build it all again."""
    has_state = context.backend or (context.directory / "terraform.tfstate").exists()
    if not has_state and terragrunt.is_unit(context.directory, context.environ):
        raise InvalidInputError(
            f"{context.directory} is a Terragrunt unit, whose backend and inputs only Terragrunt can supply.",
            "Run it as `terragrunt run --tf-path kl-terraform -- plan`, or with kl-tofu.",
        )
