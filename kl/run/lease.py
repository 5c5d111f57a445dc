"""Holding a state: runs with their leases, soft locks, and waiting for whoever holds it now."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TypeVar

import msgspec

from kl.client import identity
from kl.client.context import Context
from kl.core.api import holds
from kl.core.api.holds import Holder, RunStarted
from kl.core.api.slices import Scope
from kl.core.api.states import Head
from kl.core.durations import format_duration
from kl.core.text import one_line
from kl.errors import (
    ForbiddenError,
    KlError,
    LockedError,
    UnauthenticatedError,
    UnavailableError,
    WrongLockError,
)
from kl.terraform import runner

T = TypeVar("T")
_POLL_SECONDS = 1.0
_CLEANUP_SECONDS = 10.0
# Renewing is also how a forced unlock is noticed, so a long lease is still renewed often.
_RENEW_SHARE = 0.2
_LONGEST_PAUSE = 15.0
# If renewals fail for this share of the lease, kl stops the binary. The rest is its time to stop and save the state.
_GIVE_UP_SHARE = 0.7


class LockWait:
    """One --lock-timeout, shared by every wait of a command. It starts with the first refusal."""

    def __init__(self, seconds: float, on_wait: Callable[[LockedError, float], None]) -> None:
        self._seconds = seconds
        self._on_wait = on_wait
        self._deadline: float | None = None

    def left(self) -> float:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._seconds
        return self._deadline - time.monotonic()

    def retry(self, attempt: Callable[[], T]) -> T:
        shown = None
        while True:
            runner.check_interrupt()
            try:
                return attempt()
            except LockedError as refusal:
                if (left := self.left()) <= 0:
                    raise
                holders = [holder.id for holder in holders_in(refusal)]
                if holders != shown:
                    shown = holders
                    self._on_wait(refusal, left)
                time.sleep(min(_POLL_SECONDS, left))


def holders_in(refusal: KlError) -> list[Holder]:
    try:
        return msgspec.convert(refusal.details.get("holders", []), list[Holder])
    except msgspec.ValidationError:
        return []


class Run:
    """The state, or a scope of it, held for the length of a `with` block.

    Give `cancellation` to each binary that runs under it: it stops the binary when the lease is lost or about to be.
    """

    started: RunStarted

    def __init__(
        self,
        context: Context,
        operation: Literal["plan", "apply"],
        lease: float,
        lock_wait: LockWait,
        *,
        ticket: str | None = None,
        adopt: bool = False,
        soft_lock_id: str | None = None,
        scope: Scope | None = None,
        plan_digest: str | None = None,
        override_rules: str | None = None,
    ) -> None:
        self.id = str(uuid.uuid4())
        self.cancellation = runner.Cancellation()
        self.apply_began = False
        self.applied = False
        self.ended: Head | None = None
        self._context = context
        self._lock_wait = lock_wait
        self._lease = lease
        self._request = holds.StartRun(
            context.state_name,
            self.id,
            operation,
            lease_seconds=lease,
            who=identity.who(),
            link=one_line(identity.job_link(), 2000),
            ticket=ticket,
            adopt=adopt,
            soft_lock_id=soft_lock_id,
            scope=scope,
            commit=identity.commit(context.directory, context.environ) if operation == "apply" else "",
            uncommitted=operation == "apply" and bool(identity.uncommitted_files(context.directory, context.environ)),
            plan_digest=plan_digest,
            override_rules=override_rules,
        )
        self._renewed_at = 0.0
        self._over = threading.Event()
        self._failure: KlError | None = None

    def __enter__(self) -> "Run":
        try:
            self.started = self._lock_wait.retry(self._start)
            threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
        except BaseException as error:
            # A refused start may have left a place in the queue, and an interrupted one the run itself.
            if not isinstance(error, UnavailableError):
                with suppress(KlError):
                    self._end()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._end()
        except KlError as error:
            if self._failure is None:
                lease = format_duration(self._lease)
                self._context.warn(f"The lock was not released and will run out within {lease}. {error.message}")

    def require_held(self) -> None:
        if self._failure:
            raise self._failure

    def confirm_held(self) -> None:
        """Ask the server, as the lock may have been lost since the last renewal."""
        if self._failure is None:
            with suppress(KlError):
                self._renew(_CLEANUP_SECONDS)
        self.require_held()

    def _renew(self, timeout: float) -> None:
        try:
            request = holds.OfHold(self._request.state_name, self.id)
            self._context.api.call(holds.RENEW_RUN, request, timeout=timeout, retry=False)
        except WrongLockError:
            self._give_up(WrongLockError, "was lost: it was forced open, or its lease ran out.")
            raise

    def _start(self) -> RunStarted:
        self._renewed_at = time.monotonic()
        return self._context.api.call(holds.START_RUN, self._request)

    def _end(self) -> None:
        with runner.shielded():
            self._over.set()
            request = holds.EndRun(self._request.state_name, self.id, self.applied, never_began=not self.apply_began)
            request.killed = self.apply_began and self.cancellation.cut_short
            self.ended = self._context.api.call(holds.END_RUN, request, timeout=_CLEANUP_SECONDS)

    def _keep_renewing(self) -> None:
        usual = pause = min(self._lease * _RENEW_SHARE, _LONGEST_PAUSE)
        while not self._over.wait(pause):
            # The lease is counted from before the request. The server counts from later, so kl never overestimates what
            # is left.
            sent_at = time.monotonic()
            give_up_at = self._renewed_at + self._lease * _GIVE_UP_SHARE
            timeout = min(max(give_up_at - sent_at, usual / 2), _LONGEST_PAUSE)
            try:
                self._renew(timeout)
                self._renewed_at = sent_at
                pause = usual
            except WrongLockError:
                return
            except KlError as error:
                # Renewing goes on after giving up: if the server returns in time, the last write still lands.
                pause = min(usual / 4, _POLL_SECONDS)
                if time.monotonic() + pause >= give_up_at:
                    self._give_up(UnavailableError, f"could not be renewed. {error.message}")
            except RuntimeError:  # The client was closed as the run ended.
                return

    def _give_up(self, kind: type[KlError], what: str) -> None:
        if self._failure is None and not self._over.is_set():
            hint = "Plan again."
            if self.apply_began:
                hint = "Recover any unsaved work with `kl state recover`, then plan again."
            self._failure = kind(f"The run was stopped, because its lock on {self._request.state_name} {what}", hint)
            self.cancellation.request()


def take_soft_lock(
    context: Context,
    lock_id: str,
    lock_wait: LockWait,
    *,
    ttl: float | None = None,
    reason: str = "",
    for_plan: bool = False,
    scope: Scope | None = None,
) -> Holder:
    request = holds.TakeSoftLock(
        context.state_name,
        lock_id,
        ttl_seconds=ttl or holds.DEFAULT_SOFT_LOCK_TTL,
        who=identity.who(),
        reason=one_line(reason, 1000),
        link=one_line(identity.job_link(), 2000),
        for_plan=for_plan,
        scope=scope,
    )
    return lock_wait.retry(lambda: context.api.call(holds.SOFT_LOCK, request))


def release_plan_lock(context: Context, lock_id: str) -> None:
    """Let go of a plan's soft lock without hiding the failure that may be under way. One taken by hand stays."""
    request = holds.ReleaseSoftLock(context.state_name, lock_id, for_plan=True)
    try:
        with runner.shielded():
            context.api.call(holds.SOFT_UNLOCK, request, timeout=_CLEANUP_SECONDS)
    except (WrongLockError, UnauthenticatedError, ForbiddenError):
        pass  # It is another's, or this token could not have taken it.
    except KlError as error:
        context.warn(f"The soft lock {lock_id} may still be held; `kl state unlock` releases it. {error.message}")


@contextmanager
def released_on_failure(context: Context, lock_id: str | None) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if lock_id:
            release_plan_lock(context, lock_id)
        raise


def is_soft_locked(context: Context, lock_id: str) -> bool:
    holders = context.api.call(holds.HOLDERS, holds.ListHolders(state_name=context.state_name)).holders
    return any(each.kind == "soft_lock" and each.id == lock_id for each in holders)
