"""Who holds what, ending a hold, and resolving kept writes."""

from typing import Any

from starlette.responses import Response

from kl.core.api import holds, quota, recovery
from kl.core.api.endpoint import OfState, Role
from kl.core.api.holds import Holder
from kl.core.api.recovery import KeptWrite
from kl.errors import NotFoundError, WrongLockError
from kl.server.console.paging import page_of
from kl.server.console.rendering import operation, relative
from kl.server.console.visit import PageRoute, Question, Style, Visit, download
from kl.server.store import estate

_KEPT_A_PAGE = 30
_CONSEQUENCES = {
    "lock": "If its holder is still applying, their next write is refused and kept for recovery, and someone else may "
    "build the same objects meanwhile. Make sure that the holder is gone.",
    "run": "kl stops that run, and what it has built is kept for recovery. A run whose job has died ends by itself "
    "when its lease runs out.",
    "soft_lock": "Others can apply again, which can make the plan that it protects stale.",
    "reservation": "Others can use the quota that it set aside, and its plan may then be refused.",
}


def listing(visit: Visit) -> Response:
    name = str(visit.state()) if visit.text("state") else None
    holders = visit.ask(holds.HOLDERS, holds.ListHolders(state_name=name)).holders
    start = visit.number("kept") or 0
    newest = estate.kept(visit.db, visit.caller, start + _KEPT_A_PAGE + 1, name)
    kept = page_of(newest.items, start, limit=_KEPT_A_PAGE)
    return visit.page(
        "locks/list.html", holders=page_of(holders, visit.number("cursor")), kept=kept, kept_count=newest.total
    )


def _holder(visit: Visit) -> Holder:
    name = str(visit.state())
    visit.require(Role.APPLY, name, "Ending a hold")
    for holder in visit.ask(holds.HOLDERS, holds.ListHolders(state_name=name)).holders:
        if holder.id == visit.fields.get("id") and holder.kind in _CONSEQUENCES:
            return holder
    raise NotFoundError("That hold has ended already.", "Nothing was changed.")


def _as_seen(holder: Holder) -> str:
    """An id can be taken again by someone else. A soft lock also changes hands when it is renewed."""
    return f"{holder.actor} {holder.expires_at if holder.kind == 'soft_lock' else holder.created_at}"


def unlock_question(visit: Visit) -> Response:
    holder = _holder(visit)
    kind, is_forced = holder.kind.replace("_", " "), holder.kind in ("lock", "run")
    question = Question(
        title=f"Force this {kind} open?" if is_forced else f"Release this {kind}?",
        facts={
            "State": holder.state_name,
            "Id": holder.id,
            "Held by": f"{holder.actor} ({holder.who})" if holder.who else holder.actor,
            "Operation": operation(holder.operation),
            "Reason": holder.reason,
            "Taken": relative(holder.created_at),
        },
        consequence=_CONSEQUENCES[holder.kind],
        button="Force unlock" if is_forced else "Release",
        fields={"state": holder.state_name, "id": holder.id, "seen": _as_seen(holder)},
        back=visit.url("locks"),
    )
    return visit.page("confirm.html", question=question)


def unlock(visit: Visit) -> Response:
    holder = _holder(visit)
    if visit.text("seen") != _as_seen(holder):
        raise WrongLockError(
            f"{holder.actor} has taken or renewed {holder.id} since you opened this page. It was not released.",
            "This is the hold as it is now.",
        )
    if holder.kind == "soft_lock":
        visit.ask(holds.SOFT_UNLOCK, holds.ReleaseSoftLock(holder.state_name, holder.id, expires_at=holder.expires_at))
    elif holder.kind == "reservation":
        visit.ask(quota.RELEASE, quota.Release(holder.state_name, holder.id))
    else:
        visit.ask(holds.FORCE_UNLOCK, holds.OfHold(holder.state_name, holder.id))
    return visit.done(
        f"The {holder.kind.replace('_', ' ')} of {holder.actor} on {holder.state_name} has ended.", "locks"
    )


def _kept_write(visit: Visit) -> KeptWrite:
    for write in visit.ask(recovery.KEPT, OfState(str(visit.state()))).kept_writes:
        if write.id == visit.required_number("id"):
            return write
    raise NotFoundError("That kept write has been accepted or discarded already.", "The state's history shows which.")


def _preferred_side(visit: Visit) -> Any:
    """The route checks that it is a side."""
    return visit.text("prefer") or None


def preview(visit: Visit) -> Response:
    name, write = str(visit.state()), _kept_write(visit)
    found = visit.ask(recovery.PREVIEW, recovery.Preview(name, write.id, _preferred_side(visit)))
    changes = page_of(sorted(found.changes, key=lambda change: change.action != "removed"), visit.number("cursor"))
    return visit.page("locks/kept.html", name=name, write=write, preview=found, changes=changes)


def document(visit: Visit) -> Response:
    name, number = visit.state(), visit.required_number("id")
    content = visit.ask(recovery.DOCUMENT, recovery.OfKept(str(name), number))
    return download(content, f"{'-'.join(name)}-kept-{number}.tfstate", "application/json")


def accept(visit: Visit) -> Response:
    request = recovery.Accept(
        state_name=str(visit.state()),
        id=visit.required_number("id"),
        expected_version=visit.required_number("expected_version"),
        prefer=_preferred_side(visit),
        who="console",
    )
    done = visit.ask(recovery.ACCEPT, request)
    if done.outcome == "nothing":
        message = f"Kept write {request.id} is dropped, and the state is unchanged."
    else:
        message = f"Kept write {request.id} is stored as version {done.version}."
    style: Style = "warn" if done.losses else "good"
    return visit.done(" ".join([message, *done.losses]), f"states/{request.state_name}", style, view="history")


def discard_question(visit: Visit) -> Response:
    name, write = str(visit.state()), _kept_write(visit)
    visit.require(Role.APPLY, name, "Discarding a kept write")
    question = Question(
        title=f"Discard kept write {write.id}?",
        facts={
            "State": name,
            "Sent": f"{relative(write.created_at)} by {write.actor}",
            "Refused because": write.reason,
        },
        consequence="This cannot be undone. Objects that only this write records go on existing, and no state will "
        "track them.",
        button="Discard",
        fields={"state": name, "id": write.id},
        back=visit.url("locks/kept", state=name, id=write.id),
    )
    return visit.page("confirm.html", question=question)


def discard(visit: Visit) -> Response:
    visit.ask(recovery.DISCARD, recovery.OfKept(str(visit.state()), visit.required_number("id")))
    return visit.done(f"Kept write {visit.text('id')} is discarded.", "locks", "info")


PAGES = [
    PageRoute("GET", "locks", Role.READ, listing),
    PageRoute("GET", "locks/unlock", Role.APPLY, unlock_question),
    PageRoute("POST", "locks/unlock", Role.APPLY, unlock, unlock_question),
    PageRoute("GET", "locks/kept", Role.READ, preview),
    PageRoute("POST", "locks/kept", Role.APPLY, accept, preview),
    PageRoute("GET", "locks/download", Role.READ, document),
    PageRoute("GET", "locks/discard", Role.APPLY, discard_question),
    PageRoute("POST", "locks/discard", Role.APPLY, discard, discard_question),
]
