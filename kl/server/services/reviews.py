"""Reviews of saved plans: registering, reading, approving and rejecting them."""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from kl.core import approval
from kl.core.api.endpoint import Role
from kl.core.api.reviews import Decide, ListReviews, OfReview, PlanSummary, Register, Review, Status
from kl.core.api.rules import Rule
from kl.core.api.slices import Scope
from kl.core.approval import Identity
from kl.core.names import StateName, distinct_states
from kl.core.text import one_line
from kl.errors import ConflictError, ForbiddenError, InvalidInputError, KlError, NotFoundError, StalePlanError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model import review_sets
from kl.server.model.holds import Hold, moment
from kl.server.services import slices
from kl.server.store import holds, reviews, rules, states, versions
from kl.server.store.state_tx import StateTx, state_transaction, states_transaction
from kl.server.store.states import StoredState

# A plan with a soft lock lasts as long as that does.
_LIFETIME_SECONDS = 7 * 86400
_OPEN: tuple[Status, ...] = ("pending", "approved")


def approval_rules(tx: Tx, name: StateName) -> list[Rule]:
    return [rule for rule in rules.in_force(tx, name) if rule.kind == "require_approval"]


def is_required(db: Database, name: StateName) -> bool:
    with db.reading() as tx:
        return bool(approval_rules(tx, name))


def register(db: Database, caller: Caller, name: StateName, request: Register) -> Review:
    with state_transaction(db, caller, name) as stx:
        if known := reviews.of_plan(stx.tx, stx.state, request.plan_digest):
            return as_review(stx.tx, known)
        return _audited(stx, _add(stx, request, secrets.token_hex(6), None))


def register_set(db: Database, caller: Caller, plans: Sequence[Register]) -> Review:
    names = distinct_states(each.state_name for each in plans)
    for name in names:
        caller.require(Role.PLAN, str(name))
    with states_transaction(db, caller, names) as opened:
        tx, pairs = opened[0].tx, list(zip(opened, plans, strict=True))
        known = [row for stx, request in pairs if (row := reviews.of_plan(tx, stx.state, request.plan_digest))]
        if known:
            earlier = reviews.with_members(tx, known[0].set_id or known[0].id)
            if len(known) < len(plans) or [row.id for row in known] != [row.id for row in earlier]:
                raise ConflictError("One of these plans belongs to another review.", "Plan again.")
            return _summed_up(tx, caller, known)
        set_id = secrets.token_hex(6)
        for number, (stx, request) in enumerate(pairs):
            _audited(stx, _add(stx, request, f"{set_id}{number:04x}", set_id))
        return _summed_up(tx, caller, reviews.with_members(tx, set_id))


def _add(stx: StateTx, request: Register, review_id: str, set_id: str | None) -> Review:
    tx, caller = stx.tx, stx.caller
    # Lock ids are no secret, so only a token that could take the soft lock may speak for it.
    soft_lock = stx.find_hold("soft_lock", request.soft_lock_id) if caller.can(Role.APPLY, stx.name) else None
    if soft_lock and not soft_lock.by_hand:
        reviews.mark_replaced(tx, stx.state, soft_lock.id)
    reviews.add(
        tx,
        stx.state,
        _for_any_reader(request.summary),
        id=review_id,
        set_id=set_id,
        plan_digest=request.plan_digest,
        base_version=request.base_version,
        scope=msgspec.json.encode(request.scope).decode() if request.scope else None,
        soft_lock_id=soft_lock.id if soft_lock else None,
        token_id=caller.token_id,
        actor=caller.name,
        person=caller.person,
        who=one_line(request.who),
        git_commit=one_line(request.commit, 80),
        uncommitted=msgspec.json.encode([one_line(name, 300) for name in request.uncommitted]).decode(),
        link=one_line(request.link, 1000),
        reason=one_line(request.reason, 1000) or (soft_lock.label.reason if soft_lock else ""),
        created_at=tx.now,
        expires_at=(soft_lock and soft_lock.term.expires_at) or tx.now + _LIFETIME_SECONDS,
    )
    return as_review(tx, reviews.find(tx, review_id))


def _audited(stx: StateTx, review: Review) -> Review:
    stx.audit(
        "review.waiting" if review.required else "review.register",
        id=review.set_id or review.id,
        author=review.author,
        headline=one_line(review.summary.headline, 500),
        commit=review.commit,
        link=review.link,
    )
    return review


def _for_any_reader(summary: PlanSummary) -> PlanSummary:
    """Leave out the verdict's reservations. They name other states, which a reviewer may have no right to see."""
    if summary.quota is None:
        return summary
    return msgspec.structs.replace(summary, quota=msgspec.structs.replace(summary.quota, reservations=[]))


def listed(db: Database, caller: Caller, request: ListReviews) -> list[Review]:
    name = None if request.state_name is None else StateName.parse(request.state_name)
    if name:
        caller.require(Role.READ, str(name))

    def is_wanted(review: Review) -> bool:
        if request.waiting:
            return review.is_waiting
        if request.not_waiting and review.is_waiting:
            return False
        return request.all or (review.status in _OPEN and review.summary.has_changes)

    with db.reading() as tx:
        found = _with_sets_folded(tx, caller, reviews.candidates(tx, caller, request, name))
        return list(itertools.islice(filter(is_wanted, found), request.limit))


def _with_sets_folded(tx: Tx, caller: Caller, rows: Iterable[Any]) -> Iterator[Review]:
    seen = set[str]()
    for row in rows:
        if row.set_id is None:
            yield as_review(tx, row)
        elif row.set_id not in seen:
            seen.add(row.set_id)
            yield _summed_up(tx, caller, reviews.with_members(tx, row.set_id))


def show(db: Database, caller: Caller, request: OfReview) -> Review:
    with db.reading() as tx:
        return _described(tx, caller, request.id, with_changes=not request.brief)


def obstacle_to_approval(db: Database, caller: Caller, review_id: str) -> KlError | None:
    """Why this caller cannot approve the review now, if they cannot."""
    with db.reading() as tx:
        _find(tx, caller, review_id)
        try:
            _decidable(tx, caller, review_id, "approved")
        except KlError as error:
            return error
    return None


def approve(db: Database, caller: Caller, request: Decide) -> Review:
    return _decide(db, caller, request, "approved")


def reject(db: Database, caller: Caller, request: Decide) -> Review:
    """Its author may reject a plan too, and an approval can be taken back until the apply starts."""
    return _decide(db, caller, request, "rejected")


def _decide(db: Database, caller: Caller, request: Decide, decision: Status) -> Review:
    with db.reading() as tx:
        names = [StateName.parse(row.state_name) for row in _find(tx, caller, request.id)]
    with states_transaction(db, caller, names) as opened:
        tx, by_name = opened[0].tx, {stx.name: stx for stx in opened}
        for row, review in _decidable(tx, caller, request.id, decision):
            _record_decision(by_name[row.state_name], row, review, decision, one_line(request.comment, 1000))
        return _described(tx, caller, request.id)


def _record_decision(stx: StateTx, row: Any, review: Review, decision: Status, comment: str) -> None:
    tx, by = stx.tx, str(identity_of(stx.caller))
    # The first decision stands. Someone who comes second with the same one is added to its comment.
    addition = f"{by} also {decision} it" + (f": {comment}" if comment else "")
    if review.status != decision:
        reviews.update(tx, row.id, decision=decision, decided_by=by, decided_at=tx.now, comment=comment)
        if decision == "rejected":
            _free_soft_lock(stx, row)
    elif addition in row.comment or (by == row.decided_by and comment in row.comment):
        return
    else:
        reviews.update(tx, row.id, comment=" · ".join(filter(None, [row.comment, addition])))
    action = "review.approve" if decision == "approved" else "review.reject"
    stx.audit(action, id=row.set_id or row.id, author=review.author, by=by, comment=comment)


def _free_soft_lock(stx: StateTx, row: Any) -> None:
    """Nobody need wait for a plan that can never be applied. A lock that was taken by hand only loses its quota."""
    if held := _own_soft_lock(stx.holds, row):
        if held.by_hand:
            held.reserved = None
            stx.save_hold(held)
        else:
            stx.end_hold(held, "soft_lock.release")


def _own_soft_lock(live: list[Hold], row: Any) -> Hold | None:
    """A lock of the same id that was taken or renewed since belongs to a later plan."""
    for hold in live:
        if (hold.kind, hold.id) == ("soft_lock", row.soft_lock_id) and hold.term.renewed_at <= row.created_at:
            return hold
    return None


def _decidable(tx: Tx, caller: Caller, review_id: str, decision: Status) -> list[tuple[Any, Review]]:
    """The plans that this decision changes. A set is approved whole, and a rejection stops all that is left of it."""
    rows = _find(tx, caller, review_id)
    if rows[0].set_id not in (None, review_id):
        raise ConflictError(f"This plan is one of a set. Decide on the set's review, {rows[0].set_id}.")
    if not all(caller.can(Role.READ, row.state_name) for row in rows):
        raise ForbiddenError(
            "Deciding on a set needs the apply role on each of its states, and this token cannot read them all."
        )
    for row in rows:
        caller.require(Role.APPLY, row.state_name, "Deciding on a review")
    if decision == "approved":
        caller.require_unexpired()
    found = [(row, as_review(tx, row)) for row in rows]
    still_open = [(row, review) for row, review in found if review.status in (*_OPEN, decision)]
    closed = next((review for _, review in found if review.status not in (*_OPEN, decision)), None)
    if closed and (decision == "approved" or not still_open):
        refusal = approval.obstacle(msgspec.structs.replace(closed, required=True))
        raise refusal or ConflictError(f"Review {review_id} is {closed.status}.")
    if decision == "approved" and approval.is_same(identity_of(caller), _author(rows[0])):
        review = found[0][1]
        raise ForbiddenError(
            f"{review.author} made this plan, and so cannot approve it.", approval.how_to_approve(review)
        )
    return still_open


def _find(tx: Tx, caller: Caller, review_id: str) -> list[Any]:
    """One answer for a review that does not exist and one that the caller may not see."""
    rows = reviews.with_members(tx, review_id)
    if not any(caller.can(Role.READ, row.state_name) for row in rows):
        raise NotFoundError(f"There is no review {one_line(review_id, 40)}.", "`kl review list --all` shows the ids.")
    return rows


def _described(tx: Tx, caller: Caller, review_id: str, *, with_changes: bool = True) -> Review:
    rows = _find(tx, caller, review_id)
    if rows[0].id == review_id:
        return _as_seen_by(caller, as_review(tx, rows[0], with_changes=with_changes))
    return _summed_up(tx, caller, rows, with_changes=with_changes)


def _summed_up(tx: Tx, caller: Caller, rows: list[Any], *, with_changes: bool = False) -> Review:
    readable = [row for row in rows if caller.can(Role.READ, row.state_name)]
    members = [_as_seen_by(caller, as_review(tx, row, with_changes=with_changes)) for row in readable]
    return review_sets.summed_up(members, hidden=len(rows) - len(members))


def _as_seen_by(caller: Caller, review: Review) -> Review:
    """The plan's author may know of stacks that this caller may not."""
    summary = review.summary
    seen = [
        stack
        for stack in summary.stacks
        if all(caller.can(Role.READ, name) for name in filter(None, (stack.state_name, stack.through)))
    ]
    summary.stacks, summary.hidden_stacks = seen, len(summary.stacks) - len(seen)
    return review


def identity_of(caller: Caller) -> Identity:
    return Identity(caller.token_id, caller.name, caller.person)


def _author(row: Any) -> Identity:
    return Identity(row.token_id, row.actor, row.person)


def as_review(tx: Tx, row: Any, *, with_changes: bool = False) -> Review:
    state = states.find(tx, StateName.parse(row.state_name))
    summary = reviews.summary(tx, row, with_changes=with_changes)
    status = _status(tx, state, row)
    return Review(
        id=row.id,
        state_name=row.state_name,
        status=status,
        required=summary.has_changes and bool(approval_rules(tx, state.name)),
        author=str(_author(row)),
        who=row.who,
        commit=row.git_commit,
        link=row.link,
        base_version=row.base_version,
        created_at=moment(row.created_at),
        expires_at=moment(row.expires_at),
        decided_by=row.decided_by,
        decided_at=None if row.decided_at is None else moment(row.decided_at),
        comment=row.comment,
        summary=summary,
        uncommitted=msgspec.json.decode(row.uncommitted),
        reason=row.reason,
        soft_lock_id=row.soft_lock_id,
        soft_lock_held=bool(row.soft_lock_id and _own_soft_lock(holds.live_on(tx, state), row)),
        cause=_cause(tx, state, row, status) if with_changes else "",
        set_id=row.set_id,
    )


def _status(tx: Tx, state: StoredState, row: Any) -> Status:
    if row.applied:
        return "applied"
    if row.run_id:
        return "applying" if holds.live_run(tx, state, row.run_id) else "failed"
    if row.decision == "rejected":
        return "rejected"
    if row.replaced:
        return "replaced"
    if _staleness(tx, state, row):
        return "stale"
    if row.expires_at <= tx.now:
        return "expired"
    return "approved" if row.decision else "pending"


def _staleness(tx: Tx, state: StoredState, row: Any) -> str:
    """Why the plan is stale. Empty if it is not."""
    if row.scope is None:
        if row.base_version == state.version:
            return ""
        return f"It was made on version {row.base_version}, and {state.name} is now at version {state.version}."
    try:
        slices.require_fresh(tx, state, msgspec.json.decode(row.scope, type=Scope))
    except (StalePlanError, InvalidInputError) as error:
        return error.message
    return ""


def _cause(tx: Tx, state: StoredState, row: Any, status: Status) -> str:
    if status == "stale":
        author = versions.author(tx, state, state.version)
        return _staleness(tx, state, row) + (f" {author} stored the newest version." if author else "")
    if status == "failed":
        version = versions.newest_of_review(tx, state, row.id)
        return f"What it did is stored in version {version}." if version else "It stored nothing."
    return ""
