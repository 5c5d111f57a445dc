"""`kl quota set`, `unset` and `list`."""

from typing import Annotated, Literal

import typer

from kl.cli import options
from kl.cli.quota import coverage
from kl.cli.quota.levels import LARGEST_COUNT, Environment, OneState, Tenant, path_of
from kl.cli.terminal import output
from kl.client.api import Api
from kl.core.api import quota
from kl.core.api.coverage import Coverage, Guard
from kl.core.api.endpoint import Empty
from kl.core.names import level_of
from kl.errors import UsageError

EachState = Annotated[bool, typer.Option("--each-state", help="Not the total: the default for every state below.")]
Type = Annotated[
    str | None, typer.Option("--type", metavar="PATTERN", help="The limit on matching types, like 'aws_db_*'.")
]


def _count(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(min=0, max=LARGEST_COUNT, metavar="N", help=text)
    return option


def _path(state: str | None, environment: str | None, tenant: str | None, each_state: bool) -> str:
    path = path_of(state, environment, tenant)
    if state is not None and each_state:
        raise UsageError("--each-state does not go with --state.", "Use it with --env or --tenant.")
    return path


def _figure(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def _show(api: Api, limits: list[quota.Limit], document: object | None) -> None:
    """`document` is the reply, for --json."""
    limits = sorted(limits, key=lambda limit: (limit.path, limit.each_state, limit.type or ""))
    covered = coverage.fetch(api, [Guard(limit.path, type=limit.type) for limit in limits])
    if document is not None:
        output.show_json(document)
    elif limits:
        _show_table(limits, covered)
    else:
        output.note("No limits are set. Add one with `kl quota set`.")
    coverage.warn_of_empty([each for limit, each in zip(limits, covered, strict=True) if not limit.is_blank])


def _show_table(limits: list[quota.Limit], covered: list[Coverage]) -> None:
    by_type = any(limit.type for limit in limits)
    ceilings = any(limit.ceiling is not None for limit in limits)
    rows = []
    for limit, each in zip(limits, covered, strict=True):
        level = level_of(limit.path)
        row = {"Level": f"each state in {level}" if limit.each_state else level, "Name": limit.path}
        if by_type:
            row["Type"] = limit.type or "all"
        row |= {"Soft": _figure(limit.soft), "Hard": _figure(limit.hard)}
        if ceilings:
            row["Ceiling"] = _figure(limit.ceiling)
        row["Encrypted states"] = "forbidden" if limit.forbid_encrypted else "-"
        row["Covers"] = each.summary
        rows.append(row)
    numbers = [name for name in rows[0] if name in ("Soft", "Hard", "Ceiling")]
    output.show(output.table(list(rows[0]), [list(row.values()) for row in rows], right=numbers))


def set_(
    state: OneState = None,
    environment: Environment = None,
    tenant: Tenant = None,
    each_state: EachState = False,
    type_pattern: Type = None,
    soft: Annotated[int | None, _count("Warn above this count.")] = None,
    hard: Annotated[int | None, _count("Refuse growth above this.")] = None,
    ceiling: Annotated[int | None, _count("A hard limit on a tenant that its own admins cannot raise.")] = None,
    forbid_encrypted: Annotated[
        bool | None,
        typer.Option("--forbid-encrypted/--allow-encrypted", help="Refuse encrypted states, which cannot be counted."),
    ] = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Limit the managed resources of a state, an environment or a tenant. What you leave out stays as it is."""
    path = _path(state, environment, tenant, each_state)
    if (soft, hard, ceiling, forbid_encrypted) == (None, None, None, None):
        raise UsageError(
            "There is nothing to set.", "Give --soft, --hard, --ceiling, --forbid-encrypted or --allow-encrypted."
        )
    if soft is not None and hard is not None and soft > hard:
        raise UsageError(f"--soft {soft} is above --hard {hard}, so it would never warn.", "Lower it, or swap the two.")
    request = quota.SetLimit(
        path, each_state, soft=soft, hard=hard, forbid_encrypted=forbid_encrypted, ceiling=ceiling, type=type_pattern
    )
    with options.open_context(server=server).api as api:
        limit = api.call(quota.SET_LIMIT, request)
        _show(api, [limit], limit if json else None)


def unset(
    state: OneState = None,
    environment: Environment = None,
    tenant: Tenant = None,
    each_state: EachState = False,
    type_pattern: Type = None,
    soft: Annotated[bool, typer.Option("--soft", help="Remove the soft limit only.")] = False,
    hard: Annotated[bool, typer.Option("--hard", help="Remove the hard limit only.")] = False,
    ceiling: Annotated[bool, typer.Option("--ceiling", help="Remove the ceiling, which otherwise stays.")] = False,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Remove the limits of a state, an environment or a tenant: those on all resources, or those on one --type."""
    path = _path(state, environment, tenant, each_state)
    named: dict[Literal["soft", "hard", "ceiling"] | None, bool] = {"ceiling": ceiling, "soft": soft, "hard": hard}
    with options.open_context(server=server).api as api:
        for only in [figure for figure, given in named.items() if given] or [None]:
            limit = api.call(quota.UNSET_LIMIT, quota.UnsetLimit(path, each_state, only, type=type_pattern))
        _show(api, [limit], limit if json else None)


def list_(server: options.Server = None, json: options.Json = False) -> None:
    """List the limits that your token can see."""
    with options.open_context(server=server).api as api:
        reply = api.call(quota.LIMITS, Empty())
        _show(api, reply.limits + reply.type_limits, reply if json else None)
