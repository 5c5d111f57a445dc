"""The admin's pages for webhooks and their deliveries."""

from typing import Any

from starlette.responses import Response

from kl.core.api import webhooks
from kl.core.api.access import Named
from kl.core.api.endpoint import Empty, Role
from kl.core.api.webhooks import Webhook
from kl.errors import NotFoundError
from kl.server.console.paging import PAGE_ITEMS, page_of
from kl.server.console.visit import PageRoute, Question, Visit

_TAB = "admin/webhooks"


def listing(visit: Visit, **result: object) -> Response:
    page = page_of(visit.ask(webhooks.WEBHOOKS, Empty()).webhooks, visit.number("cursor"))
    return visit.page("admin/webhooks.html", tab=_TAB, page=page, **result)


def add(visit: Visit) -> Response:
    body_format: Any = visit.text("format") or "json"  # The route checks that it is a format.
    scope = visit.text("scope") or None
    request = webhooks.AddWebhook(visit.text("name"), visit.text("url"), visit.words("events"), scope, body_format)
    created = visit.ask(webhooks.ADD, request)
    visit.fields = {"page": visit.text("page")}
    return listing(visit, created=created)


def form(visit: Visit) -> Response:
    # A webhook's address can itself be a secret, so it is not put back into the form.
    visit.fields = {**visit.fields, "url": ""}
    return listing(visit)


def _webhook(visit: Visit) -> Webhook:
    for webhook in visit.ask(webhooks.WEBHOOKS, Empty()).webhooks:
        if webhook.id == visit.text("id"):
            return webhook
    raise NotFoundError("There is no such webhook among those that you manage.")


def deliveries(visit: Visit) -> Response:
    webhook = _webhook(visit)
    request = webhooks.ListDeliveries(name=webhook.id, limit=PAGE_ITEMS, cursor=visit.text("cursor") or None)
    return visit.page("admin/deliveries.html", tab=_TAB, webhook=webhook, page=visit.ask(webhooks.DELIVERIES, request))


def send_test(visit: Visit) -> Response:
    sent = visit.ask(webhooks.TEST, Named(visit.text("id")))
    if sent.status == "delivered":
        return visit.done("The test event was delivered.", f"{_TAB}/deliveries", id=visit.text("id"))
    return visit.done(
        f"The test event was not delivered: {sent.result}", f"{_TAB}/deliveries", "bad", id=visit.text("id")
    )


def retry(visit: Visit) -> Response:
    visit.ask(webhooks.RETRY, Named(visit.text("id")))
    return visit.done("The undelivered events are queued again.", f"{_TAB}/deliveries", "info", id=visit.text("id"))


def remove_question(visit: Visit) -> Response:
    webhook = _webhook(visit)
    question = Question(
        title=f"Remove the webhook {webhook.name}?",
        facts={"Sends to": webhook.origin, "Undelivered events": webhook.pending + webhook.failed},
        consequence="It gets no more events, and those not yet delivered are dropped. The audit trail keeps them.",
        button="Remove",
        fields={"id": webhook.id},
        back=visit.url(_TAB),
    )
    return visit.page("confirm.html", question=question)


def remove(visit: Visit) -> Response:
    removed = visit.ask(webhooks.REMOVE, Named(visit.text("id")))
    return visit.done(f"The webhook {removed.name} is removed.", _TAB)


PAGES = [
    PageRoute("GET", _TAB, Role.ADMIN, listing),
    PageRoute("POST", _TAB, Role.ADMIN, add, form, waits=True),
    PageRoute("GET", f"{_TAB}/deliveries", Role.ADMIN, deliveries),
    PageRoute("POST", f"{_TAB}/test", Role.ADMIN, send_test, deliveries, waits=True),
    PageRoute("POST", f"{_TAB}/retry", Role.ADMIN, retry, deliveries),
    PageRoute("GET", f"{_TAB}/remove", Role.ADMIN, remove_question),
    PageRoute("POST", f"{_TAB}/remove", Role.ADMIN, remove, remove_question),
]
