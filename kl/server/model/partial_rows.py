"""What a slice leaves out of a row that it serves, and putting that back into what the binary stores.

Everything else on the server deals in whole rows, so a snapshot is completed before it is merged, kept or recovered.
"""

from collections.abc import Collection, Iterable, Mapping

from kl.core.state.model import ResourceBlock, State


def only_instances(row: bytes, keys: Collection[str]) -> bytes | None:
    """None if the row has none of them."""
    block = ResourceBlock(row)
    served = [instance for instance in block.instances if instance.key in keys]
    return block.holding(served).raw if served else None


def with_other_instances(snapshot: bytes, stored: Iterable[bytes], served: Mapping[str, Collection[str]]) -> bytes:
    """`stored` are the rows of which only the `served` instances were in the slice. Doing it twice changes nothing."""
    state = State.parse(snapshot)
    blocks = {block.address: block for block in state.blocks}
    for whole in map(ResourceBlock, stored):
        part = blocks.get(whole.address)
        present = part.instances if part else []
        decided = {*served[whole.address], *(instance.key for instance in present)}
        if others := [instance for instance in whole.instances if instance.key not in decided]:
            blocks[whole.address] = (part or whole).holding([*present, *others])
    return state.holding(blocks.values()).following(state.serial - 1, state.lineage)


def with_stored_order(refreshed: bytes, stored: bytes) -> bytes:
    """The refreshed row, with the `create_before_destroy` that its objects inherit from blocks outside the slice."""
    flagged = {each.key for each in ResourceBlock(stored).instances if each.get("create_before_destroy")}
    block = ResourceBlock(refreshed)
    if not flagged or all(each.get("create_before_destroy") for each in block.instances):
        return refreshed
    return block.holding(
        each.edited(create_before_destroy=True) if each.key in flagged else each for each in block.instances
    ).raw
