"""`kl state rollback`, `rm` and `mv`."""

from collections.abc import Callable
from typing import Annotated

import typer

from kl.cli.options import DryRun, Json, OverrideRules, Server, SoftLockId, State, Yes, open_context
from kl.cli.quota.view import show_verdict
from kl.cli.state import diff_view
from kl.cli.state.move import move_to_state
from kl.cli.terminal import output
from kl.cli.terminal.paging import PAGE, Limit, working
from kl.client.api import Api
from kl.client.context import Context
from kl.core.addresses import Address
from kl.core.api.moves import Move
from kl.core.api.states import WriteResult
from kl.core.rules import override_reason
from kl.core.state.change_text import totals
from kl.core.state.diff import tally
from kl.core.text import plural
from kl.errors import UsageError
from kl.state.repair import Repair, move, remove, roll_back


def rollback(
    to: Annotated[str, typer.Option("--to", metavar="VERSION", help="A number from the history, or previous.")],
    address: Annotated[
        list[str] | None,
        typer.Option("--address", metavar="ADDR", help="Only this resource, module or output.NAME. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Let an encrypted state's serial go back.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    soft_lock_id: SoftLockId = None,
    override_rules: OverrideRules = None,
    limit: Limit = PAGE,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Store an earlier version, or some addresses of it, as a new version."""
    addresses = [Address.parse(text) for text in address or []]
    command = RepairCommand(
        open_context(server=server, state=state),
        soft_lock_id=soft_lock_id,
        limit=limit,
        dry_run=dry_run,
        yes=yes,
        as_json=as_json,
        override_rules=override_rules,
    )
    command.run(lambda api, name: roll_back(api, name, to, addresses, force=force))


def rm(
    address: Annotated[list[str], typer.Argument(metavar="ADDR...", help="Resources, instances or modules.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    soft_lock_id: SoftLockId = None,
    override_rules: OverrideRules = None,
    limit: Limit = PAGE,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Stop tracking objects, without destroying them."""
    addresses = [Address.parse(text) for text in address]
    command = RepairCommand(
        open_context(server=server, state=state),
        soft_lock_id=soft_lock_id,
        limit=limit,
        dry_run=dry_run,
        yes=yes,
        as_json=as_json,
        override_rules=override_rules,
    )
    command.run(lambda api, name: remove(api, name, addresses))


def mv(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A resource, an instance or a module instance.")],
    target: Annotated[
        str | None, typer.Argument(metavar="[TO]", help="Its new address. With --to-state, it may keep the old one.")
    ] = None,
    to_state: Annotated[
        str | None, typer.Option("--to-state", metavar="NAME", help="Move it to this state, which may be new.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    soft_lock_id: SoftLockId = None,
    override_rules: OverrideRules = None,
    limit: Limit = PAGE,
    state: State = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Track objects under another address, or in another state."""
    if target is None and to_state is None:
        raise UsageError("Say where it goes.", "Give its new address, --to-state NAME, or both.")
    ends = Address.parse(source), Address.parse(source if target is None else target)
    context = open_context(server=server, state=state)
    if to_state is not None:
        request = Move(context.state_name, str(ends[0]), context.full_name(to_state), str(ends[1]), dry_run=dry_run)
        request.soft_lock_id, request.override_rules = soft_lock_id, override_reason(override_rules)
        move_to_state(context, request, limit=limit, yes=yes, as_json=as_json)
        return
    command = RepairCommand(
        context,
        soft_lock_id=soft_lock_id,
        limit=limit,
        dry_run=dry_run,
        yes=yes,
        as_json=as_json,
        override_rules=override_rules,
    )
    command.run(lambda api, name: move(api, name, *ends))


class RepairCommand:
    """Preview, ask, store. The server judges locks, quota and rules before the question, and again at the write."""

    def __init__(
        self,
        context: Context,
        *,
        soft_lock_id: str | None,
        limit: int,
        dry_run: bool,
        yes: bool,
        as_json: bool,
        override_rules: str | None = None,
    ) -> None:
        self.override_reason = override_reason(override_rules)
        self.context = context
        self.soft_lock_id = soft_lock_id
        self.limit = limit
        self.dry_run = dry_run
        self.yes = yes
        self.as_json = as_json
        self.say = output.note if as_json else output.show

    def run(self, prepare: Callable[[Api, str], Repair]) -> None:
        api, name = self.context.api, self.context.state_name
        with working(f"Reading {name}"):
            repair = prepare(api, name)
        repair.request.override_rules = self.override_reason
        if not repair.needed:
            self.say(f"{name} is like that already. Nothing was changed.")
            return self._report(repair, None, applied=False)
        self._preview(repair)
        with working("Checking locks, quota and rules"):
            verdict = repair.store(api, self.soft_lock_id, dry_run=True)
        if verdict.quota:
            show_verdict(verdict.quota)
        if self.dry_run:
            output.note(output.DRY_RUN)
            return self._report(repair, verdict, applied=False)
        output.confirm(f"Store this as a new version of {name}?", yes=self.yes)
        with working(f"Storing {name}"):
            written = repair.store(api, self.soft_lock_id, dry_run=False)
        undo = "delete" if repair.request.operation == "undelete" else f"rollback --to {written.version - 1}"
        self.say(f"Stored version {written.version}. To undo it: kl state {undo} --state {name}")
        return self._report(repair, written, applied=True)

    def _preview(self, repair: Repair) -> None:
        request, changes = repair.request, repair.changes or []
        self.say(output.text(f"{request.state_name}: {request.operation} {request.note}", "bold"))
        # A move also changes the recorded dependencies of every dependent. Listing those would hide the move.
        if request.operation == "mv":
            changes = [c for c in changes if c.action != "changed" or c.attributes[0].path != "(dependencies)"]
        unlinked = len(repair.changes or []) - len(changes)
        shown = changes[: self.limit or None]
        for line in diff_view.change_lines(shown):
            self.say(line)
        if len(shown) < len(changes):
            self.say(output.left_out(len(changes) - len(shown)))
        if changes:
            self.say(f"In all: {totals(tally(changes))}.")
        if unlinked:
            self.say(f"The next apply records the dependencies of {plural(unlinked, 'other object')} afresh.")
        for sentence in ["Real infrastructure is untouched.", *repair.next_plan()]:
            self.say(sentence)
        for warning in repair.warnings:
            output.warn(warning)

    def _report(self, repair: Repair, written: WriteResult | None, *, applied: bool) -> None:
        if self.as_json:
            request = repair.request
            output.show_json(
                {
                    "state_name": request.state_name,
                    "operation": request.operation,
                    "applied": applied,
                    "previous_version": request.expected_version,
                    "version": written.version if written and applied else request.expected_version,
                    "changes": repair.changes,
                    "next_plan": repair.next_plan() if repair.needed else [],
                    "warnings": repair.warnings,
                    "quota": written and written.quota,
                }
            )
