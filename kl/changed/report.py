"""What a `--changed` run says about itself, in a terminal, a summary and JSON."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kl.changed.selection import ChosenBlocks
from kl.core.addresses import without_keys
from kl.core.api.baselines import Applied
from kl.core.text import one_line, plural
from kl.plan.model import Plan

OUTSIDE = "Finding changes that were made outside is the job of `kl drift`."
_MOST_WARNINGS = 5

Quote = Callable[[str], str]


@dataclass(frozen=True)
class Report:
    """`everything` is the reason why all is planned, as a clause. `blocks` counts those of the configuration.

    `undoes` has the blocks and instances that are as they were before an apply, and `rewritten` the blocks that another
    writer changed. `version` is the version of the state that was compared. `replanned` says why an earlier plan was
    not enough. `unverified` says why Terraform cannot verify the choice. `evaluated_apart` has the blocks that only the
    verifying plan needs. `unread` and `live_data` are as in `Keys`.
    """

    everything: str = ""
    blocks: int = 0
    chosen: ChosenBlocks = field(default_factory=ChosenBlocks)
    unread: Collection[str] = ()
    live_data: set[str] = field(default_factory=set)
    gone: frozenset[str] = frozenset()
    last: Applied | None = None
    undoes: dict[str, Applied] = field(default_factory=dict)
    rewritten: frozenset[str] = frozenset()
    version: int | None = None
    replanned: str = ""
    verified: bool = False
    unverified: str = ""
    warned_before: bool = False
    evaluated_apart: dict[str, str] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not self.everything and not self.chosen.addresses

    @property
    def differing(self) -> dict[str, str]:
        """An edit mostly reaches some output that nothing reads, too. That is named only if it is all there is."""
        return self._stored(self.chosen.differing) or self.chosen.differing

    @property
    def left_alone(self) -> int:
        planned = sum(each not in self.unread and each not in self.gone for each in self.chosen.addresses)
        return 0 if self.everything else self.blocks - planned

    def headline(self) -> str:
        if self.everything:
            return f"Planning everything, because {self.everything}."
        if self.is_empty:
            return self._nothing_has_changed()
        differing, affected = len(self.differing), len(self._stored(self.chosen.affected))
        if not differing:
            return f"No block was edited. Planning {plural(len(self.chosen.evaluated), 'block')} that may have changed."
        also = f", and {affected:,} that {'they affect' if differing > 1 else 'it affects'}" if affected else ""
        return f"Planning {plural(differing, 'changed block')}{also}."

    def conclusion(self, plan: Plan) -> str:
        """For a run that planned only blocks that may have changed, and found that none has."""
        only_evaluated = self.chosen.evaluated and not (self.everything or self.chosen.differing)
        return self._nothing_has_changed() if only_evaluated and not plan.has_changes else ""

    def _nothing_has_changed(self) -> str:
        return f"Nothing has changed{f' since the apply {describe(self.last)}' if self.last else ''}."

    def footer(self) -> str:
        return "" if self.everything else f"Left alone: {plural(self.left_alone, 'block')}. {OUTSIDE}"

    def verification(self) -> str:
        if self.everything or not (self.verified or self.unverified):
            return ""
        if self.verified:
            return "Terraform has verified this choice, in a plan of the whole configuration with no refresh."
        return f"Terraform has not verified this choice, because {self.unverified}."

    def unrepeated_warnings(self) -> str:
        if self.everything or not (self.unverified and self.warned_before):
            return ""
        return "The last plan of the whole stack gave warnings, which this one may lack. `--no-changed` shows them all."

    def reasons(self) -> dict[str, str]:
        chosen = self.chosen
        planned = self.differing | {
            address: f"it reads {read}" for address, read in self._stored(chosen.affected).items()
        }
        others = chosen.evaluated | self.evaluated_apart
        return planned | {address: why for address, why in others.items() if address not in planned}

    def _stored(self, blocks: dict[str, str]) -> dict[str, str]:
        return {address: text for address, text in blocks.items() if address not in self.unread}

    def paragraphs(self, plan: Plan, quote: Quote) -> list[str]:
        """For a Markdown summary. `quote` makes a user's text inert."""
        if self.everything:
            return [f"`--changed` planned everything: {quote(self.everything)}", *self._warnings_in_bold(plan, quote)]
        planned = plural(len(self.reasons()), "block")
        return [f"`--changed` planned {planned}. {self.footer()}", *self._warnings_in_bold(plan, quote)]

    def _warnings_in_bold(self, plan: Plan, quote: Quote) -> list[str]:
        return [f"**Warning:** {warning}" for warning in self.warnings(plan, quote)[:_MOST_WARNINGS]]

    def warnings(self, plan: Plan, quote: Quote = one_line) -> list[str]:
        """Only what the plan really changes is worth a warning."""
        changed = changed_blocks(plan)
        deleted = self.gone | {change.address for change in plan.changes if change.kind == "delete"}
        by_apply = defaultdict(list)
        for address, applied in self.undoes.items():
            if without_keys(address) in changed:
                by_apply[describe(applied, quote), address in deleted].append(address)
        lines = []
        for (by_whom, gone), addresses in by_apply.items():
            if gone:
                what = f"The apply {by_whom} added {some(addresses, quote)}, which this checkout lacks"
            else:
                what = f"This checkout has {some(addresses, quote)} as before the apply {by_whom}"
            lines.append(f"{what}. Applying this plan undoes that work. Unless you mean to, update your checkout.")
        if overwritten := sorted(self.rewritten & changed):
            lines.append(
                f"The code of {some(overwritten, quote)} has not changed here, but another run or a failed apply "
                "changed the state. If that was someone's newer work, applying this plan undoes it."
            )
        return lines

    def document(self, plan: Plan) -> dict[str, object]:
        changed = changed_blocks(plan)
        return {
            "everything": self.everything or None,
            "planned": self.reasons(),
            "instances": self.chosen.instances,
            "left_alone": self.left_alone,
            "verified": self.verified,
            "undoes": [
                {"address": address, "who": applied.who, "actor": applied.actor, "at": _moment(applied)}
                for address, applied in self.undoes.items()
                if without_keys(address) in changed
            ],
        }


def changed_blocks(plan: Plan) -> set[str]:
    blocks = {without_keys(change.address) for change in plan.changes if change.is_change}
    return blocks | {f"output.{name}" for name, actions in plan.output_changes.items() if actions != ("no-op",)}


def describe(applied: Applied, quote: Quote = one_line) -> str:
    return f"by {quote(applied.who or applied.actor)} at {_moment(applied):%Y-%m-%d %H:%M} UTC"


def _moment(applied: Applied) -> datetime:
    return datetime.fromtimestamp(applied.at, UTC)


def some(addresses: Iterable[str], quote: Quote = one_line, most: int = 3) -> str:
    listed = sorted(addresses)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(quote, listed[:most])) + more
