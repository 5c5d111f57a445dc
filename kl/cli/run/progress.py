"""What plan, apply and destroy show as they go, and their JSON."""

import shlex
from functools import partial
from pathlib import Path

from kl.cli.quota.view import show_verdict
from kl.cli.run import changed_view
from kl.cli.run.plan_view import show_plan
from kl.cli.state.locks import show_waiting
from kl.cli.terminal import output
from kl.core import approval
from kl.core.api.reviews import Review
from kl.core.text import plural
from kl.errors import KlError, LockedError
from kl.run.job import Request
from kl.run.results import Outcome, Targeting

_LISTED = 15


class Terminal:
    """A workflow's reporter."""

    def __init__(self, request: Request, summary: Path | None = None) -> None:
        self._arguments = request.arguments
        self._summary = summary
        self._explain = request.explain

    def note(self, message: str) -> None:
        output.note(message)

    def waiting(self, refusal: LockedError, seconds_left: float) -> None:
        show_waiting(refusal, seconds_left)

    def scoped(self, targeting: Targeting) -> None:
        if targeting.changed:
            changed_view.show_choice(targeting.changed, targeting, explain=self._explain)
            return
        if targeting.reason:
            output.note(f"Not sliced, because {targeting.reason}: using plain -target on the whole state.", "yellow")
        more = f" and {len(targeting.targets) - _LISTED:,} more" if len(targeting.targets) > _LISTED else ""
        output.note(f"Scope: {', '.join(targeting.targets[:_LISTED])}{more}", "bold")
        pulled_in = list(targeting.cut.pulled_in.items()) if targeting.cut else []
        listed = len(pulled_in) if self._explain else _LISTED
        for unit, why in pulled_in[:listed]:
            output.note(f"  with {unit} ({why})")
        if len(pulled_in) > listed:
            output.note(f"  and {plural(len(pulled_in) - _LISTED, 'more block')}; --json lists them all", "dim")
        for line in targeting.notes:
            output.note(line)

    def judged(self, outcome: Outcome) -> None:
        output.note("")
        if outcome.head:
            version = f"version {outcome.head.version}" if outcome.head.exists else "new"
            output.note(f"State: {outcome.head.state_name} ({version})")
        show_plan(outcome.plan, outcome.stacks)
        if outcome.quota:
            show_verdict(outcome.quota)
        if outcome.targeting.changed:
            changed_view.show_limits(outcome.targeting.changed, outcome.plan)
        if self._summary:
            from kl.plan.markdown import markdown

            notes = partial(changed.paragraphs, outcome.plan) if (changed := outcome.targeting.changed) else None
            text = markdown(outcome.plan, outcome.quota, outcome.state_name, outcome.stacks, notes=notes)
            self._summary.write_text(text, encoding="utf-8")

    def registered(self, review: Review, page: str) -> None:
        if not (review.required and review.status == "pending"):
            return
        output.note(f"This plan needs approval. {approval.how_to_approve(review)}", "yellow")
        output.note(f"Or in the console: {page}")
        if self._summary:
            with self._summary.open("a", encoding="utf-8") as summary:
                summary.write(f"\n**This plan needs approval:** `kl review approve {review.id}`, or <{page}>\n")

    def confirm(self, outcome: Outcome) -> None:
        if not self._arguments.input:
            raise KlError("Nothing was changed: -input=false forbids the question.", "Pass --auto-approve to skip it.")
        action = "Destroy these resources in" if self._arguments.destroy else "Apply this plan to"
        output.confirm(f"{action} {outcome.state_name or 'the state'}?", yes=False, flag="--auto-approve")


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
        "affected_stacks": outcome.stacks,
        "quota": outcome.quota,
        "scope": _scope(outcome),
        "changed": outcome.targeting.changed.document(outcome.plan) if outcome.targeting.changed else None,
        "soft_lock": outcome.soft_lock,
        "plan_file": request.arguments.out,
        "review_id": outcome.review_id,
        "applied": applied,
        "state_version": outcome.head.version if outcome.head else None,
    }


def _scope(outcome: Outcome) -> dict[str, object] | None:
    targeting = outcome.targeting
    scope = outcome.scope
    if not (scope or targeting.targets):
        return None
    return {
        "sliced": scope is not None,
        "pruned": targeting.cut.pruned if targeting.cut else None,
        "targets": targeting.targets,
        "units": scope.slice.units if scope else [],
        "pulled_in": targeting.cut.pulled_in if targeting.cut else {},
        "reads": scope.reads if scope else [],
        "writes": scope.writes if scope else [],
        "reason": targeting.reason or None,
    }
