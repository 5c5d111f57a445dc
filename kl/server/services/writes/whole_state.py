"""Writes of a whole state: from the binaries, and by hand."""

from kl.core.api.states import Delete, Replace, WriteResult
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import (
    ConflictError,
    LockedError,
    PolicyError,
    QuotaExceededError,
    RuleError,
    TooLargeError,
    WrongLockError,
)
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model import admission
from kl.server.model.holds import Hold, write_blockers
from kl.server.model.holds_text import locked, lost
from kl.server.services.writes import ancestry
from kl.server.services.writes.commit import Source, Write, admit, commit
from kl.server.store import holds, kept, rows, versions
from kl.server.store.state_tx import StateTx, state_transaction
from kl.server.store.uploads import Upload
from kl.server.store.versions import NewVersion, Origin


def require_free(stx: StateTx, *, lock: Hold | None = None, soft_lock_id: str | None = None) -> None:
    """Nobody but the writer, who has `lock` or names a soft lock, may be holding the state."""
    if in_the_way := write_blockers(stx.holds, lock, lock.soft_lock_id if lock else soft_lock_id):
        raise locked(stx.name, in_the_way, stx.tx.now)


def require_version(stx: StateTx, expected: int) -> None:
    if stx.state.version != expected:
        raise ConflictError(
            f"{stx.name} has moved on from version {expected} to {stx.state.version}. Nothing was changed.",
            "Run the command again.",
        )


def _live_lock(stx: StateTx, lock_id: str | None) -> Hold | None:
    lock = stx.whole_lock()
    return lock if lock and lock_id and lock.binary.client_id == lock_id else None


def post(db: Database, caller: Caller, name: StateName, upload: Upload, lock_id: str | None) -> None:
    """A write from a binary. Its resources exist already, so a refused one is kept."""
    with state_transaction(db, caller, name) as stx:
        state = stx.state
        sender = holds.latest_writer(stx.tx, state, lock_id) if lock_id else None
        if sender and sender.binary.client_id:
            lock_id = sender.binary.client_id
        lock = _live_lock(stx, lock_id)
        new = upload.as_version(stx.tx, state, lock)
        repeated = upload.is_stored(stx.tx, state)
        try:
            require_free(stx, lock=lock)
            # Before its first write, a binary reads the state again and may send back what it finds. If it has lost
            # its lock, those are another run's bytes. They look like a harmless retry, but a 200 would let it drop
            # what it built. So that case goes on to be refused, and the binary saves its own copy.
            if repeated and (lock or sender is None or sender.progress.base_version == state.version):
                return
            if lock_id and lock is None:
                raise lost(lock_id)
            overwrite = lock is not None and lock.operation in admission.MAY_OVERWRITE
            admission.require_successor(state.stamp, upload.stamp, overwrite=overwrite)
            if not lock_id:
                ancestry.require_no_fork(stx, upload)
            origin = Origin(lock.operation, lock.label.who) if lock else Origin()
            commit(stx, Write(version=new, origin=origin, lock=lock, upload=upload, writer=lock_id))
        except (LockedError, WrongLockError, ConflictError, PolicyError, QuotaExceededError, TooLargeError) as refusal:
            if not repeated and not versions.has_document(stx.tx, state, upload.stamp.serial, upload.md5):
                # A limit is checked last, so a write that one refuses is known to follow the newest version.
                follows_newest = isinstance(refusal, PolicyError | QuotaExceededError | TooLargeError)
                base = state.version if follows_newest else _base_of(stx, sender, upload)
                kept.keep(
                    stx,
                    upload,
                    refusal,
                    writer=lock_id or "",
                    sender=sender,
                    resources=new.resources,
                    base_version=base,
                )
            stx.commit_and_raise(refusal)


def _base_of(stx: StateTx, sender: Hold | None, upload: Upload) -> int | None:
    """The version that the sender last saw, if the document can have come from it. A pushed file may not have."""
    if sender is None or sender.operation in admission.MAY_OVERWRITE:
        return None
    seen = sender.progress.base_version
    order = admission.compare(versions.stamp(stx.tx, stx.state, seen), upload.stamp)
    return seen if order in (admission.Succession.FIRST, admission.Succession.NEWER) else None


def replace(db: Database, caller: Caller, name: StateName, upload: Upload, request: Replace) -> WriteResult:
    """A write by hand. Nothing was built for it, so a refused one is not kept."""
    with state_transaction(db, caller, name) as stx:
        state = stx.state
        if upload.is_stored(stx.tx, state):
            return WriteResult(state.version, changed=False)
        require_free(stx, soft_lock_id=request.soft_lock_id)
        require_version(stx, request.expected_version)
        admission.require_successor(state.stamp, upload.stamp, overwrite=request.force)
        new = upload.as_version(stx.tx, state)
        # Encrypted bytes cannot be counted. If a rollback or undelete brings them back, the history has their count.
        if new.encrypted and (count := versions.resources_in_document(stx.tx, state, upload.md5)) is not None:
            new.resources = count
        origin = Origin(request.operation, one_line(request.who), one_line(request.note, 500))
        write = Write(
            version=new, origin=origin, source=Source.BY_HAND, upload=upload, override_reason=request.override_rules
        )
        admitted = admit(stx, write) if request.dry_run else commit(stx, write)
        return WriteResult(stx.state.version, changed=True, quota=admitted.quota)


def delete(db: Database, caller: Caller, name: StateName, request: Delete) -> WriteResult:
    """A deletion by hand. It is a version with no content, so the history stays until it is pruned."""
    with state_transaction(db, caller, name) as stx:
        if not stx.state.exists:
            return WriteResult(stx.state.version, changed=False)
        require_free(stx, soft_lock_id=request.soft_lock_id)
        require_version(stx, request.expected_version)
        origin = Origin("delete", one_line(request.who))
        write = Write(
            version=_deletion(stx), origin=origin, source=Source.BY_HAND, override_reason=request.override_rules
        )
        if request.dry_run:
            admit(stx, write)
        else:
            commit(stx, write)
        return WriteResult(stx.state.version, changed=not request.dry_run)


def delete_from_backend(db: Database, caller: Caller, name: StateName, lock_id: str | None) -> None:
    """A deletion through a backend protocol, which may come under the sender's own lock."""
    with state_transaction(db, caller, name) as stx:
        delete_under(stx, _live_lock(stx, lock_id))


def delete_under(stx: StateTx, lock: Hold | None) -> None:
    if stx.state.exists:
        require_free(stx, lock=lock)
        try:
            commit(stx, Write(version=_deletion(stx), origin=Origin("delete"), source=Source.BY_HAND, lock=lock))
        except RuleError as refusal:
            refusal.hint = "Nothing was changed. If this is meant, use `kl state delete --override-rules REASON`."
            raise


def _deletion(stx: StateTx) -> NewVersion:
    every_row = list(rows.entries(stx.tx, stx.state.id, stx.state.version).values())
    return NewVersion(serial=0, lineage="", terraform_version="", resources=0, size=0, deleted=True, removed=every_row)
