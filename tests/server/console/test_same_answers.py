"""The console and the CLI, asked the same questions about one estate."""

import csv
import html
import re

from tests.support.access import new_token
from tests.support.console import Console
from tests.support.console_estate import link_stacks, make_estate, store_tagged


def texts(page, pattern):
    """What the pattern's one group finds, without markup."""
    found = (re.sub("<[^>]*>", "", each) for each in re.findall(pattern, page, re.DOTALL))
    return [" ".join(html.unescape(each).split()) for each in found]


def test_the_console_and_the_cli_give_the_same_answers(server, tenant, user):
    estate = make_estate(server, tenant)
    network, shop = link_stacks(server, tenant)
    store_tagged(server, f"{tenant}/dev/tagged")
    server.limit(tenant, hard=90)
    app, token = estate.app.name, new_token(server, "apply", tenant)
    user.set(KL_API_URL=server.url, KL_TOKEN=token)
    row_names = r'<th scope="row">(.*?)</th>'

    def kl(*words):
        return user.kl(*words, "--json").json

    def listed(changes):
        return [f"{change['action']} {change['address']}" for change in changes]

    with Console(server, token) as console:

        def ui(path, /, **query):
            return console.get(path, params=query).raise_for_status().text

        def comparison(view, **query):
            page = ui(f"states/{app}", view=view, **query)
            return texts(page, "<summary>(.*?)</summary>"), texts(page, '<td data-label="After".*?>(.*?)</td>')

        def expected(reply):
            after = [each.get("after", "") for change in reply["changes"] for each in change["attributes"]]
            return listed(reply["changes"]), after

        db, vpc = "module.db.terraform_data.main", "module.net.module.vpc.aws_vpc.this"
        diff, rollback = ["state", "diff", "--state", app], ["state", "rollback", "--state", app, "--to=1", "--dry-run"]
        impact, impact_page = (
            kl("state", "impact", vpc, "--state", network),
            ui(f"states/{network}", view="impact", address=vpc),
        )
        history = kl("state", "history", "--state", app)["versions"]
        [kept] = kl("state", "recover", "--state", estate.full.name)["kept_writes"]
        remaining = kl("quota", "remaining", "--state", app)
        holders = kl("state", "locks")["holders"]
        answers = {
            "states": (texts(ui("states"), row_names), [each["state_name"] for each in kl("state", "list")["states"]]),
            "diff": (comparison("compare", to=2), expected(kl(*diff))),
            "diff of an address": (comparison("compare", to=2, address=db), expected(kl(*diff, "--address", db))),
            "rollback": (comparison("rollback", to=1), expected(kl(*rollback))),
            "rollback of an address": (
                comparison("rollback", to=1, address=db),
                expected(kl(*rollback, "--address", db)),
            ),
            "history": (
                sorted(texts(ui(f"states/{app}", view="history"), r'class="badge \w+">(\d+ \w+)<')),
                sorted(f"{n} {action}" for each in history for action, n in each["object_counts"].items() if n),
            ),
            "history against diff": (history[0]["object_counts"], kl(*diff)["counts"]),
            "dependents": (texts(impact_page, row_names), [each["address"] for each in impact["dependents"]]),
            "stacks": (
                texts(impact_page, '<span class="title">(.*?)</span>'),
                [each["state_name"] for each in impact["stacks"]],
            ),
            "search": (
                list(csv.reader(ui("search", lacks="tags.Owner", show="id", format="csv").splitlines())),
                list(
                    csv.reader(
                        user.kl("state", "query", "--missing=tags.Owner", "--show=id", "--csv").stdout.splitlines()
                    )
                ),
            ),
            "kept write": (
                texts(ui("locks/kept", state=estate.full.name, id=kept["id"]), '<li>(<span class="badge.*?)</li>'),
                [change["action"] + change["address"] for change in kept["preview"]["changes"]],
            ),
            "holders": (texts(ui("locks"), row_names), [each["state_name"] for each in holders]),
            "reviews": (
                re.findall(r'href="./reviews/(\w+)"', ui("reviews")),
                [each["id"] for each in kl("review", "list")["reviews"]],
            ),
            "limits above a state": (
                texts(ui("quota", path=app).partition('id="above"')[2], 'data-label="(?:In use|Hard)">(.*?)</td>'),
                [
                    str(each[key])
                    for each in (*remaining["types"], remaining["tenant"])
                    for key in ("current", "hard_limit")
                ],
            ),
        }
    assert impact["stacks"][0]["state_name"] == shop
    for question, (from_console, from_cli) in answers.items():
        assert from_console == from_cli, question
        assert from_cli, f"{question} has an empty answer, which proves nothing"
