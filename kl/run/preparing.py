"""What is checked on this machine before a run holds anything."""

from kl.client.context import Context
from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.errors import InvalidInputError, KlError
from kl.run import inputs, terragrunt_units, unsaved
from kl.run import migration_journal as journal
from kl.run.job import Job


def prepare(job: Job) -> None:
    """Find all that can be wrong on this machine before anything is held."""
    context = job.context
    backend = job.context.our_backend
    if backend and not backend.initialized:
        raise InvalidInputError(f"{context.directory} is not initialized.", "Run `kl init` first.")
    if not job.request.stand_in:
        terragrunt_units.require_ordinary_stack(context)
    _ = context.binary
    job.check_backend()
    require_state_is_complete(context)
    inputs.ask_for_missing(job, context.binary)


def require_state_is_complete(context: Context) -> None:
    """Stop if this directory shows that objects exist which the stored state lacks."""
    if not context.our_backend:
        return
    unsaved.require_none(context)
    if not journal.is_open(context.data_dir):
        return
    unfinished = "`kl migrate` has not finished moving this stack"
    hint = "Run it again, or wait for it if it is still running."
    # OpenTofu can store an encrypted state only once the block has been changed.
    if not context.api.call(states.HEAD, OfState(context.state_name)).exists:
        raise KlError(f"{unfinished}: {context.state_name} is not stored yet, so all would be built again.", hint)
    context.warn(f"{unfinished}, so the move is not proved. {hint}")
