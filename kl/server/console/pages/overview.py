"""The first page: what needs someone, then what happened lately."""

from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from kl.core.api import holds, reviews
from kl.core.api.endpoint import Role
from kl.core.api.holds import Holder
from kl.core.text import plural
from kl.server.console.paging import PAGE_ITEMS
from kl.server.console.visit import PageRoute, Visit
from kl.server.services.views import quota_usage
from kl.server.store import estate

_LOCKS = ("lock", "run", "soft_lock")
_OF_EACH_KIND, _RECENT_WRITES = 4, 8
# An apply rarely takes an hour, and a plan under review rarely waits for more than a working day.
_OLD_AFTER_SECONDS = {"lock": 3600, "run": 3600, "soft_lock": 12 * 3600}


class Concern(NamedTuple):
    title: str
    detail: str
    url: str
    since: datetime | None = None
    icon: str = ""
    style: str = ""


class _Kind(NamedTuple):
    """The first few concerns of one kind, how many there are in all, and the page that lists them."""

    first: list[Concern]
    total: int
    noun: str
    url: str
    icon: str
    style: str

    def listed(self) -> list[Concern]:
        concerns = list(self.first)
        if left_out := self.total - len(concerns):
            concerns.append(Concern(plural(left_out, f"more {self.noun}"), "See them all", self.url))
        return [concern._replace(icon=self.icon, style=self.style) for concern in concerns]


def _kept_writes(visit: Visit) -> _Kind:
    kept = estate.kept(visit.db, visit.caller, _OF_EACH_KIND)
    concerns = [
        Concern(
            f"A write to {write.state_name} was refused",
            write.reason,
            visit.url("locks/kept", state=write.state_name, id=write.id),
            write.created_at,
        )
        for write in kept.items
    ]
    return _Kind(concerns, kept.total, "kept write", visit.url("locks"), "alert", "bad")


def _unfinished_applies(visit: Visit) -> _Kind:
    found = estate.unfinished_applies(visit.db, visit.caller)
    concerns = [
        Concern(
            f"An apply of {name} never finished",
            f"{plural(len(apply.addresses) + apply.unlisted, 'object')} may exist that the state lacks",
            visit.state_url(name),
            apply.started_at,
        )
        # No other page lists them across states.
        for name, apply in found[:PAGE_ITEMS]
    ]
    return _Kind(concerns, len(found), "unfinished run", visit.url("states"), "alert", "bad")


def _waiting_reviews(visit: Visit) -> _Kind:
    waiting = visit.ask(reviews.LIST, reviews.ListReviews(waiting=True, limit=1000)).reviews
    concerns = [
        Concern(
            f"A plan for {review.place} waits for approval",
            f"By {review.author} · {review.summary.headline}",
            visit.url(f"reviews/{review.id}"),
            review.created_at,
        )
        for review in waiting[:_OF_EACH_KIND]
    ]
    return _Kind(concerns, len(waiting), "waiting review", visit.url("reviews"), "review", "info")


def _old_locks(visit: Visit, holders: list[Holder]) -> _Kind:
    old = [holder for holder in holders if holder.age_seconds > _OLD_AFTER_SECONDS.get(holder.kind, float("inf"))]
    concerns = [
        Concern(
            f"{holder.state_name} has an old {holder.kind.replace('_', ' ')}",
            " · ".join(filter(None, [f"Held by {holder.actor}", holder.who, holder.reason])),
            visit.url("locks", state=holder.state_name),
            holder.created_at,
        )
        for holder in old[:_OF_EACH_KIND]
    ]
    return _Kind(concerns, len(old), "old lock", visit.url("locks"), "lock", "warn")


def _drift(visit: Visit) -> _Kind:
    drifted = estate.drifted(visit.db, visit.caller, _OF_EACH_KIND)
    concerns = [
        Concern(
            f"{drift.state_name} has drifted",
            f"{plural(drift.changed_outside, 'resource')} changed outside Terraform",
            visit.state_url(drift.state_name),
            drift.checked_at,
        )
        for drift in drifted.items
    ]
    return _Kind(concerns, drifted.total, "drifted state", visit.url("states", drifted=1), "drift", "warn")


def _quotas(visit: Visit) -> _Kind:
    near = quota_usage.near_limits(visit.db, visit.caller)
    concerns = [
        Concern(
            f"{usage.path} is {usage.standing}",
            f"{usage.used:,} of {usage.nearest_limit:,} {usage.type or 'resources'} in use or reserved",
            visit.url("quota", path=usage.path),
        )
        for usage in near[:_OF_EACH_KIND]
    ]
    return _Kind(concerns, len(near), "quota", visit.url("quota"), "quota", "warn")


def _first_commands(visit: Visit) -> str:
    """The example's name lies under the caller's own prefix."""
    own = [part for part in visit.caller.home.split("/") if part]
    name = "/".join(own + ["acme", "dev", "app"][len(own) :])
    return f"kl login {visit.server_url}\nkl init --server {visit.server_url} --state {name}\nkl apply"


def overview(visit: Visit) -> Response:
    if not visit.may(Role.READ):
        return visit.page("open_state.html")
    holders = visit.ask(holds.HOLDERS, holds.ListHolders()).holders
    kinds = [
        _kept_writes(visit),
        _unfinished_applies(visit),
        _waiting_reviews(visit),
        _old_locks(visit, holders),
        _drift(visit),
        _quotas(visit),
    ]
    return visit.page(
        "overview.html",
        totals=estate.totals(visit.db, visit.caller),
        locked=len({holder.state_name for holder in holders if holder.kind in _LOCKS}),
        concerns=[concern for kind in kinds for concern in kind.listed()],
        concern_count=sum(kind.total for kind in kinds),
        activity=estate.recent_writes(visit.db, visit.caller, _RECENT_WRITES),
        first_commands=_first_commands(visit),
    )


PAGES = [PageRoute("GET", "", Role.OUTPUTS, overview)]
