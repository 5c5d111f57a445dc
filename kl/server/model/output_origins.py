"""Which outputs come from given resources. A state records no dependencies for outputs, so only values can tell."""

from kl.core.addresses import Address, without_keys
from kl.core.api.changes import Dependent
from kl.core.state.edits import selected
from kl.core.state.model import State, bounded_depth
from kl.core.state.noise import scalars
from kl.core.state.sensitive import Values


@bounded_depth()
def outputs_holding(state: State, address: Address, dependents: list[Dependent]) -> list[str]:
    """The outputs that hold a text which the objects at `address`, or their dependents, hold too."""
    wanted = {name: _texts(Values.of_output(name, raw)) for name, raw in state.outputs.items()}
    if not wanted:
        return []
    blocks = {dependent.address for dependent in dependents} | {str(address)}
    held = set[str]()
    for block in state.blocks:
        instances = block.instances if without_keys(block.address) in blocks else selected(block, [address])
        for instance in instances:
            held |= _texts(Values.of_instance(block, instance))
    return sorted(name for name, texts in wanted.items() if texts & held)


def _texts(values: Values) -> set[str]:
    return {value for _, value in scalars(values.tree) if isinstance(value, str) and value}
