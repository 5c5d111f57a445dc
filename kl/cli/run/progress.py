"""What plan, apply and destroy show as they go, and their JSON."""

import shlex
from pathlib import Path

from kl.changed.report import Report
from kl.cli.quota.view import show_verdict
from kl.cli.run import changed_view
from kl.cli.run.plan_view import show_plan
from kl.cli.run.summary import Summary
from kl.cli.state.locks import show_waiting
from kl.cli.terminal import output
from kl.core import approval
from kl.core.api.reviews import Review
from kl.core.text import plural
from kl.errors import KlError, LockedError
from kl.run.job import Request
from kl.run.results import Outcome
from kl.scoped.cut import Cut
from kl.scoped.selection import Selection, Targets

_LISTED = 15


class Terminal:
    """A workflow's reporter."""

    def __init__(self, request: Request, summary: Summary | None = None) -> None:
        self._arguments = request.arguments
        self.summary = summary or Summary()
        self._waits = request.wait_for_approval > 0
        self._explain = request.explain
        self._scope_shown = False
        self._notes_shown: set[str] = set()

    def note(self, message: str) -> None:
        output.note(message)

    def waiting(self, refusal: LockedError, seconds_left: float) -> None:
        show_waiting(refusal, seconds_left)

    def selected(self, selection: Selection, changed: Report | None) -> None:
        if changed:
            changed_view.show_choice(changed, selection if isinstance(selection, Cut) else None, explain=self._explain)
        elif isinstance(selection, Cut):
            self._show_scope(selection.targets, selection.pulled_in, selection.notes)
        elif isinstance(selection, Targets) and (selection.reason or selection.notes):
            if reason := selection.reason:
                output.note(f"Not sliced, because {reason}: using plain -target on the whole state.", "yellow")
            self._show_scope(selection.addresses, {}, selection.notes)

    def _show_scope(self, targets: list[str], pulled_in: dict[str, str], notes: list[str]) -> None:
        """After a wider selection of the same targets, only what is new."""
        if not self._scope_shown:
            more = f" and {len(targets) - _LISTED:,} more" if len(targets) > _LISTED else ""
            output.note(f"Scope: {', '.join(targets[:_LISTED])}{more}", "bold")
            listed = len(pulled_in) if self._explain else _LISTED
            for unit, why in list(pulled_in.items())[:listed]:
                output.note(f"  with {unit} ({why})")
            if len(pulled_in) > listed:
                output.note(f"  and {plural(len(pulled_in) - _LISTED, 'more block')}; --json lists them all", "dim")
        self._scope_shown = True
        for line in notes:
            if line not in self._notes_shown:
                self._notes_shown.add(line)
                output.note(line)

    def judged(self, outcome: Outcome) -> None:
        output.note("")
        if outcome.head:
            version = f"version {outcome.head.version}" if outcome.head.exists else "new"
            output.note(f"State: {outcome.head.state_name} ({version})")
        show_plan(outcome.summary)
        if outcome.quota:
            show_verdict(outcome.quota)
        if outcome.changed:
            changed_view.show_limits(outcome.changed, outcome.plan, explain=self._explain)
        self.summary.judged(outcome)

    def registered(self, review: Review, page: str) -> None:
        show_need_for_approval(review, page)
        if review.is_waiting:
            self.summary.needs_approval(review.id, page, waits=self._waits)

    def confirm(self, outcome: Outcome) -> None:
        if not self._arguments.input:
            raise KlError("Nothing was changed: -input=false forbids the question.", "Pass --auto-approve to skip it.")
        action = "Destroy these resources in" if self._arguments.destroy else "Apply this plan to"
        output.confirm(f"{action} {outcome.state_name or 'the state'}?", yes=False, flag="--auto-approve")


def show_need_for_approval(review: Review, page: str) -> None:
    if review.is_waiting:
        subject = "These plans need" if review.members else "This plan needs"
        output.note(f"{subject} approval. {approval.how_to_approve(review)}", "yellow")
        output.note(f"Or in the console: {page}")


def show_soft_lock(outcome: Outcome, request: Request) -> None:
    if lock := outcome.soft_lock:
        held = "the plan's scope" if outcome.scope else lock.state_name
        output.note(f"Soft lock {lock.id} holds {held} until {output.when(lock.expires_at)}.")
    elif request.soft_lock_id:
        output.note("No changes, so the plan holds no soft lock.")


def show_next_step(outcome: Outcome, request: Request, directory: str | None) -> None:
    show_soft_lock(outcome, request)
    if out := request.arguments.out:
        words = ["--chdir", directory, str(Path(out).absolute())] if directory else [out]
        output.note(f"Saved the plan. Apply it with: kl apply {shlex.join(words)}")


def document(outcome: Outcome, request: Request, *, applied: bool) -> dict[str, object]:
    """Addresses and actions, never values."""
    changes = [
        {"address": c.address, "actions": c.actions, "previous_address": c.previous_address, "importing": c.importing}
        for c in outcome.plan.changes
        if c.is_change
    ]
    return {
        "state_name": outcome.state_name,
        "binary": {"family": outcome.binary.family, "version": outcome.binary.version},
        "has_changes": outcome.has_changes,
        "counts": outcome.plan.counts,
        "changes": changes,
        "affected_stacks": outcome.summary.stacks,
        "quota": outcome.quota,
        "scope": _scope(outcome),
        "changed": outcome.changed.document(outcome.plan) if outcome.changed else None,
        "fast_start": outcome.fast_start._asdict(),
        "unfinished_applies": outcome.head.unfinished_applies if outcome.head else [],
        "soft_lock": outcome.soft_lock,
        "plan_file": request.arguments.out,
        "review_id": outcome.review_id,
        "applied": applied,
        "state_version": outcome.head.version if outcome.head else None,
    }


def _scope(outcome: Outcome) -> dict[str, object] | None:
    selection, scope = outcome.selection, outcome.scope
    cut = selection if isinstance(selection, Cut) else None
    if not (scope or outcome.targets):
        return None
    return {
        "sliced": scope is not None,
        "pruned": cut.pruned if cut else None,
        "targets": outcome.targets,
        "units": scope.slice.units if scope else [],
        "pulled_in": cut.pulled_in if cut else {},
        "reads": scope.reads if scope else [],
        "writes": scope.writes if scope else [],
        "reason": (selection.reason or None) if isinstance(selection, Targets) else None,
    }
