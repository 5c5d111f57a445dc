"""Stacks on HCP Terraform and its like, where the plan may run on that service and so cannot be saved and read here."""

from pathlib import Path

from kl.client import run_access, var_files
from kl.client.context import Context
from kl.errors import BinaryFailedError
from kl.run.job import Job, Reporter, Request
from kl.terraform import runner
from kl.terraform.arguments import Command
from kl.terraform.streams import LIVE


def is_possible(context: Context) -> bool:
    """Only the service knows whether a workspace runs there or here. A plan checker must see a plan in any case."""
    backend = context.backend
    is_foreign_service = backend is not None and backend.type in ("remote", "cloud") and not backend.is_ours
    return is_foreign_service and not context.settings.checker


def hand_over(
    context: Context, request: Request, reporter: Reporter, command: Command, plan_file: str | None = None
) -> int:
    """Run the binary's own command in one step, as the user gave it. kl has no quota or lock to look after there."""
    Job(context, request, reporter).check_backend()
    words = [command, *runner.colour_flags(stdout_to_stderr=False)] if not request.stand_in else [command]
    configured = [] if plan_file else var_files.flags(context)
    words += [*configured, *request.arguments.words]
    if request.arguments.out and context.directory != Path.cwd():
        # `kl plan DIR --out FILE` saves where the user stands, and the binary would save in DIR.
        words.append(f"-out={Path(request.arguments.out).absolute()}")
    if plan_file:
        words.append(plan_file)
    binary = context.binary
    context = var_files.seen_by_kl(context, [*configured, *request.arguments.variables])
    # A workspace that runs here may read the outputs of a stack that has moved to KiloLock.
    with runner.signals(), run_access.environment(context) as env:
        code = context.terraform(env).run(words, output=LIVE).returncode
    if code == 0 or (code == 2 and request.arguments.detailed_exitcode):
        return code
    raise BinaryFailedError(f"{binary.title} failed to {command} (exit {code}).", "Its own message is above.")
