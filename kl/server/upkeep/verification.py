"""Reading everything back, and comparing it with what was recorded when it was written."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from sqlalchemy import or_, select

from kl.core.addresses import unit_of
from kl.core.names import StateName
from kl.core.patterns import type_of
from kl.core.progress import OnProgress, unreported
from kl.core.state import document
from kl.core.state.document import Piece, Row
from kl.core.text import one_line
from kl.errors import InvalidInputError
from kl.server.db import tables
from kl.server.db.database import Database, Tx
from kl.server.db.sealing import SealError
from kl.server.db.tables import ALIVE
from kl.server.model.quota import ALL_TYPES
from kl.server.store import counters, rows, states
from kl.server.store.uploads import Upload

_PROBLEMS_PER_STATE = 20


@dataclass
class Problem:
    state_name: str | None
    problem: str


@dataclass
class Verdict:
    ok: bool = True
    states: int = 0
    versions: int = 0
    kept_writes: int = 0
    problems: list[Problem] = field(default_factory=list)


class _Live(NamedTuple):
    """`row` is None where the content cannot be read."""

    key: str
    died: int
    row: Row | None


def verify(db: Database, prefix: str = "", on_progress: OnProgress = unreported) -> Verdict:
    """Each state is read from a snapshot of its own, so servers can go on writing."""
    verdict = Verdict()
    with db.reading() as tx:
        if not db.is_postgres and not prefix:
            found = tx.connection.exec_driver_sql("PRAGMA integrity_check(20)").scalars()
            verdict.problems += [Problem(None, f"SQLite: {one_line(line)}") for line in found if line != "ok"]
        query = select(tables.states.c.name).where(states.under(tables.states.c.name, prefix))
        names = tx.execute(query.order_by(tables.states.c.name)).scalars().all()
        verdict.problems += _totals(tx, prefix)
        verdict.problems += _webhooks(tx, prefix)
        if not prefix:
            verdict.problems += _single_sign_on(tx)
    for done, name in enumerate(names):
        on_progress("states", done, len(names))
        with db.reading() as tx:
            if state := tx.execute(select(tables.states).filter_by(name=name)).first():
                problems = [*_history(tx, state, verdict), *_kept_writes(tx, state, verdict), *_baseline(tx, state)]
                problems += [*_unaccepted_drift(tx, state), *_review_values(tx, state)]
                if len(problems) > _PROBLEMS_PER_STATE:
                    problems[_PROBLEMS_PER_STATE:] = [f"and {len(problems) - _PROBLEMS_PER_STATE:,} more"]
                verdict.states += state.version > 0
                verdict.problems += [Problem(name, problem) for problem in problems]
    verdict.ok = not verdict.problems
    return verdict


def _history(tx: Tx, state: Any, verdict: Verdict) -> Iterator[str]:
    """Walks forward through the versions, so that each row is opened once."""
    stored, versions = tables.rows.c, tables.versions
    live: list[_Live] = []
    for number in range(state.oldest_version, state.version + 1):
        live = [each for each in live if each.died > number]
        born = stored.born <= number if number == state.oldest_version else stored.born == number
        for found in tx.execute(select(tables.rows).where(stored.state_id == state.id, born, stored.died > number)):
            row, problem = _open_row(tx.db, found)
            live.append(_Live(found.key, found.died, row))
            if problem:
                yield f"version {number}: {one_line(found.key)} {problem}"
        version = tx.execute(select(versions).filter_by(state_id=state.id, number=number)).first()
        verdict.versions += version is not None
        if problem := _check_version(tx.db, version, live) if version else "is missing":
            yield f"version {number} {problem}"
        newest = version if number == state.version else None
        if newest and (newest.resources, newest.encrypted) != (state.resources, state.encrypted):
            yield "its quota counter differs from its newest version"
    if not state.version and state.resources:
        yield "it counts resources but has no version"
    outside = or_(versions.c.number < state.oldest_version, versions.c.number > state.version)
    from_the_future = or_(stored.born > state.version, stored.died.between(state.version + 1, ALIVE - 1))
    for table, condition in [
        (versions, outside),
        (tables.rows, from_the_future | (stored.died <= state.oldest_version)),
    ]:
        if tx.execute(select(table.c.state_id).where(table.c.state_id == state.id, condition).limit(1)).first():
            yield f"the table {table.name} has entries outside its history"
    if all(each.row for each in live) and not _units_match(tx, state.id, [each.row for each in live if each.row]):
        yield "its index of units differs from its newest version"
    if all(each.row for each in live) and not _counters_match(tx, state, [each.row for each in live if each.row]):
        yield "its counters by type differ from its newest version"


def _counters_match(tx: Tx, state: Any, newest: list[Row]) -> bool:
    stored = counters.read(tx, StateName.parse(state.name))[state.name]
    found = Counter({name: count.resources for name, count in stored.items()})
    expected = Counter[str]()
    for row in newest:
        expected[type_of(row.key)] += row.resources
    expected[ALL_TYPES] = state.resources
    # The types of an encrypted state are what its plans said, and cannot be checked.
    return found[ALL_TYPES] == state.resources if state.encrypted else found == expected


def _totals(tx: Tx, prefix: str) -> Iterator[Problem]:
    """Each environment's and tenant's counters are the sum of its states'."""
    excess = Counter[tuple[str, str]]()
    query = select(tables.counters).where(states.under(tables.counters.c.path, prefix.partition("/")[0]))
    for row in tx.execute(query):
        parts = row.path.split("/")
        if len(parts) < 3:
            excess[row.path, row.type] += row.resources
        else:
            excess.subtract({("/".join(parts[:depth]), row.type): row.resources for depth in (1, 2)})
    for path in sorted({path for (path, _), difference in excess.items() if difference}):
        yield Problem(None, f"The quota counters of {path} are not the sum of its states'.")


def _open_row(db: Database, found: Any) -> tuple[Row | None, str]:
    try:
        raw = db.sealer.open(found.body)
        piece = Piece("" if found.kind in ("managed", "data") else found.key, Raw(raw))
        if rows.digest_of(db, piece) != found.digest:
            return None, "does not match its digest"
        row = document.describe(piece)._replace(raw=raw)
    except (SealError, InvalidInputError) as error:
        return None, f"cannot be read. {error.message}"
    actual = (row.key, row.kind, row.unit, row.resources, len(raw), msgspec.json.encode(row.needs).decode())
    recorded = (found.key, found.kind, found.unit, found.resources, found.size, found.needs)
    return row, "" if actual == recorded else "is indexed wrongly"


def _check_version(db: Database, version: Any, live: list[_Live]) -> str:
    content = {each.key: each.row for each in live if each.row}
    if len(content) != len(live):
        return "has a damaged or repeated row"
    if (version.deleted or version.encrypted) and live:
        return "has rows that it should not have"
    if not version.encrypted and version.resources != sum(row.resources for row in content.values()):
        return "counts other resources than its rows hold"
    if version.deleted or version.slice_lineage:
        # No client wrote these bytes, so there is no MD5.
        return ""
    try:
        data = document.join(db.sealer.open(version.frame or b""), {key: bytes(r.raw) for key, r in content.items()})
    except (SealError, msgspec.DecodeError, IndexError, ValueError):
        return "cannot be put together"
    if (hashlib.md5(data, usedforsecurity=False).digest(), len(data)) != (version.md5, version.size):
        return "does not match its MD5 and size"
    return ""


def _units_match(tx: Tx, state_id: int, newest: list[Row]) -> bool:
    counts, needs = defaultdict[str, int](int), defaultdict[str, set[str]](set)
    for row in newest:
        if row.kind != "checks":
            counts[row.unit] += row.resources
            needs[row.unit].update(map(unit_of, row.needs))
    expected = {(unit, n, msgspec.json.encode(sorted(needs[unit] - {unit})).decode()) for unit, n in counts.items()}
    query = select(tables.units.c.unit, tables.units.c.resources, tables.units.c.needs).filter_by(state_id=state_id)
    return expected == set(map(tuple, tx.execute(query)))


def _kept_writes(tx: Tx, state: Any, verdict: Verdict) -> Iterator[str]:
    kept = tables.kept_writes
    for number in tx.execute(select(kept.c.id).filter_by(state_id=state.id)).scalars().all():
        found = tx.execute(select(kept).filter_by(id=number)).one()
        verdict.kept_writes += 1
        try:
            if Upload(tx.db, tx.db.sealer.open(found.body)).fingerprint != found.fingerprint:
                yield f"kept write {number} does not match its fingerprint"
        except (SealError, InvalidInputError) as error:
            yield f"kept write {number} cannot be read. {error.message}"


def _webhooks(tx: Tx, prefix: str) -> Iterator[Problem]:
    for webhook in tx.execute(select(tables.webhooks).where(states.under(tables.webhooks.c.prefix, prefix))):
        try:
            tx.db.sealer.open(webhook.target)
        except SealError as error:
            yield Problem(None, f"The webhook {webhook.name} ({webhook.id}) cannot be read. {error.message}")


def _unaccepted_drift(tx: Tx, state: Any) -> Iterator[str]:
    for body in tx.execute(select(tables.unaccepted_drift.c.body).filter_by(state_id=state.id)).scalars():
        try:
            tx.db.sealer.open(body)
        except SealError as error:
            yield f"its unaccepted outside changes cannot be read. {error.message}"


def _review_values(tx: Tx, state: Any) -> Iterator[str]:
    column = tables.reviews.c
    having = select(column.id).where(column.state_id == state.id, column.changes_with_values.is_not(None))
    for review_id in tx.execute(having).scalars().all():
        try:
            tx.db.sealer.open(tx.execute(select(column.changes_with_values).filter_by(id=review_id)).scalar_one())
        except SealError as error:
            yield f"the values of its review {review_id} cannot be read. {error.message}"


def _baseline(tx: Tx, state: Any) -> Iterator[str]:
    """Runs pass over a damaged one, but it stops a key rotation."""
    for body in tx.execute(select(tables.baselines.c.body).filter_by(state_id=state.id)).scalars():
        try:
            tx.db.sealer.open(body)
        except SealError as error:
            yield f"its baseline cannot be read. {error.message} A whole `kl apply` replaces it."


def _single_sign_on(tx: Tx) -> Iterator[Problem]:
    for settings in tx.execute(select(tables.sso.c.settings)).scalars():
        try:
            tx.db.sealer.open(settings)
        except SealError as error:
            remedy = "Run `kl sso unset`, and set it up again."
            yield Problem(None, f"The settings of single sign-on cannot be read. {error.message} {remedy}")
