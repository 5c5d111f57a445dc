"""Plans of several states that are judged as a sum and reviewed as one, through the API."""

import hashlib

import pytest

from kl.core.api import quota, reviews, rules
from kl.errors import ConflictError, ForbiddenError, InvalidInputError, RuleError, StalePlanError
from tests.support.access import call_as, new_token
from tests.support.remote import document


def judge(remotes, changes, **fields):
    checks = [quota.QuotaCheck(each.name, change, **fields) for each, change in zip(remotes, changes, strict=True)]
    return remotes[0].api.call(quota.CHECK_SET, quota.SetCheck(checks)).replies


@pytest.mark.parametrize(
    ("changes", "admitted", "reserved"),
    [
        ([2, 2, 1], [True, True, True], 5),
        ([3, 3, 0], [True, False, True], 0),
        ([5, -5, 0], [True, True, True], 5),
        ([6, -6, 0], [False, True, True], 0),
        ([-6, 6, 0], [True, True, True], 0),
        ([4, -3, 4], [True, True, True], 5),
        ([-1, 3, 4], [True, True, False], 0),
    ],
)
def test_a_set_needs_room_for_its_highest_running_total(remote, tenant, changes, admitted, reserved):
    remotes = [remote.sibling(name) for name in "abc"]
    for each in remotes:
        each.post(document(1, 10))
    remote.api.call(quota.SET_LIMIT, quota.SetLimit(f"{tenant}/prod", hard=35))
    # The second time, the set's own reservations must not count against it.
    for _ in range(2):
        replies = judge(remotes, changes, reserve=True)
        assert [each.admitted for each in replies] == admitted
        assert replies[-1].environment.planned_delta == sum(changes)
        assert remote.remaining().environment.reserved == reserved


def test_the_sum_counts_across_environments_and_beside_the_reservations_of_others(remote, tenant):
    remotes = [remote.sibling("a", "dev"), remote.sibling("a", "prod")]
    remote.api.call(quota.SET_LIMIT, quota.SetLimit(tenant, hard=10))
    assert [each.admitted for each in judge(remotes, [5, 5])] == [True, True]
    remote.check(1, reserve=True)
    assert [each.admitted for each in judge(remotes, [5, 5])] == [True, False]
    with pytest.raises(InvalidInputError, match="twice"):
        judge([remote, remote], [1, 1])


def digest(remote):
    return hashlib.sha256(remote.name.encode()).hexdigest()


@pytest.fixture
def plan_set(remote, tenant):
    remotes = [remote.sibling("net", "prod"), remote.sibling("app", "dev")]
    remote.api.call(rules.SET_RULES, rules.SetRules(f"{tenant}/prod", require_approval=True))
    summary = reviews.PlanSummary(has_changes=True, headline="", counts={"create": 2}, changes=[])
    plans = [reviews.Register(each.name, plan_digest=digest(each), base_version=0, summary=summary) for each in remotes]
    review = remote.api.call(reviews.REGISTER_SET, reviews.RegisterSet(plans))
    assert remote.api.call(reviews.REGISTER_SET, reviews.RegisterSet(plans)) == review
    return remotes, review


def test_one_approval_covers_each_plan_once_and_needs_the_role_on_every_state(remote, tenant, plan_set):
    (net, app), review = plan_set
    server, decide = remote.server, reviews.Decide(review.id)
    assert (review.is_waiting, review.summary.headline) == (True, "2 stacks: 4 to create.")
    assert [each.state_name for each in review.members] == [net.name, app.name]
    assert [each.id for each in remote.api.call(reviews.LIST, reviews.ListReviews(tenant)).reviews] == [review.id]
    assert not remote.api.call(reviews.LIST, reviews.ListReviews(tenant, after=review.id)).reviews

    prod_only = new_token(server, "apply", f"{tenant}/prod", name=f"ann-{tenant}")
    seen = call_as(server, prod_only, reviews.SHOW, reviews.OfReview(review.id))
    assert ([each.state_name for each in seen.members], seen.hidden_members) == ([net.name], 1)
    for endpoint in (reviews.APPROVE, reviews.REJECT):
        with pytest.raises(ForbiddenError, match="each of its states"):
            call_as(server, prod_only, endpoint, decide)
        with pytest.raises(ConflictError, match=review.id):
            call_as(server, prod_only, endpoint, reviews.Decide(review.members[0].id))
    with pytest.raises(ForbiddenError, match="made this plan"):
        remote.api.call(reviews.APPROVE, decide)
    with pytest.raises(RuleError, match=f"review {review.id} is not approved"):
        net.start(plan_digest=digest(net))

    both = new_token(server, "apply", tenant, name=f"bob-{tenant}")
    assert call_as(server, both, reviews.APPROVE, decide).status == "approved"
    net.start(plan_digest=digest(net))
    net.end(applied=True)
    rejected = call_as(server, both, reviews.REJECT, decide)
    assert [each.status for each in (rejected, *rejected.members)] == ["rejected", "applied", "rejected"]
    with pytest.raises(RuleError, match="rejected"):
        app.start(plan_digest=digest(app))


def test_a_set_with_one_stale_plan_cannot_be_approved(remote, tenant, plan_set):
    (_, app), review = plan_set
    app.post(document(1, 1))
    with pytest.raises(StalePlanError, match=app.name):
        call_as(remote.server, new_token(remote.server, "apply", tenant), reviews.APPROVE, reviews.Decide(review.id))
    members = remote.api.call(reviews.SHOW, reviews.OfReview(review.id)).members
    assert [each.status for each in members] == ["pending", "stale"]
