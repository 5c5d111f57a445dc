"""`kl sso set`, `show` and `unset`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kl.cli import options
from kl.cli.terminal import output
from kl.core.api import sign_in
from kl.core.api.endpoint import Empty
from kl.core.api.grants import Grant, describe, parse_grant
from kl.core.api.sign_in import SsoReply
from kl.core.durations import format_duration, parse_duration
from kl.core.files import MAX_TEXT, read_bytes, read_stream
from kl.core.text import decode_text
from kl.errors import UsageError


def _groups(given: list[str]) -> dict[str, list[Grant]]:
    groups: dict[str, list[Grant]] = {}
    for text in given:
        # A directory's group names hold "=" themselves, as in cn=ops. A grant never does.
        name, _, grant = text.rpartition("=")
        if not name.strip():
            raise UsageError(f"--group {text!r} is not NAME=ROLE:PREFIX.", "Write it like web-team=apply:acme/prod.")
        groups.setdefault(name.strip(), []).append(parse_grant(grant.strip()))
    return groups


def _read_secret(file: str) -> str:
    data = read_stream(sys.stdin.buffer, "The input", MAX_TEXT) if file == "-" else read_bytes(Path(file), MAX_TEXT)
    if secret := decode_text(data, "The client secret").strip():
        return secret
    raise UsageError("The client secret is empty.", "Leave --client-secret-file out for a public client.")


def _show(reply: SsoReply, json: bool) -> None:
    if json:
        output.show_json(reply)
    elif sso := reply.sso:
        rows = [
            ["Issuer", sso.issuer],
            ["Client", f"{sso.client_id} ({'with a secret' if sso.has_client_secret else 'public, no secret'})"],
            ["Redirect URI", sso.redirect_uri],
            ["Scopes", sso.scopes],
            ["Claims", f"{sso.name_claim} names the person, {sso.groups_claim} lists their groups"],
            ["Logins last", format_duration(sso.token_ttl_seconds)],
            *([f"Group {name}", describe(grants)] for name, grants in sso.groups.items()),
        ]
        output.show(output.table(["", ""], rows))
    else:
        output.show("Single sign-on is off.")


def set_(
    issuer: Annotated[str | None, typer.Option(metavar="URL", help="The OIDC provider's issuer.")] = None,
    client_id: Annotated[str | None, typer.Option(metavar="ID", help="The id that the provider gave you.")] = None,
    client_secret_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Holds the client's secret, if it has one. - is stdin.")
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ROLE:PREFIX", help="A group's grant. Repeat it; they replace the stored ones."),
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The server's address in a browser, if kl uses another.")
    ] = None,
    groups_claim: Annotated[str | None, typer.Option(metavar="CLAIM", help="Initially groups.")] = None,
    name_claim: Annotated[str | None, typer.Option(metavar="CLAIM", help="Initially email.")] = None,
    scopes: Annotated[str | None, typer.Option(metavar="WORDS", help="Initially openid email profile.")] = None,
    token_ttl: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long `kl login` lasts, up to 90d. Initially 12h.")
    ] = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Let people sign in with the company's OIDC provider. It changes only what you name."""
    seconds = None if token_ttl is None else parse_duration(token_ttl, "--token-ttl")
    if seconds is not None and not 1 <= seconds <= sign_in.LONGEST_TOKEN_TTL:
        raise UsageError(f"--token-ttl {token_ttl} is not between 1s and 90d.")
    request = sign_in.SetSso(
        issuer=issuer,
        client_id=client_id,
        client_secret=_read_secret(client_secret_file) if client_secret_file else None,
        public_url=public_url,
        groups=_groups(group) if group else None,
        groups_claim=groups_claim,
        name_claim=name_claim,
        scopes=scopes,
        token_ttl_seconds=seconds,
    )
    context = options.open_context(server=server)
    with context.api as api:
        if public_url is None and api.call(sign_in.SSO, Empty()).sso is None:
            request.public_url = context.server_url
        _show(api.call(sign_in.SET_SSO, request), json)


def show(server: options.Server = None, json: options.Json = False) -> None:
    """Show the settings of single sign-on, without the client's secret."""
    with options.open_context(server=server).api as api:
        _show(api.call(sign_in.SSO, Empty()), json)


def unset(server: options.Server = None, json: options.Json = False) -> None:
    """Turn single sign-on off, and end every sign-in and personal token that came from it."""
    with options.open_context(server=server).api as api:
        _show(api.call(sign_in.UNSET_SSO, Empty()), json)
