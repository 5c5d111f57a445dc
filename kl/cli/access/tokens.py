"""`kl token create`, `list` and `revoke`."""

from typing import Annotated

import typer

from kl.cli import options
from kl.cli.terminal import output, paging
from kl.client.api import Api
from kl.core.api import access
from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant, parse_grant
from kl.core.durations import parse_duration
from kl.core.text import plural
from kl.errors import UsageError
from kl.state.stored import read_pages

RoleOption = Annotated[Role | None, typer.Option("--role", help="Each role includes those before it.")]
PrefixOption = Annotated[
    str | None,
    typer.Option(
        "--scope", metavar="PREFIX", help="For --role: tenant[/environment[/name]]. By default, where you are an admin."
    ),
]
GrantOption = Annotated[
    list[str] | None,
    typer.Option("--grant", metavar="ROLE:PREFIX", help="A role on a prefix, like apply:acme/prod. Repeat for more."),
]


def parse_access(role: Role | None, prefix: str | None, grants: list[str] | None) -> list[Grant]:
    """Check the three flags together, and return what --grant gave."""
    # An unset shell variable must not widen a token to everything.
    if prefix is not None and not prefix.strip("/ "):
        raise UsageError("--scope is empty.", "Name a tenant, or leave it out to pass on your own prefix.")
    if role is None and (prefix is not None or not grants):
        raise UsageError("--role is missing.", "Give --role ROLE with --scope PREFIX, or --grant ROLE:PREFIX.")
    return [parse_grant(text) for text in grants or []]


def in_words(grants: list[Grant]) -> str:
    """It names each prefix's level, since `prod/app` is an environment here and not a state."""
    phrases = []
    for grant in grants:
        level = ("the tenant", "the environment", "the state")[min(grant.prefix.count("/"), 2)]
        phrases.append(f"{grant.role} on {level} {grant.prefix}" if grant.prefix else f"{grant.role} on everything")
    return ", ".join(phrases)


def as_cell(grants: list[Grant]) -> str:
    return " ".join(map(str, grants))


def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who it is for, as locks and the audit trail show it.")],
    role: RoleOption = None,
    scope: PrefixOption = None,
    grant: GrantOption = None,
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="Its lifetime, like 12h or 30d.")] = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Create a token, and print it this once."""
    seconds = None if expires is None else parse_duration(expires, "--expires")
    if seconds == 0:
        raise UsageError("--expires is zero.", "Leave it out for a token that does not expire.")
    request = access.CreateToken(name, role, scope, seconds, parse_access(role, scope, grant))
    with options.open_context(server=server).api as api:
        made = api.call(access.CREATE_TOKEN, request, retry=False)
    if json:
        output.show_json(made)
    else:
        output.show(made.token)
        until = f"until {output.when(made.expires_at)}" if made.expires_at else "with no expiry"
        output.note(f"Created {made.name}: {in_words(made.grants)}, {until}. It cannot be shown again.")
    if made.expires_at and (seconds is None or (made.expires_at - made.created_at).total_seconds() < seconds - 1):
        output.warn(f"It expires with your own token, at {output.when(made.expires_at)}.")


def list_(
    all_: Annotated[bool, typer.Option("--all", help="Also expired and revoked tokens, and CI jobs'.")] = False,
    limit: paging.Limit = 0,
    cursor: paging.Cursor = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """List the tokens that you manage, newest first."""
    with options.open_context(server=server).api as api:
        page = read_pages(api, access.TOKENS, access.ListTokens(all=all_, cursor=cursor), limit)
    headers = ["Name", "Id", "Person", "Grants", "Status", "Expires", "Last used"]
    rows = (
        [
            t.name,
            t.id,
            t.person or "",
            as_cell(t.grants),
            t.status,
            *(output.when(at, "never") for at in (t.expires_at, t.last_used_at)),
        ]
        for t in page.items
    )
    paging.show_page(page, "tokens", json, lambda: output.show(output.table(headers, rows)))


def revoke(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Its name or id, or the token itself.")] = None,
    person: Annotated[
        str | None, typer.Option(metavar="EMAIL", help="End all of this person's sign-ins and tokens instead.")
    ] = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Revoke a token, or all of a person's access. It stops at once, even in the middle of an apply."""
    if bool(name) == bool(person):
        raise UsageError("Say what to revoke.", "Give either a token's NAME, or --person EMAIL.")
    with options.open_context(server=server).api as api:
        if person:
            _revoke_person(api, person, json)
            return
        token = api.call(access.REVOKE_TOKEN, access.Named(name or ""))
    if json:
        output.show_json(token)
    else:
        output.show(f"Revoked {token.name} ({in_words(token.grants)}).")
    if token.person:
        output.note(f"{token.person} may have other tokens and sign-ins. --person ends them all.")


def _revoke_person(api: Api, person: str, json: bool) -> None:
    revoked = api.call(access.REVOKE_PERSON, access.OfPerson(person))
    if json:
        output.show_json(revoked)
    else:
        output.show(f"Revoked {plural(len(revoked.tokens), 'token')} of {person}, and ended their sign-ins.")
    output.note("They can sign in again until the identity provider closes their account or takes their groups away.")
