"""What is secret in a stored state. Every view, of the console and of the CLI, gets its `Secrets` here."""

from collections.abc import Iterator
from functools import cache

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.core.state import remote_state, sensitive
from kl.core.state.model import State, bounded_depth, decode
from kl.core.state.remote_state import PublicOutputs
from kl.core.state.sensitive import Secrets, Values
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.services.views.version_index import index_of, open_rows
from kl.server.store import related_rows, rows, states
from kl.server.store.opening import opened
from kl.server.store.states import StoredState


def secrets(tx: Tx, caller: Caller, state: StoredState, version: int) -> Secrets:
    """What this version and every later one mark, or read from a sensitive output of another state."""
    index, public = index_of(tx, state, version), public_outputs(tx, caller)

    def sources() -> Iterator[Values]:
        yield from sensitive.secret_sources(index.marked(tx), public)
        unknown = {entry.digest: entry for entry in later if entry.digest not in index.unmarked}
        for entry, raw in opened(tx, unknown.values()):
            if entry.kind == "output" or sensitive.has_marks(raw):
                yield from sensitive.secret_sources(State.of_rows([(entry.key, entry.kind, raw)]), public)

    later = related_rows.stored_after(tx, state.id, version)
    later_reads = {entry.digest: entry for entry in later if f"data.{remote_state.TYPE}." in entry.key}
    reading = [*index.marked(tx).blocks, *open_rows(tx, later_reads.values()).blocks]
    # Which inputs are secret depends on the other states as they are now, and on what the caller may know of them.
    upstream = {read.source: public(read.source) for read in remote_state.remote_reads(reading) if read.source}
    return index.remembered("secrets", (state.version, upstream), lambda: Secrets(sources()))


def public_outputs(tx: Tx, caller: Caller) -> PublicOutputs:
    """It works only inside `tx`."""

    @cache
    def public(name: str) -> list[str] | None:
        if not caller.can(Role.OUTPUTS, name) or (unmarked := _unmarked_outputs(tx, name)) is None:
            return None
        return sorted(set(unmarked) - secret_outputs(tx, states.find(tx, StateName.parse(name))))

    return public


@bounded_depth()
def secret_outputs(tx: Tx, state: StoredState) -> set[str]:
    """The outputs that the outputs role does not get: the marked ones, and those that hold a marked value.

    A stack fails without an output that it needs, so a name such as `api_token` is not enough here. Nor is a cloud id,
    which is often marked only for being stored in a parameter too.
    """
    index = index_of(tx, state, state.version)
    marked = index.marked(tx)
    reads = list(remote_state.remote_reads(marked.blocks))
    upstream = {read.source: _unmarked_outputs(tx, read.source) for read in reads if read.source}

    def work_out() -> set[str]:
        inputs = [
            sensitive.secret_inputs(read, upstream.get) for read in reads if upstream.get(read.source or "") is not None
        ]
        known = Secrets([*sensitive.marked_values(marked), *inputs], harmless=remote_state.IDENTIFIER.fullmatch)
        return {
            name for name, raw in marked.outputs.items() if sensitive.holds_secret(Values.of_output(name, raw), known)
        }

    return index.remembered("outputs", upstream, work_out)


def _unmarked_outputs(tx: Tx, name: str) -> list[str] | None:
    """None for a state that was never stored here, or that OpenTofu encrypts."""
    state = states.find(tx, StateName.parse(name))
    if not state.version or state.encrypted:
        return None
    outputs = rows.outputs(tx, state.id, state.version).items()
    return sorted(key.removeprefix("output.") for key, raw in outputs if not sensitive.is_sensitive_output(decode(raw)))
