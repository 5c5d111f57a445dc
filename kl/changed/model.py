"""What kl works out from a configuration in order to compare it with a baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kl.changed.files import Lookup
from kl.core.api.baselines import BlockKey, Source
from kl.core.slicing.units import Unit


class FileSets:
    """Sets of files, by number. Each is a lookup or a union of earlier sets, so what many read is listed once."""

    def __init__(self) -> None:
        self.sets: list[Lookup | frozenset[int]] = []
        self._numbers: dict[Lookup | frozenset[int], int] = {}

    def number(self, item: Lookup | frozenset[int]) -> int:
        number = self._numbers.setdefault(item, len(self.sets))
        if number == len(self.sets):
            self.sets.append(item)
        return number

    def below(self, numbers: Iterable[int]) -> list[int]:
        """These sets and all their parts, parts first."""
        found = set(numbers)
        pending = list(found)
        while pending:
            if isinstance(parts := self.sets[pending.pop()], frozenset):
                pending += parts - found
                found |= parts
        return sorted(found)

    def lookups(self, numbers: Iterable[int]) -> list[Lookup]:
        return [item for number in self.below(numbers) if isinstance(item := self.sets[number], Lookup)]


@dataclass(slots=True)
class Keys:
    """The keys of a whole configuration. Blocks are named by address."""

    blocks: dict[str, BlockKey] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    # Those of `blocks` that are variables, locals, module outputs and other code that nothing reads, or whose condition
    # may fail with no edit. Each has the units that a cut needs to evaluate it. They can only stop a run.
    unread: dict[str, list[Unit]] = field(default_factory=dict)
    # The blocks whose key may miss a change, with the reason. Those in `if_stored` count only if they have an instance.
    always: dict[str, str] = field(default_factory=dict)
    if_stored: dict[str, str] = field(default_factory=dict)
    # Those of either that only a slice can judge: their change shows in a refresh, or their verdict in the apply.
    needs_slice: set[str] = field(default_factory=set)
    # Those of either that rest on a function such as `timestamp`, and so are likely to change in every plan.
    unrepeatable: set[str] = field(default_factory=set)
    # The `check` blocks. They only warn, where any other condition that fails stops the apply.
    checks: list[str] = field(default_factory=list)
    # The blocks with a condition on what a data source reads.
    guards: set[str] = field(default_factory=set)
    creates_first: set[str] = field(default_factory=set)
    # Resources with real objects, those that run programs, and the data sources that may read the work of either.
    real: set[str] = field(default_factory=set)
    provisioned: set[str] = field(default_factory=set)
    live_data: set[str] = field(default_factory=set)
    # The call or resource whose `for_each` is kept out of a block's key, so that instances can be compared one by one.
    repeated_by: dict[str, Unit] = field(default_factory=dict)
    # Whether some key would be another in a checkout at another path, or for another user.
    depends_on_place: bool = False
    # The files that each block reads, and each such `for_each`.
    file_sets: FileSets = field(default_factory=FileSets)
    files: dict[str, int] = field(default_factory=dict)
    for_each_files: dict[Unit, frozenset[int]] = field(default_factory=dict)
