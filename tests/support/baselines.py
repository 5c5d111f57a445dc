"""A baseline without an apply: for a generated state that is too large to apply, or to hide a change from kl."""

from contextlib import closing

from kl.changed.keyed_configuration import KeyedConfiguration
from kl.client.context import Context
from kl.core.api import baselines, holds
from kl.scoped.scoped import tree_of


def with_baseline(stack):
    """Record that the state matches the configuration, as a whole apply would, without running one."""
    with closing(Context(stack.directory, environ=stack.env)) as context:
        keyed = KeyedConfiguration(context, tree_of(context), [])
        keys = keyed.keys
        repeated = {unit: keys.blocks[address].for_each for address, unit in keys.repeated_by.items()}
        instances = [baselines.Instances(for_each, keyed.instances(unit)) for unit, for_each in repeated.items()]
    converged = baselines.Converged(list(keys.blocks.values()), keys.sources, instances, whole=True)
    api = stack.server.api
    api.call(holds.START_RUN, holds.StartRun(stack.state, "baseline", "apply", lease_seconds=3600))
    api.call(baselines.RECORD, baselines.Record(stack.state, "baseline", converged), timeout=3600)
    api.call(holds.END_RUN, holds.EndRun(stack.state, "baseline"))
    return stack
