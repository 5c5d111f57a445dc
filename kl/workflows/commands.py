"""Any command of the binary, run with a token that has just the role that the command needs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from kl.core.api.endpoint import Role
from kl.core.api.run_tokens import IssueRunToken
from kl.iac import backend as backends
from kl.iac import command_line, runner, streams, workdir
from kl.iac.backend import Backend
from kl.iac.command_line import split, working_directory
from kl.workflows import run_access
from kl.workflows.context import Context

# Any other command may lock or write.
_ROLES = {
    **dict.fromkeys(("graph", "output", "providers", "show", "test"), Role.READ),
    **dict.fromkeys(("state list", "state pull", "state show", "workspace list"), Role.READ),
    "plan": Role.PLAN,
    "workspace delete": Role.ADMIN,
}
_STATE_READS = ("output", "state list", "state pull", "workspace list")
# These may read a `terraform_remote_state`.
_EVALUATING = ("apply", "console", "destroy", "import", "plan", "query", "refresh", "test")
# As the binary names its operation when it locks through an `http` backend.
_OPERATIONS = {"plan": "OperationTypePlan", "apply": "OperationTypeApply", "destroy": "OperationTypeApply"}


def execute(context: Context, words: Sequence[str], *, stdout_to_stderr: bool = False) -> int:
    """`context` is that of the -chdir among the words, if there is one. For `init`, see `project`."""
    with runner.signals(), _environment(context, split(words)[1]) as env:
        return start(context, words, env, stdout_to_stderr=stdout_to_stderr)


def read_quickly(context: Context, words: Sequence[str]) -> bool:
    """Try a command that only reads the state, without a run token. False if it has to be run by `execute`.

    Getting a run token would double the time of `kl output`. These commands evaluate nothing and start no provider, so
    only the backend sees the token. A failed try prints nothing: with a run token, kl can say why the server refused.
    """
    is_a_read = command_line.name(split(words)[1]) in _STATE_READS
    # A variable file may be a pipe, which a failed try would leave empty for the second.
    reads_a_file = any("-var-file" in word for word in words)
    if reads_a_file or not (is_a_read and context.our_backend):
        return False
    with run_access.environment(context, evaluates=False, required=False, own_token=True) as env:
        launch = workdir.launch(words, Path.cwd() if working_directory(words) else context.directory, env)
        done = runner.run([context.binary.path, *launch.words], cwd=launch.cwd, env=launch.env, capture=True)
    if done.returncode == 0:
        streams.emit(2, done.stderr)
        streams.emit(1, done.stdout)
    return done.returncode == 0


def start(context: Context, words: Sequence[str], env: Mapping[str, str], *, stdout_to_stderr: bool) -> int:
    launch = workdir.launch(words, Path.cwd() if working_directory(words) else context.directory, env)
    argv = [str(context.binary.path), *launch.words]
    return runner.run(argv, cwd=launch.cwd, env=launch.env, stdout_to_stderr=stdout_to_stderr).returncode


def _environment(context: Context, words: Sequence[str]) -> AbstractContextManager[dict[str, str]]:
    command = command_line.name(words)
    if not command_line.opens_backend(words):
        return nullcontext(dict(context.environ))
    request = IssueRunToken(operation=_OPERATIONS.get(command, command.replace(" ", "-")))
    backend = context.backend
    if command == "apply":
        backend = _backend_of_plan(context, context.directory / words[-1], request) or backend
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


def _backend_of_plan(context: Context, path: Path, request: IssueRunToken) -> Backend | None:
    """A plan goes to the backend that it names, whatever the directory has, and under the soft lock that it took."""
    from kl.iac import planfile

    if not planfile.is_plan(path):
        return None
    saved = planfile.read(path)
    request.soft_lock_id = saved.metadata.soft_lock_id if saved.metadata else None
    if not saved.backend_type:
        return None
    named = backends.describe(saved.backend_type, dict(saved.backend_config), context.data_dir, context.environ)
    return context.resolve(named)
