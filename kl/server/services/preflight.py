"""Judging a plan before anything is built: headroom, rules and reservations."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence

from kl.core.api.endpoint import Role
from kl.core.api.quota import QuotaCheck, QuotaReply
from kl.core.names import StateName, distinct_states
from kl.core.text import one_line
from kl.errors import InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.holds import Hold, Label, inherited_reservation, quota_group
from kl.server.model.holds_text import lost
from kl.server.model.quota import ALL_TYPES, Reserved, TypeReserved
from kl.server.services import rule_checks
from kl.server.services.writes import size
from kl.server.store import audit, counters, holds, reservations, rules, states, usage
from kl.server.store.state_tx import StateTx, state_transaction, states_transaction
from kl.server.store.states import StoredState


def remaining(db: Database, caller: Caller, name: StateName) -> QuotaReply:
    with db.reading() as tx:
        return usage.assess(tx, caller, states.find(tx, name), None)


def check(db: Database, caller: Caller, name: StateName, request: QuotaCheck) -> QuotaReply:
    """A plan that is over a hard limit or breaks a rule gets a reply that says so, and no reservation."""
    _require_change(request)
    reply = (_check_and_reserve if request.reserve else _check_only)(db, caller, name, request)
    _audit_refusal(db, caller, reply)
    return reply


def check_set(db: Database, caller: Caller, checks: Sequence[QuotaCheck]) -> list[QuotaReply]:
    """A level must have room for the highest running total: +50 and then -50 needs 50, and the reverse needs none."""
    names = distinct_states(each.state_name for each in checks)
    for name, request in zip(names, checks, strict=True):
        caller.require(Role.APPLY if request.reserve else Role.PLAN, str(name))
        _require_change(request)
    if any(each.reserve for each in checks):
        replies = _reserve_set(db, caller, names, checks)
    else:
        with db.reading() as tx:
            found = [states.find(tx, name) for name in names]
            changes = [_count_changes(tx, *pair) for pair in zip(found, checks, strict=True)]
            replies = _judge_set(tx, caller, [(state, holds.live_on(tx, state)) for state in found], checks, changes)
        if all(each.admitted for each in replies) and any(each.broken_rules for each in replies):
            with db.writing() as tx:
                for reply, request in zip(replies, checks, strict=True):
                    _audit_overrides(tx, caller, reply, request)
    for reply in replies:
        _audit_refusal(db, caller, reply)
    return replies


def _reserve_set(
    db: Database, caller: Caller, names: list[StateName], checks: Sequence[QuotaCheck]
) -> list[QuotaReply]:
    with states_transaction(db, caller, names) as opened:
        tx = opened[0].tx
        for tenant in sorted({name.tenant for name in names}):
            tx.serialize(f"quota {tenant}")
        changes = [_count_changes(tx, stx.state, request) for stx, request in zip(opened, checks, strict=True)]
        replies = _judge_set(tx, caller, [(stx.state, stx.holds) for stx in opened], checks, changes)
        if all(each.admitted for each in replies):
            freed = defaultdict[str, Counter[str]](Counter)
            for stx, request, change, reply in zip(opened, checks, changes, replies, strict=True):
                needed = _beyond_freed(change, freed[stx.state.name.environment_path])
                if request.reserve:
                    _reserve(stx, _keeper(stx, request), request, needed, reply)
    return replies


def _beyond_freed(changes: Counter[str], freed: Counter[str]) -> Counter[str]:
    """A plan first uses the room that earlier plans free, so the reservations add up to the highest running total."""
    used = +changes & freed
    freed.subtract(used)
    freed.update(-changes)
    return Counter({name: change - used[name] for name, change in changes.items()})


def _judge_set(
    tx: Tx,
    caller: Caller,
    members: list[tuple[StoredState, list[Hold]]],
    checks: Sequence[QuotaCheck],
    changes: list[Counter[str]],
) -> list[QuotaReply]:
    own = {
        str(state.name): {None, *map(quota_group, _named_holds(held, request))}
        for (state, held), request in zip(members, checks, strict=True)
    }
    plan_set = usage.PlanSet(
        {
            tenant: [each for each in reservations.live(tx, tenant) if each.group not in own.get(each.state_name, ())]
            for tenant in {state.name.tenant for state, _ in members}
        }
    )
    replies = []
    for (state, held), request, change in zip(members, checks, changes, strict=True):
        replies.append(_judge(tx, caller, state, held, request, change, plan_set))
        plan_set.add(state.name, change)
    return replies


def _require_change(request: QuotaCheck) -> None:
    if request.planned_resource_delta is None and request.projected_resources is None:
        raise InvalidInputError("The check names no change.", "Give planned_resource_delta or projected_resources.")


def _audit_refusal(db: Database, caller: Caller, reply: QuotaReply) -> None:
    if reply.status == "hard_exceeded":
        audit.record_later(db, caller, "quota.refused", reply.state_name, planned_delta=reply.state.planned_delta)
    for broken in reply.standing_rules():
        audit.record_later(db, caller, "rule.refused", reply.state_name, **rule_checks.audit_detail(broken))


def _check_only(db: Database, caller: Caller, name: StateName, request: QuotaCheck) -> QuotaReply:
    with db.reading() as tx:
        state = states.find(tx, name)
        held = holds.live_on(tx, state)
        reply = _judge(tx, caller, state, held, request, _count_changes(tx, state, request))
    if reply.broken_rules and reply.admitted:
        with db.writing() as tx:
            _audit_overrides(tx, caller, reply, request)
    return reply


def _check_and_reserve(db: Database, caller: Caller, name: StateName, request: QuotaCheck) -> QuotaReply:
    caller.require(Role.APPLY, str(name), "Reserving quota")
    with state_transaction(db, caller, name) as stx:
        stx.tx.serialize(f"quota {name.tenant}")
        keeper = _keeper(stx, request)
        changes = _count_changes(stx.tx, stx.state, request)
        reply = _judge(stx.tx, caller, stx.state, stx.holds, request, changes)
        if reply.admitted:
            _reserve(stx, keeper, request, changes, reply)
    return reply


def _reserve(stx: StateTx, keeper: Hold | None, request: QuotaCheck, changes: Counter[str], reply: QuotaReply) -> None:
    keeper = keeper or _new_reservation(stx, request)
    keeper.reserved = _to_reserve(request, changes)
    keeper.progress.used = {}
    keeper.progress.override_reason = request.override_rules if reply.broken_rules else None
    stx.save_hold(keeper)
    stx.audit("quota.reserve", id=keeper.id, growth=keeper.reserved.growth)
    _audit_overrides(stx.tx, stx.caller, reply, request)
    reply.reservation_id = keeper.id


def _count_changes(tx: Tx, state: StoredState, request: QuotaCheck) -> Counter[str]:
    """The net change for each type, and for ALL_TYPES. An exact count after the apply wins over an estimate."""
    changes = Counter[str]()
    if details := request.details:
        if details.projected_types is None:
            changes.update(details.type_changes)
        else:
            changes.update(details.projected_types)
            changes.subtract(counters.of_state(tx, state.name))
    if request.projected_resources is None:
        changes[ALL_TYPES] = request.planned_resource_delta or 0
    else:
        changes[ALL_TYPES] = request.projected_resources - state.resources
    return changes


def _named_holds(held: list[Hold], request: QuotaCheck) -> list[Hold]:
    named = {("run", request.run_id), ("soft_lock", request.soft_lock_id)}
    return [hold for hold in held if (hold.kind, hold.id) in named]


def _judge(
    tx: Tx,
    caller: Caller,
    state: StoredState,
    held: list[Hold],
    request: QuotaCheck,
    changes: Counter[str],
    plan_set: usage.PlanSet | None = None,
) -> QuotaReply:
    if changes[ALL_TYPES] > 0:
        size.require_room_to_grow(tx, state)
    own = _named_holds(held, request)
    reserved = next((hold.reserved for hold in own if hold.kind == "run" and hold.reserved), None)
    if reserved is None:
        scoped = any(hold.scope for hold in own)
        reserved = inherited_reservation(held, caller.name, request.soft_lock_id, scoped=scoped)
    demand = usage.Demand(
        changes=changes,
        encrypted=request.encrypted,
        own=Hold(kind="reservation", id="", reserved=reserved),
        own_groups={None, *map(quota_group, own)},
        plan_set=plan_set,
    )
    reply = usage.assess(tx, caller, state, demand)
    in_force = rule_checks.guarding_removals(rules.in_force(tx, state.name))
    if details := request.details:
        reply.wants_details = False
        reply.broken_rules = rule_checks.judge(
            caller, in_force, details.removals, request.override_rules, unlisted=details.unlisted_removals
        )
    elif in_force:
        reply.wants_details = True
    return reply


def _audit_overrides(tx: Tx, caller: Caller, reply: QuotaReply, request: QuotaCheck) -> None:
    for broken in reply.broken_rules:
        detail = rule_checks.audit_detail(broken, request.override_rules)
        audit.record(tx, caller, "rule.override", reply.state_name, **detail)


def _keeper(stx: StateTx, request: QuotaCheck) -> Hold | None:
    """The hold that a reservation lives and ends with. With none, the reservation stands alone."""
    run = stx.find_hold("run", request.run_id)
    if request.run_id and run is None:
        raise lost(request.run_id)
    if run and not run.is_plan:
        return run
    soft_lock = stx.find_hold("soft_lock", request.soft_lock_id)
    if request.soft_lock_id and soft_lock is None:
        raise lost(request.soft_lock_id)
    return soft_lock


def _new_reservation(stx: StateTx, request: QuotaCheck) -> Hold:
    # A pipeline that checks again replaces its earlier reservation.
    stx.end_reservations_of(stx.caller.name)
    hold = Hold(kind="reservation", id=str(uuid.uuid4()), label=Label(who=one_line(request.holder)))
    return stx.add_hold(stx.draft_hold(hold, lease=request.ttl_seconds))


def _to_reserve(request: QuotaCheck, changes: Counter[str]) -> Reserved:
    """The plan's growth, and its peak: the count when all its creates are done and none of its destroys."""
    growth = changes[ALL_TYPES]
    if request.details is None:
        return Reserved(growth)
    leaving = Counter(request.details.leaving_types)
    types = {
        name: TypeReserved(growth=changes[name], peak=changes[name] + leaving[name])
        for name in changes.keys() | leaving.keys()
        if name != ALL_TYPES and (changes[name] or leaving[name])
    }
    return Reserved(growth, peak=growth + leaving.total(), types=types)


def release(db: Database, caller: Caller, name: StateName, reservation_id: str) -> None:
    """A soft lock keeps its hold on the state, and gives up only its reservation."""
    with state_transaction(db, caller, name) as stx:
        if reservation := stx.find_hold("reservation", reservation_id):
            stx.end_hold(reservation, "quota.release")
        elif soft_lock := stx.find_hold("soft_lock", reservation_id):
            soft_lock.reserved = None
            stx.save_hold(soft_lock)
            stx.audit("quota.release", id=reservation_id)
        elif any(hold.reserved for hold in stx.holds):
            raise InvalidInputError(
                f"{stx.name} has no reservation {reservation_id} that can be released.",
                "`kl quota remaining` shows the ids. That of a running apply ends with the apply.",
            )
