"""What the steps of a plan or an apply hand on. Each is built once, whole, and never changed."""

from dataclasses import dataclass
from pathlib import Path

from kl.changed.report import Report
from kl.core.api.holds import Holder
from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import PlanSummary
from kl.core.api.slices import Scope
from kl.core.api.states import Head
from kl.faststart.interface import NOT_PLANNED, Verdict
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.run.lease import Run
from kl.run.wiring import UNCHANGED, Wiring
from kl.scoped.selection import Selection, targets_of
from kl.terraform.binaries.binary import Binary


@dataclass(frozen=True, kw_only=True)
class Access:
    """How Terraform gets at the state, and what is held on the server meanwhile.

    `lock` tells whether Terraform should lock. `head` is the state as it was found, or None on a backend that is not
    KiloLock's. `ticket` is what lets Terraform's own lock request join `run`.
    """

    lock: bool
    route: Wiring = UNCHANGED
    run: Run | None = None
    head: Head | None = None
    ticket: str | None = None
    soft_lock: Holder | None = None  # On the whole state, taken before it was planned.


@dataclass(frozen=True, kw_only=True)
class Planned:
    """A plan that has been made and read, but not judged. Its file and its `access` last until the run lets go."""

    path: Path
    plan: Plan
    has_changes: bool
    binary: Binary
    encrypted: bool
    access: Access
    began_at: float = 0.0  # When Terraform started to plan, in seconds since the epoch.
    selection: Selection | None  # None for a saved plan, whose selection was made by an earlier command.
    scope: Scope | None = None  # The rows that a plan of a slice reads and writes.
    changed: Report | None = None  # What --changed found.
    baseline: Pending | None = None  # What applying it will record.
    refresh_targets: list[str] | None = None  # From the note of a saved refresh-only plan.
    soft_lock: Holder | None = None  # What protects it until it is applied.

    @property
    def targets(self) -> list[str]:
        return targets_of(self.selection) if self.selection else []


@dataclass(frozen=True, kw_only=True)
class Outcome(Planned):
    """A plan with the server's verdict on it. `head` and `quota` are None on a backend that is not KiloLock's."""

    summary: PlanSummary
    fast_start: Verdict = NOT_PLANNED
    head: Head | None = None  # After an apply, the state as that left it.
    quota: QuotaReply | None = None
    review_id: str | None = None

    @property
    def state_name(self) -> str | None:
        return self.head.state_name if self.head else None
