"""From chosen blocks to a slice that Terraform plans in full."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import msgspec

from kl.changed.keyed_configuration import KeyedConfiguration
from kl.changed.model import Keys
from kl.client.context import Context
from kl.core.addresses import Address, Key, key_suffix
from kl.core.slicing.units import Unit
from kl.scoped import scoped
from kl.scoped.cut import Cut, Fallback


def cut_for(
    context: Context,
    keyed: KeyedConfiguration,
    addresses: Iterable[str],
    instances: Mapping[str, Collection[str]],
    dropped_checks: Iterable[str] = (),
) -> Cut | Fallback:
    """`instances` has the keys to plan of some calls and resources. The cut keeps all where something needs them."""
    keys = keyed.keys
    units = [
        unit for each in addresses if str(keys.repeated_by.get(each)) not in instances for unit in _units(keys, each)
    ]
    targets = [owner + key_suffix(key) for owner, listed in instances.items() for key in listed]
    cut = scoped.choose_untargeted(context, keyed.inputs.evaluator, units, list(map(Address.parse, targets)))
    if not isinstance(cut, Cut):
        return cut
    ordered = keyed.graph.upstream(each for each in keys.creates_first if not is_in(cut, keys, each))
    inherit_order = sorted(each for each in ordered if Unit.of(each).is_managed and is_in(cut, keys, each))
    slice_ = msgspec.structs.replace(cut.slice, inherit_order=inherit_order, dropped_checks=list(dropped_checks))
    return replace(cut, slice=slice_)


def is_in(cut: Cut, keys: Keys, address: str) -> bool:
    """Whether the cut has a block, in at least some of its instances."""
    return all(unit in cut.analysis.closure.kept for unit in _units(keys, address))


def narrowed_in(cut: Cut) -> set[str]:
    """The calls and resources of which the cut has only some instances."""
    return {*(str(Unit(path)) for path in cut.analysis.narrowed), *cut.slice.instances}


def instance_key(owner: Unit, address: str) -> Key:
    """Which instance of the call or resource `owner` an object belongs to."""
    parsed = Address.parse(address)
    return parsed.key if owner.is_resource else parsed.module[len(owner.module)].key


def _units(keys: Keys, address: str) -> list[Unit]:
    return keys.unread[address] if address in keys.unread else [Unit.of(address)]
