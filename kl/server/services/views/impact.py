"""What an address affects: in its own state, and through that state's outputs in the stacks that read them."""

from typing import NamedTuple

from kl.core.addresses import Address, unit_of, without_keys
from kl.core.api.changes import Dependent, Impact, OfAddress, Reader
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.impact import impact
from kl.server.model.output_origins import outputs_holding
from kl.server.services.views import links
from kl.server.services.views.differences import is_near
from kl.server.services.views.version_index import VersionIndex, index_of, reading
from kl.server.store import audit, states


class _Affected(NamedTuple):
    """`outputs` visibly hold an affected value. Others may depend on one too, since a state does not record that."""

    dependents: list[Dependent]
    outputs: list[str]
    other_outputs_too: bool = True


def of_address(db: Database, caller: Caller, name: StateName, request: OfAddress) -> Impact:
    address = Address.parse(request.address)
    with reading(db, caller, name) as (tx, state):
        version = request.version or state.version
        here = _affected(tx, index_of(tx, state, version), address)
        outputs, stacks = {str(name): set(here.outputs)}, []
        for link in links.downstream(tx, caller, name):
            if link.source not in outputs:
                continue
            held = sorted(outputs[link.source].intersection(link.outputs))
            if link.source == str(name) and not (held or here.other_outputs_too):
                continue
            reader = states.find(tx, StateName.parse(link.reader))
            there = _affected(tx, index_of(tx, reader, reader.version), Address.parse(link.address))
            outputs.setdefault(link.reader, set()).update(there.outputs)
            stacks.append(Reader(link.reader, link.address, link.source, held, there.dependents))
    audit.record_repeating(db, caller, "state.query", str(name))
    return Impact(version, here.dependents, stacks)


def _affected(tx: Tx, index: VersionIndex, address: Address) -> _Affected:
    if (entry := index.entries.get(str(address))) and entry.kind == "output":
        return _Affected([], [address.name], other_outputs_too=False)

    def work_out() -> _Affected:
        unit = unit_of(str(address))
        in_unit = (key for key, row in index.entries.items() if row.unit == unit)
        roots = {without_keys(key) for key in in_unit if without_keys(key) == str(address) or is_near(key, [address])}
        blocks = index.tree.affected_by(roots)
        # An address that matches nothing is compared with every row, to suggest the one that was meant.
        keys = (
            key
            for key, row in index.entries.items()
            if not roots or row.kind == "output" or without_keys(key) in blocks
        )
        part = index.open(tx, keys)
        dependents = impact(part, address)
        return _Affected(dependents, outputs_holding(part, address, dependents))

    return index.remembered("impact", address, work_out)
