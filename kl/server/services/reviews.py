"""Reviews of saved plans: registering, reading, approving and rejecting them."""

import itertools
import secrets
from typing import Any

import msgspec

from kl.core import approval
from kl.core.api.endpoint import Role
from kl.core.api.reviews import Decide, ListReviews, PlanSummary, Register, Review, Status
from kl.core.api.rules import Rule
from kl.core.api.slices import Scope
from kl.core.approval import Identity
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import ConflictError, ForbiddenError, InvalidInputError, KlError, NotFoundError, StalePlanError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.holds import moment
from kl.server.services import slices
from kl.server.store import holds, reviews, rules, states
from kl.server.store.state_tx import state_transaction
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
        tx = stx.tx
        if known := reviews.of_plan(tx, stx.state, request.plan_digest):
            return as_review(tx, known)
        # Lock ids are no secret, so only a token that could take the soft lock may speak for it.
        soft_lock = stx.find_hold("soft_lock", request.soft_lock_id) if caller.can(Role.APPLY, stx.name) else None
        if soft_lock and not soft_lock.by_hand:
            reviews.mark_replaced(tx, stx.state, soft_lock.id)
        review_id = secrets.token_hex(6)
        reviews.add(
            tx,
            stx.state,
            _for_any_reader(request.summary),
            id=review_id,
            plan_digest=request.plan_digest,
            base_version=request.base_version,
            scope=msgspec.json.encode(request.scope).decode() if request.scope else None,
            soft_lock_id=soft_lock.id if soft_lock else None,
            token_id=caller.token_id,
            actor=caller.name,
            person=caller.person,
            who=one_line(request.who),
            git_commit=one_line(request.commit, 80),
            link=one_line(request.link, 1000),
            created_at=tx.now,
            expires_at=(soft_lock and soft_lock.term.expires_at) or tx.now + _LIFETIME_SECONDS,
        )
        review = as_review(tx, reviews.find(tx, review_id))
        stx.audit(
            "review.waiting" if review.required else "review.register",
            id=review.id,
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
        return request.all or (review.status in _OPEN and review.summary.has_changes)

    with db.reading() as tx:
        found = (as_review(tx, row) for row in reviews.candidates(tx, caller, request, name))
        return list(itertools.islice(filter(is_wanted, found), request.limit))


def show(db: Database, caller: Caller, review_id: str) -> Review:
    with db.reading() as tx:
        return as_review(tx, _find(tx, caller, review_id), with_changes=True)


def obstacle_to_approval(db: Database, caller: Caller, review_id: str) -> KlError | None:
    """Why this caller cannot approve the review now, if they cannot."""
    with db.reading() as tx:
        row = _find(tx, caller, review_id)
        try:
            _require_decidable(caller, row, as_review(tx, row), "approved")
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
        name = StateName.parse(_find(tx, caller, request.id).state_name)
    with state_transaction(db, caller, name) as stx:
        tx = stx.tx
        row = _find(tx, caller, request.id)
        review = as_review(tx, row)
        _require_decidable(caller, row, review, decision)
        by, comment = str(identity_of(caller)), one_line(request.comment, 1000)
        # The first decision stands. Someone who comes second with the same one is added to its comment.
        addition = f"{by} also {decision} it" + (f": {comment}" if comment else "")
        if review.status != decision:
            reviews.update(tx, row.id, decision=decision, decided_by=by, decided_at=tx.now, comment=comment)
        elif addition in row.comment or (by == row.decided_by and comment in row.comment):
            return as_review(tx, row, with_changes=True)
        else:
            reviews.update(tx, row.id, comment=" · ".join(filter(None, [row.comment, addition])))
        action = "review.approve" if decision == "approved" else "review.reject"
        stx.audit(action, id=row.id, author=review.author, by=by, comment=comment)
        return as_review(tx, reviews.find(tx, row.id), with_changes=True)


def _require_decidable(caller: Caller, row: Any, review: Review, decision: Status) -> None:
    caller.require(Role.APPLY, review.state_name, "Deciding on a review")
    if decision == "approved":
        caller.require_unexpired()
    if review.status not in (*_OPEN, decision):
        closed = approval.obstacle(msgspec.structs.replace(review, required=True))
        raise closed or ConflictError(f"Review {review.id} is {review.status}.")
    if decision == "approved" and approval.is_same(identity_of(caller), _author(row)):
        raise ForbiddenError(
            f"{review.author} made this plan, and so cannot approve it.", approval.how_to_approve(review)
        )


def _find(tx: Tx, caller: Caller, review_id: str) -> Any:
    """One answer for a review that does not exist and one that the caller may not see."""
    row = reviews.find(tx, review_id)
    if row is None or not caller.can(Role.READ, row.state_name):
        raise NotFoundError(f"There is no review {one_line(review_id, 40)}.", "`kl review list --all` shows the ids.")
    return row


def identity_of(caller: Caller) -> Identity:
    return Identity(caller.token_id, caller.name, caller.person)


def _author(row: Any) -> Identity:
    return Identity(row.token_id, row.actor, row.person)


def as_review(tx: Tx, row: Any, *, with_changes: bool = False) -> Review:
    state = states.find(tx, StateName.parse(row.state_name))
    summary = reviews.summary(tx, row, with_changes=with_changes)
    return Review(
        id=row.id,
        state_name=row.state_name,
        status=_status(tx, state, row),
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
    if _is_stale(tx, state, row):
        return "stale"
    if row.expires_at <= tx.now:
        return "expired"
    return "approved" if row.decision else "pending"


def _is_stale(tx: Tx, state: StoredState, row: Any) -> bool:
    if row.scope is None:
        return bool(row.base_version != state.version)
    try:
        slices.require_fresh(tx, state, msgspec.json.decode(row.scope, type=Scope))
    except (StalePlanError, InvalidInputError):
        return True
    return False
