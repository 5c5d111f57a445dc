"""Under `--require-approval`, an apply gets its lock only for a plan that someone else has approved, and only once."""

from datetime import UTC, datetime

import msgspec

from kl.core import approval
from kl.core.api.endpoint import Role
from kl.core.api.holds import EndRun, StartRun
from kl.core.api.rules import Rule
from kl.core.text import one_line
from kl.errors import KlError, LockedError, RuleError
from kl.server.model.holds import APPLY_OPERATIONS, Hold, commit_label
from kl.server.services.reviews import approval_rules, as_review
from kl.server.store import reviews
from kl.server.store.state_tx import StateTx

_HOW = "Save a plan with `kl plan --out FILE`, have it approved, and apply it with `kl apply FILE`."


def admit_run(stx: StateTx, run: Hold, request: StartRun) -> bool:
    """Raise unless this apply may start, and link it to its plan's review. Returns whether the rule is overridden."""
    in_force = approval_rules(stx.tx, stx.state.name)
    overridden = bool(in_force and request.override_rules) and all(
        stx.caller.can(Role.ADMIN, rule.path) for rule in in_force
    )
    row = reviews.of_plan(stx.tx, stx.state, request.plan_digest) if request.plan_digest else None
    refusal: KlError | None
    if row is None:
        refusal = _unapproved(stx, in_force[0]) if in_force else None
    else:
        review = as_review(stx.tx, row)
        refusal = approval.obstacle(review)
        run.progress.review_id = row.id
        # A saved plan holds its own configuration, whatever is checked out where it is applied.
        run.label.git_commit = commit_label(review.commit, uncommitted=bool(review.uncommitted)) or run.label.git_commit
    if refusal and not overridden:
        if in_force and request.override_rules:
            refusal.hint += f"\n--override-rules needs an admin token for {in_force[0].path}."
        raise refusal
    return refusal is not None


def note_start(stx: StateTx, run: Hold, request: StartRun, *, overridden: bool) -> None:
    """The run has its lock, so the approval is used."""
    review_id = run.progress.review_id
    if review_id:
        reviews.update(stx.tx, review_id, run_id=run.id)
    if overridden:
        reason = one_line(request.override_rules or "", 1000)
        stx.audit("rule.override", rule="--require-approval", review=review_id, reason=reason)


def note_end(stx: StateTx, run: Hold, request: EndRun) -> None:
    """An apply that was stopped before the binary began, as by a quota, leaves the approval for another try."""
    review_id = run.progress.review_id
    if review_id is None:
        return
    if request.applied:
        reviews.update(stx.tx, review_id, applied=True)
        stx.audit("review.apply", id=review_id, version=stx.state.version)
    elif request.never_began and not run.progress.wrote:
        reviews.update(stx.tx, review_id, run_id=None)


def refuse_plain_apply(stx: StateTx, wanted: Hold) -> None:
    """A plain binary cannot say which plan it applies."""
    if wanted.kind != "lock" or wanted.operation not in APPLY_OPERATIONS:
        return
    if in_force := approval_rules(stx.tx, stx.state.name):
        stx.audit("rule.refused", rule="--require-approval", set_on=in_force[0].path, set_by=in_force[0].set_by)
        stx.commit_and_raise(_unapproved(stx, in_force[0]))


def as_lock_refusal(refusal: KlError) -> LockedError:
    """Present the refusal as a lock held by someone else, with the message in place of the lock's id.

    That is the only reply to a LOCK that an `http` backend prints, and some releases print only the id.
    """
    lock = {"ID": f"none. {refusal.message} {refusal.hint}", "Who": "KiloLock", "Created": datetime.now(UTC)}
    return LockedError(refusal.message, refusal.hint, msgspec.to_builtins({"holders": [], "lock": lock}))


def _unapproved(stx: StateTx, rule: Rule) -> RuleError:
    return RuleError(
        f"{stx.name} takes only approved plans: {rule.set_by} set --require-approval on {rule.path}.",
        _HOW,
        {"status": "unregistered"},
    )
