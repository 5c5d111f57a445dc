"""From the blocks that differ to the blocks to plan: those, and everything that reads them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kl.core.api.baselines import BlockKey, Difference, Source

_CAUSES = {
    "new": "no apply has recorded it",
    "for_each": "its for_each changed",
    "rows": "its state was changed, or an apply of it failed, since it was last applied in full",
    "reads": "something that it reads has changed in the state",
    "gone": "it is no longer in the configuration",
    "drift": "the last drift check found it",
    "unsettled": "an earlier apply may have left it in need of another",
    "upstream": "the state that it reads has other outputs now, or cannot be checked",
}
_INGREDIENTS = {
    "binary": "the binary's release changed",
    "code": "its code changed, or a value that is passed to it",
    "variables": "a variable that it reads changed",
    "files": "a file or path that it reads changed",
    "provider": "its provider's settings or version changed",
}


def reason_for(difference: Difference) -> str:
    if difference.cause != "edited":
        return _CAUSES[difference.cause]
    # New code tends to bring new variables and files with it, so only the first is named.
    return next((text for name, text in _INGREDIENTS.items() if name in difference.ingredients), _CAUSES["for_each"])


class ReadGraph:
    """Which block reads which, through any number of locals, variables, outputs and providers."""

    def __init__(self, blocks: Mapping[str, BlockKey], sources: Sequence[Source]) -> None:
        self._blocks = blocks
        self._sources = sources
        # A node is a block's address, or a source's number.
        self._readers = defaultdict[str | int, list[str | int]](list)
        for number, source in enumerate(sources):
            for part in [source.address] if source.address else source.parts:
                self._readers[part].append(number)
        for address, block in blocks.items():
            if block.reads is not None:
                self._readers[block.reads].append(address)

    def downstream(self, addresses: Iterable[str]) -> dict[str, str]:
        """Every block that reads one of these, directly or not, with a block that it reads directly."""
        found: dict[str, str] = {}
        seen: set[str | int] = set()
        pending: list[tuple[str | int, str]] = [(address, address) for address in addresses]
        for node, last_block in pending:
            for reader in self._readers.get(node, ()):
                if reader not in seen:
                    seen.add(reader)
                    if isinstance(reader, str):
                        found[reader] = last_block
                    pending.append((reader, reader if isinstance(reader, str) else last_block))
        return found

    def readers_of(self, address: str, unchanged: Collection[str]) -> set[str]:
        """The blocks that read this one with no block in between, unless only for attributes that are `unchanged`."""
        pending = [
            number
            for number in self._readers.get(address, ())
            if isinstance(number, int) and self._sources[number].attribute not in unchanged
        ]
        found, seen = set(), set(pending)
        while pending:
            for reader in self._readers.get(pending.pop(), ()):
                if isinstance(reader, str):
                    found.add(reader)
                elif reader not in seen:
                    seen.add(reader)
                    pending.append(reader)
        return found

    def upstream(self, addresses: Iterable[str]) -> set[str]:
        """These blocks, and all that they read."""
        found = {address for address in addresses if address in self._blocks}
        seen: set[int] = set()
        pending = [self._blocks[address].reads for address in found]
        while pending:
            number = pending.pop()
            if number is None or number in seen:
                continue
            seen.add(number)
            source = self._sources[number]
            pending += source.parts
            if source.address:
                found.add(source.address)
                pending.append(self._blocks[source.address].reads)
        return found

    def extract(self, addresses: Iterable[str]) -> tuple[list[BlockKey], list[Source]]:
        """These blocks, with only the sources that they need."""
        blocks = [self._blocks[address] for address in addresses]
        pending = [block.reads for block in blocks if block.reads is not None]
        needed = set()
        while pending:
            if (number := pending.pop()) not in needed:
                needed.add(number)
                pending += self._sources[number].parts
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        sources = [self._sources[old] for old in numbers]
        return (
            [
                BlockKey(b.address, b.key, b.hints, None if b.reads is None else numbers[b.reads], b.for_each)
                for b in blocks
            ],
            [Source(each.address, each.attribute, tuple(numbers[part] for part in each.parts)) for each in sources],
        )


@dataclass(frozen=True)
class ChosenBlocks:
    """`differing` gives the reason for each block that differs, and `affected` a block that each other one reads.

    The `evaluated` blocks may differ, which only Terraform can tell. Their readers are left out unless they do.
    `instances` has the keys to plan of each call or resource that need not be planned in all of its instances.
    """

    differing: dict[str, str] = field(default_factory=dict)
    affected: dict[str, str] = field(default_factory=dict)
    evaluated: dict[str, str] = field(default_factory=dict)
    instances: dict[str, list[str]] = field(default_factory=dict)

    @property
    def addresses(self) -> list[str]:
        return [*self.differing, *self.affected, *self.evaluated]

    def has_readers_of(self, address: str) -> bool:
        """Whether this block is planned together with all that reads it."""
        return address in self.differing or address in self.affected


def select(
    graph: ReadGraph,
    differing: Mapping[str, str],
    evaluated: Mapping[str, str],
    in_some_instances: Mapping[str, Collection[str]],
    repeated_by: Mapping[str, str],
) -> ChosenBlocks:
    """`in_some_instances` gives the instance keys that changed, for those of `differing` that differ in nothing else.

    `repeated_by` names the call or resource that has those keys.
    """
    dirty = {address: why for address, why in differing.items() if in_some_instances.get(address, True)}
    narrow = {address for address in dirty if address in in_some_instances}
    affected = {address: read for address, read in graph.downstream(dirty).items() if address not in dirty}
    # A block that is planned in full may change what any instance reads. So may the instances of another for_each.
    in_full = (dirty.keys() - narrow) | affected.keys()
    whole_owners = {repeated_by.get(address) for address in (*in_full, *graph.downstream(in_full), *evaluated)}
    members = defaultdict(list)
    for address in narrow:
        members[repeated_by[address]].append(address)
    for owner, addresses in members.items():
        whole_owners |= {repeated_by.get(address) for address in graph.downstream(addresses)} - {owner}
    instances = {
        owner: sorted({key for address in addresses for key in in_some_instances[address]})
        for owner, addresses in sorted(members.items())
        if owner not in whole_owners
    }
    others = {address: why for address, why in evaluated.items() if address not in dirty and address not in affected}
    return ChosenBlocks(dirty, affected, others, instances)
