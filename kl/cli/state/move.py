"""`kl state mv --to-state`."""

import shlex

from kl.cli.quota.view import show_verdict
from kl.cli.state import diff_view
from kl.cli.terminal import output
from kl.cli.terminal.paging import working
from kl.client.context import Context
from kl.client.identity import who
from kl.config.modules import Tree
from kl.core.addresses import Address
from kl.core.api.changes import Change
from kl.core.api.moves import MOVE, Move, Moved
from kl.core.text import plural
from kl.state.moving import code_changes


def move_to_state(context: Context, request: Move, *, limit: int, yes: bool, as_json: bool) -> None:
    """Preview, ask, store. The preview is a dry run of the whole move, so a refusal comes before the question."""
    say = output.note if as_json else output.show
    name, to_name, only_preview = request.state_name, request.to_state, request.dry_run
    request.who, request.dry_run = who(), True
    with working("Checking locks, quota and rules"):
        preview = stored = context.api.call(MOVE, request, timeout=600)
    changes = [Change(new, "moved", Address.of_object(new).mode, old) for old, new in preview.objects.items()]
    advice = []
    if not changes:
        say(f"{request.address} has been moved to {to_name} already. Nothing was changed.")
    else:
        ends = Address.parse(request.address), Address.parse(request.to_address)
        advice = code_changes(_source_code(context), *ends, to_name, preview)
        say(output.text(f"{name}: mv to {to_name}" + (", a new state" if preview.is_new_state else ""), "bold"))
        for line in diff_view.change_lines(changes[: limit or None]):
            say(line)
        if 0 < limit < len(changes):
            say(output.left_out(len(changes) - limit))
        for sentence in [f"In all: {plural(len(changes), 'object')}. Real infrastructure is untouched.", *advice]:
            say(sentence)
        _show_verdict(preview)
        if only_preview:
            output.note(output.DRY_RUN)
        else:
            output.confirm(f"Store this as new versions of {name} and {to_name}?", yes=yes)
            request.dry_run, request.expected_versions = False, preview.versions
            with working("Storing both states"):
                stored = context.api.call(MOVE, request, timeout=600)
            back = [*dict.fromkeys([request.to_address, request.address]), "--state", to_name, "--to-state", name]
            say(f"Stored version {stored.versions[0]} of {name} and version {stored.versions[1]} of {to_name}.")
            say(f"To undo it: kl state mv {shlex.join(back)}")
    if as_json:
        sides = [
            {"state_name": state, "previous_version": before, "version": after}
            for state, before, after in zip((name, to_name), preview.versions, stored.versions, strict=True)
        ]
        report = {"operation": "mv", "applied": stored is not preview, "to": sides[1], "changes": changes}
        output.show_json(
            sides[0] | report | {"next_plan": advice, "warnings": preview.warnings, "quota": preview.quota}
        )


def _source_code(context: Context) -> Tree | None:
    """The directory's configuration, unless --state names another state than the directory's own."""
    own = context.derive(flags={"--state": None}).state_setting
    is_source = own is not None and own.value == context.state_name
    return Tree(context.directory, context.data_dir, tofu_files=True) if is_source else None


def _show_verdict(preview: Moved) -> None:
    for warning in preview.warnings:
        output.warn(warning)
    if preview.quota:
        show_verdict(preview.quota)
