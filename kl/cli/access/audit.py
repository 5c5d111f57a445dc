"""`kl audit`."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
import typer

from kl.cli import options
from kl.cli.terminal import output, paging
from kl.core.api import access
from kl.core.durations import parse_duration
from kl.errors import UsageError
from kl.state.stored import read_pages

_TIME = "A duration ago, like 2h, or a time, like 2026-03-01T12:00. UTC unless it says otherwise."


def _instant(text: str | None, flag: str) -> datetime | None:
    if text is None:
        return None
    with suppress(UsageError):
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    try:
        moment = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise UsageError(f"{flag} {text!r} is not a time.", "Write it like 2h, 7d or 2026-03-01T12:00.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _show(events: list[access.Event]) -> None:
    if not events:
        output.note("No events match.")
        return
    rows = []
    for event in events:
        detail = " ".join(f"{name}={msgspec.json.encode(value).decode()}" for name, value in event.detail.items())
        rows.append([output.when(event.at), event.actor, event.action, event.path or "*", detail])
    output.show(output.table(["When", "Actor", "Action", "On", "Detail"], rows))


def audit(
    state: options.State = None,
    prefix: options.Prefix = "",
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="Only this token, by name or id.")] = None,
    action: Annotated[str | None, typer.Option(metavar="NAME", help="Like state.write, token or refused.")] = None,
    request_id: Annotated[str | None, typer.Option(metavar="ID", help="Only this request, as in the log.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=_TIME)] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Like --since.")] = None,
    limit: paging.Limit = paging.PAGE,
    cursor: paging.Cursor = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Show who did what where you are an admin, newest first."""
    request = access.ListEvents(
        prefix=prefix,
        state=state,
        actor=actor,
        action=action,
        request_id=request_id,
        since=_instant(since, "--since"),
        until=_instant(until, "--until"),
        cursor=cursor,
    )
    with options.open_context(server=server).api as api:
        page = read_pages(api, access.AUDIT, request, limit)
    paging.show_page(page, "events", json, lambda: _show(page.items))
