"""How blocks that a targeted run leaves out can still change its apply, though never its plan.

Newer Terraform *inherits order*: any dependent with `create_before_destroy` passes it on to what the run changes.

OpenTofu and older Terraform *drop unchanged blocks* from an apply before they look at the targets, unless a local
value, a module or a check depends on them. That has two effects. A planned change is skipped if only a dropped target
needed it. And an output is rewritten if all its untargeted inputs were dropped.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from kl.config.graph import BlockGraph
from kl.config.outline import Outline
from kl.core.addresses import Address
from kl.core.slicing.units import Unit
from kl.plan.model import Plan

_BUILDING = ("create", "update", "replace")


def passing_order_on(graph: BlockGraph[Outline], units: Iterable[Unit], kept: Collection[Unit] = ()) -> Iterator[Unit]:
    """The dependents outside `kept` that pass `create_before_destroy` on to these units."""
    return (unit for unit in graph.dependents(units) if unit not in kept and graph.creates_first(unit))


def stays_in_an_apply(reader: Unit) -> bool:
    """Whether an unchanged resource that this unit reads is safe from being dropped."""
    return not reader.is_root_output and not reader.is_whole_module


def preventing_a_drop(graph: BlockGraph[Outline], units: Iterable[Unit], kept: Collection[Unit]) -> Unit | None:
    """A block outside `kept` that may stop one of these units from being dropped from an apply.

    An output of a child module does not count: it is dropped too, unless one of these blocks reads it.
    """
    for unit in graph.dependents(units):
        if unit in kept:
            continue
        if unit.kind in ("check", "provider", "module", "local", "var"):
            return unit
        if unit.is_root_output and not all(each.is_resource for each in graph.reads(unit)):
            return unit
    return None


def changed_units(plan: Plan) -> list[Unit]:
    """The blocks in which the apply creates or updates something."""
    return list(dict.fromkeys(Unit.of(change.address) for change in plan.changes if change.kind in _BUILDING))


def may_skip_a_change(plan: Plan, targets: Sequence[Address], unchanged_rows: Iterable[str]) -> bool:
    """Whether the plan changes a dependency while some targeted block has nothing to do."""
    by_unit = defaultdict(list)
    for target in targets:
        by_unit[Unit.of(str(target))].append(target)

    def covering(address: str) -> list[Address]:
        block = Unit.of(address)
        candidates = [target for unit in (block, *block.enclosing()) for target in by_unit.get(unit, ())]
        parsed = Address.parse(address)
        return [target for target in candidates if target.contains(parsed)]

    if all(covering(change.address) for change in plan.changes if change.is_change):
        return False
    busy = {target for change in plan.changes if change.kind in _BUILDING for target in covering(change.address)}
    return not busy.issuperset(targets) or any(map(covering, unchanged_rows))
