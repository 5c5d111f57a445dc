"""A state's content, a small part at a time. No sensitive value leaves this module."""

from typing import NamedTuple

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.core.state.model import Instance, ResourceBlock
from kl.core.state.query import provider_source
from kl.core.state.sensitive import MASK, Secrets, Values, as_text, hidden_paths, leaves, path_text
from kl.errors import NotFoundError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.tree import StateTree
from kl.server.services.views import masking
from kl.server.services.views.version_index import index_of, open_rows, reading
from kl.server.store import audit


class Value(NamedTuple):
    path: str
    text: str
    sensitive: bool


class Resource(NamedTuple):
    address: str
    provider: str
    status: str
    dependencies: list[str]
    attributes: list[Value]


class BlockView(NamedTuple):
    """`resource` is the instance that was asked for, or the only one."""

    instances: list[str]
    resource: Resource | None


def tree(db: Database, caller: Caller, name: StateName) -> StateTree:
    with reading(db, caller, name) as (tx, state):
        index = index_of(tx, state, state.version)
    return index.tree


def _shown(values: Values, secrets: Secrets, output: str = "") -> list[Value]:
    """An output's paths start with its name."""
    hidden = hidden_paths(values, secrets)
    return [
        Value(
            path_text((output, *path[1:]) if output else path),
            MASK if path in hidden else as_text(value),
            path in hidden,
        )
        for path, value in leaves(values.tree, hidden)
    ]


def block(db: Database, caller: Caller, name: StateName, address: str, instance_address: str) -> BlockView:
    with reading(db, caller, name) as (tx, state):
        index = index_of(tx, state, state.version)
        entry = index.entries.get(address)
        if entry is None or entry.kind == "output":
            raise NotFoundError(f"{name} has no {address}.", "It may have been moved or destroyed: see the history.")
        [stored] = open_rows(tx, [entry]).blocks
        instances = {stored.address_of(instance): instance for instance in stored.instances}
        if instance_address and instance_address not in instances:
            raise NotFoundError(f"{name} has no {instance_address}.", "It may have been destroyed: see the history.")
        chosen = instance_address or (next(iter(instances)) if len(instances) == 1 else "")
        resource = (
            _resource(stored, instances[chosen], masking.secrets(tx, caller, state, state.version)) if chosen else None
        )
    if resource:
        audit.record_repeating(db, caller, "state.query", str(name))
    return BlockView(list(instances), resource)


def _resource(stored: ResourceBlock, instance: Instance, secrets: Secrets) -> Resource:
    return Resource(
        address=stored.address_of(instance),
        provider=provider_source(stored.provider_of(instance)),
        status=as_text(instance.get("status") or ""),
        dependencies=instance.dependencies,
        attributes=_shown(Values.of_instance(stored, instance), secrets),
    )


def outputs(db: Database, caller: Caller, name: StateName) -> list[Value]:
    with reading(db, caller, name, Role.OUTPUTS) as (tx, state):
        index = index_of(tx, state, state.version)
        found, secrets = [], masking.secrets(tx, caller, state, state.version)
        for output, raw in open_rows(tx, index.outputs).outputs.items():
            found += _shown(Values.of_output(output, raw), secrets, output)
    audit.record_repeating(db, caller, "outputs.read", str(name), version=state.version)
    return found
