"""`kl plan --all`, `kl apply --all` and the apply of a saved set, from top to bottom.

A stack's failure is not raised. It is in the result, with what became of all the others.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from kl.core import approval
from kl.core.api import reviews
from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import Review
from kl.errors import InterruptedRunError, KlError, RuleError, StalePlanError
from kl.run import review, saving
from kl.run.job import Request
from kl.stacks import saved_sets, set_file
from kl.stacks.finding import Finder
from kl.stacks.guards import Guards, require_one_token, server_of
from kl.stacks.members import Logs, Member, Steps
from kl.stacks.model import Result, SetResult, Stack
from kl.stacks.order import Order
from kl.stacks.rounds import Rounds
from kl.stacks.set_file import Manifest, Planning
from kl.stacks.variables import require_declared
from kl.terraform import runner, scratch


class SetReporter(Logs, Protocol):
    def note(self, message: str) -> None: ...

    def found(self, stacks: Sequence[Stack]) -> None: ...

    def registered(self, result: SetResult) -> None:
        """Called when the plans have got their review."""

    def confirm(self, result: SetResult, asked_about: Sequence[Result]) -> None:
        """Ask the user whether to apply these plans. Raise unless they agree."""


@dataclass(frozen=True)
class SetRequest:
    """`request` has the command's own settings. Its `flags` win over those of each stack."""

    request: Request
    flags: Mapping[str, Any]
    finder: Finder
    jobs: int
    directories: Sequence[str] = ()
    workspace: str | None = None


def plan(asked: SetRequest, reporter: SetReporter) -> SetResult:
    out = Path(given) if (given := asked.request.arguments.out) else None
    if out:
        saving.check_writable(out, "--out")
        saving.remove_plan(out)
    with runner.signals(), scratch.folder("kl-set-") as folder:
        return _start(asked, reporter, folder if out else None).ending(lambda run: run.plan(out))


def apply(asked: SetRequest, reporter: SetReporter) -> SetResult:
    with runner.signals(), scratch.folder("kl-set-") as folder:
        return _start(asked, reporter, folder).ending(lambda run: run.apply(asks_first=True))


def apply_saved(asked: SetRequest, reporter: SetReporter, source: Path) -> SetResult:
    """What an earlier run of this file has applied is passed over, and what it left unfinished is planned again."""
    with runner.signals(), scratch.folder("kl-set-") as folder:
        manifest, plans = set_file.read(source, folder)
        saved_sets.require_directories(manifest, source)
        kept = saved_sets.kept_path(manifest.id, (each.directory for each in manifest.entries), asked.finder)
        if kept.is_file() and not kept.samefile(source):
            reporter.note(f"Going on with the later plans in {kept}.")
            manifest, plans = set_file.read(kept, folder)
        else:
            # To name a saved plan is to say yes to it.
            for entry in manifest.entries:
                entry.has_consent = entry.has_plan
        members = saved_sets.members_of(manifest, plans, asked.finder, source)
        planning, given = manifest.planning, asked.request
        request = saved_sets.planning_again(given, planning)
        request = replace(request, soft_lock_id=given.soft_lock_id or manifest.soft_lock_id)
        missing = saved_sets.missing_variables(given, planning, asked.finder.base.environ)
        flags = {**saved_sets.switches_of(planning), **asked.flags}
        steps = Steps(request, flags, reporter, folder, missing, given.arguments.variables)
        order = Order([member.stack for member in members])
        require_one_token([member.stack for member in members if member.status in ("planned", "waiting")])
        reporter.found(order.stacks)
        run = _Run(Rounds(order, members, steps, asked.jobs), steps, reporter, asked, manifest.id, planning)
        return run.ending(lambda run: run.apply(asks_first=False))


def _start(asked: SetRequest, reporter: SetReporter, folder: Path | None) -> "_Run":
    variables = asked.request.arguments.variables
    stacks = asked.finder.find(asked.directories, asked.workspace)
    require_declared(variables, stacks)
    require_one_token(stacks)
    order = Order(stacks).link(variables)
    reporter.found(order.stacks)
    steps = Steps(asked.request, asked.flags, reporter, folder)
    rounds = Rounds(order, map(Member, order.stacks), steps, asked.jobs)
    return _Run(rounds, steps, reporter, asked, secrets.token_hex(8), None)


class _Run:
    def __init__(
        self,
        rounds: Rounds,
        steps: Steps,
        reporter: SetReporter,
        asked: SetRequest,
        set_id: str,
        planning: Planning | None,
    ) -> None:
        self._rounds, self._steps, self._reporter = rounds, steps, reporter
        self._request = steps.request
        self._guards = Guards(rounds.members, steps, asked.jobs)
        self._kept = saved_sets.kept_path(set_id, (each.directory for each in rounds.order.stacks), asked.finder)
        self._id, self._planning = set_id, planning
        self._result = SetResult([])

    def ending(self, work: Callable[["_Run"], None]) -> SetResult:
        try:
            self._guards.find_soft_locks()
            work(self)
        except KeyboardInterrupt:
            self._result.error = InterruptedRunError("Interrupted.")
        except KlError as error:
            self._result.error = error
        finally:
            self._guards.release_reservations()
        if isinstance(self._result.error, InterruptedRunError):
            self._skip_the_rest("the run was interrupted")
        return self._so_far()

    def plan(self, out: Path | None) -> None:
        """After any failure there is no file, review or new soft lock: a pipeline must not go on with a part."""
        rounds, guards = self._rounds, self._guards
        rounds.plan()
        planned, waiting = rounds.with_status("planned"), rounds.with_status("waiting")
        self._judge(reserve=False)
        is_complete = False
        try:
            if guards.soft_lock_id and not self._has_failures():
                guards.take_soft_locks([*planned, *waiting])
                if not self._has_failures():
                    self._judge(reserve=True)
            if out and not self._has_failures():
                self._register(planned)
                if not self._has_failures():
                    self._save(out)
            is_complete = not self._has_failures()
        finally:
            guards.release_soft_locks(
                rounds.with_status("unchanged") if is_complete else rounds.members, only_new=not is_complete
            )

    def apply(self, *, asks_first: bool) -> None:
        """With `asks_first`, the first plans need the user's own yes even where someone approves them."""
        rounds = self._rounds
        self._require_fresh()
        while not all(member.is_done for member in rounds.members):
            refused = len(rounds.with_status("refused"))
            rounds.plan()
            self._judge(reserve=len(rounds.with_status("refused")) == refused)
            if len(rounds.with_status("refused")) > refused:
                self._skip_the_rest("a plan of the set was refused")
                return
            self._get_consent(asks_first=asks_first)
            rounds.apply(self._guards.soft_lock_id, has_limits=_has_limits(self._result.quota))
            self._guards.release_soft_locks(each for each in rounds.with_status("unchanged") if each.is_done)
            asks_first = False
        if not self._has_failures():
            self._kept.unlink(missing_ok=True)

    def _judge(self, *, reserve: bool) -> None:
        self._result.quota = (
            self._guards.judge(self._rounds.with_status("planned"), reserve=reserve) or self._result.quota
        )

    def _require_fresh(self) -> None:
        """Found only at its turn, a stale plan would leave the set half applied."""
        for member in self._rounds.with_status("planned"):
            if member.review and member.review.status == "stale":
                member.fail(
                    StalePlanError(f"The plan is stale: {member.review.state_name} has changed since.", "Plan again.")
                )
                self._skip_the_rest("a plan of the set is stale")

    def _get_consent(self, *, asks_first: bool) -> None:
        """Plans that were agreed to earlier go first, so that a question about a new one does not hold them up."""
        request = self._request
        planned = [member for member in self._rounds.with_status("planned") if not member.is_cleared]
        agreed = [
            each for each in planned if each.has_consent and (each.review or not review.is_required(each.stack.context))
        ]
        planned = agreed or planned
        new = [member for member in planned if member.review is None]
        unasked = [] if request.arguments.auto_approve else [member for member in planned if not member.has_consent]
        if request.override_rules is None:
            kept = self._keep_for_approval(new)
            if kept and asks_first and request.wait_for_approval and unasked:
                self._ask(unasked, kept)
                unasked = []
            self._require_approved(planned, kept)
            approved = {each for each in planned if each.review and each.review.decided_by}
            unasked = [each for each in unasked if asks_first or each not in approved]
        if unasked:
            self._ask(unasked, None)
        for member in planned:
            member.has_consent = member.is_cleared = True

    def _keep_for_approval(self, new: Sequence[Member]) -> Path | None:
        """An approval is for these very plans, so they are saved. Another run would make others."""
        if not any(review.is_required(member.stack.context) for member in new):
            return None
        failures = len(self._rounds.with_status("failed", "refused"))
        self._guards.take_soft_locks([*new, *self._rounds.with_status("waiting")])
        self._judge(reserve=True)
        if len(self._rounds.with_status("failed", "refused")) > failures or not self._register(new):
            raise KlError("These plans could not be put up for approval, so none of them was applied.")
        review.make_room(self._kept.parent)
        self._save(self._kept)
        return self._kept

    def _require_approved(self, planned: Sequence[Member], kept: Path | None) -> None:
        """A set is decided on as a whole, so one of its plans tells when. The others may have expired, though."""
        by_set = defaultdict[str, dict[str, Member]](dict)
        for member in planned:
            if member.review and member.review.set_id:
                by_set[member.review.set_id][member.review.id] = member
        for set_id, members in by_set.items():
            context = server_of(members.values())
            telling = max(filter(None, (each.review for each in members.values())), key=lambda each: each.required)
            try:
                review.await_approval(context, telling.id, self._request.wait_for_approval, self._reporter.note)
            except RuleError as refusal:
                if kept:
                    review.point_to_kept_plan(refusal, kept)
                raise
            finally:
                whole = context.api.call(reviews.SHOW, reviews.OfReview(set_id, brief=True))
                self._result.review, self._result.review_page = whole, review.page_of(context, whole)
            for own in (each for each in whole.members if each.id in members):
                members[own.id].review = own
                if obstacle := approval.obstacle(own):
                    raise obstacle

    def _ask(self, unasked: Sequence[Member], kept: Path | None) -> None:
        try:
            self._reporter.confirm(self._so_far(), unasked)
        except BaseException:
            if kept and (registered := self._result.review):
                with suppress(KlError):  # It must not hide the error that led here.
                    withdrawal = reviews.Decide(registered.id, "Its author did not go on with it")
                    server_of(each for each in unasked if each.review).api.call(reviews.REJECT, withdrawal)
                kept.unlink()
                self._guards.release_soft_locks(self._rounds.members, only_new=True)
            raise

    def _register(self, planned: Sequence[Member]) -> Review | None:
        if registered := self._guards.register(planned, self._rounds.with_status("waiting")):
            context = server_of(each for each in planned if each.review)
            self._result.review, self._result.review_page = registered, review.page_of(context, registered)
            self._reporter.registered(self._so_far())
        return registered

    def _save(self, path: Path) -> None:
        members = self._rounds.members
        planning = self._planning or saved_sets.planning_of(self._request, self._steps.flags, members)
        manifest = Manifest(id=self._id, soft_lock_id=self._guards.soft_lock_id, planning=planning, entries=[])
        saved_sets.save(path, manifest, self._rounds.order.stacks, members)

    def _has_failures(self) -> bool:
        return any(member.has_failed for member in self._rounds.members)

    def _skip_the_rest(self, reason: str) -> None:
        for member in self._rounds.members:
            if member.status in ("planned", "waiting"):
                member.skip(reason)
            member.is_done = True

    def _so_far(self) -> SetResult:
        self._result.results = list(self._rounds.members)
        return self._result


def _has_limits(verdict: QuotaReply | None) -> bool:
    return verdict is not None and any(level.hard_limit is not None for _, _, level in verdict.dimensions())
