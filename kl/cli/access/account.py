"""`kl login`, `logout` and `env`."""

import getpass
import os
import shlex
import sys
from typing import Annotated

import msgspec
import typer

from kl.cli import options
from kl.cli.access.console import open_in_browser
from kl.cli.terminal import output
from kl.client import binary_secrets, browser_login, credentials
from kl.client.context import Context
from kl.core import urls
from kl.core.api import platform
from kl.core.api.endpoint import Empty
from kl.core.api.grants import describe
from kl.core.text import decode_text
from kl.errors import KlError, NotFoundError, UsageError
from kl.project import exports
from kl.project.shells import Shell, export_line

Url = Annotated[str | None, typer.Argument(metavar="URL", help="The server's address, like --server.")]
_MAX_INPUT = 16_384


def _open(url: str | None, server: str | None) -> Context:
    if url is not None and server is not None:
        raise UsageError("The server is named twice.", "Give URL or --server. A token is never an argument.")
    if url is not None and "://" not in url:
        # It is not repeated, because it may be a token.
        raise UsageError("URL must start with https:// or http://.", "A token is never an argument.")
    return options.open_context(server=server if url is None else url)


def _read_token(url: str) -> str:
    if sys.stdin is None:
        typed = ""
    elif sys.stdin.isatty():
        try:
            typed = getpass.getpass(f"Token for {url}: ", sys.stderr)
        except EOFError:
            typed = ""
    else:
        typed = decode_text(sys.stdin.buffer.read(_MAX_INPUT), "The input")
    if len(typed.split()) != 1:
        problem = "The input holds more than a token." if typed.split() else "No token was given."
        raise UsageError(problem, "Type it at the prompt, or pipe it in: kl login < token.txt")
    return typed.strip()


def _token_by_sso(context: Context, *, required: bool) -> str | None:
    with context.connect(None) as api:
        try:
            started = browser_login.start(api)
        except NotFoundError:  # The server has no single sign-on.
            if required:
                raise
            return None
        output.note(f"Open this address in a browser, on any machine:\n\n    {started.url}\n")
        output.note(f"Check that the page shows the code {started.code}. Waiting for you to confirm it...")
        open_in_browser(started.url)
        return browser_login.wait_for_token(api, started)


def login(
    url: Url = None,
    sso: Annotated[
        bool | None,
        typer.Option("--sso/--no-sso", help="Log in through a browser. On a terminal, the default if the server can."),
    ] = None,
    server: options.Server = None,
    json: options.Json = False,
) -> None:
    """Save a token for this server only. It comes from single sign-on, a hidden prompt, or stdin."""
    context = _open(url, server)
    url = context.server_url
    tries_sso = sys.stdin.isatty() if sso is None else sso
    token = _token_by_sso(context, required=bool(sso)) if tries_sso else None
    token = token or _read_token(url)
    with context.connect(token) as api:
        identity = api.call(platform.WHOAMI, Empty())
    path = credentials.save_token(url, token)
    in_use = context.token_setting(url)
    if in_use and in_use.value != token:
        output.warn(f"{in_use.source} is set, and it wins over the saved token.")
    if json:
        output.show_json({"server": url, "file": str(path), **msgspec.structs.asdict(identity)})
    else:
        output.show(f"Logged in to {url} as {identity.name} ({describe(identity.grants)}).")
        output.note(f"The token is saved in {path}.")
    _say_how_to_choose(url)


def _say_how_to_choose(url: str) -> None:
    """A login chooses no server, since one person may use several."""
    try:
        in_force = options.open_context().server_setting
    except KlError:  # The login has worked. The next command reports what is wrong with the settings.
        return
    if not urls.same_server(in_force.value, url):
        output.note(f"Commands here go to {in_force.value} ({in_force.source}). To use {url}, do one of:")
        output.note(f"  {export_line(Shell.SH, 'KL_API_URL', url)}")
        output.note(f"  kl init --server {shlex.quote(url)} --state TENANT/ENVIRONMENT/NAME")


def logout(url: Url = None, server: options.Server = None, json: options.Json = False) -> None:
    """Forget the token that is saved for this server."""
    url = _open(url, server).server_url
    removed = credentials.forget_token(url)
    if json:
        output.show_json({"server": url, "removed": removed})
    elif removed:
        output.show(f"Logged out of {url}. The token stays valid until `kl token revoke`.")
    else:
        output.show(f"No token is saved for {url}.")


def env(
    directory: options.Directory = None,
    shell: Annotated[Shell, typer.Option(help="The syntax to print.")] = Shell.SH,
    server: options.Server = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Print the exports that the plain binary needs: eval "$(kl env)".

    The output holds the token, except on a terminal.
    """
    variables = exports.variables(options.open_context(directory, server=server, state=state))
    if sys.stdout.isatty():
        for name in list(filter(binary_secrets.holds_token, variables)):
            del variables[name]
            output.note(f'{name} is not shown on a terminal. Use eval "$(kl env)", or a pipe.')
    if json:
        output.show_json(variables)
    else:
        lines = "".join(f"{export_line(shell, name, value)}\n" for name, value in variables.items())
        sys.stdout.buffer.write(os.fsencode(lines))
        sys.stdout.buffer.flush()
