"""Any command of the binary, run with a token that has just the role that the command needs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from kl.client import binary_secrets, run_access, var_files
from kl.client.context import Context
from kl.core.api.endpoint import Role
from kl.core.api.run_tokens import IssueRunToken
from kl.errors import InvalidInputError, UsageError
from kl.terraform import arguments, command_line, runner
from kl.terraform import backend as backends
from kl.terraform.backend import Backend
from kl.terraform.planfile import PlanFile
from kl.terraform.streams import Output

# Any other command may lock or write.
_ROLES = {
    **dict.fromkeys(("graph", "output", "providers", "show", "test"), Role.READ),
    **dict.fromkeys(("state list", "state pull", "state show", "workspace list"), Role.READ),
    "plan": Role.PLAN,
    "workspace delete": Role.ADMIN,
}
# These may read a `terraform_remote_state`.
_EVALUATING = ("apply", "console", "destroy", "import", "plan", "query", "refresh", "test")
# As the binary names its operation when it locks through an `http` backend.
_OPERATIONS = {"plan": "OperationTypePlan", "apply": "OperationTypeApply", "destroy": "OperationTypeApply"}


def execute(context: Context, words: Sequence[str], *, stdout_to_stderr: bool = False) -> int:
    """`context` is that of the -chdir among the words, if there is one. For `init`, see `project`."""
    if command_line.name(command_line.split(words)[1]) in ("show", "validate"):
        context, words = _take_fast_start(context, words)
    command = command_line.split(words)[1]
    given = var_files.for_words(context, words) if _reads_variables(context, command) else nullcontext((context, words))
    with runner.signals(), given as (context, words), _environment(context, command) as env:
        return context.terraform(env).pass_through(words, Output(stdout_to_stderr=stdout_to_stderr))


def _take_fast_start(context: Context, words: Sequence[str]) -> tuple[Context, list[str]]:
    rest: list[str] = []
    for token in command_line.tokens(words, lambda _: False):
        if token.name in ("fast-start", "no-fast-start"):
            context = context.with_fast_start(token.is_on() == (token.name == "fast-start"))
        else:
            rest += [token.name, *token.words] if token.name == command_line.END_OF_FLAGS else token.words
    return context, rest


def _reads_variables(context: Context, words: Sequence[str]) -> bool:
    """A saved plan has its own, and so has a test."""
    command = command_line.name(words)
    if command not in _EVALUATING or command == "test" or command_line.only_prints_usage(words):
        return False
    try:
        return command != "apply" or arguments.parse("apply", words[1:], context.environ).plan_file is None
    except UsageError:
        return False  # The binary says what is wrong.


def _environment(context: Context, words: Sequence[str]) -> AbstractContextManager[dict[str, str]]:
    command = command_line.name(words)
    if not command_line.opens_backend(words):
        return nullcontext(binary_secrets.with_no_backend(context.environ))
    request = IssueRunToken(operation=_OPERATIONS.get(command, command.replace(" ", "-")))
    backend = context.backend
    if command == "apply":
        backend = _backend_of_plan(context, words[1:], request) or backend
    if backend and backend.cloud and words[0] == "workspace":
        request.prefix = backend.cloud.organization
    return run_access.environment(
        context,
        _ROLES.get(command, Role.APPLY),
        request=request,
        backends=[backend] if backend else [],
        evaluates=command in _EVALUATING,
        # The binary may not need the server at all, as when it shows a saved plan.
        required=False,
    )


def _backend_of_plan(context: Context, flags: Sequence[str], request: IssueRunToken) -> Backend | None:
    """A plan goes to the backend that it names, whatever the directory has, and under the soft lock that it took."""
    try:
        name = arguments.parse("apply", flags, context.environ).plan_file
        saved = PlanFile(context.directory / name).read() if name else None
    except (UsageError, InvalidInputError, OSError):
        return None  # The binary says what is wrong.
    if saved is None:
        return None
    request.soft_lock_id = saved.metadata.soft_lock_id if saved.metadata else None
    if not saved.backend_type:
        return None
    named = backends.describe(saved.backend_type, dict(saved.backend_config), context.data_dir, context.environ)
    return context.resolve(named)
