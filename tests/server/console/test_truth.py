"""The console says only what is so, and a form does only what it says. In Chromium."""

import csv
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from kl.core.api import access, holds, quota, reviews, rules, sign_in, webhooks
from kl.core.api.endpoint import Empty, OfState
from tests.support.access import call_as, new_token
from tests.support.browsing import downloaded, fill, follow, press, text_of
from tests.support.console import Console, link_for
from tests.support.console_estate import link_stacks, make_estate, store_tagged
from tests.support.documents import document, thing
from tests.support.processes import wait_for
from tests.support.remote import Remote, encrypted
from tests.support.server import Server
from tests.support.sso_provider import SsoProvider
from tests.support.stored import put
from tests.support.webhooks import Receiver


@pytest.fixture
def app(server, tenant):
    return Remote(server, f"{tenant}/prod/app")


@pytest.fixture
def visit(server, tenant, open_browser):
    """Opens a page as an admin of the tenant, always in the same window."""
    page = open_browser(server, new_token(server, "admin", tenant, "ann"), expected_statuses=[400, 403, 404, 409, 422])

    def open_page(path):
        page.goto(f"{server.url}/ui/{path}")
        return page

    return open_page


def stored(remote):
    state = remote.request("GET").json()
    return {f"{b['type']}.{b['name']}": b["instances"][0]["attributes"] for b in state["resources"]}


def row_of(page, version):
    return page.locator("#versions li", has=page.get_by_text(f"v{version}", exact=True))


def register(remote, token, number=0):
    summary = reviews.PlanSummary(has_changes=True, headline=f"Plan {number}", counts={"create": 1}, changes=[])
    request = reviews.Register(remote.name, plan_digest=uuid.uuid4().hex * 2, base_version=1, summary=summary)
    return call_as(remote.server, token, reviews.REGISTER, request)


def test_a_rollback_from_a_resources_history_takes_back_only_that(server, app, visit):
    put(server, app.name, thing("t.a", size=1), thing("t.b", size=1))
    put(server, app.name, thing("t.a", size=2), thing("t.b", size=2), thing("t.later"))
    page = visit(f"states/{app.name}?address=t.a")
    follow(page, "Its history")
    follow(page, "Roll back", within=row_of(page, 1))
    assert page.locator("summary").all_inner_texts() == ["changed t.a"]
    press(page, "Roll back")
    assert {address: each.get("size") for address, each in stored(app).items()} == {"t.a": 1, "t.b": 2, "t.later": None}


def test_a_wide_rollback_shows_its_removal_and_the_rule_first(server, app, visit):
    put(server, app.name, *(thing(f"t.r{n}", tags={"a": "old"}) for n in range(300)))
    put(server, app.name, *(thing(f"t.r{n}", tags={"a": "new"}) for n in range(300)), thing("z_db.main"))
    page = visit(f"states/{app.name}?view=rollback&to=1")
    assert page.locator("summary").first.inner_text() == "removed z_db.main"
    assert page.locator(".counts .badge").all_inner_texts() == ["1 removed", "300 changed"]
    server.api.call(rules.SET_RULES, rules.SetRules(app.name, protect=["z_db"]))
    press(page, "Roll back")
    for _ in ("refused at the write", "and now before the question"):
        assert re.search(r"Protect z_db, set on .*z_db.main", page.get_by_role("alert").inner_text())
        assert page.get_by_role("button", name="Roll back").count() == 0
        visit(f"states/{app.name}?view=rollback&to=1")
    assert app.head().version == 2


def test_choosing_a_side_of_a_clash_names_the_object_that_is_lost(server, app, visit):
    put(server, app.name, thing("t.base"))
    app.lock("lost")
    server.api.call(holds.FORCE_UNLOCK, holds.OfHold(app.name, "lost"))
    put(server, app.name, thing("t.base"), thing("t.vm", id="theirs"))
    kept = document(thing("t.base"), thing("t.vm", id="ours"), serial=2)
    app.post(kept, lock="lost", expect=409)
    page = visit("locks")
    follow(page, "Preview", "Preview with the current objects")
    assert "The kept write has another object at t.vm. It exists, and will be in no state" in text_of(page)
    assert downloaded(page, "Download").encode() == kept
    follow(page, "Preview with the kept write's objects")
    assert "The current state has another object at t.vm" in text_of(page)
    follow(page, "Preview with the current objects")
    press(page, "Accept, and lose track of these objects")
    assert re.search("is dropped, and the state is unchanged.*in no state", text_of(page, "#banner.warn"))
    assert stored(app)["t.vm"]["id"] == "theirs"


def test_a_kept_write_of_an_encrypted_state_says_which_version_it_drops(server, app, visit):
    app.post(encrypted(1))
    app.lock("lost")
    server.api.call(holds.FORCE_UNLOCK, holds.OfHold(app.name, "lost"))
    app.post(encrypted(2))
    app.post(encrypted(2), lock="lost", expect=409)
    page = visit("locks")
    follow(page, "Preview", "Preview with the kept write's objects")
    assert "This replaces the whole state, and drops version 2." in text_of(page)
    assert page.locator("main button").evaluate_all("all => all.map(each => each.className)") == ["danger"]


def test_impact_the_map_and_the_filter_reach_other_stacks_and_nested_modules(server, tenant, visit):
    network, shop = link_stacks(server, tenant)
    page = visit(f"states/{network}")
    fill(page, {"Name contains": "aws_vpc"})
    press(page, "Filter")
    follow(page, "module.net.module.vpc.aws_vpc.this", "What it affects")
    assert f"{shop} reads vpc from {network}" in text_of(page, "#stacks")
    assert page.locator(".graph .name").all_text_contents() == ["aws_vpc.this", "aws_subnet.this"]
    visit(f"states/{network}?view=impact&address=module.net.module.vpc.aws_vpc.thsi")
    assert "Did you mean module.net.module.vpc.aws_vpc.this?" in text_of(page)
    follow(page, "Back to the state", "Stack map")
    fill(page, {"Name contains": network})
    press(page, "Filter")
    assert page.locator("tbody th").all_inner_texts() == [shop]


def test_a_resources_changes_are_its_own_with_their_author_also_before_a_move(server, tenant, app, visit):
    def write(by, serial, *things):
        others = (thing(f"t.r{n}", serial=serial) for n in range(300))
        content = document(*others, *things, serial=serial)
        token = new_token(server, "apply", tenant, by)
        server.http.post(f"/v1/states/{app.name}", content=content, auth=("kl", token)).raise_for_status()

    write("first", 1, thing("z.old", id="db", size=1))
    write("second", 2, thing("z.old", id="db", size=2))
    write("mover", 3, thing("z.new", id="db", size=2))
    write("last", 4, thing("z.new", id="db", size=2))
    page = visit(f"states/{app.name}?view=history&address=z.new")
    assert page.locator("#versions .mark").all_inner_texts() == ["v3", "v2", "v1"]
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", row_of(page, 2).inner_text())
    follow(page, "Changes", within=row_of(page, 2))
    assert page.locator("summary").all_inner_texts() == ["changed z.old"]
    assert "Version 2: Write by second" in text_of(page, "#changes")
    page.go_back()
    follow(page, "Roll back", within=row_of(page, 1))
    assert page.locator("summary").all_inner_texts() == ["moved z.old from z.new"]


def test_a_search_for_a_missing_tag_lists_only_what_lacks_it(server, tenant, app, visit):
    store_tagged(server, app.name)
    app.sibling("sealed").post(encrypted(1))
    page = visit("search")
    for path, lacking in {"tags.Owner": ["aws_vpc.bare"], "tags.cost:center": ["aws_autoscaling_group.web"]}.items():
        fill(page, {"Lacks attribute": path})
        press(page, "Search")
        assert page.locator("tbody th").all_inner_texts() == lacking
    rows = list(csv.DictReader(downloaded(page, "Download all as CSV").splitlines()))
    assert [row["address"] or row["note"] for row in rows] == [
        f"{tenant}/prod/sealed is encrypted by OpenTofu, and was not searched.",
        "aws_autoscaling_group.web",
    ]


def test_waiting_plans_come_first_and_every_plan_is_on_some_page(server, app, visit):
    free = app.sibling("free", "dev")
    for remote in (app, free):
        put(server, remote.name, thing("t.a"))
    server.api.call(rules.SET_RULES, rules.SetRules(app.name, require_approval=True))
    for number in range(28):
        register(app if number < 6 else free, server.token, number)
    page = visit("reviews")
    listed = re.findall(r"Plan (\d+)", text_of(page))
    follow(page, "Next page")
    listed += re.findall(r"Plan (\d+)", text_of(page))[6:]
    assert list(map(int, listed)) == [*range(5, -1, -1), *range(27, 5, -1)]


@pytest.mark.parametrize("released_between", [True, False])
def test_releasing_a_soft_lock_that_has_changed_hands_is_refused(server, tenant, app, visit, released_between):
    app.soft_lock("deploy")
    page = visit("locks")
    follow(page, "Release")
    if released_between:
        app.soft_unlock("deploy")
    call_as(server, new_token(server, "apply", tenant, "bob"), holds.SOFT_LOCK, holds.TakeSoftLock(app.name, "deploy"))
    press(page, "Release")
    expect(page.get_by_role("alert")).to_contain_text("bob has taken or renewed deploy")
    assert app.holders() == [("soft_lock", "deploy")]
    press(page, "Release")
    assert app.holders() == []


def test_a_corrected_form_keeps_its_ticks_and_says_what_it_saved(server, tenant, app, visit):
    put(server, app.name, thing("aws_db.main"))
    page = visit(f"quota?path={tenant}/prod")
    for box, field, button, more in [
        ("Require approval", "Protect a type", "Set rules", {}),
        ("For each state", "Type (empty for all)", "Set limit", {"Hard limit": "5"}),
    ]:
        page.get_by_label(box).check()
        fill(page, {field: "aws db!"} | more)
        press(page, button)
        expect(page.locator("form", has_text=button).get_by_role("alert")).to_be_in_viewport()
        fill(page, {field: "aws_db"})
        press(page, button)
        assert "It covers 1 resource in 1 state." in text_of(page, "#banner.good")
    assert "hard limit 5 on aws_db of each state" in text_of(page, "#banner")
    assert [(each.level, each.hard_limit) for each in app.remaining().types] == [("state", 5)]
    assert server.api.call(reviews.REQUIRED, OfState(app.name)).required
    fill(page, {"Protect a type": "aws_bd"})
    press(page, "Set rules")
    assert "matches no resource" in text_of(page, "#banner.warn")


def test_the_quota_page_knows_short_names_and_the_limits_above(server, tenant, open_browser):
    put(server, f"{tenant}/app", thing("t.a"))
    server.limit(f"default/{tenant}", hard=7)
    page = open_browser(server, server.token)
    page.goto(f"{server.url}/ui/quota")
    fill(page, {"Tenant, environment or state": f"{tenant}/app"})
    press(page, "Open")
    assert text_of(page, "h1") == f"Quota of default/{tenant}/app"
    assert re.search(rf"default/{tenant}\s+1\D+7", text_of(page, "#above"))
    page.goto(f"{server.url}/ui/quota?path={tenant}/absent")
    assert "covers nothing yet" in text_of(page)


def test_errors_stay_on_their_form_in_the_pages_own_words(server, tenant, app, visit):
    put(server, app.name, thing("t.a"))
    trust = {"Name": "ci", "Issuer": "github", "Claims": "repository=a/b", "Grants": f"plan:{tenant}"}
    with Receiver() as receiver:
        hook = {"Name": "hook", "Address": receiver.url}
        for path, values, button, cause in [
            ("admin/webhooks", hook | {"Events": "kept.ad"}, "Add", "kept.ad"),
            ("admin/webhooks", hook | {"Events": "Kept add"}, "Add", "Kept add"),
            ("admin/trust-rules", trust | {"Claims": "repository=a/b, repository=a/c"}, "Add", "given twice"),
            ("admin/trust-rules", trust | {"Grants": "plan:elsewhere"}, "Add", "elsewhere"),
            ("admin/tokens", {"Name": "n" * 2001, "Grants": f"read:{tenant}"}, "Create", "name"),
            ("admin/tokens", {"Name": "n", "Grants": f"read:{tenant}", "Lifetime": "soon"}, "Create", "lifetime"),
            ("admin", {"Prefix or state": "a b"}, "Filter", "not a valid"),
            ("reviews", {"Prefix or state": "a b"}, "Filter", "not a valid"),
            ("quota", {"Tenant, environment or state": "a b"}, "Open", "not a valid"),
            (f"quota?path={tenant}", {"Type (empty for all)": "*", "Hard limit": "1"}, "Set limit", "every type"),
            (f"quota?path={tenant}", {"Soft limit": "2", "Hard limit": "1"}, "Set limit", "above the hard"),
            ("search", {"Lacks attribute": "tags.a=b"}, "Search", "no value"),
        ]:
            page = visit(path)
            fill(page, values)
            press(page, button)
            said = page.get_by_role("alert").inner_text()
            assert cause in said, said
            assert not re.search(r"--\w|\$\.|openapi|kl ", said), said
            kept = {label: page.get_by_label(label).input_value() for label in values}
            assert kept == values | ({"Address": ""} if "Address" in values else {})
    assert [each for each in server.api.call(webhooks.WEBHOOKS, Empty()).webhooks if each.scope == tenant] == []


def send_twice(page, button):
    """As a double click does on a slow line with no script: the browser shows only the reply to the second."""

    def and_again(route):
        if route.request.method == "POST":
            route.fetch(max_redirects=0)
        route.continue_()

    page.route("**/ui/**", and_again)
    press(page, button)
    page.unroute("**/ui/**")


def test_every_form_is_safe_to_send_twice(server, tenant, app, visit):
    put(server, app.name, thing("t.a", size=1))
    put(server, app.name, thing("t.a", size=2))
    page = visit(f"states/{app.name}?view=rollback&to=1")
    send_twice(page, "Roll back")
    assert ("stored as version 3" in text_of(page, "#banner"), app.head().version) == (True, 3)

    visit("admin/tokens")
    assert page.get_by_label("Lifetime").input_value() == "90d"
    fill(page, {"Name": "made", "Grants": f"read:{tenant}"})
    send_twice(page, "Create")
    revoked = server.api.call(access.REVOKE_TOKEN, access.Named(text_of(page, "pre")))
    assert (revoked.expires_at - revoked.created_at).days == 90

    def is_forgotten():
        page.reload()
        return page.locator("pre").count() == 0

    wait_for(is_forgotten, "the reply to be forgotten")
    assert "sent this form already" in text_of(page, "#banner")
    assert page.get_by_role("rowheader", name="made").count() == 0

    posts = []
    page.on("request", lambda request: posts.append(request.method))
    fill(page, {"Name": "clicked", "Grants": f"read:{tenant}"})
    with page.expect_navigation():
        page.get_by_role("button", name="Create").dblclick()
    assert (posts.count("POST"), page.locator("pre").count()) == (1, 1)


def test_a_banner_is_for_the_person_and_the_moment(server, tenant, open_browser):
    estate = make_estate(server, tenant)
    ann, bob = (open_browser(server, new_token(server, "apply", tenant, name)) for name in ("ann", "bob"))
    addresses = []
    ann.on("request", lambda request: addresses.append(request.url))
    for page in (ann, bob):
        page.goto(f"{server.url}/ui/reviews/{estate.review.id}")
    press(ann, "Approve")
    assert text_of(ann, "#banner") == "You approved the plan."
    fill(bob, {"Comment": "Mind the disk"})
    press(bob, "Approve")
    assert text_of(bob, "#banner").startswith("ann had approved the plan already")
    assert "bob also approved it: Mind the disk" in text_of(bob)
    with Console(server, estate.author) as author:
        for address in (next(each for each in addresses if "done=" in each), f"{ann.url}?done=approved"):
            assert "You approved" not in author.get(address).text
    press(bob, "Reject")
    assert server.api.call(reviews.SHOW, reviews.OfReview(estate.review.id)).status == "approved", "it asks first"
    press(bob, "Reject")
    ann.reload()
    assert ("rejected" in text_of(ann), ann.locator("#banner").count()) == (True, 0)


def test_a_login_is_not_said_to_be_done_and_a_persons_access_can_be_ended(tmp_path, open_browser):
    with Server(tmp_path) as server, SsoProvider() as provider:
        provider.trusted_by(server, {"web": "read:acme"})
        provider.sign_in_as("ann", "web")
        page = open_browser()
        page.goto(server.api.call(sign_in.START_LOGIN, Empty()).url)
        press(page, "Log in kl")
        assert text_of(page, "h1") == "You confirmed the code"
        admin = open_browser(server, server.token)
        admin.goto(f"{server.url}/ui/admin/tokens?all=1")
        follow(admin, "End all access")
        press(admin, "End all access")
        follow(page, "Open the console")
        assert text_of(page, "h1") == "Sign in"


def test_a_webhook_test_that_hangs_or_fails_is_neither_a_stall_nor_green(server, tenant, open_browser):
    page, may_answer = open_browser(server, server.token), threading.Event()
    with Receiver() as receiver, ThreadPoolExecutor(4) as pool, Console(server, server.token) as console:
        hook = receiver.subscribe(server, tenant, "kept.add")
        receiver.answer = lambda _: may_answer.wait(60) and 500
        tests = [pool.submit(console.submit, "admin/webhooks/test", id=hook.id) for _ in range(4)]
        wait_for(lambda: len(receiver.received) == 4, "four tests")
        page.goto(f"{server.url}/ui/admin/webhooks/deliveries?id={hook.id}")
        assert not any(test.done() for test in tests)
        may_answer.set()
        press(page, "Send a test")
        assert "was not delivered" in text_of(page, "#banner.bad")
        server.api.call(webhooks.REMOVE, access.Named(hook.id))


def test_counts_agree(server, app, visit):
    put(server, app.name, *(thing(f"t.r{n}[{i}]") for n in range(2) for i in range(2)))
    put(server, app.name, *(thing(f"t.r{n}[{i}]") for n in range(2) for i in range(3 + n)))
    server.api.call(quota.SET_LIMIT, quota.SetLimit(app.name, hard=5))
    app.soft_lock()
    page = visit("")
    assert re.search(r"Locked now\s+1.*is over its limit\s+7 of 5.*v2 .*?\+3 resources", text_of(page), re.DOTALL)
    visit(f"states/{app.name}?view=history")
    assert re.search(r"3 added.*7 resources \(\+3\)", row_of(page, 2).inner_text(), re.DOTALL)
    follow(page, "Changes")
    assert text_of(page, ".counts") == "3 added"


def test_a_live_page_goes_on_refreshing_with_the_focus_in_its_table(server, tenant, app, open_browser):
    app.lock()
    page = open_browser()
    page.clock.install()
    page.goto(link_for(server, new_token(server, "apply", tenant)))
    follow(page, "Locks and recovery")
    button = page.get_by_role("row", name=app.name).get_by_role("link", name="Force unlock")
    button.focus()
    app.sibling("aaa").lock(who="bob@laptop")
    page.clock.run_for(6000)
    expect(page.get_by_text("bob@laptop")).to_be_visible()
    expect(button).to_be_focused()
