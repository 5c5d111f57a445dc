"""Planning on a slice, with the guards that keep a cut configuration from changing the result."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from kl.errors import BinaryFailedError, InvalidInputError
from kl.plan.model import Plan
from kl.scoped.cut import Cut
from kl.scoped.plan_scope import outside_the_slice
from kl.scoped.selection import Obstacle
from kl.scoped.shadow import Shadow
from kl.terraform.streams import Sink


class Planner(Protocol):
    @property
    def environ(self) -> Mapping[str, str]: ...

    def plan(self, path: Path, targets: Sequence[str], sink: Sink, shadow: Shadow | None = None) -> Plan:
        """Run `terraform plan` on the slice into `path`, in the shadow or else in the real directory."""


def plan_slice(cut: Cut, planner: Planner, path: Path, sink: Sink, note: Callable[[str], None]) -> Plan | Obstacle:
    """An error in a cut configuration may come from the cut, so it is an obstacle. In the whole one it is raised."""
    if not cut.pruned:
        plan = planner.plan(path, cut.targets, sink)
        return _reach_outside(cut, plan) or plan
    try:
        with cut.shadow(planner.environ) as shadow:
            plan = planner.plan(path, cut.targets, sink, shadow)
    except BinaryFailedError:
        return Obstacle("the cut configuration could not be planned")
    except OSError as error:
        return Obstacle(f"the cut configuration could not be written ({error.strerror})")
    if obstacle := _reach_outside(cut, plan):
        return obstacle
    try:
        if reason := cut.why_unusable(plan):
            return Obstacle(reason)
        doubt = cut.why_confirm(plan)
    except (InvalidInputError, OSError):
        # These checks look at the blocks that depend on the slice, in modules that were not read before.
        return Obstacle("kl cannot read a module that depends on the scope")
    if doubt is None:
        return plan
    note(f"Checking the plan against the uncut configuration, because {doubt}.")
    return _confirm(cut, planner, path.with_name("confirmation"), plan, doubt) or plan


def _reach_outside(cut: Cut, plan: Plan) -> Obstacle | None:
    if address := outside_the_slice(plan, cut.slice):
        return Obstacle(f"the plan reaches {address}, which kl did not foresee", needs_whole_state=True)
    return None


def _confirm(cut: Cut, planner: Planner, path: Path, plan: Plan, doubt: str) -> Obstacle | None:
    """Plan the same slice in the real directory. Only the same changes let the first plan stand."""
    path.touch(0o600)
    try:
        uncut = planner.plan(path, cut.targets, lambda _descriptor, _line: None)
    except BinaryFailedError:
        return Obstacle(f"{doubt}, and that could not be confirmed")
    finally:
        path.unlink(missing_ok=True)
    ours, theirs = _changes(cut, plan), _changes(cut, uncut)
    differing = [address for address in ours.keys() | theirs.keys() if ours.get(address) != theirs.get(address)]
    return Obstacle(f"the cut configuration gives another plan for {min(differing)}") if differing else None


def _changes(cut: Cut, plan: Plan) -> dict[str, object]:
    """What two plans of one slice must agree on."""
    # A program may answer differently each time, as Lambda packagers do with a time stamp.
    found_by_scan = cut.analysis.exposure
    values_are_steady = not found_by_scan.programs or bool(found_by_scan.unsure)
    found: dict[str, object] = {}
    for change in plan.changes:
        if change.mode == "managed" and change.is_change:
            address = f"{change.address} (deposed {change.deposed})" if change.deposed else change.address
            found[address] = (change.actions, bytes(change.change.after) if values_are_steady else b"")
    return found | {f"output.{name}": did for name, did in plan.output_changes.items() if did != ("no-op",)}
