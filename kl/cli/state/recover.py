"""`kl state recover`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from kl.cli.options import DryRun, Json, Server, SoftLockId, State, Yes, open_context
from kl.cli.quota.view import show_verdict
from kl.cli.state.diff_view import SIGNS
from kl.cli.terminal import output
from kl.cli.terminal.paging import PAGE, Limit
from kl.core.api.recovery import KeptWrite, Recovery
from kl.core.api.unfinished import UnfinishedApply
from kl.core.recovery_text import clash_error
from kl.core.text import plural
from kl.errors import UsageError
from kl.state.recovery import Recoverer


class Prefer(StrEnum):
    KEPT = "kept"
    CURRENT = "current"


def recover(
    accept: Annotated[str | None, typer.Option(metavar="ID|latest", help="Store this kept write.")] = None,
    file: Annotated[Path | None, typer.Option(metavar="FILE", help="Store a client's errored.tfstate.")] = None,
    discard: Annotated[str | None, typer.Option(metavar="ID|latest", help="Drop this kept write for good.")] = None,
    export: Annotated[str | None, typer.Option(metavar="ID|latest", help="Print this kept write, unmasked.")] = None,
    dismiss: Annotated[
        bool, typer.Option("--dismiss", help="Stop warning of the applies that never finished.")
    ] = False,
    prefer: Annotated[Prefer | None, typer.Option(help="The side that wins where both changed an object.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Take a file of another lineage.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    soft_lock_id: SoftLockId = None,
    limit: Limit = PAGE,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List refused writes and unfinished applies, which may have left objects outside the state, and resolve them."""
    actions = {
        "--accept": accept,
        "--file": file,
        "--discard": discard,
        "--export": export,
        "--dismiss": dismiss or None,
    }
    if sum(value is not None for value in actions.values()) > 1:
        raise UsageError(f"Give at most one of {', '.join(actions)}.")
    context = open_context(server=server, state=state)
    recoverer = Recoverer(context.api, context.state_name, prefer.value if prefer else None, soft_lock_id)
    view = _View(limit, as_json)
    if export is not None:
        sys.stdout.buffer.write(recoverer.document(recoverer.choose(export)))
    elif dismiss:
        _dismiss(recoverer, view, yes=yes, dry_run=dry_run)
    elif discard is not None:
        _discard(recoverer, recoverer.choose(discard), view, yes=yes, dry_run=dry_run)
    elif accept is not None or file is not None:
        source = recoverer.read_file(file, force=force) if file else recoverer.choose(accept or "")
        if isinstance(source, KeptWrite):
            view.heading(source)
        report = recoverer.preview(source)
        view.preview(report)
        if report.outcome == "clash":
            raise clash_error(report)
        if not dry_run:
            output.confirm(f"Accept this into {recoverer.name}?", yes=yes)
            report = recoverer.accept(source, report)
            view.say(f"{recoverer.name} is at version {report.version}. Run `kl plan` to check it.")
        view.finish(report)
    else:
        _list(recoverer, view)
    if dry_run:
        output.note(output.DRY_RUN)


class _View:
    def __init__(self, limit: int, as_json: bool) -> None:
        self.limit, self.as_json = limit, as_json
        self.say = output.note if as_json else output.show

    def heading(self, write: KeptWrite) -> None:
        sender = f"{write.who} (token {write.actor})" if write.who else f"token {write.actor}"
        self.say(output.text(f"Kept write {write.id}, {output.when(write.created_at)}, from {sender}", "bold"))
        self.say(f"  Refused: {write.reason}")

    def preview(self, report: Recovery) -> None:
        lines = [output.text(f"  ! {address} (changed on both sides)", "bold red") for address in report.clashes]
        for change in report.changes:
            sign, style = SIGNS[change.action]
            lines.append(output.text(f"  {sign} {change.address}", style))
        for line in lines[: self.limit or None]:
            self.say(line)
        if 0 < self.limit < len(lines):
            self.say(f"  {output.left_out(len(lines) - self.limit)}")
        for note in [*report.notes, report.summary]:
            self.say(f"  {note}")
        for loss in report.losses:
            output.warn(loss)
        if report.quota and report.quota.status != "ok":
            show_verdict(report.quota)

    def unfinished(self, apply: UnfinishedApply) -> None:
        sender = f"{apply.who} (token {apply.actor})" if apply.who else f"token {apply.actor}"
        self.say(output.text(f"Unfinished apply, {output.when(apply.started_at)}, by {sender}", "bold"))
        if apply.link:
            self.say(output.text(f"  Job: {apply.link}"))
        shown = apply.addresses[: self.limit or None]
        for address in shown:
            self.say(output.text(f"  ? {address}", "yellow"))
        if len(shown) < len(apply.addresses):
            self.say(f"  {output.left_out(len(apply.addresses) - len(shown))}")
        if apply.unlisted:
            self.say(f"  and {apply.unlisted:,} more, which only that apply's log names")
        self.say("  These objects may exist. Import or delete any that do, then end the warning with --dismiss.")

    def finish(self, document: object) -> None:
        if self.as_json:
            output.show_json(document)


def _list(recoverer: Recoverer, view: _View) -> None:
    found = [(write, recoverer.preview(write)) for write in recoverer.kept()]
    unfinished = recoverer.unfinished_applies()
    if view.as_json:
        entries = [msgspec.structs.asdict(write) | {"preview": report} for write, report in found]
        output.show_json({"state_name": recoverer.name, "kept_writes": entries, "unfinished_applies": unfinished})
        return
    for apply in unfinished:
        view.unfinished(apply)
    for write, report in found:
        view.heading(write)
        view.preview(report)
    advice = " Resolve each with --accept ID or --discard ID." if found else ""
    output.note(f"{recoverer.name} has {plural(len(found), 'kept write')}.{advice}")


def _dismiss(recoverer: Recoverer, view: _View, *, yes: bool, dry_run: bool) -> None:
    found = recoverer.unfinished_applies()
    for apply in found:
        view.unfinished(apply)
    if not found:
        view.say(f"{recoverer.name} has no unfinished apply.")
    elif not dry_run:
        output.confirm("Stop warning of these objects? Any that exist stay untracked.", yes=yes)
        for apply in found:
            recoverer.dismiss(apply)
        view.say("Dismissed.")
    view.finish({"state_name": recoverer.name, "unfinished_applies": found, "applied": not dry_run})


def _discard(recoverer: Recoverer, write: KeptWrite, view: _View, *, yes: bool, dry_run: bool) -> None:
    view.heading(write)
    view.preview(recoverer.preview(write))
    if not dry_run:
        output.confirm(f"Discard kept write {write.id}? Resources that only it records stay untracked.", yes=yes)
        recoverer.discard(write)
        view.say(f"Discarded kept write {write.id}.")
    view.finish({"state_name": recoverer.name, "id": write.id, "applied": not dry_run})
