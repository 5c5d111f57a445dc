"""Reviews and the approval gate, through the API."""

import hashlib
import itertools
import re
import time

import pytest

from kl.core import approval
from kl.core.api import holds, inspect, reviews, rules
from kl.core.approval import Identity
from kl.errors import ForbiddenError, LockedError, NotFoundError, RuleError, StalePlanError
from tests.support.access import call_as, events, new_token
from tests.support.cloud import CloudClient
from tests.support.processes import wait_for
from tests.support.remote import Remote, document


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (Identity("1", "ci", None), Identity("2", "ann", None), False),
        (Identity("1", "ci", None), Identity("2", "ci", None), True),
        (Identity("1", "laptop", "ann@acme.test"), Identity("2", "script", "Ann@acme.test"), True),
        (Identity("1", "laptop", "ann@acme.test"), Identity("2", "laptop", "bob@acme.test"), False),
        (Identity("1", "laptop", "ann@acme.test"), Identity("2", "ci", None), False),
        (Identity("", "anonymous", None), Identity("", "operator", None), False),
    ],
)
def test_who_counts_as_the_author(first, second, same):
    assert (approval.is_same(first, second), approval.is_same(second, first)) == (same, same)


class Desk:
    """The server's admin makes the plans, and `other` decides on them."""

    def __init__(self, remote, tenant):
        self.remote, self.api = remote, remote.api
        self.other = new_token(remote.server, "apply", tenant, name=f"bob-{tenant}")
        self._numbers, self._digests = itertools.count(), {}
        remote.post(document(1, 1))
        self.api.call(rules.SET_RULES, rules.SetRules(tenant, require_approval=True))

    def plan(self, *, has_changes=True, quota=None, **fields):
        digest = hashlib.sha256(str(next(self._numbers)).encode()).hexdigest()
        changes = [reviews.PlannedChange("terraform_data.r[0]", "replace", ["input"])]
        summary = reviews.PlanSummary(
            has_changes=has_changes, headline="1 to replace.", counts={}, changes=changes, quota=quota
        )
        version = self.remote.head().version
        request = reviews.Register(
            self.remote.name, plan_digest=digest, base_version=version, summary=summary, **fields
        )
        review = self.api.call(reviews.REGISTER, request)
        assert self.api.call(reviews.REGISTER, request).id == review.id
        self._digests[review.id] = digest
        return review.id

    def decide(self, endpoint, review_id, token=None, comment=""):
        return call_as(self.remote.server, token or self.other, endpoint, reviews.Decide(review_id, comment))

    def approved(self, **fields):
        return self.decide(reviews.APPROVE, self.plan(**fields)).id

    def start(self, review_id, run="run", **fields):
        return self.remote.start(run, plan_digest=self._digests[review_id], **fields)

    def status(self, review_id):
        return self.api.call(reviews.SHOW, reviews.OfReview(review_id)).status

    def open(self):
        return {
            each.id for each in self.api.call(reviews.LIST, reviews.ListReviews(state_name=self.remote.name)).reviews
        }


@pytest.fixture
def desk(remote, tenant):
    return Desk(remote, tenant)


def test_an_approval_is_for_one_plan_and_one_apply(desk, remote, tenant):
    first, second = desk.plan(commit="abc123"), desk.plan()
    with pytest.raises(RuleError, match="takes only approved plans: admin set --require-approval on"):
        remote.start()
    with pytest.raises(RuleError, match="not approved yet"):
        desk.start(first)
    for token, refusal in [
        (remote.server.token, "made this plan"),
        (new_token(remote.server, "plan", tenant), "needs the apply role"),
    ]:
        with pytest.raises(ForbiddenError, match=refusal):
            desk.decide(reviews.APPROVE, first, token)
    with pytest.raises(NotFoundError):
        desk.decide(reviews.APPROVE, first, new_token(remote.server, "admin", f"{tenant}x"))
    assert desk.decide(reviews.APPROVE, first).decided_by == f"bob-{tenant}"
    with pytest.raises(RuleError, match="not approved yet"):
        desk.start(second)

    desk.start(first, "refused-by-quota")
    remote.end("refused-by-quota", never_began=True)
    assert (desk.status(first), desk.open()) == ("approved", {first, second})
    desk.start(first, link="https://ci.example/7", ticket="ticket")
    with pytest.raises(StalePlanError, match="is being applied already"):
        desk.start(first, "twin")
    remote.lock(ticket="ticket")
    remote.post(document(2, 2), "one")
    remote.end(applied=True)
    assert (desk.status(first), desk.status(second), desk.open()) == ("applied", "stale", set())
    with pytest.raises(StalePlanError, match="has changed since"):
        desk.decide(reviews.APPROVE, second)

    newest = remote.api.call(inspect.HISTORY, inspect.ListVersions(state_name=remote.name)).items[0]
    assert (newest.review_id, newest.commit, newest.link) == (first, "abc123", "https://ci.example/7")
    actions = [event.action for event in events(remote.server, tenant, action="review")]
    assert actions == ["review.waiting", "review.waiting", "review.approve", "review.apply"]


def test_a_plan_that_is_tried_rejected_replaced_or_expired_says_so(desk, remote):
    tried = desk.approved()
    desk.start(tried)
    remote.end()
    with pytest.raises(StalePlanError, match="has been tried already"):
        desk.start(tried, "again")

    rejected = desk.approved()
    desk.decide(reviews.REJECT, rejected, comment="Not on a Friday.")
    for attempt in (lambda: desk.start(rejected), lambda: desk.decide(reviews.APPROVE, rejected)):
        with pytest.raises(RuleError, match=r"rejected by bob-\w+: Not on a Friday\.$"):
            attempt()

    remote.soft_lock("pr", for_plan=True)
    replaced = desk.approved(soft_lock_id="pr")
    remote.soft_lock("pr", for_plan=True, ttl_seconds=3)
    expiring = desk.plan(soft_lock_id="pr")
    with pytest.raises(RuleError, match="replaced by a newer plan"):
        desk.start(replaced, soft_lock_id="pr")
    wait_for(lambda: time.sleep(0.3) or desk.status(expiring) == "expired", "the review to expire")
    with pytest.raises(RuleError, match="expired on"):
        desk.start(expiring)
    assert (desk.open(), remote.holders()) == (set(), [])


def test_waiting_for_the_lock_does_not_use_the_approval(desk, remote):
    review = desk.approved()
    remote.lock(operation="OperationTypePlan")
    with pytest.raises(LockedError):
        desk.start(review)
    assert desk.status(review) == "approved"


def test_what_needs_no_approval(desk, remote, tenant):
    desk.start(desk.plan(has_changes=False))
    remote.end(applied=True)
    request = holds.StartRun(remote.name, "lower", "apply", override_rules="outage")
    with pytest.raises(RuleError) as refusal:
        call_as(remote.server, new_token(remote.server, "admin", f"{tenant}/prod"), holds.START_RUN, request)
    assert f"needs an admin token for {tenant}." in refusal.value.hint
    remote.start("urgent", override_rules="outage")
    assert [event.detail["reason"] for event in events(remote.server, tenant, action="rule.override")] == ["outage"]


def test_a_plain_binary_gets_no_apply_lock_and_a_write_without_one_is_announced(desk, remote, tenant):
    assert "takes only approved plans" in remote.lock(expect=423).json()["ID"]
    assert "takes only approved plans" in CloudClient(remote.server, remote.name).lock(expect=422).text
    assert remote.holders() == []
    remote.post(document(2, 2))
    [event] = events(remote.server, tenant, action="rule.broken")
    assert (event.detail["rule"], event.detail["version"]) == ("--require-approval", 2)


def test_a_review_names_no_other_state(desk, remote):
    remote.sibling("payroll").check(3, reserve=True)
    verdict = remote.check(1)
    assert [each.amount for each in verdict.reservations] == [3]
    reader = new_token(remote.server, "read", remote.name)
    review = call_as(remote.server, reader, reviews.SHOW, reviews.OfReview(desk.plan(quota=verdict)))
    assert review.summary.quota.state == verdict.state
    assert "payroll" not in repr(review)


def test_newer_plans_that_need_nobody_do_not_hide_a_waiting_one(desk, remote, tenant):
    waiting = desk.plan()
    desk.approved()
    ungated = Desk(Remote(remote.server, f"{tenant}/dev/app"), f"x{tenant}")
    remote.api.call(rules.SET_RULES, rules.SetRules(remote.name.rpartition("/")[0], require_approval=True))
    remote.api.call(rules.UNSET_RULES, rules.UnsetRules(tenant, require_approval=True))
    ungated.plan()
    found = remote.api.call(reviews.LIST, reviews.ListReviews(tenant, limit=1, waiting=True)).reviews
    assert [each.id for each in found] == [waiting]
    for closed_too in (False, True):
        others = remote.api.call(reviews.LIST, reviews.ListReviews(tenant, all=closed_too, not_waiting=True)).reviews
        assert sorted((each.status, each.required) for each in others) == [("approved", True), ("pending", False)]


def test_a_rejection_frees_only_the_soft_lock_that_its_own_plan_took(desk, remote):
    def held():
        return [lock_id for _, lock_id in remote.holders()]

    remote.soft_lock(for_plan=True, reason="new subnet")
    earlier = desk.plan(soft_lock_id="soft")
    remote.soft_lock(for_plan=True)  # A later plan, which was not saved.
    assert (desk.decide(reviews.REJECT, earlier).reason, held()) == ("new subnet", ["soft"])
    own = desk.plan(soft_lock_id="soft")
    assert desk.decide(reviews.APPROVE, own).soft_lock_held
    assert (desk.decide(reviews.REJECT, own).soft_lock_held, held()) == (False, [])

    remote.soft_lock("freeze")
    desk.decide(reviews.REJECT, desk.plan(soft_lock_id="freeze"))
    assert held() == ["freeze"]


def test_a_closed_review_says_why_and_what_to_do(desk, remote):
    def explained(review_id):
        return approval.explanation(desk.api.call(reviews.SHOW, reviews.OfReview(review_id)))

    overtaken, fruitless, partial = desk.plan(), desk.approved(), desk.approved()
    assert explained(overtaken) == ""
    desk.start(fruitless, "first")
    remote.end("first")
    assert "failed, or was stopped. It stored nothing. The log of the apply has the error." in explained(fruitless)
    desk.start(partial, ticket="ticket")
    remote.lock(ticket="ticket")
    remote.post(document(2, 2), "one")
    remote.end()
    assert "What it did is stored in version 2." in explained(partial)
    assert explained(overtaken) == (
        f"This plan is stale. It was made on version 1, and {remote.name} is now at version 2. "
        "admin stored the newest version. Plan again. A new plan needs a new approval."
    )
    remote.soft_lock(for_plan=True, ttl_seconds=1)
    short = desk.plan(soft_lock_id="soft")
    wait_for(lambda: desk.status(short) == "expired", "the expiry")
    assert "when its soft lock soft ran out. Plan again." in explained(short)


def test_values_are_only_in_a_whole_review_and_other_stacks_only_for_their_readers(remote, tenant):
    change = reviews.PlannedChange("t.a", "update", values=[reviews.ValueChange("size", '"tiny"', '"huge"')])
    stacks = [reviews.AffectedStack(f"{tenant}/{name}", ["url"]) for name in ("prod/web", "payroll/app")]
    summary = reviews.PlanSummary(
        has_changes=True, headline="", counts={}, changes=[change], stacks=stacks, values="shown"
    )
    request = reviews.Register(remote.name, plan_digest="0" * 64, base_version=0, summary=summary)
    registered = remote.api.call(reviews.REGISTER, request)
    reader = new_token(remote.server, "read", f"{tenant}/prod")
    whole, brief = (
        call_as(remote.server, reader, reviews.SHOW, reviews.OfReview(registered.id, each)) for each in (False, True)
    )
    assert (whole.summary.changes, whole.summary.stacks, whole.summary.hidden_stacks) == ([change], stacks[:1], 1)
    listed = call_as(remote.server, reader, reviews.LIST, reviews.ListReviews())
    assert not re.search("huge|payroll", str([registered, brief, listed, events(remote.server, tenant)]))
