"""`kl state list`, `status`, `history` and `diff`."""

import shlex
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.text import Text

from kl.cli.options import Json, Prefix, PrefixArgument, Server, State, one_prefix, open_context
from kl.cli.state import diff_view
from kl.cli.terminal import output
from kl.cli.terminal.paging import PAGE, Cursor, Limit, show_page, working
from kl.core import urls
from kl.core.api import inspect
from kl.core.api.changes import DIFF, Compare
from kl.core.api.endpoint import OfState
from kl.core.api.inspect import StateSummary, Status, Version
from kl.core.durations import format_duration
from kl.core.state.change_text import totals
from kl.core.text import plural
from kl.errors import UsageError
from kl.run import unfinished_text
from kl.state import stored

_MANY_RESOURCES = 2000
_CHANGES_SHOWN = 5


def list_(
    under: PrefixArgument = "",
    prefix: Prefix = "",
    deleted: Annotated[bool, typer.Option("--deleted", help="Include deleted states.")] = False,
    limit: Limit = PAGE,
    cursor: Cursor = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List the states, with their size, holders and last drift check.

    The resources of a state are listed by `kl state query`, or by `kl exec -- state list`.
    """
    prefix = one_prefix(under, prefix)
    if "[" in prefix:
        raise UsageError("`kl state list` lists states, and takes no resource address.", _how_to_list_resources(prefix))
    request = inspect.ListStates(prefix=prefix, deleted=deleted, cursor=cursor)
    page = stored.read_pages(open_context(server=server).api, inspect.STATES, request, limit)
    show_page(page, "states", as_json, lambda: _show_states(page.items, prefix))


def _how_to_list_resources(address: str) -> str:
    return f"To list resources, run `kl exec -- state list {shlex.quote(address)}`, or `kl state query`."


def _show_states(states: list[StateSummary], prefix: str) -> None:
    if not states and "." in prefix and "/" not in prefix:  # A tenant's name may hold a dot too.
        return output.note(f"There is no tenant {prefix} with states. {_how_to_list_resources(prefix)}")
    if not states:
        hint = " A prefix starts with the tenant, as in default/prod." if prefix else " `kl state import` adds some."
        return output.note(f"No states.{hint}")
    headers = ["State", "Version", "Resources", "Size", "Written", "Drift", "Notes"]
    rows = [
        (s.state_name, s.version, _count(s), decimal(s.size), output.when(s.updated_at), _drift(s), _flags(s))
        for s in states
    ]
    return output.show(output.table(headers, rows, right=headers[1:4]))


def _count(item: StateSummary) -> str:
    return f"{'~' if item.encrypted else ''}{item.resources:,}"


def _drift(state: StateSummary) -> Text:
    if state.drift is None:
        return Text("never checked", "dim")
    style = "green" if state.drift.status == "clean" else "yellow"
    return output.text(f"{state.drift.status.replace('_', ' ')}, {output.when(state.drift.checked_at)}", style)


def _flags(state: StateSummary) -> Text:
    flags = {
        "deleted": state.deleted,
        "encrypted": state.encrypted,
        "held": state.holders,
        f"not applied since {', '.join(state.outdated_sources)} changed": state.outdated_sources,
        plural(state.kept_writes, "kept write"): state.kept_writes,
    }
    return Text(", ".join(flag for flag, on in flags.items() if on), "red" if state.kept_writes else "yellow")


def status(state: State = None, server: Server = None, as_json: Json = False) -> None:
    """Show a state's size, time spent locked, holders and last drift check."""
    context = open_context(server=server, state=state)
    found = context.api.call(inspect.STATUS, OfState(context.state_name))
    if as_json:
        output.show_json(found)
    else:
        output.show(output.table(["", ""], _facts(found)))
        output.note(f"In the console: {urls.console_page(context.server_url, f'states/{found.state_name}')}", "dim")
    if found.kept_writes:
        output.warn(
            f"{plural(found.kept_writes, 'refused write')} kept: resources may exist that this state lacks. "
            "Run `kl state recover`."
        )
    for apply in found.unfinished_applies:
        output.warn(unfinished_text.warning(apply))
    if found.size > found.max_state_bytes * 0.8:
        output.warn(f"This state is near the server's limit of {decimal(found.max_state_bytes)}.")
    if found.resources >= _MANY_RESOURCES:
        output.note("Whole plans of a state this large are slow. Use `kl apply --target`, or split off a large part.")


def _facts(found: Status) -> list[tuple[str, object]]:
    locked = f"{format_duration(found.locked_seconds)} over {plural(found.locks, 'lock')}"
    if found.locks:
        locked += f", {format_duration(found.locked_seconds / found.locks)} on average"
    binary = f", version {found.terraform_version} of the binary" if found.terraform_version else ""
    hidden = " (unverified: OpenTofu encrypts this state, so counts and diffs are unavailable)"
    facts: list[tuple[str, object]] = [
        ("State", output.text(found.state_name + (" (deleted)" if found.deleted else ""), "bold")),
        (
            "Version",
            f"{found.version} ({found.versions:,} stored, from {found.oldest_version})"
            if found.version
            else "none yet",
        ),
        ("Serial", found.serial),
        ("Lineage", found.lineage or "-"),
        ("Written", f"{output.when(found.updated_at)} by {found.updated_by}{binary}" if found.version else "never"),
        ("Resources", _count(found) + (hidden if found.encrypted else "")),
        ("Largest", ", ".join(f"{unit.address} ({unit.resources:,})" for unit in found.largest) or "-"),
        ("Size", decimal(found.size)),
        ("Time locked", locked),
        ("Drift", _drift(found)),
    ]
    if found.outdated_sources:
        facts.append(("Outdated", f"outputs of {', '.join(found.outdated_sources)} have changed since the last apply"))
    for holder in found.held_by:
        why = f": {holder.reason}" if holder.reason else ""
        what = f"{holder.kind.replace('_', ' ')} {holder.id}, for {format_duration(holder.age_seconds)}"
        facts.append(("Held by", f"{holder.who or holder.actor} ({what}){why}"))
    return facts if found.held_by else [*facts, ("Held by", "nobody")]


def history(
    address: Annotated[
        str | None, typer.Option("--address", metavar="ADDR", help="Only versions that changed this address.")
    ] = None,
    limit: Limit = 20,
    cursor: Cursor = None,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List a state's versions, newest first: who, when, which binary and what changed."""
    context = open_context(server=server, state=state)
    request = inspect.ListVersions(state_name=context.state_name, address=address, cursor=cursor)
    with working("Reading the history") as progress:
        page = stored.read_pages(context.api, inspect.HISTORY, request, limit, lambda n: progress(f"{n:,} found"))
    show_page(page, "versions", as_json, lambda: _show_versions(page.items), state_name=context.state_name)


def _show_versions(versions: list[Version]) -> None:
    """A paragraph each: a table of this much would fold the addresses."""
    if not versions:
        output.note("No stored version matches.")
    for position, version in enumerate(versions):
        if position:
            output.show()
        what = f"{version.operation.removeprefix('OperationType').lower() or 'write'} {version.note}".strip()
        output.show(output.text(f"Version {version.version}: {what}", "bold"))
        output.show(output.text(f"  {_origin(version)}", "dim"))
        for line in _changes(version):
            output.show(Text.assemble("  ", line))


def _origin(version: Version) -> str:
    who = f"{version.who} ({version.actor})" if version.who else version.actor
    facts = [f"{output.when(version.created_at)} by {who}"]
    if version.terraform_version:
        facts.append(f"binary {version.terraform_version}")
    if not version.deleted:
        estimated = "~" if version.encrypted else ""
        facts += [f"serial {version.serial}", estimated + plural(version.resources, "resource")]
    if version.commit:
        facts.append(f"commit {version.commit[:12]}" + (" with uncommitted edits" if version.uncommitted else ""))
    if version.review_id:
        facts.append(f"review {version.review_id}")
    if version.link:
        facts.append(version.link)
    return ", ".join(facts)


def _changes(version: Version) -> list[Text]:
    if version.counts is None:
        return [Text("Changes are unavailable: this version or the one before is encrypted or pruned.", "dim")]
    lines = [diff_view.heading(change) for change in version.changes[:_CHANGES_SHOWN]]
    if sum((version.object_counts or version.counts).values()) > len(lines) or not lines:
        in_all = (
            totals(version.object_counts) if version.object_counts else f"{totals(version.counts)}, counted in blocks"
        )
        lines.append(Text(f"In all: {in_all}.", "dim"))
    return lines


def diff(
    first: Annotated[str | None, typer.Argument(metavar="A", help="A version. Default: the one before B.")] = None,
    second: Annotated[str, typer.Argument(metavar="B", help="A number, latest, previous or latest~N.")] = "latest",
    address: Annotated[str | None, typer.Option("--address", metavar="ADDR", help="Only this address.")] = None,
    full: Annotated[bool, typer.Option("--full", help="List every attribute, even null against empty.")] = False,
    limit: Limit = PAGE,
    cursor: Cursor = None,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Compare two versions, attribute by attribute. Sensitive values are masked."""
    context = open_context(server=server, state=state)
    name = context.state_name
    head = stored.read_head(context.api, name, deleted_too=True)
    new, offset = stored.place_in(cursor, stored.version_number(second, head))
    old = new - 1 if first is None else 0 if first == "0" else stored.version_number(first, head)
    addresses = [address] if address else []
    request = Compare(state_name=name, before=old, after=new, addresses=addresses, full=full, cursor=str(offset))
    with working(f"Comparing versions of {name}"):
        page = stored.read_pages(context.api, DIFF, request, limit)
    page.next_cursor = page.next_cursor and f"{new}-{page.next_cursor}"

    def view() -> None:
        output.show(output.text(f"{name}, version {old} to {new}: {totals(page.counts)}", "bold"))
        for line in diff_view.change_lines(page.items):
            output.show(line)

    show_page(page, "changes", as_json, view, state_name=name, before=old, after=new, counts=page.counts)
