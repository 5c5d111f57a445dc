"""`kl oidc add`, `list` and `remove`."""

from typing import Annotated

import typer

from kl.cli import options
from kl.cli.access.tokens import GrantOption, PrefixOption, RoleOption, as_cell, in_words, parse_access
from kl.cli.terminal import output
from kl.core.api import access
from kl.core.api.endpoint import Empty
from kl.core.claims import parse_claims
from kl.core.durations import format_duration, parse_duration
from kl.errors import UsageError


def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The rule's name. It starts the names of its tokens.")],
    issuer: Annotated[str, typer.Option(metavar="URL", help="github, gitlab, or an issuer's address.")],
    role: RoleOption = None,
    claim: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Must match; * is any text. Repeat for more.")
    ] = None,
    owner_claim: Annotated[
        str | None, typer.Option(metavar="NAME", help="The claim that names the owner, if kl does not know the issuer.")
    ] = None,
    scope: PrefixOption = None,
    grant: GrantOption = None,
    audience: Annotated[str | None, typer.Option(metavar="TEXT", help="By default, the server's address.")] = None,
    ttl: Annotated[str, typer.Option(metavar="DURATION", help="How long its tokens last, up to 24h.")] = "1h",
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Trust the CI jobs whose identity tokens have these claims."""
    claims = parse_claims(claim or [])
    grants = parse_access(role, scope, grant)
    seconds = parse_duration(ttl, "--ttl")
    if not 1 <= seconds <= access.LONGEST_TTL:
        raise UsageError(f"--ttl {ttl} is not between 1s and 24h.", "An apply under way outlasts it anyway.")
    context = options.open_context(server=server)
    request = access.AddRule(
        name, issuer, audience or context.server_url, claims, role, scope, seconds, grants, owner_claim
    )
    with context.api as api:
        rule = api.call(access.ADD_RULE, request)
    if json:
        output.show_json(rule)
    else:
        output.show(f"Added {rule.name}: {in_words(rule.grants)}, for the audience {rule.audience}.")


def list_(server: options.Server = None, json: options.Json = False) -> None:
    """List the trust rules that you manage."""
    with options.open_context(server=server).api as api:
        reply = api.call(access.TRUST_RULES, Empty())
    if json:
        output.show_json(reply)
    elif reply.rules:
        rows = []
        for rule in reply.rules:
            claims = " ".join(f"{name}={value}" for name, value in rule.claims.items())
            lifetime = format_duration(rule.ttl_seconds)
            rows.append([rule.name, rule.id, as_cell(rule.grants), lifetime, rule.issuer, rule.audience, claims])
        output.show(output.table(["Name", "Id", "Grants", "TTL", "Issuer", "Audience", "Claims"], rows))
    else:
        output.note("There are no trust rules. Add one with `kl oidc add`.")


def remove(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The rule's name or id.")],
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Remove a trust rule, and revoke the tokens that it gave out."""
    with options.open_context(server=server).api as api:
        rule = api.call(access.REMOVE_RULE, access.Named(name), retry=False)
    if json:
        output.show_json(rule)
    else:
        output.show(f"Removed {rule.name} ({in_words(rule.grants)}), and revoked its tokens.")
