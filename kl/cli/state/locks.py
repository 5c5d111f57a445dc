"""kl state lock, unlock, force-unlock and locks."""

from typing import Annotated

import typer
from rich.table import Table

from kl.cli import options
from kl.cli.terminal import output
from kl.client.context import Context
from kl.client.run_options import check_id, parse_ttl
from kl.core.api import holds
from kl.core.api.holds import Holder
from kl.core.durations import format_duration, parse_duration
from kl.core.names import parse_prefix
from kl.errors import ForbiddenError, KlError, LockedError, UsageError, WrongLockError
from kl.run.lease import LockWait, take_soft_lock

LockId = Annotated[str, typer.Argument(metavar="ID", help="The lock's id.")]
_KINDS = {"lock": "lock", "run": "run", "soft_lock": "soft lock", "reservation": "reservation"}
_LISTED = 3


def _open(server: str | None, state: str | None) -> Context:
    context = options.open_context(server=server, state=state)
    backend = context.backend
    # KL_STATE would name a state that this directory never writes, and the lock would guard nothing.
    if state is None and backend and not backend.is_ours and (backend.type != "http" or backend.address):
        raise KlError(
            f"The {backend.type} backend here is not KiloLock's, so kl cannot lock or unlock it.",
            "Pass --state NAME for a state on a KiloLock server.",
        )
    return context


def lock(
    lock_id: LockId,
    ttl: Annotated[str, typer.Option(metavar="DURATION", help="How long the lock lasts.")] = "24h",
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Tell others why it is held.")] = "",
    lock_timeout: Annotated[str, typer.Option(metavar="DURATION", help="Wait this long for the state.")] = "0s",
    server: options.Server = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Take or renew a soft lock: only writers who give its id pass until it is unlocked or expires."""
    lock_wait = LockWait(parse_duration(lock_timeout, "--lock-timeout"), show_waiting)
    lock_id = check_id(lock_id)
    seconds = parse_ttl(ttl, "--ttl")
    holder = take_soft_lock(_open(server, state), lock_id, lock_wait, ttl=seconds, reason=reason)
    if json:
        output.show_json(holder)
    else:
        output.note(f"Soft lock {holder.id} holds {holder.state_name} until {output.when(holder.expires_at)}.")


def show_waiting(refusal: LockedError, seconds_left: float) -> None:
    output.note(f"Waiting up to {format_duration(seconds_left)}. {refusal.message}", "yellow")


def unlock(
    lock_id: LockId,
    all_: Annotated[bool, typer.Option("--all", help="On every state where this token may release it.")] = False,
    prefix: options.Prefix = "",
    server: options.Server = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Release a soft lock and its reserved quota. Succeeds when none is held."""
    lock_id = check_id(lock_id)
    if (state is not None and all_) or (prefix and not all_):
        raise UsageError("--state names one state, and --all every one. --prefix narrows --all.")
    if all_:
        _unlock_everywhere(options.open_context(server=server), lock_id, parse_prefix(prefix), json)
        return
    context = _open(server, state)
    reply = context.api.call(holds.SOFT_UNLOCK, holds.ReleaseSoftLock(context.state_name, lock_id))
    _show_released(reply, f"{context.state_name} has no soft lock.", json)


def _unlock_everywhere(context: Context, lock_id: str, prefix: str, json: bool) -> None:
    released, kept = [], []
    for holder in context.api.call(holds.HOLDERS, holds.ListHolders(prefix)).holders:
        if (holder.kind, holder.id) == ("soft_lock", lock_id):
            try:
                reply = context.api.call(holds.SOFT_UNLOCK, holds.ReleaseSoftLock(holder.state_name, lock_id))
            except ForbiddenError:
                kept.append(holder)
            except WrongLockError:
                continue  # It has ended meanwhile, and the state has another.
            else:
                released += [reply.released] if reply.released else []
    for holder in released:
        output.note(f"Released the soft lock {holder.id} on {holder.state_name}.")
    for holder in kept:
        output.warn(f"The soft lock {holder.id} stays on {holder.state_name}, where this token lacks the apply role.")
    if not (released or kept):
        output.note(f"No state that this token can read has the soft lock {lock_id}.")
    if json:
        output.show_json({"released": released, "kept": kept})


def force_unlock(
    lock_id: LockId,
    yes: Annotated[bool, typer.Option("--yes", "-y", "--force", "-force", help="Do not ask.")] = False,
    server: options.Server = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """Break the lock of a client that has died. The id must be that of a holder; see `kl state locks`."""
    lock_id = check_id(lock_id, "A lock id")
    context = _open(server, state)
    holders = context.api.call(holds.HOLDERS, holds.ListHolders(state_name=context.state_name)).holders
    holder = next((each for each in holders if each.id == lock_id and each.kind in ("lock", "run")), None)
    if holder:
        output.show(_table([holder]), stderr=True)
        output.confirm("If this holder is still running, its writes will be refused. Break its lock?", yes=yes)
    elif any(each.id == lock_id and each.kind == "soft_lock" for each in holders):
        raise WrongLockError(f"{lock_id} is a soft lock.", "Release it with `kl state unlock`.")
    reply = context.api.call(holds.FORCE_UNLOCK, holds.OfHold(context.state_name, lock_id))
    _show_released(reply, f"{context.state_name} is not locked.", json)


def _show_released(reply: holds.Released, otherwise: str, json: bool) -> None:
    if json:
        output.show_json(reply)
    elif holder := reply.released:
        output.note(f"Released the {_KINDS.get(holder.kind, holder.kind)} {holder.id} on {holder.state_name}.")
    else:
        output.note(otherwise)


def locks(
    under: options.PrefixArgument = "",
    prefix: options.Prefix = "",
    server: options.Server = None,
    state: options.State = None,
    json: options.Json = False,
) -> None:
    """List every lock, run, soft lock, reservation and waiter, across states."""
    context = options.open_context(server=server, state=state)
    request = holds.ListHolders(
        parse_prefix(options.one_prefix(under, prefix)), None if state is None else context.state_name
    )
    reply = context.api.call(holds.HOLDERS, request)
    if json:
        output.show_json(reply)
    elif reply.holders:
        output.show(_table(reply.holders))
    else:
        output.note("Nothing is held.")


def _table(holders: list[Holder]) -> Table:
    rows = [
        (
            holder.state_name,
            _KINDS.get(holder.kind, holder.kind),
            holder.id,
            f"{holder.who} ({holder.actor})" if holder.who else holder.actor,
            format_duration(holder.age_seconds),
            _time_left(holder),
            "; ".join(filter(None, [holder.operation, _writes(holder), holder.reason, holder.link])),
        )
        for holder in holders
    ]
    return output.table(["State", "Kind", "Id", "Holder", "Age", "Ends in", "For"], rows)


def _time_left(holder: Holder) -> str:
    if holder.expires_at is None:
        return "never"
    return format_duration((holder.expires_at - holder.created_at).total_seconds() - holder.age_seconds)


def _writes(holder: Holder) -> str:
    writes = holder.writes or []
    return ", ".join(writes[:_LISTED]) + (f" and {len(writes) - _LISTED:,} more" if len(writes) > _LISTED else "")
