"""The transaction in which a state and its holds change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from kl.core.api.holds import Kind
from kl.core.names import StateName
from kl.errors import KlError
from kl.server.caller import Caller
from kl.server.db import tables
from kl.server.db.database import Database, Tx
from kl.server.model.holds import APPLY_OPERATIONS, Hold, Term
from kl.server.model.quota import ALL_TYPES, matching
from kl.server.store import applies, audit, baselines, holds, states, usage
from kl.server.store.states import StoredState

# An apply's lock is remembered after it ends, so that a late write under its id can be traced to a version.
_REMEMBERED_SECONDS = 14 * 86400
_UNFINISHED_LOCKS = ("lock.force_unlock", "lock.abandoned", "lock.expired")
_ADDRESSES_AUDITED = 100


class _CommitAndRaiseError(Exception):
    pass


class StateTx:
    """Nothing else changes this state or its holds until the transaction ends. `holds` are the live ones."""

    def __init__(self, tx: Tx, caller: Caller, state: StoredState) -> None:
        self.tx = tx
        self.caller = caller
        self.state = state
        self.holds = holds.not_ended(tx, state)
        self._stored_rows = {hold.number: holds.as_row(hold) for hold in self.holds}

    @property
    def name(self) -> str:
        return str(self.state.name)

    def audit(self, action: str, **detail: object) -> None:
        audit.record(self.tx, self.caller, action, self.name, **detail)

    def commit_and_raise(self, error: KlError) -> NoReturn:
        """Refuse the request, but keep what was done so far, such as a kept write. An ordinary `raise` rolls back."""
        raise _CommitAndRaiseError(error)

    def find_hold(self, kind: Kind, hold_id: str | None) -> Hold | None:
        return next((hold for hold in self.holds if hold.kind == kind and hold.id == hold_id), None)

    def whole_lock(self) -> Hold | None:
        """The lock or run on the whole state. There is at most one."""
        return next((hold for hold in self.holds if hold.is_whole_lock), None)

    def draft_hold(self, hold: Hold, *, lease: float | None) -> Hold:
        """Make `hold` the caller's, starting now. It is not stored until `add_hold`."""
        now = self.tx.now
        hold.actor = self.caller.name
        hold.term = Term(created_at=now, renewed_at=now, expires_at=now + lease if lease else None, lease=lease)
        hold.progress.base_version = self.state.version
        return hold

    def add_hold(self, hold: Hold) -> Hold:
        row = holds.as_row(hold)
        insert = tables.holds.insert().returning(tables.holds.c.number)
        hold.number = self.tx.execute(insert, row | {"state_id": self.state.id}).scalar_one()
        self._stored_rows[hold.number] = row
        self.holds.append(hold)
        return hold

    def save_hold(self, hold: Hold) -> None:
        """Store the fields of a live hold that have been changed."""
        row, stored = holds.as_row(hold), self._stored_rows[hold.number]
        if changed := {column: value for column, value in row.items() if value != stored[column]}:
            self.tx.execute(tables.holds.update().filter_by(number=hold.number), changed)
            self._stored_rows[hold.number] = row

    def renew_hold(self, hold: Hold) -> None:
        """Start its lease again, and save it."""
        if hold.term.lease:
            hold.term.renewed_at = self.tx.now
            hold.term.expires_at = self.tx.now + hold.term.lease
        self.save_hold(hold)

    def end_hold(self, hold: Hold, action: str | None = None, *, applied: bool = False, saved: bool = False) -> None:
        """`action` is the audit event. `applied` says that an apply succeeded, even if it had nothing to write.

        `saved` says that Terraform had the time to save the state, which only the run's own client can tell.
        """
        if hold not in self.holds:
            return
        self.holds.remove(hold)
        if action:
            self.audit(action, id=hold.id, kind=hold.kind, holder=hold.label.who or hold.actor)
        ended_at = min(self.tx.now, hold.term.expires_at or self.tx.now)
        if hold.is_lock and not hold.is_plan:
            self._remember(hold, ended_at)
            self._audit_overrun(hold)
            self._end_apply(hold, applied=applied, saved=saved)
            # Plain Terraform does not say what it means to change, so after a killed apply no block can be trusted.
            if hold.operation in APPLY_OPERATIONS and action in _UNFINISHED_LOCKS:
                self._distrust(None)
        else:
            self.tx.execute(tables.holds.delete().filter_by(number=hold.number))
        if hold.is_whole_lock:
            self._count_lock(seconds=max(0.0, ended_at - hold.term.created_at))
            # A write ends a reservation, but a plan with no changes writes nothing. Left alone, its reservation
            # would let the token's next apply, of any plan, rise above the limit.
            if applied or (hold.reserved and hold.reserved.growth == 0):
                self.end_reservations_of(hold.actor)
        soft_lock = self.find_hold("soft_lock", hold.soft_lock_id)
        if soft_lock and not soft_lock.by_hand and (hold.progress.wrote or applied):
            self.end_hold(soft_lock, "soft_lock.applied")

    def end_reservations_of(self, actor: str) -> None:
        for hold in [hold for hold in self.holds if hold.kind == "reservation" and hold.actor == actor]:
            self.end_hold(hold)

    def _remember(self, hold: Hold, ended_at: float) -> None:
        hold.term.ended_at = ended_at
        self.save_hold(hold)
        too_old = tables.holds.c.ended_at < self.tx.now - _REMEMBERED_SECONDS
        self.tx.execute(tables.holds.delete().filter_by(state_id=self.state.id).where(too_old))

    def _end_apply(self, hold: Hold, *, applied: bool, saved: bool) -> None:
        ended = applies.end(self.tx, self.state.id, self.state.version, hold, applied=applied, saved=saved)
        if ended is None or applied:
            return
        self._distrust(ended.blocks)
        if left := ended.unfinished:
            named, count = left.addresses[:_ADDRESSES_AUDITED], len(left.addresses) + left.unlisted
            self.audit("apply.unfinished", id=hold.id, holder=left.who or left.actor, addresses=named, count=count)

    def _distrust(self, blocks: list[str] | None) -> None:
        """A provider can change an object, fail, and store nothing.

        If the edit is then taken back, code and state both match the baseline, and only this gets the block planned.
        """
        if baseline := baselines.load(self.tx, self.state):
            baseline.distrust(blocks)
            baselines.save(self.tx, self.state, baseline)

    def _audit_overrun(self, hold: Hold) -> None:
        """Only a reservation lets an apply above a hard limit. It may have failed at its peak, or been another plan."""
        if hold.reserved is None or not any(used > 0 for used in hold.progress.used.values()):
            return
        standing = usage.assess(self.tx, self.caller, self.state, None)
        for level, pattern, figures in standing.dimensions():
            over = figures.hard_limit is not None and figures.current > figures.hard_limit
            if over and matching(pattern or ALL_TYPES, hold.progress.used) > 0:
                detail = {"level": level, "type": pattern, "limit": figures.hard_limit, "resources": figures.current}
                self.audit("quota.overrun", id=hold.id, holder=hold.label.who or hold.actor, token=hold.actor, **detail)

    def _count_lock(self, seconds: float) -> None:
        column = tables.states.c
        totals = {"locks": column.locks + 1, "locked_seconds": column.locked_seconds + seconds}
        self.tx.execute(tables.states.update().filter_by(id=self.state.id).values(totals))


@contextmanager
def state_transaction(db: Database, caller: Caller, name: StateName) -> Iterator[StateTx]:
    with states_transaction(db, caller, [name]) as (stx,):
        yield stx


@contextmanager
def states_transaction(db: Database, caller: Caller, names: Sequence[StateName]) -> Iterator[list[StateTx]]:
    """One transaction over several states. All callers claim them in the same order, so that none can deadlock."""
    with db.writing() as tx:
        opened = {name: StateTx(tx, caller, states.claim(tx, name)) for name in sorted(names)}
        for stx in opened.values():
            for hold in [hold for hold in stx.holds if hold.term.has_expired(tx.now)]:
                stx.end_hold(hold, None if hold.kind == "waiter" else f"{hold.kind}.expired")
        try:
            yield [opened[name] for name in names]
            return
        except _CommitAndRaiseError as refusal:
            error: KlError = refusal.args[0]
    raise error
