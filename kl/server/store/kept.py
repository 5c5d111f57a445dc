"""Refused writes, kept until someone accepts or discards them."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, and_, false, func, or_, select, true

from kl.core.api.recovery import KeptWrite
from kl.core.api.slices import LINEAGE_PREFIX
from kl.errors import KlError, NotFoundError, PolicyError
from kl.server.db.database import Tx
from kl.server.db.tables import kept_writes
from kl.server.model.admission import Stamp
from kl.server.model.holds import Hold, moment
from kl.server.store.state_tx import StateTx
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload

# One token's room on one state: this many writes, and in bytes this many states of the largest size.
MOST_WRITES = 1000
MOST_FULL_STATES = 20


def keep(
    stx: StateTx,
    upload: Upload,
    refusal: KlError,
    *,
    writer: str,
    sender: Hold | None,
    resources: int,
    base_version: int | None,
    keys: list[str] | None = None,
) -> None:
    """Store the document, and say so in the refusal.

    `writer` is the lock or run id that came with it, and `keys` are the rows that a slice would have changed.
    """
    tx, whole = stx.tx, upload.document
    here = kept_writes.c.state_id == stx.state.id
    same = select(kept_writes.c.id).filter_by(fingerprint=upload.fingerprint, writer=writer, serial=whole.serial)
    number = tx.execute(same.where(here).filter_by(lineage=whole.lineage)).scalar()
    if number is None:
        replaced = and_(_earlier_snapshot(upload, writer), _has_same_origin(stx, upload))
        tx.execute(kept_writes.delete().where(here, replaced))
        if _room_used(stx) >= 1:
            stx.audit("kept.full", cause=refusal.code, serial=whole.serial)
            refusal.hint += (
                " The document was NOT kept, as this token has too many unresolved writes here."
                " Keep errored.tfstate, and see `kl state recover`."
            )
            return
        values = {
            "state_id": stx.state.id,
            "created_at": tx.now,
            "actor": stx.caller.name,
            "who": sender.label.who if sender else "",
            "writer": writer,
            "code": refusal.code,
            "reason": refusal.message,
            "lineage": whole.lineage,
            "serial": whole.serial,
            "resources": resources,
            "size": len(whole.data),
            "encrypted": whole.encrypted,
            "fingerprint": upload.fingerprint,
            "base_version": base_version,
            "keys_changed": None if keys is None else msgspec.json.encode(keys).decode(),
            "body": tx.db.sealer.seal(whole.data),
        }
        number = tx.execute(kept_writes.insert().returning(kept_writes.c.id), values).scalar_one()
        stx.audit("kept.add", id=number, cause=refusal.code, serial=whole.serial)
    refusal.hint += f" The document is kept as write {number}: see `kl state recover`."
    refusal.details["kept_write"] = number


def _room_used(stx: StateTx) -> float:
    """How much of its room on this state the caller's token has filled, where 1 is all of it."""
    totals = select(func.count(), func.coalesce(func.sum(kept_writes.c.size), 0))
    own = (kept_writes.c.state_id == stx.state.id, kept_writes.c.actor == stx.caller.name)
    count, size = stx.tx.execute(totals.where(*own)).one()
    return max(int(count) / MOST_WRITES, int(size) / (MOST_FULL_STATES * stx.tx.db.settings.max_state_bytes))


def require_room_for_apply(stx: StateTx) -> None:
    """A kept write may be the only record of real objects, so none is dropped to make room. New applies stop instead.

    They stop at half the room, which leaves the rest for those that are under way or take no lock.
    """
    if _room_used(stx) >= 0.5:
        raise PolicyError(
            f"The token {stx.caller.name} has too many unresolved kept writes on {stx.name} to start another apply.",
            "Accept or discard them with `kl state recover`.",
        )


def _has_same_origin(stx: StateTx, upload: Upload) -> ColumnElement[bool]:
    """Which of a run's earlier kept snapshots this one may replace.

    A first apply starts a lineage of its own. If a rival stores a state meanwhile, the binary reads that state and
    sends it back, in the rival's lineage and without its own resources. Its earlier snapshots must then be kept.
    """
    lineage = upload.stamp.lineage
    return kept_writes.c.lineage == lineage if lineage == stx.state.lineage else true()


def _earlier_snapshot(upload: Upload, writer: str | None) -> ColumnElement[bool]:
    """Each snapshot of a run holds all that its earlier ones did."""
    return and_(kept_writes.c.writer == writer, kept_writes.c.serial <= upload.stamp.serial) if writer else false()


def drop_superseded(stx: StateTx, upload: Upload, writer: str | None) -> None:
    same_content = kept_writes.c.fingerprint == upload.fingerprint
    if upload.stamp.lineage.startswith(LINEAGE_PREFIX):
        # Two scoped destroys of different resources both end with an empty slice, so equal content is not enough.
        same_content &= kept_writes.c.lineage == upload.stamp.lineage
    drop(stx, or_(_earlier_snapshot(upload, writer), same_content), "kept.superseded")


def drop(stx: StateTx, which: ColumnElement[bool], action: str) -> int:
    removal = kept_writes.delete().where(kept_writes.c.state_id == stx.state.id, which).returning(kept_writes.c.id)
    numbers = stx.tx.execute(removal).scalars().all()
    for number in numbers:
        stx.audit(action, id=number)
    return len(numbers)


def resolve(stx: StateTx, number: int, action: str) -> None:
    if not drop(stx, kept_writes.c.id == number, action):
        raise _missing(stx.state, number)


def find(tx: Tx, state: StoredState, number: int) -> Any:
    if row := tx.execute(select(kept_writes).filter_by(state_id=state.id, id=number)).first():
        return row
    raise _missing(state, number)


def with_content(tx: Tx, state: StoredState, upload: Upload) -> Any | None:
    """The newest one that has this document's lineage, resources and outputs."""
    return _newest(tx, state, lineage=upload.stamp.lineage, fingerprint=upload.fingerprint)


def encrypted_with_size(tx: Tx, state: StoredState, stamp: Stamp, size: int) -> Any | None:
    return _newest(tx, state, encrypted=True, lineage=stamp.lineage, serial=stamp.serial, size=size)


def _newest(tx: Tx, state: StoredState, **values: object) -> Any | None:
    query = select(kept_writes).filter_by(state_id=state.id, **values)
    return tx.execute(query.order_by(kept_writes.c.id.desc()).limit(1)).first()


def sent_without_lock(stx: StateTx) -> Sequence[Any]:
    """`id`, `serial` and `code` of the caller's own in the state's lineage, oldest first."""
    query = select(*kept_writes.c["id", "serial", "code"]).filter_by(
        state_id=stx.state.id, lineage=stx.state.lineage, actor=stx.caller.name, writer=""
    )
    return stx.tx.execute(query.order_by(kept_writes.c.id)).all()


def listed(tx: Tx, state: StoredState) -> list[KeptWrite]:
    columns = [kept_writes.c[field] for field in KeptWrite.__struct_fields__[:-1]]
    query = select(*columns, kept_writes.c.keys_changed.is_not(None)).where(kept_writes.c.state_id == state.id)
    found = tx.execute(query.order_by(kept_writes.c.id.desc()))
    return [KeptWrite(number, moment(created_at), *rest) for number, created_at, *rest in found]


def _missing(state: StoredState, number: int) -> NotFoundError:
    return NotFoundError(f"{state.name} has no kept write {number}.", "It may be resolved: see `kl state recover`.")
