"""A plan that may not be the last word, and what it shows about blocks that were left out."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import msgspec
from msgspec import Raw, Struct

from kl.changed.report import changed_blocks
from kl.changed.selection import ReadGraph
from kl.core.addresses import Key, block_address, without_keys
from kl.core.state.model import same_json
from kl.core.state.noise import same
from kl.plan.model import Plan
from kl.terraform.planfile import PlanFile

# By block, and then by module instance and key, the attributes of data sources. They hold secrets in clear.
Results = dict[str, dict[tuple[str, Key], dict[str, Raw]]]


class _Instance(Struct):
    index_key: int | str | None = None
    attributes: dict[str, Raw] | None = None


class _Resource(Struct):
    mode: str
    type: str
    name: str
    module: str = ""
    instances: Raw = Raw(b"[]")


class _State(Struct):
    resources: list[_Resource] = []


@dataclass(frozen=True, repr=False)
class Trial:
    """`stored` has the data sources as the state had them, and `read` as this plan read them."""

    plan: Plan
    stored: Results
    read: Results

    @classmethod
    def of(cls, plan: Plan, file: PlanFile) -> "Trial":
        return cls(plan, _results(file.previous_state()), _results(file.prior_state()))

    def readers_of_new_results(self, graph: ReadGraph, among: Collection[str] | None = None) -> dict[str, str]:
        """The blocks that read an attribute which is no longer as stored, each with the data source."""
        return {
            reader: address
            for address in self.stored.keys() | self.read.keys()
            if among is None or address in among
            for reader in _readers_of_difference(graph, address, self.stored, self.read)
        }

    def readers_of_refreshed(self, graph: ReadGraph, among: Collection[str]) -> dict[str, str]:
        """The blocks that read an attribute which the refresh has changed, each with the resource."""
        found: dict[str, str] = {}
        for change in self.plan.drift:
            if (
                change.mode == "managed"
                and change.kind == "update"
                and (block := without_keys(change.address)) in among
            ):
                old, new = change.change.old(), change.change.new()
                unchanged = {name for name in new if same(old.get(name), new[name])}
                if unchanged != new.keys():
                    found |= dict.fromkeys(graph.readers_of(block, unchanged), block)
        return found

    def first_difference(self, whole: "Trial", graph: ReadGraph, ignored: set[str], unsteady: set[str]) -> str | None:
        """An object for which this plan of a slice differs from the `whole` plan, which refreshed nothing.

        What a refresh or a data source found may explain a difference. The `unsteady` blocks may get other values in
        every plan, so only their actions count.
        """
        excused = ignored | {without_keys(change.address) for change in self.plan.drift}
        for address, instances in self.read.items():
            theirs = {key: value for key, value in whole.read.get(address, {}).items() if key in instances}
            excused |= _readers_of_difference(graph, address, {address: theirs}, self.read)
        excused |= graph.downstream(excused).keys()
        unsteady = unsteady | graph.downstream(unsteady).keys()

        def changes(plan: Plan) -> dict[str, object]:
            found: dict[str, object] = {each: None for each in changed_blocks(plan) - excused if "output." in each[:7]}
            for change in plan.changes:
                if (
                    change.mode == "managed"
                    and change.is_change
                    and (block := without_keys(change.address)) not in excused
                ):
                    after = b"" if block in unsteady else bytes(change.change.after)
                    found[f"{change.address} {change.deposed or ''}".strip()] = (change.actions, after)
            return found

        ours, others = changes(self.plan), changes(whole.plan)
        return min(
            (each for each in ours.keys() | others.keys() if ours.get(each, 0) != others.get(each, 0)), default=None
        )


def _results(state: bytes) -> Results:
    found: Results = defaultdict(dict)
    for each in msgspec.json.decode(state or b"{}", type=_State).resources:
        if each.mode == "data":
            address = without_keys(block_address(each.module, each.mode, each.type, each.name))
            for instance in msgspec.json.decode(each.instances, type=list[_Instance] | None) or ():
                found[address][each.module, instance.index_key] = instance.attributes or {}
    return dict(found)


def _readers_of_difference(graph: ReadGraph, address: str, first: Results, second: Results) -> set[str]:
    old, new = first.get(address, {}), second.get(address, {})
    if old.keys() != new.keys():
        return graph.readers_of(address, ())
    names, differing = set[str](), set[str]()
    for key, after in new.items():
        before = old[key]
        names |= after.keys()
        differing |= before.keys() ^ after.keys()
        differing |= {name for name in before.keys() & after.keys() if not same_json(before[name], after[name])}
    # In `data.t.n.x`, x may be an instance's key as well as an attribute.
    return graph.readers_of(address, names - differing - {key for _, key in new}) if differing else set()
