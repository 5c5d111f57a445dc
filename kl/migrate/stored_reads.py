"""The `terraform_remote_state` objects in a state. They hold their settings as Terraform computed them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kl.client.api import Api
from kl.client.identity import who
from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.core.api.inspect import OUTPUTS_PATH
from kl.core.names import DEFAULT
from kl.core.state.model import Instance, ResourceBlock, State
from kl.core.state.remote_state import TYPE
from kl.stacks import locations
from kl.state.stored import read_document

_NOTE = "linked to the moved states that it reads"
_TIMEOUT_SECONDS = 600


class StoredRead(NamedTuple):
    """`address` is the block's, and `location` is where the state that it read was kept."""

    address: str
    name: str
    location: str

    @property
    def is_in_module(self) -> bool:
        return self.address.startswith("module.")


def reads_in(document: bytes, directory: Path) -> Iterator[StoredRead]:
    if TYPE.encode() in document:
        for block in filter(_is_remote_state, State.parse(document).blocks):
            yield from (_read(block, instance, directory) for instance in block.instances)


def _is_remote_state(block: ResourceBlock) -> bool:
    return (block.mode, block.type) == ("data", TYPE)


def _read(block: ResourceBlock, instance: Instance, directory: Path) -> StoredRead:
    attributes = instance.get("attributes") or {}
    config = (attributes.get("config") or {}).get("value") or {}
    workspace = attributes.get("workspace") or DEFAULT
    return StoredRead(
        block.address, block.name, locations.location(str(attributes.get("backend")), config, workspace, directory)
    )


def relink(api: Api, name: str, directory: Path, new_sources: Mapping[tuple[str, str], str]) -> int | None:
    """Point the stored objects at the moved states, as the stack's next apply would. Returns any new version.

    The server finds a state's readers from these objects. `new_sources` is keyed by block address and old location.
    """
    head = api.call(states.HEAD, OfState(name))
    if not head.exists or head.encrypted:
        return None
    state = State.parse(read_document(api, name, head.version))

    def relinked(block: ResourceBlock) -> ResourceBlock:
        reads = [_read(block, instance, directory) for instance in block.instances] if _is_remote_state(block) else []
        sources = [new_sources.get((read.address, read.location)) for read in reads]
        if not any(sources):
            return block
        return block.holding(
            _reading(instance, f"{api.url}{OUTPUTS_PATH}{source}") if source else instance
            for instance, source in zip(block.instances, sources, strict=True)
        )

    blocks = list(map(relinked, state.blocks))
    if not any(block.is_edited for block in blocks):
        return None
    document = state.holding(blocks).following(state.serial, state.lineage)
    request = states.Replace(name, head.version, "import", _NOTE, who())
    return api.call(states.REPLACE, request, document, timeout=_TIMEOUT_SECONDS).version


def _reading(instance: Instance, address: str) -> Instance:
    config: dict[str, Any] = {"value": {"address": address}, "type": ["object", {"address": "string"}]}
    settings = {"backend": "http", "config": config, "workspace": None}
    return instance.edited(attributes=instance.get("attributes") | settings)
