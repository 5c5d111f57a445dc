"""What differs between two versions. Only the rows that differ are opened."""

import re
from collections.abc import Collection, Sequence

from kl.core.addresses import Address, without_keys
from kl.core.api.changes import Change, Compare, Difference
from kl.core.api.inspect import bad_cursor
from kl.core.names import StateName
from kl.core.patterns import type_of
from kl.core.state.diff import compare, tally
from kl.core.state.model import ResourceBlock
from kl.core.state.sensitive import Secrets
from kl.errors import InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.services.views import masking
from kl.server.services.views.version_index import index_of, open_rows, reading
from kl.server.store import audit, related_rows
from kl.server.store.rows import Entry

Entries = dict[str, Entry]


def difference(db: Database, caller: Caller, name: StateName, request: Compare) -> Difference:
    if not re.fullmatch("[0-9]{1,9}", request.cursor or "0"):
        raise bad_cursor()
    addresses = [Address.parse(text) for text in request.addresses]
    with reading(db, caller, name) as (tx, state):
        old, new = index_of(tx, state, request.before), index_of(tx, state, request.after)
        secrets = masking.secrets(tx, caller, state, min(filter(None, (request.before, request.after)), default=0))

        def work_out() -> tuple[list[Change], dict[str, int]]:
            gone, come = not_in(old.entries, new.entries), not_in(new.entries, old.entries)
            changes = of_rows(
                tx, state.id, request.after, gone, come, addresses=addresses, secrets=secrets, full=request.full
            )
            return changes, tally(changes)

        changes, counts = new.remembered("diff", (request.before, addresses, request.full, secrets), work_out)
    audit.record_repeating(db, caller, "state.query", str(name))
    start = int(request.cursor or 0)
    end = start + request.limit
    return Difference(changes[start:end], str(end) if end < len(changes) else None, counts=counts)


def not_in(mine: Entries, theirs: Entries) -> Entries:
    return {key: entry for key, entry in mine.items() if key not in theirs or theirs[key].digest != entry.digest}


def of_rows(
    tx: Tx,
    state_id: int,
    version: int,
    old: Entries,
    new: Entries,
    *,
    addresses: Sequence[Address] = (),
    secrets: Secrets,
    full: bool = False,
) -> list[Change]:
    """The changes that replacing `old` with `new` makes in `version`: all, or those that concern some addresses."""
    if addresses:
        # The other end of a move is in some row of the same type.
        types = {type_of(key) for key in old | new if is_near(key, addresses)}
        old, new = ({key: entry for key, entry in side.items() if type_of(key) in types} for side in (old, new))

    before, after = open_rows(tx, old.values()), open_rows(tx, new.values())
    changes = compare(
        before, after, full=full, secrets=secrets, dependents=lambda: dependents(tx, state_id, version, new)
    )
    return [change for change in changes if not addresses or any(map(change.concerns, addresses))]


def dependents(tx: Tx, state_id: int, version: int, keys: Collection[str]) -> list[ResourceBlock]:
    """The other blocks that depend on these rows, and so may explain a change in them."""
    found = related_rows.depending_on(tx, state_id, version, {without_keys(key) for key in keys})
    types = {type_of(key) for key in keys}
    return open_rows(tx, (entry for entry in found if entry.key not in keys and types != {type_of(entry.key)})).blocks


def is_near(key: str, addresses: Collection[Address]) -> bool:
    """Whether the row with this key can hold an object at one of the addresses."""
    parsed = parsed_key(key)
    return parsed is not None and any(address.block.contains(parsed) for address in addresses)


def parsed_key(key: str) -> Address | None:
    try:
        return Address.parse(key)
    except InvalidInputError:
        return None
