"""Seeded walks over lock, soft lock, reserve, write, expire and unlock, against a model of who may write."""

import itertools
from dataclasses import dataclass

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from kl.core.api.holds import EndRun, ReleaseSoftLock, StartRun, TakeSoftLock
from kl.core.api.quota import QuotaCheck, SetLimit
from kl.core.names import StateName
from kl.errors import LockedError, QuotaExceededError, WrongLockError
from kl.server.caller import Caller
from kl.server.db import engines
from kl.server.db.database import Database
from kl.server.services import preflight
from kl.server.services.locking import locks, runs, soft_locks
from kl.server.services.writes import whole_state as writes
from kl.server.store import kept, limits, states, versions
from kl.server.store.uploads import Upload
from tests.support.remote import block, document

ADMIN = Caller.operator("admin")
HARD, LEASE, TTL = 4, 10, 25
SOFT_IDS = st.sampled_from(["x", "y"])


@dataclass
class Lock:
    id: str
    soft_id: str | None
    expires: float
    growth: int | None
    wrote: bool = False


@dataclass
class SoftLock:
    id: str
    sticky: bool
    expires: float
    growth: int | None = None


def succeeds(error, action, *arguments):
    try:
        action(*arguments)
    except error:
        return False
    return True


class Team(RuleBasedStateMachine):
    """Every client that ever had the lock goes on believing that it does."""

    def __init__(self, db, clock, number, seen):
        super().__init__()
        self.db, self.clock, self.seen = db, clock, seen
        self.name = StateName(f"t{number}", "prod", "app")
        self.on = (db, ADMIN, self.name)
        self.lock = self.soft = None
        self.believers, self.acknowledged, self.ids = [], [], map(str, itertools.count())
        self.count, self.reservation = 0, None
        limits.set_limit(db, ADMIN, SetLimit(self.name.environment_path, hard=HARD))

    def release(self):
        lock, self.lock = self.lock, None
        if lock and lock.growth == 0:
            self.reservation = None
        if lock and lock.wrote and self.soft and self.soft.id == lock.soft_id and not self.soft.sticky:
            self.soft = None

    @rule(soft_id=st.none() | SOFT_IDS, leased=st.booleans())
    def take_lock(self, soft_id, leased):
        info = locks.LockInfo(next(self.ids), "OperationTypeApply")
        if leased:
            run = StartRun(str(self.name), info.id, "apply", LEASE, ticket=info.id, soft_lock_id=soft_id)
            succeeds(LockedError, runs.start, *self.on, run)
        granted = succeeds(LockedError, locks.lock, *self.on, info, info.id, soft_id)
        assert granted == (self.lock is None and (self.soft is None or self.soft.id == soft_id))
        if granted:
            growth = self.soft.growth if self.soft and self.soft.growth is not None else self.reservation
            self.lock = Lock(info.id, soft_id, self.clock[0] + LEASE if leased else float("inf"), growth)
            self.believers.append(info.id)

    @precondition(lambda self: self.believers)
    @rule(data=st.data())
    def unlock(self, data):
        lock_id = data.draw(st.sampled_from(self.believers[-2:]))
        info = locks.LockInfo(lock_id, "OperationTypeApply")
        unlocked = succeeds(WrongLockError, locks.unlock, *self.on, info)
        if self.lock and self.lock.id != lock_id:
            # A repeated unlock may be answered with success, but must leave the next holder's lock alone.
            rival = locks.LockInfo("rival", "OperationTypeApply")
            assert not succeeds(LockedError, locks.lock, *self.on, rival, None, self.lock.soft_id)
        else:
            assert unlocked
        runs.end(*self.on, EndRun(str(self.name), lock_id))
        if self.lock and self.lock.id == lock_id:
            self.release()

    @rule()
    def force_unlock(self):
        locks.unlock(*self.on, None)
        self.release()

    @rule(soft_id=SOFT_IDS, sticky=st.booleans())
    def take_soft_lock(self, soft_id, sticky):
        request = TakeSoftLock(str(self.name), soft_id, TTL, for_plan=not sticky)
        granted, old = succeeds(LockedError, soft_locks.take, *self.on, request), self.soft
        assert granted == ((not old or old.id == soft_id) and (not self.lock or self.lock.soft_id == soft_id))
        if granted:
            self.soft = SoftLock(soft_id, sticky or bool(old and old.sticky), self.clock[0] + TTL)
            self.soft.growth = old and old.growth

    @rule(soft_id=SOFT_IDS)
    def release_soft_lock(self, soft_id):
        allowed = succeeds(WrongLockError, soft_locks.release, *self.on, ReleaseSoftLock(str(self.name), soft_id))
        assert allowed == (not self.soft or self.soft.id == soft_id)
        self.soft = None if allowed else self.soft

    @rule(growth=st.integers(0, HARD))
    def reserve(self, growth):
        request = QuotaCheck(str(self.name), growth, reserve=True, ttl_seconds=10**6)
        request.soft_lock_id = self.soft and self.soft.id
        reply = preflight.check(*self.on, request)
        assert bool(reply.reservation_id) == (growth == 0 or self.count + growth <= HARD)
        if reply.reservation_id and self.soft:
            self.soft.growth = growth
        elif reply.reservation_id:
            self.reservation = growth

    @rule(seconds=st.sampled_from([4, LEASE, TTL]))
    def wait(self, seconds):
        self.clock[0] += seconds
        if self.lock and self.lock.expires <= self.clock[0]:
            self.seen.add("lease ran out")
            self.release()
        if self.soft and self.soft.expires <= self.clock[0]:
            self.soft = None

    @rule(data=st.data(), count=st.integers(0, 2 * HARD))
    def write(self, data, count):
        lock_id, lock = data.draw(st.sampled_from([*self.believers[:-3:-1], None])), self.lock
        body = document(
            len(self.acknowledged) + 1, block(f"r{next(self.ids)}", count), outputs={"unique": next(self.ids)}
        )
        if (lock and lock.id) != lock_id or (self.soft and (not lock or lock.soft_id != self.soft.id)):
            expected = "not the writer"
        elif count <= max(HARD, self.count):
            expected = "stored"
        else:
            expected = "peak" if lock and lock.growth is not None else "over quota"
        try:
            writes.post(*self.on, Upload(self.db, body), lock_id)
        except (LockedError, WrongLockError, QuotaExceededError) as refusal:
            cause, number = type(refusal), refusal.details["kept_write"]
        else:
            cause = number = None
        self.seen.add(expected)
        if cause:
            assert expected == ("over quota" if cause is QuotaExceededError else "not the writer")
            with self.db.reading() as tx:
                assert self.db.sealer.open(kept.find(tx, states.find(tx, self.name), number).body) == body
            return
        assert expected in ("stored", "peak")
        self.acknowledged.append(body)
        self.count, self.reservation = count, None
        if self.soft:
            self.soft.growth = None
        if lock:
            lock.wrote, lock.expires = True, max(lock.expires, self.clock[0] + LEASE)

    @rule(data=st.data(), growth=st.integers(0, HARD), counts=st.lists(st.integers(0, 2 * HARD), max_size=3))
    def start_a_reserved_apply(self, data, growth, counts):
        self.reserve(growth)
        self.take_lock(self.soft and self.soft.id, leased=True)
        for count in counts:
            self.write(data, count)

    @invariant()
    def no_acknowledged_write_is_lost(self):
        with self.db.reading() as tx:
            state = states.find(tx, self.name)
            stored = [versions.read(tx, state, number).data for number in range(1, state.version + 1)]
        assert (stored, state.resources) == (self.acknowledged, self.count)


def test_never_two_writers_and_never_a_lost_write(database_url):
    clock, numbers, seen = [0.0], itertools.count(), set()
    with Database(engines.parse_url(database_url), clock=lambda: clock[0]) as db:
        # Shrinking a failed walk takes minutes.
        walks = settings(max_examples=25, stateful_step_count=40, phases=[Phase.generate])
        run_state_machine_as_test(lambda: Team(db, clock, next(numbers), seen), settings=walks)
    assert seen == {"stored", "peak", "over quota", "not the writer", "lease ran out"}
