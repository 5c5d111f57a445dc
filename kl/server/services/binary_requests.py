"""Read, lock, write and unlock, as a binary asks for them by either protocol. A run token changes what each means."""

from contextlib import suppress

import msgspec

from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant
from kl.core.api.run_tokens import Refusal
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import ForbiddenError, NotFoundError, WrongLockError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.holds_text import lost
from kl.server.model.run_tokens import RunAccess
from kl.server.services import slices
from kl.server.services.locking import locks
from kl.server.services.locking.locks import LockInfo
from kl.server.services.views import outputs
from kl.server.services.writes import slice_merge, whole_state
from kl.server.store import audit, run_tokens, states, versions
from kl.server.store.state_tx import state_transaction
from kl.server.store.uploads import Upload
from kl.server.store.versions import Content

# A program inside a plan may run the binary on another stack. With no resources in the state that it gets, its `plan`
# would offer to build everything again and its `show` would list nothing. A type with no schema makes both fail.
_HIDDEN_RESOURCES = {
    "mode": "managed",
    "type": "terraform_resources_hidden_by_kl",
    "name": "a_run_token_reads_only_outputs",
    "provider": 'provider["terraform.io/builtin/terraform"]',
    "instances": [{"schema_version": 0, "attributes": {}}],
}


def read(db: Database, caller: Caller, name: StateName, run_id: str | None = None) -> Content:
    """Raises NotFoundError where the binary should start from an empty state.

    An address with the `run_id` of a scoped run is the backend's own. It gets the slice however often it is retried.
    """
    access = caller.run_access
    if access and (scoped_run := _scoped_run(caller, name)) and scoped_run in (run_id, slice_due(caller, name)):
        document = slices.read(db, caller, name, scoped_run)
        if access.use.locked and not access.use.slice_served:
            with run_tokens.changing_use(db, access) as use:
                use.slice_served = True
        return Content(document, None)
    with db.reading() as tx:
        state = states.find(tx, name)
        if not state.exists:
            raise NotFoundError(f"There is no state {name} yet.")
        if access and access.lapsed:
            raise ForbiddenError("This run token was not renewed, and may only write and unlock.")
        content = None
        # OpenTofu's encryption hides the outputs too, so such a state is served whole or not at all.
        if access is None or access.owns(str(name)) or state.encrypted:
            caller.require(Role.READ, str(name), "Reading an encrypted state" if state.encrypted else "This")
            content = versions.read(tx, state, state.version)
    if content is None:
        return Content(read_outputs(db, caller, name, in_place_of_state=True), None)
    audit.record_later(db, caller, "state.read", str(name), version=state.version)
    return content


def _scoped_run(caller: Caller, name: StateName) -> str | None:
    """The scoped run, if any, that this caller's reads, locks and writes of the state belong to."""
    access = caller.run_access
    return access.request.run_id if access and access.terms.sliced and access.owns(str(name)) else None


def slice_due(caller: Caller, name: StateName) -> str | None:
    """The id of the caller's scoped run, until the binary has locked and read its slice.

    A later read comes from inside the run, such as a `terraform_remote_state` of the stack's own outputs, and must
    find the whole state.
    """
    served = caller.run_access and caller.run_access.use.slice_served
    return None if served else _scoped_run(caller, name)


def read_outputs(db: Database, caller: Caller, name: StateName, *, in_place_of_state: bool = False) -> bytes:
    resources = [msgspec.json.encode(_HIDDEN_RESOURCES)] if in_place_of_state else []
    document, hidden = outputs.read(db, caller, name, resources)
    if hidden and caller.run_access:
        message = f"The sensitive outputs of {name} were left out, because the token {caller.name} may not read them."
        hint = f"If this stack uses one, ask an admin for a token with `--grant {Grant(Role.READ, str(name))}`."
        run_tokens.note_refusal(db, caller.run_access, Refusal(message, hint, partial=True))
    return document


def lock(
    db: Database, caller: Caller, name: StateName, info: LockInfo, ticket: str | None, soft_lock_id: str | None
) -> None:
    access = caller.run_access
    if access is None:
        locks.lock(db, caller, name, info, ticket, soft_lock_id)
        return
    _require_first_lock_id(access, name, info.id)
    if access.request.run_id:
        _join_run(db, caller, name, access.request.run_id, info)
    else:
        locks.lock(db, caller, name, info, ticket, soft_lock_id or access.request.soft_lock_id)
    with run_tokens.changing_use(db, access) as use:
        use.lock_ids.setdefault(str(name), info.id)
        use.locked.add(str(name))


def _require_first_lock_id(access: RunAccess, name: StateName, lock_id: str | None) -> None:
    """After a run token's first lock, accept it only together with that lock's id.

    The binary sends its password to any host that a `terraform_remote_state` names, but only after it has locked.
    Such a host never learns the lock's id, so it can neither lock, write nor unlock.
    """
    first = access.use.lock_ids.get(str(name))
    if first is not None and lock_id != first:
        raise ForbiddenError(
            f"The run token was used to lock or write {name} by something other than the binary that kl started.",
            "A program inside a run may only read. To let one do more, give it a token of its own.",
        )


def _join_run(db: Database, caller: Caller, name: StateName, run_id: str, info: LockInfo) -> None:
    """The run holds the state already, so this takes nothing. So a late request leaves no lock behind."""
    with state_transaction(db, caller, name) as stx:
        run = stx.find_hold("run", run_id)
        if run is None:
            stx.commit_and_raise(lost(run_id))
        run.binary.client_id = info.id
        run.binary.attached = True
        run.label.binary_version = one_line(info.version, 64) or run.label.binary_version
        stx.save_hold(run)


def write(
    db: Database, caller: Caller, name: StateName, body: bytes | bytearray, md5: bytes, lock_id: str | None
) -> int:
    """Returns the serial that the binary gave the state."""
    access = caller.run_access
    if access:
        _require_first_lock_id(access, name, lock_id)
    run_id = access.request.run_id if access else None
    if access and run_id and str(name) not in access.use.lock_ids:
        # A saved plan can switch the binary's locking off. If the run is over, the write below is refused and kept.
        with suppress(WrongLockError):
            _join_run(db, caller, name, run_id, LockInfo(run_id))
    if run_id and _scoped_run(caller, name):
        upload = Upload(db, body, md5)
        slice_merge.post(db, caller, name, upload, run_id)
    else:
        upload = Upload.ahead(db, name, body, md5)
        whole_state.post(db, caller, name, upload, run_id or lock_id)
    return upload.stamp.serial


def unlock(db: Database, caller: Caller, name: StateName, info: LockInfo | None) -> None:
    access = caller.run_access
    if access is None:
        locks.unlock(db, caller, name, info)
        return
    _require_first_lock_id(access, name, info.id if info else None)
    if access.request.run_id:
        _leave_run(db, caller, name, access.request.run_id)
    else:
        locks.unlock(db, caller, name, info)
    with run_tokens.changing_use(db, access) as use:
        use.locked.discard(str(name))


def _leave_run(db: Database, caller: Caller, name: StateName, run_id: str) -> None:
    with state_transaction(db, caller, name) as stx:
        if run := stx.find_hold("run", run_id):
            run.binary.attached = False
            stx.save_hold(run)
