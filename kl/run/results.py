"""What the steps of a plan or an apply hand on. Each is built once, whole, and never changed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from kl.changed.report import Report
from kl.core.api.holds import Holder
from kl.core.api.quota import QuotaReply
from kl.core.api.slices import Scope
from kl.core.api.states import Head
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.plan.readers import AffectedStack
from kl.terraform.binaries.binary import Binary

if TYPE_CHECKING:
    from kl.changed.snapshot import Snapshot
    from kl.scoped.cut import Cut


@dataclass(frozen=True)
class Targeting:
    """How much a plan covers. Targets without a `cut` mean plain -target on the whole state, for `reason`.

    `snapshot` has the keys for the baseline. Under --changed, `changed` says what they showed at `compared_version`.
    """

    targets: list[str] = field(default_factory=list)
    cut: "Cut | None" = None
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    snapshot: "Snapshot | None" = None
    changed: Report | None = None
    compared_version: int | None = None


class PlanAgain(Exception):
    """A plan on a slice cannot be trusted. Let go of that slice, and plan with this wider `targeting`."""

    def __init__(self, targeting: Targeting) -> None:
        self.targeting = targeting


@dataclass(frozen=True, kw_only=True)
class Planned:
    """A plan that has been made and read, but not judged. Its file at `path` lasts until the workflow returns."""

    path: Path
    plan: Plan
    has_changes: bool
    binary: Binary
    encrypted: bool
    targeting: Targeting
    scope: Scope | None
    baseline: Pending | None = None  # What applying it will record.


@dataclass(frozen=True, kw_only=True)
class Outcome(Planned):
    """A plan with the server's verdict on it. The added fields are None on a backend that is not KiloLock's."""

    state_name: str | None = None
    head: Head | None = None
    quota: QuotaReply | None = None
    soft_lock: Holder | None = None
    review_id: str | None = None
    stacks: list[AffectedStack] = field(default_factory=list)  # Those that read outputs which the plan alters.
