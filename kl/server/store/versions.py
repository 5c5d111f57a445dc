"""Storing and reading versions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import func, or_, select

from kl.core.state import document
from kl.errors import NotFoundError
from kl.server.db import tables
from kl.server.db.database import Tx
from kl.server.db.tables import versions
from kl.server.model.admission import Stamp
from kl.server.store import rows
from kl.server.store.rows import Entry, NewRow
from kl.server.store.states import StoredState


class Origin(NamedTuple):
    operation: str = ""
    who: str = ""
    note: str = ""
    # These three are known only under one of kl's runs.
    link: str = ""
    git_commit: str = ""
    review_id: str = ""


@dataclass(kw_only=True)
class NewVersion:
    serial: int
    lineage: str
    terraform_version: str
    resources: int
    size: int
    encrypted: bool = False
    deleted: bool = False
    slice_lineage: str | None = None
    md5: bytes | None = None
    # Stored in the column `frame`. A version merged from a slice has none: no client wrote its bytes.
    layout: bytes | None = None
    removed: Sequence[Entry] = field(default=(), repr=False)
    added: Sequence[NewRow] = field(default=(), repr=False)


class Content(NamedTuple):
    data: bytes
    md5: bytes | None


def append(tx: Tx, state: StoredState, new: NewVersion, origin: Origin, *, actor: str) -> None:
    """Store the version and its rows, and make it the newest. Only `services.writes.commit` calls this."""
    number = state.version + 1
    values = {name: value for name, value in vars(new).items() if name in versions.c} | origin._asdict()
    values |= {"state_id": state.id, "number": number, "actor": actor, "created_at": tx.now, "frame": new.layout}
    tx.execute(versions.insert(), values)
    rows.replace(tx, state.id, number, new.removed, new.added)
    counters = {"version": number, "resources": new.resources, "encrypted": new.encrypted}
    tx.execute(tables.states.update().filter_by(id=state.id), counters)


def read(tx: Tx, state: StoredState, number: int) -> Content:
    found = tx.execute(select(versions).filter_by(state_id=state.id, number=number)).first()
    if found is None or found.deleted:
        if not state.version:
            raise NotFoundError(f"There is no state {state.name} yet.")
        cause = "is a deletion" if found else "was pruned" if 0 < number < state.version else "does not exist"
        raise NotFoundError(f"Version {number} of {state.name} {cause}.", "`kl state history` lists the versions.")
    stored = rows.contents(tx, state.id, number)
    if found.frame is None:
        return Content(document.compose(found.serial, found.lineage, found.terraform_version, stored), None)
    return Content(document.join(tx.db.sealer.open(found.frame), {key: raw for key, _, raw in stored}), found.md5)


def stamp(tx: Tx, state: StoredState, number: int) -> Stamp | None:
    """None where there was no state, or the version is pruned."""
    query = select(versions.c.serial, versions.c.lineage).filter_by(state_id=state.id, number=number, deleted=False)
    found = tx.execute(query).first()
    return Stamp(*found) if found else None


def author(tx: Tx, state: StoredState, number: int) -> str | None:
    """The name of the token that stored a version, or None if that is pruned."""
    return tx.execute(select(versions.c.actor).filter_by(state_id=state.id, number=number)).scalar()


def newest_of_review(tx: Tx, state: StoredState, review_id: str) -> int | None:
    return tx.execute(select(func.max(versions.c.number)).filter_by(state_id=state.id, review_id=review_id)).scalar()


def has_document(tx: Tx, state: StoredState, serial: int, md5: bytes) -> bool:
    query = select(versions.c.number).filter_by(state_id=state.id, serial=serial, md5=md5)
    return tx.execute(query.limit(1)).first() is not None


def resources_in_document(tx: Tx, state: StoredState, md5: bytes) -> int | None:
    """The count of the newest version with these bytes."""
    query = select(versions.c.resources).filter_by(state_id=state.id, md5=md5)
    return tx.execute(query.order_by(versions.c.number.desc()).limit(1)).scalar()


def notes(tx: Tx, state: StoredState, since: int, operation: str) -> dict[int, str]:
    """By number, the notes of the later versions that this operation made."""
    query = select(versions.c.number, versions.c.note).filter_by(state_id=state.id, operation=operation)
    return dict(tx.execute(query.where(versions.c.number > since).order_by(versions.c.number)).tuples().all())


def written_since(tx: Tx, state: StoredState, number: int, slice_lineage: str | None) -> bool:
    """Whether a later version came from this slice or, given None, from a whole-state write."""
    query = select(versions.c.number).filter_by(state_id=state.id, slice_lineage=slice_lineage)
    return tx.execute(query.where(versions.c.number > number).limit(1)).first() is not None


def keys_written_by_others(tx: Tx, state: StoredState, since: int, slice_lineage: str) -> set[str]:
    """The rows that were added, changed or removed after a version, other than through this slice."""
    others = select(versions.c.number).where(
        versions.c.state_id == state.id,
        versions.c.number > since,
        versions.c.slice_lineage.is_distinct_from(slice_lineage),
    )
    row, found = tables.rows.c, set[str]()
    for numbers in rows.batches(tx.execute(others).scalars()):
        query = select(row.key).where(row.state_id == state.id, or_(row.born.in_(numbers), row.died.in_(numbers)))
        found.update(tx.execute(query).scalars())
    return found


def keys_written_by(tx: Tx, state: StoredState, since: int, operations: Sequence[str]) -> set[str]:
    """The rows that one of these operations may have stored after a version."""
    made = select(versions.c.number).where(
        versions.c.state_id == state.id, versions.c.number > since, versions.c.operation.in_(operations)
    )
    row = tables.rows.c
    # What made a version that has been pruned is no longer known.
    written = or_(row.born.in_(made), row.born < state.oldest_version)
    return set(tx.execute(select(row.key).where(row.state_id == state.id, row.born > since, written)).scalars())
