"""`kl state import`, `export`, `delete` and `undelete`."""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from kl.cli.options import DryRun, Json, OverrideRules, Server, SoftLockId, State, Yes, open_context
from kl.cli.state.repair import RepairCommand
from kl.cli.terminal import output
from kl.cli.terminal.paging import PAGE, Limit, working
from kl.client.context import Context
from kl.core import names
from kl.core.files import read_bytes, read_stream
from kl.core.rules import override_reason
from kl.core.text import plural
from kl.errors import NotFoundError, UsageError
from kl.state import import_names, repair, stored, transfer
from kl.state.transfer import Item

_STYLES = {"imported": "green", "new": "green", "overwrite": "yellow", "failed": "bold red"}


def import_(
    path: Annotated[str, typer.Argument(metavar="FILE|DIR", help="A state file, a folder tree, or - for stdin.")],
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="The tenant to import into.")] = None,
    environment: Annotated[
        str | None, typer.Option("--env", metavar="NAME", help="The environment of files outside a workspace.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a state that holds other content.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    soft_lock_id: SoftLockId = None,
    override_rules: OverrideRules = None,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> int:
    """Store state files with their serial and lineage, and read each back. It is safe to run again."""
    context = open_context(server=server, state=state)
    items = _items(context, path, state, tenant, environment)
    importer = transfer.Importer(context.api, overwrite, soft_lock_id, override_reason(override_rules))
    with working("Checking") as progress:
        importer.examine(items, progress)
    if not dry_run and (pending := sum(item.pending for item in items)):
        if not yes:
            output.show(_table(items), stderr=True)
        output.confirm(f"Import {plural(pending, 'state')}?", yes=yes)
        with working("Importing") as progress:
            importer.store(items, progress)
    _report(items, dry_run, as_json)
    codes = {item.error.exit_code for item in items if item.error}
    return 1 if len(codes) > 1 else max(codes, default=0)


def _items(context: Context, path: str, state: str | None, tenant: str | None, environment: str | None) -> list[Item]:
    for flag, value in ("--tenant", tenant), ("--env", environment):
        if value is not None and (state or len(names.segments(value, f"name for {flag}")) > 1):
            raise UsageError(f"{flag} takes one part of a name, and does not go with --state.")
    file = Path(path)
    if path == "-":
        return [Item("stdin", context.state_name, data=read_stream(sys.stdin.buffer, "Standard input"))]
    if file.is_dir():
        if state:
            raise UsageError(
                "--state names one state, and this is a folder.", "Use --tenant and --env, or name a file."
            )
        return transfer.tree_items(file, tenant or names.DEFAULT, environment)
    if not file.exists():
        raise NotFoundError(f"There is no file or folder {path}.", "Check the path.")
    if tenant or environment:
        name = str(import_names.name_for([file.name], file.resolve().parent.name, tenant or names.DEFAULT, environment))
    else:
        name = context.state_name
    return [Item(path, name, data=None if file.is_file() else read_bytes(file))]


def _table(items: list[Item]) -> Table:
    rows = [
        (Text(i.status, _STYLES.get(i.status, "dim")), i.file, i.state_name, i.resources, i.serial, _brief(i))
        for i in items
    ]
    return output.table(["Result", "File", "State", "Resources", "Serial", ""], rows, right=["Resources", "Serial"])


def _brief(item: Item) -> str:
    return "" if item.error else item.detail


def _report(items: list[Item], dry_run: bool, as_json: bool) -> None:
    counts = Counter(item.status for item in items)
    if as_json:
        files = [item.report() for item in items]
        output.show_json({"applied": bool(counts["imported"]), "counts": dict(counts), "files": files})
    else:
        output.show(_table(items))
    for item in items:
        if item.error:
            cause = item.detail if item.detail.startswith(f"{item.file} ") else f"{item.file}: {item.detail}"
            output.note(Text.assemble(("Error: ", "bold red"), output.text(cause)))
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    output.note(f"{summary}. {output.DRY_RUN}" if dry_run else f"{summary}.")
    if counts["imported"]:
        output.note("Each was read back and matches its file. Next, in each stack: kl init --state NAME -reconfigure")


def export(
    file: Annotated[str | None, typer.Argument(metavar="FILE", help="As --out.")] = None,
    out: Annotated[
        str | None, typer.Option("--out", "-o", metavar="PATH", help="Write here, with mode 0600. Default: stdout.")
    ] = None,
    version: Annotated[str, typer.Option("--version", metavar="VERSION", help="From the history.")] = "latest",
    everything: Annotated[bool, typer.Option("--all", help="Export every state into the folder --out.")] = False,
    prefix: Annotated[str, typer.Option("--prefix", metavar="PREFIX", help="With --all: only below this.")] = "",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that holds other content.")] = False,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Give back any version, byte for byte. Sensitive values are not masked."""
    if file and out:
        raise UsageError("Name one file, with or without --out.")
    context = open_context(server=server, state=state)
    target = file or out or "-"
    if everything or prefix:
        if not everything or target == "-" or state or version != "latest":
            raise UsageError("Write it as `kl state export --all [--prefix PREFIX] --out DIR`.")
        with working("Exporting") as progress:
            files = transfer.export_all(context.api, prefix, Path(target), progress, overwrite=overwrite)
        _exported(files, as_json)
        return
    api, name = context.api, context.state_name
    number = stored.version_number(version, stored.read_head(api, name, deleted_too=version != "latest"))
    with working(f"Reading {name}"):
        data = stored.read_document(api, name, number)
    if target == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    else:
        _exported([transfer.save(name, number, data, Path(target), overwrite=overwrite)], as_json)


def _exported(files: list[dict[str, object]], as_json: bool) -> None:
    if as_json:
        output.show_json({"files": files})
    else:
        output.show(output.table(["State", "Version", "File"], [list(file.values())[:3] for file in files]))
    output.note("An exported state holds its sensitive values in clear text.")


def delete(
    dry_run: DryRun = False,
    yes: Yes = False,
    soft_lock_id: SoftLockId = None,
    override_rules: OverrideRules = None,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Delete a state, but not its infrastructure. It can be undone until the history is pruned."""
    context = open_context(server=server, state=state)
    say: Callable[[str], None] = output.note if as_json else output.show
    reason = override_reason(override_rules)
    head = stored.read_head(context.api, context.state_name)
    for line in repair.describe_deletion(head):
        say(line)
    version = repair.delete(context.api, head, soft_lock_id, dry_run=True, override_rules=reason).version
    if dry_run:
        output.note(output.DRY_RUN)
    else:
        output.confirm(f"Delete {head.state_name}?", yes=yes)
        version = repair.delete(context.api, head, soft_lock_id, dry_run=False, override_rules=reason).version
        say(f"Deleted, as version {version}. To undo it: kl state undelete --state {head.state_name}")
    if as_json:
        facts = {"applied": not dry_run, "previous_version": head.version, "version": version}
        output.show_json({"state_name": head.state_name, "operation": "delete"} | facts)


def undelete(
    dry_run: DryRun = False,
    yes: Yes = False,
    soft_lock_id: SoftLockId = None,
    limit: Limit = PAGE,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Bring a deleted state back as it was."""
    context = open_context(server=server, state=state)
    command = RepairCommand(context, soft_lock_id=soft_lock_id, limit=limit, dry_run=dry_run, yes=yes, as_json=as_json)
    command.run(repair.undelete)
