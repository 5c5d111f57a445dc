"""`kl webhook add`, `list`, `test`, `deliveries`, `retry` and `remove`."""

from typing import Annotated

import typer

from kl.cli import options
from kl.cli.terminal import output, paging
from kl.core.api import webhooks
from kl.core.api.access import Named
from kl.core.api.endpoint import Empty
from kl.core.api.webhooks import Delivery, DeliveryStatus, Format
from kl.core.text import plural
from kl.errors import KlError, UsageError
from kl.state.stored import read_pages

Name = Annotated[str, typer.Argument(metavar="NAME", help="The webhook's name or id.")]


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name for it.")],
    url: Annotated[str, typer.Argument(metavar="URL", help="Where to POST each event.")],
    event: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="An audit action, like kept.add or 'rule.*'. Repeat for more. "
            "By default json gets every event, and slack those that need a person.",
        ),
    ] = None,
    scope: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="Only events under this. By default, where you are an admin.")
    ] = None,
    format_: Annotated[Format, typer.Option("--format", help="slack is for a Slack incoming webhook.")] = "json",
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Send audit events to an address, and print the signing secret this once."""
    # An unset shell variable must not send every tenant's events to this address.
    if scope is not None and not scope.strip("/ "):
        raise UsageError("--scope is empty.", "Name a tenant, or leave it out to use your own prefix.")
    with options.open_context(server=server).api as api:
        added = api.call(webhooks.ADD, webhooks.AddWebhook(name, url, event or [], scope, format_), retry=False)
    if json:
        output.show_json(added)
        return
    output.show(added.secret)
    events = "every event" if added.events == ["*"] else ", ".join(added.events)
    output.note(f"Added {added.name}: {events} on {added.scope or 'everything'}, to {added.origin}.")
    output.note(f"Its signing secret cannot be shown again. Try it with `kl webhook test {added.name}`.")


def list_(server: options.Server = None, json: options.Json = False) -> None:
    """List the webhooks that you manage."""
    with options.open_context(server=server).api as api:
        reply = api.call(webhooks.WEBHOOKS, Empty())
    if json:
        output.show_json(reply)
    elif reply.webhooks:
        rows = (
            [w.name, w.id, w.scope or "*", w.origin, w.format, f"{w.pending:,}", f"{w.failed:,}", " ".join(w.events)]
            for w in reply.webhooks
        )
        output.show(output.table(["Name", "Id", "Prefix", "To", "Format", "Pending", "Failed", "Events"], rows))
    else:
        output.note("There are no webhooks. Add one with `kl webhook add`.")


def send_test(name: Name, server: options.Server = None, json: options.Json = False) -> None:
    """Send a test event now. Exits 1 if the receiver does not accept it."""
    with options.open_context(server=server).api as api:
        delivery = api.call(webhooks.TEST, Named(name), retry=False)
    if delivery.status != "delivered":
        raise KlError(
            f"The test event was not delivered to {name}: {delivery.result}.",
            "Check that the server can reach the receiver, and that the receiver answers 2xx.",
        )
    if json:
        output.show_json(delivery)
    else:
        output.show(f"Delivered a test event to {name}, which {delivery.result}.")


def _show(found: list[Delivery]) -> None:
    if not found:
        output.note("There are no such deliveries.")
        return
    rows = (
        [
            output.when(each.event.at),
            each.event.action,
            each.event.path or "*",
            each.status,
            str(each.attempts),
            each.result,
            output.when(each.next_attempt_at, ""),
        ]
        for each in found
    )
    output.show(output.table(["When", "Event", "On", "Status", "Attempts", "Result", "Next attempt"], rows))


def deliveries(
    name: Name,
    status: Annotated[DeliveryStatus | None, typer.Option(help="Only those with this status.")] = None,
    limit: paging.Limit = paging.PAGE,
    cursor: paging.Cursor = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """List a webhook's deliveries, newest first."""
    request = webhooks.ListDeliveries(name=name, status=status, cursor=cursor)
    with options.open_context(server=server).api as api:
        page = read_pages(api, webhooks.DELIVERIES, request, limit)
    paging.show_page(page, "deliveries", json, lambda: _show(page.items))


def retry(name: Name, server: options.Server = None, json: options.Json = False) -> None:
    """Send a webhook's failed and pending deliveries again now."""
    with options.open_context(server=server).api as api:
        webhook = api.call(webhooks.RETRY, Named(name))
    if json:
        output.show_json(webhook)
    else:
        output.show(f"Queued {plural(webhook.pending, 'event')} for {webhook.name}.")


def remove(name: Name, server: options.Server = None, json: options.Json = False) -> None:
    """Remove a webhook, with the events that it has yet to deliver."""
    with options.open_context(server=server).api as api:
        webhook = api.call(webhooks.REMOVE, Named(name), retry=False)
    if json:
        output.show_json(webhook)
    else:
        dropped = f", and dropped {plural(webhook.pending, 'undelivered event')}" if webhook.pending else ""
        output.show(f"Removed {webhook.name}{dropped}.")
