"""Planning on a slice, with the guards that keep a cut from changing the result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from kl.errors import BinaryFailedError, InvalidInputError
from kl.plan.model import Plan
from kl.run.job import Job
from kl.run.results import PlanAgain, Targeting
from kl.scoped.cut import Cut, Doubt, Fallback
from kl.scoped.plan_scope import outside_the_slice
from kl.terraform.streams import Sink
from kl.terraform.target_output import HeldOutput


class Planner(Protocol):
    def __call__(
        self, path: Path, targets: Sequence[str], sink: Sink, *, directory: Path | None, variables: dict[str, str]
    ) -> Plan:
        """Run the binary's `plan` into `path`, in `directory` or the real one, with these environment variables."""


def make_plan(job: Job, path: Path, targeting: Targeting, cut: Cut, planner: Planner) -> Plan:
    """Raises PlanAgain if the plan cannot be trusted. Its text is held back until then, so the user sees one plan."""
    output = HeldOutput(as_printed=job.request.stand_in)
    if cut.pruned:
        plan = _plan_the_cut(job, path, targeting, cut, planner, output)
    else:
        try:
            plan = planner(path, cut.targets, output, directory=None, variables={})
        except BaseException:
            output.release()
            raise
        _require_inside(job, targeting, cut, plan)
    output.release()
    if cut.targets and not targeting.changed:
        job.reporter.note("Only the scope was planned. Any change outside it is left for a later run.")
    return plan


def _plan_the_cut(job: Job, path: Path, targeting: Targeting, cut: Cut, planner: Planner, output: HeldOutput) -> Plan:
    try:
        with cut.shadow(job.context.environ) as shadow:
            plan = planner(path, cut.targets, output, directory=shadow.directory, variables=shadow.environment)
    except BinaryFailedError:
        raise _again(job, targeting, cut.with_whole_configuration("the cut one could not be planned")) from None
    except OSError as error:
        reason = f"the cut one could not be written ({error.strerror})"
        raise _again(job, targeting, cut.with_whole_configuration(reason)) from None
    except BaseException:
        output.release()
        raise
    _require_inside(job, targeting, cut, plan)
    try:
        flaw = cut.flaw(plan)
        doubt = None if flaw else cut.doubted(plan)
    except (InvalidInputError, OSError):
        # These checks look at the blocks that depend on the slice, in modules that were not read before.
        flaw, doubt = "kl cannot read a module that depends on the scope", None
    if doubt:
        flaw = _confirm(job, path.with_name("confirmation"), cut, plan, doubt, planner)
    if flaw:
        raise _again(job, targeting, cut.with_whole_configuration(flaw))
    return plan


def _require_inside(job: Job, targeting: Targeting, cut: Cut, plan: Plan) -> None:
    if address := outside_the_slice(plan, cut.slice):
        raise _again(job, targeting, Fallback(f"the plan reaches {address}, which kl did not foresee", cut.targets))


def _confirm(job: Job, path: Path, cut: Cut, plan: Plan, doubt: Doubt, planner: Planner) -> str | None:
    """Plan the same slice in the real directory. Returns the reason for dropping the cut, if there is one."""
    job.reporter.note(f"Checking the plan against the uncut configuration, because {doubt.reason}.")
    targets = cut.targets_for(doubt.changes)
    if not targets:
        return doubt.reason
    path.touch(0o600)
    try:
        uncut = planner(path, targets, lambda _descriptor, _line: None, directory=None, variables={})
    except BinaryFailedError:
        # Drift can come from the shadow too, as when a provider finds a file that it manages changed.
        if cut.may_see_the_shadow or (plan.drift and doubt.is_loss):
            return f"{doubt.reason}, and that could not be confirmed"
        # An error in an unrelated block does not stop a scoped run.
        job.context.warn(
            "The uncut configuration cannot be planned; `kl validate` may say why. "
            "The plan stands, as no expression in the scope reads a file."
        )
        return None
    finally:
        path.unlink(missing_ok=True)
    ours, theirs = _changes(cut, plan), _changes(cut, uncut)
    differing = [address for address in ours.keys() | theirs.keys() if ours.get(address) != theirs.get(address)]
    return f"the cut one gives another plan for {min(differing)}" if differing else None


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
    # An untargeted cut also plans outputs that -target leaves alone.
    if cut.targets:
        found |= {f"output.{name}": did for name, did in plan.output_changes.items() if did != ("no-op",)}
    return found


def _again(job: Job, targeting: Targeting, choice: Cut | Fallback) -> PlanAgain:
    if isinstance(choice, Cut):
        job.reporter.note(choice.notes[-1])
        return PlanAgain(replace(targeting, cut=choice))
    unsliced = Targeting(choice.targets, reason=choice.reason)
    if not targeting.changed:
        job.reporter.scoped(unsliced)
    return PlanAgain(unsliced)
