"""The list of states and one state's status. Neither opens a resource's row."""

from collections import Counter
from typing import Any

from kl.core.api.inspect import LastDrift, ListStates, Page, StateSummary, Status
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.holds import moment
from kl.server.services.views import links
from kl.server.services.views.version_index import no_such_state
from kl.server.store import applies, holds, summaries

_LARGEST = 5


def _summary(row: Any, holders: int, outdated: dict[str, list[str]]) -> dict[str, Any]:
    return {
        "state_name": row.name,
        "version": row.version,
        "serial": row.serial or 0,
        "resources": row.resources,
        "size": row.size or 0,
        "encrypted": row.encrypted,
        "deleted": bool(row.deleted),
        "updated_at": moment(row.created_at) if row.version else None,
        "updated_by": row.actor or "",
        "terraform_version": row.terraform_version or "",
        "holders": holders,
        "kept_writes": row.kept,
        "drift": LastDrift(row.status, moment(row.checked_at)) if row.status else None,
        "outdated_sources": outdated.get(row.name, []),
    }


def listing(db: Database, caller: Caller, request: ListStates) -> Page[StateSummary]:
    """A state with a kept write is listed even if it holds nothing, because its resources exist."""
    with db.reading() as tx:
        found = summaries.page(tx, caller, request)
        held = Counter(holder.state_name for holder in holds.holders_on(tx, [row.name for row in found]))
        outdated = links.outdated_sources(tx, caller, [row.name for row in found])
    items = [StateSummary(**_summary(row, held[row.name], outdated)) for row in found[: request.limit]]
    return Page(items, items[-1].state_name if len(found) > request.limit else None)


def status(db: Database, name: StateName, caller: Caller) -> Status:
    with db.reading() as tx:
        row = summaries.find(tx, name)
        held_by = holds.holders_on(tx, [str(name)])
        unfinished = applies.unfinished(tx, row.id, row.version) if row else []
        if row is None or not (row.version or row.kept or held_by or unfinished):
            raise no_such_state(name)
        largest = summaries.largest_blocks(tx, row.id, _LARGEST)
        count = summaries.version_count(tx, row.id)
        outdated = links.outdated_sources(tx, caller, [row.name])
    return Status(
        **_summary(row, len(held_by), outdated),
        lineage=row.lineage or "",
        versions=count,
        oldest_version=min(row.oldest_version, row.version),
        max_state_bytes=db.settings.max_state_bytes,
        locks=row.locks,
        locked_seconds=row.locked_seconds,
        held_by=held_by,
        largest=largest,
        unfinished_applies=unfinished,
    )
