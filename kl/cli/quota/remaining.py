"""`kl quota remaining`."""

from kl.cli import options
from kl.cli.quota.view import show_headroom
from kl.cli.terminal import output
from kl.client import quota


def remaining(
    directory: options.Directory = None,
    server: options.Server = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Show the headroom of a state, its environment and its tenant, and who has reserved some."""
    context = options.open_context(directory, server=server, state=state)
    state_name = context.state_name
    with context.api as api:
        reply = quota.remaining(api, state_name)
    if json:
        output.show_json(reply)
    else:
        show_headroom(reply)
