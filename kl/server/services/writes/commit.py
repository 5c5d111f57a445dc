"""The one way in which a state gets a new version.

The caller decides whether a write may follow the stored state, and who holds the state. Size, quota, rules, counters
and audit events are decided here, so that no way of writing can leave one out. Webhooks follow from the audit events.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from kl.core import quota_text, rules
from kl.core.api.endpoint import Role
from kl.core.api.quota import QuotaReply
from kl.core.api.rules import BrokenRule, Removal
from kl.core.names import StateName
from kl.server.db.database import Tx
from kl.server.model.holds import APPLY_OPERATIONS, Hold, quota_group
from kl.server.model.quota import ALL_TYPES
from kl.server.services import rule_checks
from kl.server.services.writes import size
from kl.server.store import counters, kept, limits, states, usage, versions
from kl.server.store import rules as stored_rules
from kl.server.store.state_tx import StateTx
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload
from kl.server.store.versions import NewVersion, Origin


class Source(Enum):
    """Who writes. It decides what may refuse the write."""

    # The binary has already built or destroyed these objects, so a rule never refuses its write.
    BINARY = auto()
    # A binary's write that is being accepted late. An admin may accept it over a hard limit.
    RECOVERY = auto()
    # `kl state rm` and the like. Nothing has happened yet, so a rule can refuse it.
    BY_HAND = auto()


@dataclass(kw_only=True)
class Write:
    version: NewVersion
    origin: Origin
    source: Source = Source.BINARY
    # The lock or run that it is made under, if any.
    lock: Hold | None = None
    # The document as it was sent, and the lock or run id that came with it. They tell which kept writes it replaces.
    upload: Upload | None = None
    writer: str | None = None
    # The reason given with --override-rules, for a write by hand.
    override_reason: str | None = None
    # For a move between states. The source's write says where its objects go, and the target's where they come from.
    removals: list[Removal] | None = None
    moved_from: StateName | None = None


@dataclass
class Admitted:
    quota: QuotaReply
    # The net change for each type, and for ALL_TYPES.
    changes: dict[str, int]
    broken_rules: list[BrokenRule] = field(default_factory=list)
    destroyed: int = 0


def admit(stx: StateTx, write: Write) -> Admitted:
    """Raise if `commit` would refuse the write. This changes nothing, so it also serves as a dry run."""
    new, lock = write.version, write.lock
    size.require_fits(stx.tx, stx.state, new, lock, recovering=write.source is Source.RECOVERY)
    changes = count_changes(stx.tx, stx.state, new, lock)
    if changes:
        # Writes that change a count take turns within a tenant, so that two cannot both use the last of its headroom.
        stx.tx.serialize(f"quota {stx.state.name.tenant}")
    own_groups = {None, quota_group(lock), lock.soft_lock_id} if lock else {None}
    demand = usage.Demand(changes=changes, encrypted=new.encrypted, own=lock, may_peak=True, own_groups=own_groups)
    admitted = Admitted(usage.assess(stx.tx, stx.caller, stx.state, demand), changes)
    if write.moved_from:
        _leave_shared_levels_alone(admitted.quota, stx.state.name, write.moved_from)
    if admitted.quota.status == "hard_exceeded":
        if write.source is not Source.RECOVERY:
            raise quota_text.refusal(admitted.quota)
        _require_admin_of_limits(stx, admitted.quota)
    _judge_rules(stx, write, admitted)
    return admitted


def commit(stx: StateTx, write: Write) -> Admitted:
    """Store the version. A refusal is raised before anything has changed, so the caller can still keep the write."""
    admitted = admit(stx, write)
    versions.append(stx.tx, stx.state, write.version, _origin(write), actor=stx.caller.name)
    counters.add(stx.tx, stx.state.name, admitted.changes, _unplanned(write.lock, admitted.changes))
    stx.state = states.find(stx.tx, stx.state.name)
    _update_holds(stx, write.lock, admitted)
    _audit(stx, write, admitted)
    if write.upload:
        kept.drop_superseded(stx, write.upload, write.writer)
    return admitted


def _origin(write: Write) -> Origin:
    if write.lock is None:
        return write.origin
    label, review_id = write.lock.label, write.lock.progress.review_id
    return write.origin._replace(link=label.link, git_commit=label.git_commit, review_id=review_id or "")


def count_changes(tx: Tx, state: StoredState, new: NewVersion, lock: Hold | None) -> dict[str, int]:
    """The net change for each type that has one, and for ALL_TYPES."""
    changes = Counter[str]()
    if not new.encrypted:
        changes.update(counters.by_type(new.added))
        changes.subtract(counters.of_state(tx, state.name) if state.encrypted else counters.by_type(new.removed))
    elif lock and lock.reserved and lock.reserved.types:
        # Its resources cannot be counted, so assume that the apply does what its plan was admitted for.
        stored = counters.of_state(tx, state.name)
        for name, reserved in lock.reserved.types.items():
            changes[name] = max(-stored[name], reserved.growth - lock.progress.used.get(name, 0))
    changes[ALL_TYPES] = new.resources - state.resources
    return {name: change for name, change in changes.items() if change}


def _leave_shared_levels_alone(quota: QuotaReply, target: StateName, source: StateName) -> None:
    """A level that holds both states only gets back what the source gave up. No limit there can refuse that."""
    shared = dict(counters.paths_of(target).items() & counters.paths_of(source).items())
    for level, _, figures in quota.dimensions():
        if level in shared:
            figures.current += figures.planned_delta
            figures.planned_delta, figures.hard_exceeded = 0, False
    quota.status = None
    quota.settled()


def _require_admin_of_limits(stx: StateTx, quota: QuotaReply) -> None:
    """The resources exist whatever a limit says, so whoever could raise the limit may record them."""
    in_force = limits.in_force(stx.tx, stx.state.name)
    paths = [
        in_force.bound(level, pattern or ALL_TYPES).admin_for(figures.projected)
        for level, pattern, figures in quota.dimensions()
        if figures.hard_exceeded
    ]
    if not all(stx.caller.can(Role.ADMIN, path) for path in paths):
        refusal = quota_text.refusal(quota)
        place = min(paths, key=len) or "the whole server"
        refusal.hint = f"Accepting over the hard limit needs an admin token for {place}, or a higher limit."
        raise refusal


def _judge_rules(stx: StateTx, write: Write, admitted: Admitted) -> None:
    if not write.version.removed:
        return
    in_force = rule_checks.guarding_removals(stored_rules.in_force(stx.tx, stx.state.name))
    if not in_force:
        return
    lock, by_hand = write.lock, write.source is Source.BY_HAND
    edits_only = by_hand or write.version.deleted or (lock is not None and lock.operation not in APPLY_OPERATIONS)
    removals = write.removals or rule_checks.removals_in(stx.tx, write.version, forgetting=edits_only)
    if by_hand:
        admitted.broken_rules = rule_checks.judge(stx.caller, in_force, removals, write.override_reason)
        if not all(each.overridden for each in admitted.broken_rules):
            tried = write.override_reason is not None
            raise rules.refusal(stx.name, admitted.broken_rules, what="change", tried_override=tried)
        admitted.quota.broken_rules = admitted.broken_rules
    else:
        earlier = lock.progress.destroyed if lock else 0
        admitted.broken_rules = rules.broken_rules(in_force, removals, destroyed_before=earlier)
        admitted.destroyed = sum(removal.action in rules.DESTROYING for removal in removals)


def _unplanned(lock: Hold | None, changes: dict[str, int]) -> dict[str, int]:
    allowances = {name: lock.allowance(name) for name in changes} if lock else {}
    return {name: allowance.unplanned(changes[name]) for name, allowance in allowances.items() if allowance}


def _update_holds(stx: StateTx, lock: Hold | None, admitted: Admitted) -> None:
    """The write makes other whole-state plans stale, so their reservations end. The writer's own carries on."""
    for hold in list(stx.holds):
        if hold.kind == "reservation":
            stx.end_hold(hold)
        elif hold.kind == "soft_lock" and (hold.scope is None or (lock and lock.soft_lock_id == hold.id)):
            hold.reserved = None
            stx.save_hold(hold)
    if lock:
        progress = lock.progress
        progress.wrote = True
        progress.base_version = stx.state.version
        progress.destroyed += admitted.destroyed
        for name, change in admitted.changes.items():
            progress.used[name] = progress.used.get(name, 0) + change
        stx.renew_hold(lock)


def _audit(stx: StateTx, write: Write, admitted: Admitted) -> None:
    new, quota, version = write.version, admitted.quota, stx.state.version
    if quota.status == "hard_exceeded":
        stx.audit("quota.override", planned_delta=quota.state.planned_delta)
    action = "state.delete" if new.deleted else "state.write"
    stx.audit(action, version=version, serial=new.serial, resources=new.resources, **_origin(write)._asdict())
    for level, pattern, figures in quota.dimensions():
        count = figures.current + figures.planned_delta
        if figures.soft_limit is not None and figures.current <= figures.soft_limit < count:
            stx.audit("quota.soft_exceeded", level=level, type=pattern, limit=figures.soft_limit, resources=count)
    # A binary under -lock=false asks for no lock, and so gets past --require-approval.
    if write.source is Source.BINARY and write.lock is None:
        for rule in stored_rules.in_force(stx.tx, stx.state.name):
            if rule.kind == "require_approval":
                stx.audit("rule.broken", version=version, **rule_checks.audit_detail(BrokenRule(rule, 0, [])))
    reason = write.lock.progress.override_reason if write.lock else write.override_reason
    for broken in admitted.broken_rules:
        action = "rule.override" if broken.overridden else "rule.broken"
        stx.audit(action, version=version, **rule_checks.audit_detail(broken, reason))
