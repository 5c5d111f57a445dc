"""Moving objects to another state. One transaction writes both, so an object is never in both, and never in neither."""

import uuid
from dataclasses import replace

from kl.core.addresses import Address
from kl.core.api.endpoint import Role
from kl.core.api.moves import Move, Moved
from kl.core.api.rules import Removal
from kl.core.names import StateName
from kl.core.state import document, edits
from kl.core.state.model import State
from kl.core.text import one_line
from kl.errors import NotFoundError, PolicyError, UsageError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.moves import split
from kl.server.services.writes.commit import Source, Write, commit
from kl.server.services.writes.whole_state import require_free, require_version
from kl.server.store import states, versions
from kl.server.store.state_tx import StateTx, states_transaction
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload
from kl.server.store.versions import Origin

# The operations in the histories of the source and of the target.
MOVED_OUT, MOVED_IN = "mv-out", "mv-in"


class _DryRunError(Exception):
    """Rolls the transaction back. The target's verdict depends on the source's write, so a dry run makes both."""


def move(db: Database, caller: Caller, name: StateName, request: Move) -> Moved:
    to_name = StateName.parse(request.to_state)
    caller.require(Role.APPLY, str(to_name), "Moving objects into a state")
    if to_name == name:
        raise UsageError(f"The objects are in {name} already.", "To rename them there, leave --to-state out.")
    address, to_address = Address.parse(request.address), Address.parse(request.to_address)
    who = one_line(request.who)
    renamed = "" if address == to_address else f" as {to_address}"
    leaving = Origin(MOVED_OUT, who, one_line(f"{address} to {to_name}{renamed}", 500))
    arriving = Origin(MOVED_IN, who, one_line(f"{address} from {name}{renamed}", 500))
    with db.reading() as tx:
        stored, to_stored = states.find(tx, name), states.find(tx, to_name)
        if not stored.exists:
            raise NotFoundError(f"There is no state {name}.", "`kl state list` shows the states that you can see.")
        source = _content(tx, stored)
        target = _content(tx, to_stored) if to_stored.exists else _new_state(stored)
        read_versions = stored.version, to_stored.version
        # Whoever lost the reply to a move sends it again.
        is_there = _holds(target, to_address) and not _holds(source, address)
        if is_there and arriving.note in versions.notes(tx, to_stored, 0, MOVED_IN).values():
            return Moved(read_versions)

    result = split(source, target, address, to_address)
    upload = Upload.ahead(db, name, result.source.following(source.serial, source.lineage))
    to_upload = Upload.ahead(db, to_name, result.target.following(target.serial, target.lineage))
    instances = dict.fromkeys(tuple(map(Address.of_object, ends)) for ends in result.objects.items())
    departures = [Removal(str(old), "move", str(new), str(to_name)) for old, new in instances if old.mode == "managed"]
    reply = Moved(read_versions, result.objects, not to_stored.exists, result.needs, result.needed_by, result.providers)
    reply.warnings = edits.double_tracking_warnings(target, result.target)
    try:
        with states_transaction(db, caller, [name, to_name]) as both:
            for stx, read, expected in zip(
                both, read_versions, request.expected_versions or read_versions, strict=True
            ):
                require_free(stx, soft_lock_id=request.soft_lock_id)
                require_version(stx, expected)
                require_version(stx, read)
            # In one order, or two opposite moves between tenants would each hold the lock that the other needs.
            for tenant in sorted({name.tenant, to_name.tenant}):
                both[0].tx.serialize(f"quota {tenant}")
            left = commit(both[0], replace(_write(both[0], upload, leaving, request), removals=departures))
            reply.quota = commit(both[1], replace(_write(both[1], to_upload, arriving, request), moved_from=name)).quota
            reply.quota.broken_rules = left.broken_rules
            if request.dry_run:
                raise _DryRunError
            reply.versions = both[0].state.version, both[1].state.version
    except _DryRunError:
        pass
    return reply


def _content(tx: Tx, state: StoredState) -> State:
    if state.encrypted:
        raise PolicyError(
            f"{state.name} is encrypted by OpenTofu, so the server cannot move objects in or out of it.",
            "Use a `removed` block with `destroy = false` in one stack, and an `import` block in the other.",
        )
    return State.parse(versions.read(tx, state, state.version).data)


def _new_state(source: StoredState) -> State:
    return State.parse(document.compose(0, str(uuid.uuid4()), source.terraform_version, ()))


def _holds(state: State, address: Address) -> bool:
    return any(edits.selected(block, [address]) for block in state.blocks)


def _write(stx: StateTx, upload: Upload, origin: Origin, request: Move) -> Write:
    version = upload.as_version(stx.tx, stx.state)
    return Write(version=version, origin=origin, source=Source.BY_HAND, override_reason=request.override_rules)


def rollback_warnings(tx: Tx, state: StoredState, version: int) -> list[str]:
    """Going back to `version` undoes only this state's half of each later move."""
    harm = {MOVED_OUT: "both states would track those objects", MOVED_IN: "no state would track those objects"}
    return [
        f"Version {number} moved {note}. If this undoes it, {text}. `kl state mv --to-state` moves them back."
        for operation, text in harm.items()
        for number, note in versions.notes(tx, state, version, operation).items()
    ]
