"""`kl migrate`."""

import os
import textwrap
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from kl.cli import options
from kl.cli.terminal import output
from kl.client.context import Context
from kl.core.api import platform
from kl.core.api.endpoint import Empty
from kl.core.names import DEFAULT, WORKSPACE, segments
from kl.core.text import plural
from kl.errors import KlError, UsageError
from kl.migrate import estate, stacks
from kl.migrate.estate import Estate
from kl.migrate.model import Migration, Stack
from kl.migrate.readers import Reader
from kl.terraform.variables import Variables

_STATUS = {
    "ready": ("will move", "green"),
    "moved": ("moved", "green"),
    "already_moved": ("already moved", ""),
    "staying": ("stays", ""),
    "failed": ("cannot move", "bold red"),
    "put_back": ("put back", "bold red"),
}


def migrate(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...", help="Initialized stacks, or folders of them.")],
    tenant: Annotated[str, typer.Option(metavar="T", help="The tenant to move into.")],
    name: Annotated[
        str, typer.Option(metavar="TEMPLATE", help="The states' names in it, with {workspace}, {dir} and {parent}.")
    ] = stacks.DEFAULT_TEMPLATE,
    default_as: Annotated[
        str | None, typer.Option(metavar="NAME", help="Rename a default workspace that is used beside named ones.")
    ] = None,
    variables: options.Variables = None,
    edit_readers: Annotated[bool, typer.Option(help="Point terraform_remote_state blocks at the new states.")] = True,
    readers_only: Annotated[bool, typer.Option("--readers-only", help="Make those edits, and move nothing.")] = False,
    proof: Annotated[bool, typer.Option(help="Compare a plan before with a plan after.")] = True,
    lock: Annotated[bool, typer.Option(help="Check that nobody holds the old backend's lock.")] = True,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Stacks to work on at once.")] = 4,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    server: options.Server = None,
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
    json: options.Json = False,
) -> int:
    """Move stacks from any backend, with all their workspaces, and prove that their plans stay the same.

    The old copies are never changed. A stack that fails is put back as it was, and running this again goes on from
    there. A --var-file's name may hold {workspace}.
    """
    _check_names(tenant, name, default_as)

    def open_(directory: Path) -> Context:
        def warn(message: str) -> None:
            output.warn(f"{directory}: {message}")

        return Context(directory, terraform_bin=terraform_bin, iac_version=iac_version, warn=warn)

    found = estate.find_stacks(directories, open_)
    if readers_only:
        for stack in found:
            stack.status = "staying"
    with closing(estate.server_context(found, server, output.warn)) as target:
        target.api.call(platform.WHOAMI, Empty())
        migration = Migration(
            server=target,
            tenant=tenant,
            template=name,
            variables=Variables(variables or []),
            progress=lambda stack, step: _show_progress(found, stack, step),
            default_as=default_as,
            proves=proof,
            checks_locks=lock,
            jobs=jobs,
        )
        work = Estate(migration, found, directories)
        work.examine(dry_run=dry_run, edits_readers=edit_readers)
        applied = work.has_work and not dry_run
        if applied:
            _show(work, is_preview=True)
            output.confirm(_question(work, target.server_url), yes=yes)
            work.carry_out()
    if json:
        output.show_json(_document(work, applied=applied))
    _show(work, is_preview=False, stderr=json)
    if dry_run:
        output.note(output.DRY_RUN)
    _show_next_steps(work, proved=proof)
    failures = {stack.error.exit_code for stack in work.stacks if stack.error}
    return 0 if not failures else failures.pop() if len(failures) == 1 else 1


def _check_names(tenant: str, template: str, default_as: str | None) -> None:
    if len(segments(tenant, "tenant")) > 1:
        raise UsageError("--tenant has a '/' in it.", "The environment belongs in --name, as in --name 'prod/{dir}'.")
    stacks.check_template(template)
    if default_as is not None and (default_as == DEFAULT or len(segments(default_as, "workspace name")) > 1):
        raise UsageError(f"--default-as {default_as} is no new name for a workspace.", "Choose one such as main.")


def _show_progress(found: list[Stack], stack: Stack, step: str) -> None:
    done = sum(each.status != "ready" for each in found)
    output.note(f"[{done}/{len(found)}] {stack.label}: {step}", "dim")


def _question(work: Estate, url: str) -> str:
    ready = sum(stack.status == "ready" for stack in work.stacks)
    offered = sum(reader.status == "offered" for reader in work.readers)
    edit = f"dit {plural(offered, 'terraform_remote_state block')}"
    if not ready:
        return f"E{edit}?"
    return f"Move {plural(ready, 'stack')} to {url}{f', and e{edit}' if offered else ''}?"


def _show(work: Estate, *, is_preview: bool, stderr: bool = False) -> None:
    rows: list[Sequence[object]] = []
    for stack in work.stacks:
        status = Text(*_STATUS[stack.status])
        for each in stack.workspaces:
            source = _shown(each.location) if stack.backend == "local" else each.location
            rows.append([stack.label, each.name, source, each.state_name, f"{each.resources:,}", status])
        if not stack.workspaces:
            rows.append([stack.label, "-", "-", "-", "-", status])
    headers = ["Stack", "Workspace", "From", "To", "Resources", "Status"]
    output.note("")
    output.show(output.table(headers, rows, right=["Resources"]), stderr=stderr or is_preview)
    _show_notes(work.stacks)
    for reader in work.readers:
        _show_reader(reader)
    for stack in work.stacks:
        if stack.error:
            output.note("")
            output.note(f"{stack.label}: {stack.error.message}", "red")
            if stack.error.hint:
                output.note(stack.error.hint)
    output.note("")


def _show_notes(found: list[Stack]) -> None:
    for note in dict.fromkeys(note for stack in found for note in stack.notes):
        output.note(f"\n{', '.join(stack.label for stack in found if note in stack.notes)}: {note}")


def _show_reader(reader: Reader) -> None:
    line = f":{reader.line}" if reader.line else ""
    place = f"{_shown(str(reader.path))}{line}: {reader.address}"
    output.note("")
    if reader.status == "edited":
        output.note(f"{place} now reads {', '.join(reader.states)}.")
        return
    if reader.status == "offered":
        output.note(f"{place} would go on reading the old copy. kl will change it to:")
    else:
        what = f"the old copy of {', '.join(reader.states)}" if reader.states else "an old copy"
        output.warn(f"{place} may go on reading {what}. kl leaves it, because {reader.reason}.")
        if reader.replacement:
            output.note("Change it to this. In a stack, `kl migrate DIR --tenant T --readers-only` does so.")
    if reader.replacement:
        output.note(textwrap.indent(reader.replacement.replace("\r", ""), "    "))


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return relative if len(relative) < len(path) else path


def _show_next_steps(work: Estate, *, proved: bool) -> None:
    moved = [stack for stack in work.stacks if stack.status == "moved"]
    if not moved:
        return
    proof = "Each plan is the same as before." if proved else "No plans were compared."
    output.note(f"Moved {plural(len(moved), 'stack')}. {proof} The old copies are unchanged.", "bold")
    output.note("Commit the edits, and take away write access to the old copies.")
    output.note("Other checkouts then need `kl init -reconfigure`.")
    if any(WORKSPACE in stack.target and stack.context.workspace == DEFAULT for stack in moved):
        output.note("Choose a workspace with `kl workspace select NAME` or TF_WORKSPACE.")


def _document(work: Estate, *, applied: bool) -> dict[str, object]:
    def error(failure: KlError | None) -> object:
        return failure.as_json()["error"] if failure else None

    return {
        "applied": applied,
        "stacks": [
            {
                "directory": stack.label,
                "backend": stack.backend,
                "status": stack.status,
                "workspaces": [
                    {
                        "workspace": each.name,
                        "from": each.location,
                        "state_name": each.state_name,
                        "resources": each.resources,
                        "version": each.version,
                    }
                    for each in stack.workspaces
                ],
                "notes": stack.notes,
                "error": error(stack.error),
            }
            for stack in work.stacks
        ],
        "readers": [
            {
                "file": str(reader.path),
                "line": reader.line,
                "address": reader.address,
                "states": reader.states,
                "status": reader.status,
                "reason": reader.reason or None,
                "replacement": reader.replacement,
            }
            for reader in work.readers
        ],
    }
