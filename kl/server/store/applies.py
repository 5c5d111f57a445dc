"""What each apply means to build, kept until the apply has saved its result.

If it never does, the record stays and names the objects that may exist outside the state. An address leaves the record
when the state gets a new object there, by any route, and the record goes with its last address.
"""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, exists, or_, select

from kl.core.addresses import unit_of
from kl.core.api.unfinished import BeginApply, UnfinishedApply
from kl.core.state.model import ResourceBlock, canonical
from kl.errors import InvalidInputError
from kl.server.db.database import Tx
from kl.server.db.tables import applies, holds
from kl.server.model.holds import Hold, moment
from kl.server.store import rows


def begin(tx: Tx, state_id: int, version: int, run: Hold, request: BeginApply) -> None:
    tx.execute(applies.delete().filter_by(state_id=state_id, hold_number=run.number))
    values = {
        "state_id": state_id,
        "hold_number": run.number,
        "run_id": run.id,
        "actor": run.actor,
        "who": run.label.who,
        "link": run.label.link,
        "started_at": tx.now,
        "base_version": version,
        "unlisted": request.unlisted,
        "creates": _json(request.creates),
        "blocks": _json(request.blocks),
    }
    tx.execute(applies.insert(), values)


def unfinished(tx: Tx, state_id: int, version: int) -> list[UnfinishedApply]:
    """Oldest first."""
    query = select(applies).filter_by(state_id=state_id).where(_has_no_run(tx)).order_by(applies.c.id)
    found = (_as_unfinished(tx, record, version) for record in tx.execute(query).all())
    return [each for each in found if each.addresses]


def blocks_of_expired(tx: Tx, state_id: int) -> list[list[str] | None]:
    """`BeginApply.blocks` of each apply whose lease has run out, but whose run no transaction has ended yet."""
    query = select(applies.c.blocks).filter_by(state_id=state_id).where(applies.c.hold_number.is_not(None))
    return [msgspec.json.decode(blocks) for blocks in tx.execute(query.where(_has_no_run(tx))).scalars()]


class Ended(msgspec.Struct):
    """`blocks` is `BeginApply.blocks`. `unfinished` is set if the apply may have left objects outside the state."""

    blocks: list[str] | None
    unfinished: UnfinishedApply | None = None


def end(tx: Tx, state_id: int, version: int, hold: Hold, *, applied: bool, saved: bool) -> Ended | None:
    """For each lock that may have written, as it ends. Returns None unless it had begun an apply."""
    records = tx.execute(select(applies).filter_by(state_id=state_id)).all()
    own = next((record for record in records if record.hold_number == hold.number), None)
    # An object that is built anew may have its old id, and the rows of an encrypted state cannot be compared at all.
    built = set(msgspec.json.decode(own.creates)) if own and applied else set()
    for record in records:
        if record.hold_number is None:
            _keep(tx, record, [each for each in _not_stored(tx, record, version) if each not in built])
    if own is None:
        return None
    left = None if saved else _as_unfinished(tx, own, version)
    _keep(tx, own, left.addresses if left else [])
    return Ended(msgspec.json.decode(own.blocks), left if left and left.addresses else None)


def dismiss(tx: Tx, state_id: int, run_id: str) -> bool:
    return bool(tx.execute(applies.delete().filter_by(state_id=state_id, run_id=run_id, hold_number=None)).rowcount)


def _has_no_run(tx: Tx) -> ColumnElement[bool]:
    unexpired = or_(holds.c.expires_at.is_(None), holds.c.expires_at > tx.now)
    return ~exists().where(holds.c.number == applies.c.hold_number, holds.c.ended_at.is_(None), unexpired)


def _keep(tx: Tx, record: Any, addresses: list[str]) -> None:
    if addresses:
        values = {"hold_number": None, "creates": _json(addresses), "blocks": _json([])}
        tx.execute(applies.update().filter_by(id=record.id), values)
    else:
        tx.execute(applies.delete().filter_by(id=record.id))


def _as_unfinished(tx: Tx, record: Any, version: int) -> UnfinishedApply:
    addresses = _not_stored(tx, record, version)
    started_at = moment(record.started_at)
    return UnfinishedApply(record.run_id, record.actor, record.who, record.link, started_at, addresses, record.unlisted)


def _not_stored(tx: Tx, record: Any, version: int) -> list[str]:
    """The addresses that have no object now, or still the one that the apply meant to replace."""
    addresses: list[str] = msgspec.json.decode(record.creates)
    if version == record.base_version:
        return addresses
    units = set(map(unit_of, addresses))
    before, now = _ids(tx, record.state_id, record.base_version, units), _ids(tx, record.state_id, version, units)
    return [address for address in addresses if address not in now or now[address] == before.get(address)]


def _ids(tx: Tx, state_id: int, version: int, units: Collection[str]) -> dict[str, bytes]:
    """The `id` of each current object, by address."""
    found = {}
    for _, kind, body in rows.contents(tx, state_id, version, units):
        if kind != "managed":
            continue
        try:
            block = ResourceBlock(body)
            for instance in block.instances:
                if not instance.deposed:
                    attributes = instance.get("attributes")
                    identity = attributes.get("id") if isinstance(attributes, dict) else None
                    found[block.address_of(instance)] = canonical(identity)
        except InvalidInputError:
            continue  # A damaged row shows no object, so its addresses stay named.
    return found


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
