"""What a `--changed` run says about itself, in a terminal, a summary and JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kl.changed.selection import ChosenBlocks
from kl.core.addresses import without_keys
from kl.core.api.baselines import Applied
from kl.core.text import one_line, plural
from kl.plan.model import Plan

OUTSIDE = "Finding changes that were made outside is the job of `kl drift`."
_NAMED = 3
_MOST_WARNINGS = 5

Quote = Callable[[str], str]


@dataclass(frozen=True)
class Report:
    """`everything` is the reason why all is planned, as a clause. `blocks` counts those of the configuration.

    `undoes` has the blocks that are as they were before an apply, and `rewritten` those that another writer changed.
    `version` is the version of the state that was compared. `replanned` says why an earlier plan was not enough.
    """

    everything: str = ""
    blocks: int = 0
    chosen: ChosenBlocks = field(default_factory=ChosenBlocks)
    gone: frozenset[str] = frozenset()
    last: Applied | None = None
    undoes: dict[str, Applied] = field(default_factory=dict)
    rewritten: frozenset[str] = frozenset()
    version: int | None = None
    replanned: str = ""

    @property
    def is_empty(self) -> bool:
        return not self.everything and not self.chosen.differing

    @property
    def left_alone(self) -> int:
        return 0 if self.everything else self.blocks - len(self.chosen.addresses) + len(self.gone)

    def headline(self) -> str:
        if self.everything:
            return f"Planning everything, because {self.everything}."
        if self.is_empty:
            since = f" since the apply {describe(self.last)}" if self.last else ""
            return f"Nothing has changed{since}."
        differing, affected = len(self.chosen.differing), len(self.chosen.affected)
        also = f", and {affected:,} that {'they affect' if differing > 1 else 'it affects'}" if affected else ""
        return f"Planning {plural(differing, 'changed block')}{also}."

    def footer(self) -> str:
        return "" if self.everything else f"Left alone: {plural(self.left_alone, 'block')}. {OUTSIDE}"

    def reasons(self) -> dict[str, str]:
        chosen = self.chosen
        return chosen.differing | {address: f"it reads {read}" for address, read in chosen.affected.items()}

    def paragraphs(self, plan: Plan, quote: Quote) -> list[str]:
        """For a Markdown summary. `quote` makes a user's text inert."""
        if self.everything:
            return [f"`--changed` planned everything: {quote(self.everything)}", *self._warnings_in_bold(plan, quote)]
        planned = plural(len(self.chosen.addresses), "block")
        return [f"`--changed` planned {planned}. {self.footer()}", *self._warnings_in_bold(plan, quote)]

    def _warnings_in_bold(self, plan: Plan, quote: Quote) -> list[str]:
        return [f"**Warning:** {warning}" for warning in self.warnings(plan, quote)[:_MOST_WARNINGS]]

    def warnings(self, plan: Plan, quote: Quote = one_line) -> list[str]:
        """Only what the plan really changes is worth a warning."""
        changed = changed_blocks(plan)
        by_apply = defaultdict(list)
        for address, applied in self.undoes.items():
            if address in changed:
                by_apply[describe(applied, quote), address in self.gone].append(address)
        lines = []
        for (by_whom, gone), addresses in by_apply.items():
            if gone:
                what = f"The apply {by_whom} added {_some(addresses, quote)}, which this checkout lacks"
            else:
                what = f"This checkout has {_some(addresses, quote)} as before the apply {by_whom}"
            lines.append(f"{what}. Applying this plan undoes that work. Unless you mean to, update your checkout.")
        if overwritten := sorted(self.rewritten & changed):
            lines.append(
                f"The code of {_some(overwritten, quote)} has not changed here, but another run or a failed apply "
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
            "undoes": [
                {"address": address, "who": applied.who, "actor": applied.actor, "at": _moment(applied)}
                for address, applied in self.undoes.items()
                if address in changed
            ],
        }


def changed_blocks(plan: Plan) -> set[str]:
    blocks = {without_keys(change.address) for change in plan.changes if change.is_change}
    return blocks | {f"output.{name}" for name, actions in plan.output_changes.items() if actions != ("no-op",)}


def describe(applied: Applied, quote: Quote = one_line) -> str:
    return f"by {quote(applied.who or applied.actor)} at {_moment(applied):%Y-%m-%d %H:%M} UTC"


def _moment(applied: Applied) -> datetime:
    return datetime.fromtimestamp(applied.at, UTC)


def _some(addresses: Iterable[str], quote: Quote) -> str:
    listed = sorted(addresses)
    more = f" and {len(listed) - _NAMED:,} more" if len(listed) > _NAMED else ""
    return ", ".join(map(quote, listed[:_NAMED])) + more
