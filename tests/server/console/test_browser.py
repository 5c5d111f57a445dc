"""Each job of the console, done in Chromium."""

import csv
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from kl.core.api import platform, reviews, rules
from kl.core.api.endpoint import Empty
from kl.errors import UnauthenticatedError
from tests.support.access import call_as, new_token
from tests.support.browsing import downloaded, follow, press, text_of
from tests.support.console_estate import MARKUP, SECRET, link_stacks, make_estate
from tests.support.gateway import prefix_proxy
from tests.support.remote import Remote, document
from tests.support.server import Server
from tests.support.sso_provider import SsoProvider
from tests.support.webhooks import Receiver


@pytest.fixture
def estate(server, tenant):
    return make_estate(server, tenant)


def serious_findings(page):
    found = Axe().run(page, options={"resultTypes": ["violations"]}).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    return [(page.url, each["id"], each["nodes"][0]["html"]) for each in serious]


def test_a_reader_finds_their_way_through_a_state(estate, open_browser):
    page = open_browser(estate.server, new_token(estate.server, "read", estate.tenant))
    findings = serious_findings(page)

    def check(*texts):
        assert all(text in text_of(page) for text in texts), text_of(page)
        assert SECRET not in page.content()
        findings.extend(serious_findings(page))

    concerns = page.locator("section", has_text="Needs attention").locator(".title").all_inner_texts()
    assert concerns[:4] == [
        f"A write to {estate.full.name} was refused",
        f"A plan for {estate.gated.name} waits for approval",
        f"{estate.app.name} has drifted",
        f"{estate.full.name} is at its limit",
    ]
    follow(page, "States")
    page.get_by_label("Environment").select_option("prod")
    press(page, "Filter")
    assert page.locator("tbody th").all_inner_texts() == [estate.app.name, estate.gated.name]
    check("drifted")
    follow(page, estate.app.name)
    check("5 resources", "module.db")
    assert downloaded(page, "Download").encode() == estate.app.get()
    follow(page, re.compile("module.web"), "terraform_data.server", re.compile(r"server\[2\]"))
    check("input.url\t(sensitive)", f"input.note\t{MARKUP}")
    follow(page, "Outputs")
    check(f"host\t{MARKUP}", "login\t(sensitive)")
    follow(page, "Backend")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").nth(1).click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert f'address        = "{estate.server.address(estate.app.name)}"' in page.evaluate(
        "navigator.clipboard.readText()"
    )
    follow(page, "History")
    check("2 versions", "by admin")
    press(page, "Compare")
    check("input.size\tsmall\tlarge", "input.password\t(sensitive)\t(sensitive)", "added")
    follow(page, "Graph")
    links = [(each.get_attribute("data-from"), each.get_attribute("data-to")) for each in page.locator(".link").all()]
    assert links == [("module.db", "module.web"), ("module.net", "module.db")]
    check()
    follow(page, re.compile("module.net"), re.compile("module.net.terraform_data.vpc"))
    assert page.locator("tbody th").all_inner_texts() == [
        "module.db.terraform_data.main",
        "module.web.terraform_data.server",
    ]
    follow(page, "Stack map")
    assert page.locator(".link").get_attribute("data-to") == estate.locked.name
    check("host")
    follow(page, "Search")
    page.get_by_label("Has attribute").fill("input.formula")
    page.get_by_label("Columns to show").fill("input.formula, input.url")
    press(page, "Search")
    check("3 resources")
    rows = list(csv.reader(downloaded(page, "Download all as CSV").splitlines()))
    assert [row[-2:] for row in rows[1:]] == [["'=1+1", "(sensitive)"]] * 3
    assert not findings


def test_an_applier_unlocks_recovers_rolls_back_and_approves(estate, open_browser):
    estate.server.limit(estate.full.name, hard=3)
    page = open_browser(estate.server, new_token(estate.server, "apply", estate.tenant, "ann"), color_scheme="dark")
    follow(page, "Locks and recovery")
    findings = serious_findings(page)
    follow(page, "Force unlock")
    assert MARKUP in text_of(page)
    assert estate.locked.holders() == [("lock", "stuck")], "a preview changes nothing"
    findings += serious_findings(page)
    press(page, "Force unlock")
    assert estate.locked.holders() == []

    follow(page, "Preview")
    assert "terraform_data.r[2]" in text_of(page)
    findings += serious_findings(page)
    press(page, "Accept this write")
    assert estate.full.head().resources == 3
    estate.full.post(document(3, 4), expect=402)
    follow(page, "Locks and recovery", "Preview", "Discard")
    press(page, "Discard")
    assert (estate.full.head().kept_writes, estate.full.head().resources) == (0, 3)

    follow(page, "States", estate.app.name, "History", "Roll back")
    assert "input.size\tlarge\tsmall" in text_of(page)
    press(page, "Roll back")
    assert (estate.app.head().serial, estate.app.head().resources) == (3, 4)
    assert "Rollback by ann" in text_of(page)

    follow(page, "Reviews", estate.gated.name)
    assert page.locator("[data-action] h2").all_inner_texts() == ["Replace", "Create"]
    assert page.get_by_role("link", name="Job").count() == 0
    findings += serious_findings(page)
    page.get_by_label("Comment").fill(MARKUP)
    press(page, "Approve")
    review = estate.server.api.call(reviews.SHOW, reviews.OfReview(estate.review.id))
    assert (review.status, review.decided_by, review.comment) == ("approved", "ann", MARKUP)
    press(page, "Reject")
    press(page, "Reject")
    assert estate.server.api.call(reviews.SHOW, reviews.OfReview(review.id)).status == "rejected"
    assert not findings


def test_an_admin_sets_limits_rules_and_access(estate, open_browser):
    server, prod = estate.server, f"{estate.tenant}/prod"
    page = open_browser(server, server.token, expected_statuses=[400])
    page.goto(f"{server.url}/ui/quota?path={estate.tenant}")
    follow(page, prod)
    assert "terraform_*\t6\t–\t4\t20" in text_of(page)  # noqa: RUF001
    page.get_by_label("Soft limit").fill("9")
    page.get_by_label("Hard limit").fill("8")
    press(page, "Set limit")
    expect(page.get_by_role("alert")).to_contain_text("above the hard limit")
    findings = serious_findings(page)
    page.get_by_label("Hard limit").fill("12")
    press(page, "Set limit")
    assert (estate.app.remaining().environment.soft_limit, estate.app.remaining().environment.hard_limit) == (9, 12)
    assert "hard limit 12" in page.locator(".chart").text_content()
    follow(page, "Remove limit")
    press(page, "Remove")
    assert estate.app.remaining().environment.unlimited

    def protected():
        return [rule.pattern for rule in server.api.call(rules.RULES, Empty()).rules if rule.path == prod]

    page.get_by_label("Protect a type").fill("aws_db_*")
    press(page, "Set rules")
    assert protected() == ["aws_db_*"]
    follow(page, "Remove rule")
    press(page, "Remove")
    assert protected() == []

    follow(page, "Admin")
    page.get_by_label("Prefix or state").fill(prod)
    page.get_by_label("Action").fill("rule")
    press(page, "Filter")
    assert page.locator("tbody .badge").all_inner_texts() == ["rule.unset", "rule.set", "rule.set"]
    findings += serious_findings(page)

    follow(page, "Tokens")
    page.get_by_label("Name").fill(estate.tenant)
    page.get_by_label("Grants").fill(f"apply:{prod} outputs:{estate.tenant}")
    press(page, "Create")
    token = page.locator("pre").inner_text()
    assert len(call_as(server, token, platform.WHOAMI, Empty()).grants) == 2
    findings += serious_findings(page)
    follow(page, "Revoke")
    press(page, "Revoke")
    with pytest.raises(UnauthenticatedError):
        call_as(server, token, platform.WHOAMI, Empty())

    page = open_browser(server, new_token(server, "admin", estate.tenant))
    follow(page, "Admin", "Trust rules")
    for label, value in {
        "Name": "ci",
        "Issuer": "github",
        "Claims": "repository=a/b",
        "Grants": f"plan:{prod}",
    }.items():
        page.get_by_label(label).fill(value)
    press(page, "Add")
    assert "repository=a/b" in text_of(page)
    follow(page, "Remove")
    press(page, "Remove")
    assert "No trust rules" in text_of(page)

    page = open_browser(server, server.token)
    follow(page, "Admin", "Binaries")
    assert "1.9.8" in text_of(page)
    follow(page, "Webhooks")
    with Receiver() as receiver:
        for label, value in {"Name": estate.tenant, "Address": receiver.url, "Prefix": prod}.items():
            page.get_by_label(label).fill(value)
        press(page, "Add")
        receiver.secret = page.locator("pre").inner_text()
        findings += serious_findings(page)
        follow(page, estate.tenant)
        press(page, "Send a test")
        assert "delivered" in page.locator("tbody tr", has_text="webhook.test").inner_text()
        follow(page, "Remove")
        press(page, "Remove")
    assert page.get_by_role("link", name=estate.tenant).count() == 0
    assert not findings


@pytest.mark.parametrize(
    ("role", "offered"),
    [
        ("read", set()),
        ("plan", set()),
        ("apply", {"Force unlock", "Roll back", "Approve"}),
        ("admin", {"Force unlock", "Roll back", "Approve", "Set limit", "Admin"}),
    ],
)
def test_a_role_is_offered_only_what_it_may_do(estate, open_browser, role, offered):
    page = open_browser(estate.server, new_token(estate.server, role, estate.tenant))
    seen = set()
    for path in [
        "locks",
        f"states/{estate.app.name}?view=history",
        f"reviews/{estate.review.id}",
        f"quota?path={estate.tenant}",
    ]:
        assert page.goto(f"{estate.server.url}/ui/{path}").ok
        seen |= set(page.locator("a, button").all_inner_texts())
    assert seen & {"Force unlock", "Roll back", "Approve", "Set limit", "Admin"} == offered


def test_the_outputs_role_sees_outputs_alone(estate, open_browser):
    page = open_browser(estate.server, new_token(estate.server, "outputs", estate.tenant), expected_statuses=[403])
    assert page.get_by_role("navigation").inner_text() == "Overview"
    page.get_by_label("State").fill(estate.app.name)
    press(page, "Show outputs")
    assert page.locator("tbody tr").all_inner_texts() == [f"host\t{MARKUP}", "login\t(sensitive)"]
    assert page.goto(page.url + "?view=history").status == 403
    assert not serious_findings(page)


def test_an_empty_server_guides_and_pages_refresh_by_themselves(server, tenant, open_browser):
    page = open_browser()
    page.clock.install()
    page.goto(f"{server.url}/ui/")
    assert not serious_findings(page)
    page.get_by_label("Token").fill(new_token(server, "read", tenant))
    press(page, "Sign in with this token")
    assert f"--state {tenant}/dev/app" in text_of(page)
    remote = Remote(server, f"{tenant}/dev/app")
    remote.post(document(1, 1))
    page.clock.run_for(6000)
    expect(page.get_by_role("heading", name="Recent activity")).to_be_visible()
    page.goto(f"{server.url}/ui/states/{remote.name}")
    remote.lock(who="bob@laptop")
    page.clock.run_for(6000)
    expect(page.get_by_text("bob@laptop")).to_be_visible()


def test_single_sign_on_under_a_path_prefix_on_a_phone_by_keyboard(tmp_path, open_browser):
    with Server(tmp_path) as server, SsoProvider() as provider, prefix_proxy(server, "/tools/kl") as url:
        estate = make_estate(server, "acme")
        provider.trusted_by(server, {"web": "apply:acme"}, public_url=url)
        provider.sign_in_as("ann", "web")
        page = open_browser(viewport={"width": 375, "height": 700})
        page.goto(f"{url}/ui/states/{estate.app.name}?view=backend")
        page.keyboard.press("Tab")
        with page.expect_navigation(url=f"{url}/ui/states/{estate.app.name}?view=backend"):
            page.keyboard.press("Enter")
        assert f"--server {url} " in text_of(page)
        assert {cookie["path"] for cookie in page.context.cookies()} == {"/tools/kl/ui"}
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
        for section in page.get_by_role("navigation", name="Sections").get_by_role("link").all_inner_texts():
            follow(page, section)
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, section
        page.get_by_role("button", name="Switch between light and dark").click()
        follow(page, "Reviews", estate.gated.name)
        assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
        press(page, "Approve")
        assert "by ann@example.com" in text_of(page)
        press(page, "Sign out")
        assert page.url == f"{url}/ui/sign-in"


def test_nothing_is_off_the_screen_with_long_names(server, tenant, open_browser):
    estate = make_estate(server, f"{tenant}-northwind-traders-international")
    link_stacks(server, estate.tenant, f"prod/{'network_' * 12}hub", f"prod/{'x' * 150}")
    page = open_browser(server, new_token(server, "admin", estate.tenant))
    state = f"states/{estate.app.name}"
    paths = ["", "states", "map", "locks", "reviews", f"quota?path={estate.tenant}/prod", "search?show=id", "admin"]
    paths += ["admin/tokens", f"{state}?view=history", f"{state}?view=rollback&to=1", f"{state}?contains=terraform"]
    beyond = """() => [...document.querySelectorAll("nav a, main :is(a, button, td, h1)")]
        .filter(each => !each.closest("svg") && each.getBoundingClientRect().right > innerWidth)
        .map(each => each.textContent)"""
    for path in paths:
        page.goto(f"{server.url}/ui/{path}")
        for width in (375, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(beyond) == [], (path, width)
