"""`kl state query` and `secrets`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from kl.cli.options import Json, Prefix, Server, open_context
from kl.cli.terminal import output
from kl.cli.terminal.paging import PAGE, Cursor, show_page, working
from kl.core.api import inspect
from kl.core.api.inspect import Resource, Secret
from kl.core.state import query_csv
from kl.core.state.query import Query
from kl.core.text import single_line
from kl.errors import UsageError
from kl.state import stored

OneState = Annotated[str | None, typer.Option("--state", metavar="NAME", help="Only this state.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV: every result, unless --limit is given.")]
SearchLimit = Annotated[
    int | None,
    typer.Option("--limit", min=0, metavar="N", help=f"Show at most this many; 0 shows all. [default: {PAGE}]"),
]
_REASONS = {"marked": "marked sensitive", "copy": "unmarked copy of a sensitive value", "likely": "likely, by its name"}


class ResourceMode(StrEnum):
    managed = "managed"
    data = "data"


def query(
    address: Annotated[str | None, typer.Argument(metavar="PATTERN", help="An address, with * and ?.")] = None,
    types: Annotated[list[str] | None, typer.Option("--type", metavar="PATTERN", help="Any of these types.")] = None,
    module: Annotated[str | None, typer.Option("--module", metavar="PATTERN", help="In this module, or root.")] = None,
    provider: Annotated[str | None, typer.Option("--provider", metavar="NAME", help="Like aws or aws.alias.")] = None,
    mode: Annotated[ResourceMode | None, typer.Option("--mode", help="Only resources, or only data sources.")] = None,
    conditions: Annotated[
        list[str] | None,
        typer.Option("--attr", metavar="PATH=PATTERN", help="Also PATH!=PATTERN, or PATH for 'is set'. Repeatable."),
    ] = None,
    missing: Annotated[
        list[str] | None, typer.Option("--missing", metavar="PATH", help="Lacks this attribute or tag. Repeatable.")
    ] = None,
    show: Annotated[
        list[str] | None, typer.Option("--show", metavar="PATH", help="Add this attribute's column.")
    ] = None,
    address_flag: Annotated[str | None, typer.Option("--address", metavar="PATTERN", help="As [PATTERN].")] = None,
    prefix: Prefix = "",
    state: OneState = None,
    limit: SearchLimit = None,
    cursor: Cursor = None,
    server: Server = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Find resources in every state that you can read. No filter matches a masked value."""
    if address and address_flag:
        raise UsageError("Give one address pattern, with or without --address.")
    columns = show or []
    request = inspect.FindResources(
        prefix=prefix,
        state=state,
        cursor=cursor,
        types=types or [],
        module=module,
        provider=provider,
        address=address or address_flag,
        mode=mode.value if mode else None,
        conditions=[*(conditions or []), *(f"!{path}" for path in missing or [])],
        show=columns,
    )
    Query(conditions=request.conditions)  # a bad condition is wrong usage, with or without a server
    api, count = open_context(server=server).api, _page_size(limit, as_csv, as_json)
    with working("Searching") as progress:
        page = stored.read_pages(api, inspect.QUERY, request, count, lambda n: progress(f"{n:,} found"))
    show_page(page, "resources", as_json, lambda: _show_resources(page.items, columns, as_csv))


def _page_size(limit: int | None, as_csv: bool, as_json: bool) -> int:
    if as_csv and as_json:
        raise UsageError("Give only one of --csv and --json.")
    if limit is not None:
        return limit
    return 0 if as_csv else PAGE


def _show_resources(found: list[Resource], columns: list[str], as_csv: bool) -> None:
    values = [[item.values.get(column, "") for column in columns] for item in found]
    pairs = list(zip(found, values, strict=True))
    if as_csv:
        _write_csv(query_csv.table(found, columns))
    elif found:
        rows = [
            [r.state_name, r.address, r.provider.partition("/")[2] or r.provider, *map(single_line, more)]
            for r, more in pairs
        ]
        output.show(output.table(["State", "Address", "Provider", *columns], rows))
    else:
        output.note("Nothing matches.")


def _write_csv(content: bytes) -> None:
    """As bytes, so that it is UTF-8 whatever the locale."""
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def secrets(
    prefix: Prefix = "",
    state: OneState = None,
    limit: SearchLimit = None,
    cursor: Cursor = None,
    server: Server = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """List where sensitive values are stored in every state that you can read, never the values."""
    request = inspect.Search(prefix=prefix, state=state, cursor=cursor)
    api, count = open_context(server=server).api, _page_size(limit, as_csv, as_json)
    with working("Searching") as progress:
        page = stored.read_pages(api, inspect.SECRETS, request, count, lambda n: progress(f"{n:,} found"))
    show_page(page, "secrets", as_json, lambda: _show_secrets(page.items, as_csv))


def _show_secrets(found: list[Secret], as_csv: bool) -> None:
    if as_csv:
        rows = [[s.state_name, s.address, s.path, s.reason, s.write_only or ""] for s in found]
        return _write_csv(query_csv.as_csv([["state", "address", "path", "reason", "write_only"], *rows]))
    if not found:
        return output.note("No sensitive values were found.")
    rows = [[s.state_name, s.address, s.path or "(all)", _REASONS[s.reason], s.write_only or ""] for s in found]
    output.show(output.table(["State", "Address", "Attribute", "Why", "Use instead"], rows))
    if any(s.address.startswith("output.") and s.reason == "copy" for s in found):
        output.warn("An output that is not marked sensitive holds a secret. Tokens of the outputs role can read it.")
    return output.note(
        "Whoever can read a state or its history can read these. Write-only arguments (named *_wo) and ephemeral "
        "resources keep a value out of the state, in Terraform and OpenTofu 1.11 and later. Rotate it after the change."
    )
