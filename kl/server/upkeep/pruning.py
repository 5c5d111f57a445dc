"""Removing old history. A state always keeps an unbroken run of versions, up to its newest."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Table, and_, func, select

from kl.core.api.slices import Scope
from kl.core.names import StateName
from kl.core.progress import OnProgress, unreported
from kl.server.caller import Caller
from kl.server.db import tables
from kl.server.db.database import Database, Tx
from kl.server.db.tables import holds, kept_writes, rows, versions
from kl.server.store import audit, states
from kl.server.store.reviews import forget_values, unused_with_values
from kl.server.store.rows import batches
from kl.server.store.states import StoredState
from kl.server.store.tokens import LOCK_SUBJECT
from kl.server.upkeep.ended_records import old_reviews, old_tokens

# An apply whose lock expired or was forced open may still send a write. Merging it needs the version that it began at.
_LOST_LOCK_SECONDS = 14 * 86400
_VERSIONS_A_STEP = 200
_EVENTS_A_STEP = 5000


@dataclass(frozen=True)
class Policy:
    """Ages are in seconds. A version goes only if both of the first two rules, where given, let it.

    `older_than` also removes the reviews and tokens that are of no more use.
    """

    keep_versions: int | None = None
    older_than: float | None = None
    deleted_older_than: float | None = None
    audit_older_than: float | None = None
    prefix: str = ""


@dataclass
class Removal:
    """`oldest_version` is the oldest that stays. `held_by` says what keeps versions that the policy would remove."""

    state_name: str
    versions: int
    oldest_version: int
    whole_state: bool = False
    held_by: str | None = None


@dataclass
class Pruning:
    states: list[Removal] = field(default_factory=list)
    audit_events: int = 0
    reviews: int = 0
    review_values: int = 0  # Reviews that stay, but lose their values.
    tokens: int = 0

    @property
    def versions(self) -> int:
        return sum(removal.versions for removal in self.states)


def preview(db: Database, policy: Policy) -> tuple[Pruning, float]:
    """Also gives the time that ages were measured from."""
    with db.reading() as tx:
        query = select(tables.states.c.name).where(states.under(tables.states.c.name, policy.prefix))
        names = tx.execute(query.where(tables.states.c.version > 0).order_by(tables.states.c.name)).scalars().all()
        removals = [_removal(tx, states.find(tx, StateName.parse(name)), policy, tx.now) for name in names]
        found = Pruning([removal for removal in removals if removal.versions or removal.held_by])
        if policy.audit_older_than is not None:
            found.audit_events = tx.execute(select(func.count()).where(_old_events(policy, tx.now))).scalar_one()
        if policy.older_than is not None:
            oldest = {removal.state_name: removal.oldest_version for removal in found.states}
            going = set(old_reviews(tx, policy.prefix, tx.now - policy.older_than, oldest))
            unused = set(unused_with_values(tx, policy.prefix, expired_before=tx.now - policy.older_than))
            found.reviews, found.review_values = len(going), len(unused - going)
            found.tokens = len(old_tokens(tx, policy.prefix, tx.now - policy.older_than))
        return found, tx.now


def _removal(tx: Tx, state: StoredState, policy: Policy, now: float) -> Removal:
    wanted = oldest = max(state.oldest_version, _first_to_keep(tx, state, policy, now))
    held_by = None
    for base, reason in _versions_in_use(tx, state):
        if max(base, state.oldest_version) < oldest:
            oldest = max(base, state.oldest_version)
            held_by = reason
    if held_by and wanted > state.version:
        # A deleted state that cannot go whole stays as it is, and can still be undeleted.
        oldest = state.oldest_version
    return Removal(str(state.name), oldest - state.oldest_version, oldest, oldest > state.version, held_by)


def _first_to_keep(tx: Tx, state: StoredState, policy: Policy, now: float) -> int:
    def newest_older_than(age: float) -> int:
        query = select(func.min(versions.c.number)).where(versions.c.state_id == state.id)
        younger: int | None = tx.execute(query.where(versions.c.created_at > now - age)).scalar()
        return state.version if younger is None else younger - 1

    purging = state.deleted and policy.deleted_older_than is not None
    if purging and newest_older_than(policy.deleted_older_than or 0) == state.version:
        return state.version + 1
    if policy.keep_versions is None and policy.older_than is None:
        return state.oldest_version
    # A deletion has no content: the version before it is what `kl state undelete` brings back.
    newest_with_content = state.version - 1 if state.deleted else state.version
    first = newest_with_content - (policy.keep_versions or 1) + 1
    # Age counts from when a version was replaced, so the version that was current at that time stays.
    return first if policy.older_than is None else min(first, newest_older_than(policy.older_than))


def _versions_in_use(tx: Tx, state: StoredState) -> Iterator[tuple[int, str]]:
    """The versions that holds and kept writes started from, each with who needs it. 0 means that any may be needed."""
    columns = holds.c["kind", "id", "base_version", "scope", "expires_at", "ended_at", "attached"]
    for hold in tx.execute(select(*columns).where(holds.c.state_id == state.id).order_by(holds.c.number)):
        if reason := _reason_to_keep(hold, tx.now):
            yield hold.base_version, reason
            if hold.scope:
                yield msgspec.json.decode(hold.scope, type=Scope).slice.version, reason
    for number, base in tx.execute(select(kept_writes.c.id, kept_writes.c.base_version).filter_by(state_id=state.id)):
        yield base or 0, f"kept write {number}"


def _reason_to_keep(hold: Any, now: float) -> str | None:
    name = f"{hold.kind.replace('_', ' ')} {hold.id}"
    expired = hold.expires_at is not None and hold.expires_at <= (hold.ended_at or now)
    if hold.ended_at is None and not expired:
        return name
    lost = hold.kind in ("lock", "run") and (expired or hold.attached)
    return f"lost {name}" if lost and (hold.ended_at or hold.expires_at) > now - _LOST_LOCK_SECONDS else None


def _old_events(policy: Policy, now: float) -> ColumnElement[bool]:
    old = tables.audit.c.at < now - (policy.audit_older_than or 0)
    return and_(old, states.under(tables.audit.c.path, policy.prefix))


def prune(
    db: Database, caller: Caller, policy: Policy, agreed: Pruning, now: float, on_progress: OnProgress = unreported
) -> Pruning:
    """Never more than was previewed. Each step judges the state again, under the lock that its writers take."""
    done = Pruning()
    for removal in agreed.states:
        on_progress("states", len(done.states), len(agreed.states))
        done.states.append(_prune_state(db, caller, policy, removal, now) if removal.versions else removal)
    oldest = select(tables.audit.c.id).where(_old_events(policy, now)).order_by(tables.audit.c.id)
    while (step := min(_EVENTS_A_STEP, agreed.audit_events - done.audit_events)) > 0:
        began = time.monotonic()
        with db.writing() as tx:
            removed = tx.execute(tables.audit.delete().where(tables.audit.c.id.in_(oldest.limit(step)))).rowcount
            if not removed:
                break
            audit.record(tx, caller, "audit.prune", policy.prefix, events=removed)
        done.audit_events += removed
        on_progress("audit events", done.audit_events, agreed.audit_events)
        db.pause_for_writers(began)
    if policy.older_than is not None:
        with db.reading() as tx:
            reviews = old_reviews(tx, policy.prefix, now - policy.older_than, {})[: agreed.reviews]
            tokens = old_tokens(tx, policy.prefix, now - policy.older_than)[: agreed.tokens]
        done.reviews = _remove(db, caller, policy, "review.prune", tables.reviews, reviews)
        done.review_values = _forget_unused_values(db, policy.prefix, now - policy.older_than, agreed.review_values)
        done.tokens = _remove(db, caller, policy, "token.prune", tables.tokens, tokens)
    return done


def _forget_unused_values(db: Database, prefix: str, before: float, most: int) -> int:
    with db.writing() as tx:
        ids = unused_with_values(tx, prefix, expired_before=before)[:most]
        for batch in batches(ids):
            forget_values(tx, tables.reviews.c.id.in_(batch))
    return len(ids)


def _remove(db: Database, caller: Caller, policy: Policy, action: str, table: Table, ids: list[str]) -> int:
    total = 0
    for batch in batches(ids):
        began = time.monotonic()
        with db.writing() as tx:
            tx.serialize(LOCK_SUBJECT)
            removed = tx.execute(table.delete().where(table.c.id.in_(batch))).rowcount
            audit.record(tx, caller, action, policy.prefix, removed=removed)
        total += removed
        db.pause_for_writers(began)
    return total


def _prune_state(db: Database, caller: Caller, policy: Policy, agreed: Removal, now: float) -> Removal:
    done = Removal(agreed.state_name, 0, agreed.oldest_version)
    finished = False
    while not finished:
        began = time.monotonic()
        with db.writing() as tx:
            state = states.claim(tx, StateName.parse(agreed.state_name))
            removal = _removal(tx, state, policy, now)
            goal = max(state.oldest_version, min(removal.oldest_version, agreed.oldest_version))
            # A deleted state's last two versions, its content and its deletion, go in one step. Otherwise a prune
            # that is interrupted could leave a state which is listed as deleted but cannot be undeleted.
            purge = 0 < state.version < goal <= state.oldest_version + _VERSIONS_A_STEP + 2
            oldest = goal if purge else min(goal, state.oldest_version + _VERSIONS_A_STEP)
            if purge:
                _purge(tx, caller, state)
            elif oldest > state.oldest_version:
                _trim(tx, caller, state, oldest)
        done = Removal(done.state_name, done.versions + oldest - state.oldest_version, oldest, purge, removal.held_by)
        finished = oldest == goal
        db.pause_for_writers(began)
    return done


def _trim(tx: Tx, caller: Caller, state: StoredState, oldest: int) -> None:
    tx.execute(versions.delete().where(versions.c.state_id == state.id, versions.c.number < oldest))
    tx.execute(rows.delete().where(rows.c.state_id == state.id, rows.c.died <= oldest))
    tx.execute(tables.states.update().filter_by(id=state.id).values(oldest_version=oldest))
    # A review repeats values of the version that it was made on. A scoped plan may still be waiting for its reviewer.
    closed = (
        tables.reviews.c.scope.is_(None)
        | tables.reviews.c.run_id.is_not(None)
        | (tables.reviews.c.expires_at <= tx.now)
    )
    forget_values(tx, tables.reviews.c.state_id == state.id, tables.reviews.c.base_version < oldest, closed)
    audit.record(tx, caller, "state.prune", str(state.name), first=state.oldest_version, last=oldest - 1)


def _purge(tx: Tx, caller: Caller, state: StoredState) -> None:
    for table in reversed(tables.metadata.sorted_tables):
        for key in table.foreign_keys:
            if key.references(tables.states):
                tx.execute(table.delete().where(key.parent == state.id))
    tx.execute(tables.states.delete().filter_by(id=state.id))
    audit.record(tx, caller, "state.purge", str(state.name), first=state.oldest_version, last=state.version)
