"""Following a state's outputs into the stacks that read them."""

from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from kl.client.api import Api
from kl.core.addresses import Address
from kl.core.api.endpoint import OfState
from kl.core.api.links import READERS, Link
from kl.core.state.impact import Dependent, impact
from kl.core.state.model import State
from kl.core.state.output_origins import outputs_holding
from kl.errors import NotFoundError
from kl.plan.model import Plan
from kl.plan.readers import AffectedStack, affected_stacks, altered_outputs
from kl.state.stored import read_head, read_state


class Affected(NamedTuple):
    """What an address affects within its own state.

    `outputs` visibly hold one of its values. Others may depend on it too, since a state does not record that.
    """

    dependents: list[Dependent]
    outputs: list[str]
    other_outputs_too: bool = True


class Reader(Struct):
    """A stack that reads `source` through the data source at `address`, and the blocks there that depend on it.

    `outputs` are the affected ones among those that it holds.
    """

    state_name: str
    address: str
    source: str
    outputs: list[str]
    dependents: list[Dependent]


def _links(api: Api, name: str) -> list[Link]:
    try:
        return api.call(READERS, OfState(name)).links
    except NotFoundError:
        return []


def affected_by_plan(api: Api, name: str, plan: Plan) -> list[AffectedStack]:
    """The server is asked only if the plan changes or removes an output."""
    return affected_stacks(plan, name, _links(api, name)) if altered_outputs(plan) else []


def affected_in(state: State, address: Address) -> Affected:
    if not address.module and address.type == "output" and address.name in state.outputs:
        return Affected([], [address.name], other_outputs_too=False)
    dependents = impact(state, address)
    return Affected(dependents, outputs_holding(state, address, dependents))


def readers_of(api: Api, name: str, start: Affected) -> list[Reader]:
    """The stacks below the state `name`, nearest first."""
    outputs, found = {name: set(start.outputs)}, []

    # A stack's links come one after another, so one state in memory is enough.
    @lru_cache(maxsize=1)
    def stored(reader: str) -> State:
        return read_state(api, reader, read_head(api, reader).version)

    for link in _links(api, name):
        if link.source not in outputs:
            continue
        held = sorted(outputs[link.source].intersection(link.outputs))
        if link.source == name and not (held or start.other_outputs_too):
            continue
        there = affected_in(stored(link.reader), Address.parse(link.address))
        outputs.setdefault(link.reader, set()).update(there.outputs)
        found.append(Reader(link.reader, link.address, link.source, held, there.dependents))
    return found
