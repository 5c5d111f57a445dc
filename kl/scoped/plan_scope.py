"""The rows that a scoped plan reads, writes and removes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from kl.config.graph import BlockGraph
from kl.config.outline import Outline
from kl.core.addresses import Address, without_keys
from kl.core.api.slices import Scope, Slice
from kl.core.slicing.units import AddressSet, ModulePath, Unit
from kl.plan.model import Plan


def scope_of(
    plan: Plan,
    slice_: Slice,
    *,
    maybe_empty: Iterable[Unit] = (),
    destroyed: Iterable[Address] = (),
    dependencies: Callable[[Unit], Iterable[Unit]] = lambda _: (),
) -> Scope:
    """`maybe_empty` lists the blocks upstream of the targets that can have no instance.

    `destroyed` lists a destroy's targets. Its plan hides where a moved object came from, but a target covers that.
    `dependencies` gives the managed blocks that a block depends on.
    """
    reads = set[str]()
    removes = set[str]()
    deletes = set[str]()
    writes = {str(target.block) for target in destroyed if target.mode == "managed"}
    for change in plan.changes:
        if change.mode != "managed":
            continue
        row = _row(change.address)
        (writes if change.is_change else reads).add(row)
        if change.kind in ("delete", "replace", "forget"):
            removes.add(row)
        if change.kind == "delete":
            deletes.add(row)
        if change.moved and change.previous_address:
            removes.add(_row(change.previous_address))
    # What changed outside and has no entry of its own, as in a refresh-only plan, is stored by the apply.
    # The server lets an object go only from a row that the scope writes.
    for change in plan.drift:
        if (row := _row(change.address)) not in reads or change.kind == "delete":
            writes.add(row)
    writes |= removes
    writes |= {f"output.{name}" for name, actions in plan.output_changes.items() if actions != ("no-op",)}
    # A plan does not list what a deleted object depends on. Yet a subnet must outlast the destroy of its instance.
    for unit in map(Unit.parse, deletes):
        reads.update(_seen_from(unit.module, each) for each in dependencies(Unit.of(str(unit))))
    reads.update(_empty_rows(plan, maybe_empty))
    return Scope(slice_, sorted(reads - writes), sorted(writes), sorted(removes))


def outside_the_slice(plan: Plan, slice_: Slice) -> str | None:
    """Something that the plan covers although the slice has no rows for it, so that it may exist already."""
    addresses = {_row(change.address) for change in (*plan.changes, *plan.drift) if change.mode != "ephemeral"}
    addresses |= {_row(change.previous_address) for change in plan.changes if change.previous_address}
    addresses |= {f"output.{name}" for name, actions in plan.output_changes.items() if actions != ("no-op",)}
    served = AddressSet(slice_.units)
    return min((address for address in addresses if address not in served), default=None)


def _row(address: str) -> str:
    if not address.endswith("]"):
        return address
    if address.endswith('"]'):
        return str(Address.parse(address).block)
    return address[: address.rindex("[")]


def _seen_from(instance: ModulePath, block: Unit) -> str:
    """The block's address, in the same instance of every call that it shares with this module instance."""
    shared = 0
    for mine, theirs in zip(instance, block.module, strict=False):
        if mine.name != theirs.name:
            break
        shared += 1
    return str(Unit((*instance[:shared], *block.module[shared:]), block.name))


def _empty_rows(plan: Plan, blocks: Iterable[Unit]) -> Iterator[str]:
    """A block with no instance is absent from the plan, yet the plan relies on its being empty."""
    instances = defaultdict(set)
    for path in {change.module_address for change in plan.changes}:
        instances[without_keys(path)].add(path)
    for block in blocks:
        module = str(Unit(block.module))
        for path in instances[module] or [module]:
            yield f"{path}.{block.name}".lstrip(".")


def maybe_empty_upstream(graph: BlockGraph[Outline], targets: Iterable[Unit]) -> list[Unit]:
    """The managed blocks that the targets are or read, in any module, and that can have no instance."""
    managed = [unit for unit in graph.upstream(targets) if unit.is_managed and graph.is_declared(unit)]
    return [
        unit for unit in managed if any(map(graph.is_repeated, [unit, *(module.call for module in unit.enclosing())]))
    ]
