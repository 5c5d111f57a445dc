"""Runs, soft locks and the list of who holds what."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Empty, Endpoint, Id, OfState, Role, Seconds, Text
from kl.core.api.reviews import Digest
from kl.core.api.rules import Reason
from kl.core.api.slices import Scope
from kl.core.api.states import Head

DEFAULT_LEASE = 300.0
DEFAULT_SOFT_LOCK_TTL = 86400.0

# Query parameters of a lock address, and of a slice's address.
TICKET_PARAM = "ticket"
SOFT_LOCK_PARAM = "soft_lock_id"
RUN_PARAM = "run"

# lock: a plain binary's. run: kl's, with a lease. waiter: a queued request for the whole state.
Kind = Literal["lock", "run", "soft_lock", "reservation", "waiter"]


class Holder(Struct):
    """`actor` is the token's name and `who` what the client said of itself. `writes` is null for a whole state."""

    id: str
    kind: Kind
    state_name: str
    actor: str
    who: str
    operation: str
    reason: str
    link: str
    created_at: datetime
    expires_at: datetime | None
    age_seconds: float
    writes: list[str] | None = None


class StartRun(OfState):
    """Hold a state, or a scope of it, for as long as the lease is renewed. Repeating an id is harmless.

    On a whole state the binary's own LOCK joins the run when its address carries `ticket`. With `adopt`, for a
    plan whose lock address is fixed, the next apply LOCK with the same token and the same `Who` joins it instead.
    A scoped run's slice is served to its run token. A scoped plan blocks nobody.
    """

    id: Id
    operation: Literal["plan", "apply"]
    lease_seconds: Annotated[float, msgspec.Meta(ge=1, le=86400)] = DEFAULT_LEASE
    who: Text = ""
    link: Text = ""
    ticket: Id | None = None
    adopt: bool = False
    soft_lock_id: Id | None = None
    scope: Scope | None = None
    commit: Text = ""
    # Whether files differ from that commit.
    uncommitted: bool = False
    # Of the saved plan that is to be applied. It finds the plan's review.
    plan_digest: Digest | None = None
    override_rules: Reason | None = None


class RunStarted(Struct):
    """`slice_resources` counts the managed instances in a scoped run's slice."""

    head: Head
    slice_resources: int | None = None
    review_id: str | None = None


class OfHold(OfState):
    id: Id


class EndRun(OfHold):
    """`applied` ends a plan's soft lock even when the apply had nothing to write."""

    applied: bool = False
    # The binary was never started on the apply, so the plan's approval can be used again.
    never_began: bool = False
    # Terraform was killed during the apply, with no time to save the state.
    killed: bool = False


class TakeSoftLock(OfState):
    """Take or renew. One taken `for_plan` ends with its apply; any other lasts until it is unlocked."""

    id: Id
    ttl_seconds: Seconds = DEFAULT_SOFT_LOCK_TTL
    who: Text = ""
    reason: Text = ""
    link: Text = ""
    for_plan: bool = False
    scope: Scope | None = None


class ReleaseSoftLock(OfHold):
    """With `for_plan`, a soft lock taken by hand stays and only its reservation goes.

    With `expires_at`, it is refused if the soft lock has been taken again or renewed since it was seen to end then.
    """

    for_plan: bool = False
    expires_at: datetime | None = None


class Released(Struct):
    released: Holder | None


class ListHolders(Struct, omit_defaults=True):
    prefix: str = ""
    state_name: str | None = None


class Holders(Struct):
    holders: list[Holder]


_BASE = "/v1/api"
START_RUN = Endpoint("POST", f"{_BASE}/runs/start", StartRun, RunStarted, Role.PLAN, "Start a run; applies need apply")
RENEW_RUN = Endpoint("POST", f"{_BASE}/runs/renew", OfHold, Empty, Role.PLAN, "Renew a run's lease")
END_RUN = Endpoint("POST", f"{_BASE}/runs/end", EndRun, Head, Role.PLAN, "End a run")
SOFT_LOCK = Endpoint("POST", f"{_BASE}/soft-locks/take", TakeSoftLock, Holder, Role.APPLY, "Take or renew a soft lock")
SOFT_UNLOCK = Endpoint("POST", f"{_BASE}/soft-locks/release", ReleaseSoftLock, Released, Role.APPLY, "End a soft lock")
FORCE_UNLOCK = Endpoint("POST", f"{_BASE}/locks/force-unlock", OfHold, Released, Role.APPLY, "Break a lock or a run")
HOLDERS = Endpoint("GET", f"{_BASE}/locks", ListHolders, Holders, Role.READ, "List every holder", reach="prefix")
