"""Applying exactly the plan that was judged, under the run that holds its state or scope."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace

from kl.changed import recording
from kl.changed.report import changed_blocks
from kl.config.encryption import key_variables
from kl.config.providers import may_open_a_tunnel
from kl.config.variables import as_environment
from kl.core.api import unfinished
from kl.core.api.slices import Scope
from kl.core.text import one_line
from kl.errors import BinaryFailedError, KlError
from kl.run import outside_changes, reading, settling, unchanged, unsaved, wiring
from kl.run.job import Job
from kl.run.lease import Run
from kl.run.results import Outcome
from kl.scoped.selection import Nothing
from kl.state.stored import read_outputs
from kl.terraform import runner
from kl.terraform.streams import STDERR, STDOUT, Sink, emit
from kl.terraform.target_output import WithoutOutputs, WithoutTargetWarnings

_LONGEST_ADDRESS = 2000


def carry_out(job: Job, held: ExitStack, outcome: Outcome) -> Outcome:
    """Apply, then release what is in `held`, and report on the state as it was left."""
    if isinstance(outcome.selection, Nothing):
        unchanged.apply(job, outcome)
        return outcome
    run = outcome.access.run
    try:
        with runner.shielded(), held:
            if run:
                _announce(job, run, outcome)
                outside_changes.remember(job.context, outcome.plan)
            _apply(job, outcome)
            if run:
                run.applied = True
                outside_changes.accept_refreshed(job, outcome)
                if outcome.baseline:
                    recording.record(job.context, run.id, settling.settle(job, outcome.plan, outcome.baseline))
    finally:
        if run and run.ended:
            job.warn_about(run.ended)
    return replace(outcome, head=run.ended) if run and run.ended else outcome


def _announce(job: Job, run: Run, outcome: Outcome) -> None:
    """If this machine dies in the apply, only the server can tell the next run what may have been built."""
    changes = outcome.plan.changes
    creates = [
        each.address[:_LONGEST_ADDRESS] for each in changes if each.mode == "managed" and "create" in each.actions
    ]
    listed = creates[: unfinished.MOST_ADDRESSES]
    if blocks := sorted(changed_blocks(outcome.plan)):
        request = unfinished.BeginApply(job.context.state_name, run.id, listed, len(creates) - len(listed))
        request.blocks = blocks if len(blocks) <= unfinished.MOST_BLOCKS else None
        job.context.api.call(unfinished.BEGIN, request)


def _apply(job: Job, outcome: Outcome) -> None:
    binary, access, arguments = outcome.binary, outcome.access, job.arguments
    flags = [*job.common_flags(lock=access.lock), *arguments.apply]
    # A flag of a newer release has gone to the plan step, if there was one, and `apply PLAN` may refuse it.
    flags += arguments.unknown if arguments.plan_file else []
    variables = {}
    # A plan holds neither ephemeral variables nor those that make its key. Older releases refuse -var with a plan.
    if binary.saved_plan_takes_variables:
        flags += arguments.variables
    elif binary.can_encrypt and (outcome.encrypted or job.writes_encrypted(binary)):
        keys = key_variables(job.context.directory, job.context.environ)
        variables = as_environment(job.context.directory, arguments.variables, keys)
    try:
        with (
            _output_of_slice(job, outcome, outcome.scope) if outcome.scope else nullcontext() as sink,
            wiring.for_apply(job.context, access.route, outcome.path, binary) as terraform,
            unsaved.rescuing(job, access.run, outcome) if access.run else nullcontext(),
        ):
            job.execute(terraform.with_variables(variables), "apply", outcome.path, flags, access.run, sink)
    except BinaryFailedError as error:
        if not (access.run and access.run.cancellation.cut_short):
            error.hint = "\n".join(filter(None, [error.hint, _tunnel_hint(job, outcome)]))
        raise


@contextmanager
def _output_of_slice(job: Job, outcome: Outcome, scope: Scope) -> Iterator[Sink]:
    """Terraform knows only the outputs in its slice, yet tools take all of them from the end of an apply."""
    request = job.request
    filtered = WithoutTargetWarnings(request.sink)
    sink = WithoutOutputs(request.sink if request.stand_in else filtered)
    try:
        yield sink
    finally:
        filtered.flush()
    lines = [line for _, line in sink.outputs]
    if not (request.quiet or job.arguments.destroy):
        with suppress(KlError, OSError):  # The apply has succeeded, whatever happens here.
            outputs = read_outputs(job.context.api, job.context.state_name)
            if not {f"output.{name}" for name in outputs} <= set(scope.slice.units):
                lines = unchanged.outputs_as_printed(job, outcome.binary, outputs) or lines
    for line in lines:
        (request.sink or emit)(STDERR if request.stdout_to_stderr else STDOUT, line)


def _tunnel_hint(job: Job, outcome: Outcome) -> str:
    """Plain `terraform apply` plans and applies in one process, so what a data source starts lasts to its end."""
    try:
        sources = reading.data_sources(job, outcome)
    except KlError:
        return ""  # The apply's own failure matters more.
    suspect = next((block.address for block in sources if may_open_a_tunnel(block.type)), None)
    if suspect is None:
        return ""
    return (
        f"If {one_line(suspect)} opens a tunnel or a port forward, that ended with the plan: kl plans and applies in "
        "separate processes, and a saved plan does not read data sources again. Open it with an ephemeral resource or "
        "before you run kl, or use `kl exec -- apply`, which is one process but does not check the plan first."
    )
