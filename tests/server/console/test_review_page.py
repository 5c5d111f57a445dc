"""What the page of a review says. In Chromium, except for its size."""

import html
import re
import uuid

import pytest

from kl.core.api import reviews, rules
from kl.core.api.reviews import AffectedStack, PlannedChange, PlanSummary
from kl.plan.review_summary import summarize, within_limits
from tests.support.access import new_token
from tests.support.browsing import follow, press, text_of
from tests.support.console import Console
from tests.support.plans import entry, plan_of, with_values
from tests.support.remote import Remote, document

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def app(server, tenant):
    server.api.call(rules.SET_RULES, rules.SetRules(tenant, require_approval=True))
    return Remote(server, f"{tenant}/prod/app")


@pytest.fixture
def visit(server, tenant, open_browser):
    def open_page(review, scope=tenant, **options):
        page = open_browser(server, new_token(server, "apply", scope), **options)
        page.goto(f"{server.url}/ui/reviews/{review.id}")
        return page

    return open_page


def registration(name, summary, **fields):
    digest = uuid.uuid4().hex * 2
    return reviews.Register(name, plan_digest=digest, base_version=0, summary=within_limits(summary), **fields)


def register(app, summary, **fields):
    return app.api.call(reviews.REGISTER, registration(app.name, summary, **fields))


def resize(address, size="huge"):
    return entry(address, "update", before={"size": "tiny"}, after={"size": size})


def section(page, action):
    return " ".join(text_of(page, f"[data-action={action}]").split())


def test_the_page_has_all_that_the_summary_has_and_a_rejection_frees_the_lock(app, tenant, visit):
    replaced = entry("t.db", "create", "delete", before={"zone": "a"}, after={"zone": "b"})
    replaced["change"]["replace_paths"] = [["zone"]]
    summary = with_values(
        replaced,
        entry("t.old", "delete", before={"name": "logs"}),
        entry("t.new", "create", after={"name": "logs"}),
        entry("t.kept", "forget", before={"id": "1"}, action_reason="delete_because_no_resource_config"),
        resize("t.odd", MARKUP + "x" * 150),
        *(resize(f"t.web[{number}]") for number in range(20)),
    )
    summary.stacks = [AffectedStack(f"{tenant}/prod/web", removed=["url"])]
    app.soft_lock("pr-7", for_plan=True)
    facts = {"commit": "abc123", "uncommitted": ["main.tf"], "reason": "Black Friday", "soft_lock_id": "pr-7"}
    page = visit(register(app, summary, **facts), viewport={"width": 375, "height": 700})

    assert 'create then destroy Forced by zone -zone = "a" +zone = "b"' in section(page, "replace")
    assert "It leaves the state, and the real object stays" in section(page, "forget")
    assert f'+size = "{MARKUP}' in section(page, "update")
    assert "The same for 20 objects" in section(page, "update")
    assert section(page, "update").count("huge") == 1
    for fact in (
        "This may be a rename",
        "from = t.old",
        "prod/web reads url, which this plan removes",
        "uncommitted edits, so commit abc123 is not what was planned: main.tf",
        "Black Friday",
        "pr-7, held",
    ):
        assert fact in text_of(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    press(page, "Reject")
    assert "soft lock that the plan took is released" in text_of(page)
    press(page, "Reject")
    assert "rejected this plan, so it can never be applied. Plan again." in text_of(page)
    assert app.holders() == []


def test_the_page_is_true_of_an_action_a_stale_plan_and_a_review_of_the_first_release(app, visit):
    page = visit(register(app, summarize(plan_of(action_invocations=[{"address": "action.t.reboot"}]))))
    assert section(page, "invoke") == "Invoke 1 action.t.reboot"
    app.post(document(1, 1))
    page.reload()
    assert re.search(r"This plan is stale\. .* now at version 1\. .* Plan again\.", text_of(page))

    forgotten = PlannedChange("t.kept", "forget", note="delete because no resource config")
    for changes, expected in [([], "1 action to invoke."), ([forgotten], "the real object stays")]:
        summary = PlanSummary(has_changes=True, headline="1 action to invoke.", counts={}, changes=changes)
        page.goto(page.url.rpartition("/")[0] + f"/{register(app, summary).id}")
        assert expected in text_of(page, ".review")
        assert not re.search("changes nothing|elete because", text_of(page))


def test_a_set_is_one_page_with_one_decision(server, app, tenant, visit):
    plans = [
        registration(f"{tenant}/dev/app", with_values(resize("t.web"))),
        registration(app.name, with_values(entry("t.db", "delete", before={"id": "1"}), resize("t.web", "vast"))),
    ]
    plans[0].summary.waiting = [f"{tenant}/prod/dns"]
    review = server.api.call(reviews.REGISTER_SET, reviews.RegisterSet(plans))

    partial = text_of(visit(review, f"{tenant}/dev"))
    assert "1 more plan, on states that you may not read" in partial
    assert not re.search("vast|Approve|Reject", partial)

    page = visit(review.members[0])
    assert not page.get_by_role("button", name="Approve").count()
    follow(page, "Open the set")
    assert [each.split()[0] for each in page.locator(".plan h2").all_inner_texts()] == [app.name, f"{tenant}/dev/app"]
    for fact in ('"huge"', '"vast"', f"not covered by this review: {tenant}/prod/dns"):
        assert fact in text_of(page)
    press(page, "Approve")
    members = server.api.call(reviews.SHOW, reviews.OfReview(review.id)).members
    assert [each.status for each in members] == ["approved", "approved"]


def test_5000_changes_are_all_there_in_pages_of_under_500_kb(server, app):
    long_text = "\n".join("&" * 190 for _ in range(150))
    entries = [resize(f't.r["{"a." * 20}{n}"]', f"{long_text}{n}" if n % 250 == 0 else n % 3000) for n in range(5000)]
    review = register(app, with_values(*entries))
    seen, address = [], f"reviews/{review.id}"
    with Console(server, server.token) as console:
        while address:
            reply = console.get(address)
            assert len(reply.content) < 500_000
            seen += re.findall(r'class="address"><span class="mono">(.*?)</span>', reply.text)
            following = re.search(r'rel="next" href=".*?(\?.*?)"', reply.text)
            address = following and f"reviews/{review.id}{following[1]}"
    assert sorted(map(html.unescape, seen)) == sorted(each["address"] for each in entries)
