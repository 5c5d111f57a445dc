"""`kl rule set`, `unset` and `list`."""

from typing import Annotated

import typer

from kl.cli import options
from kl.cli.quota import coverage
from kl.cli.quota.levels import LARGEST_COUNT, Environment, OneState, Tenant, path_of
from kl.cli.terminal import output
from kl.client.api import Api
from kl.core.api.coverage import Guard
from kl.core.api.endpoint import Empty
from kl.core.api.rules import RULES, SET_RULES, UNSET_RULES, Rules, SetRules, UnsetRules
from kl.core.names import covers, level_of
from kl.core.rules import as_flag
from kl.errors import UsageError


def _show(api: Api, reply: Rules, *, json: bool, if_none: str) -> None:
    covered = coverage.fetch(api, [Guard(rule.path, protect=rule.pattern) for rule in reply.rules])
    if json:
        output.show_json(reply)
    elif reply.rules:
        rows = [
            [level_of(rule.path), rule.path, as_flag(rule), each.summary, rule.set_by, output.when(rule.set_at)]
            for rule, each in zip(reply.rules, covered, strict=True)
        ]
        output.show(output.table(["Level", "Name", "Rule", "Covers", "Set by", "When"], rows))
    else:
        output.note(if_none)
    coverage.warn_of_empty(covered)


def set_(
    state: OneState = None,
    environment: Environment = None,
    tenant: Tenant = None,
    max_destroy: Annotated[
        int | None,
        typer.Option(min=0, max=LARGEST_COUNT, metavar="N", help="The most objects one plan may destroy or replace."),
    ] = None,
    protect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="A type or address, with *, not to be destroyed or forgotten. Repeatable."
        ),
    ] = None,
    require_approval: Annotated[
        bool, typer.Option("--require-approval", help="A plan applies only after someone else approves it.")
    ] = False,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Guard what plans may do to a state, or to every state below a level. Rules that you leave out stay."""
    path = path_of(state, environment, tenant)
    if max_destroy is None and not protect and not require_approval:
        raise UsageError("There is nothing to set.", "Give --max-destroy, --protect or --require-approval.")
    with options.open_context(server=server).api as api:
        reply = api.call(SET_RULES, SetRules(path, max_destroy, protect or [], require_approval))
        _show(api, reply, json=json, if_none="")


def unset(
    state: OneState = None,
    environment: Environment = None,
    tenant: Tenant = None,
    max_destroy: Annotated[bool, typer.Option("--max-destroy", help="Remove the cap on destroys only.")] = False,
    protect: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Remove this protection only. Repeatable.")
    ] = None,
    require_approval: Annotated[
        bool, typer.Option("--require-approval", help="Remove the need for approval only.")
    ] = False,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Remove rules that are set at one level: those that you name, or else all. Those of other levels stay."""
    path = path_of(state, environment, tenant)
    everything = not (max_destroy or protect or require_approval)
    with options.open_context(server=server).api as api:
        reply = api.call(
            UNSET_RULES, UnsetRules(path, max_destroy, protect or [], require_approval, all=everything), retry=False
        )
        _show(
            api,
            reply,
            json=json,
            if_none=f"No rules are set on {path} now. `kl rule list` shows those of other levels.",
        )


def list_(
    state: OneState = None,
    environment: Environment = None,
    tenant: Tenant = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """List the rules that your token can see, or those at, above and below one level."""
    path = "" if (state, environment, tenant) == (None, None, None) else path_of(state, environment, tenant)
    with options.open_context(server=server).api as api:
        found = api.call(RULES, Empty()).rules
        related = [rule for rule in found if covers(rule.path, path) or covers(path, rule.path)]
        _show(api, Rules(related), json=json, if_none="No rules are set. Add one with `kl rule set`.")
