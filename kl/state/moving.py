"""What must change in the code when objects move to another state."""

from pathlib import Path

from kl.config.declarations import Declaration
from kl.config.modules import Module, Tree
from kl.core.addresses import Address
from kl.core.api.moves import Moved
from kl.core.slicing.units import Unit
from kl.core.text import one_line
from kl.errors import KlError

_MOST_NAMED = 20
_BUILT_IN = "terraform.io/builtin/"


def code_changes(tree: Tree | None, address: Address, to_address: Address, to_state: str, moved: Moved) -> list[str]:
    """Sentences for the user. `tree` is the source's configuration. Without it, the last apply's dependencies serve."""
    unit = Unit.of(str(address))
    block = unit.call if unit.is_whole_module else unit
    module = _module_with(tree, block)
    renamed = "" if address == to_address else f", as {to_address}"
    if module is None:
        lines = [f"Move the code of {address} to the configuration of {to_state}{renamed}."]
        needs, needed_by = moved.needs, moved.needed_by
    else:
        places = _listed([_place(module, each) for each in module.declared[block.name]])
        is_part = address.key is not None or any(step.key is not None for step in address.module)
        what = f"Take {address} out of its count or for_each ({places}), and add it" if is_part else None
        lines = [f"{what or f'Move {block} ({places})'} to the configuration of {to_state}{renamed}."]
        used = dict.fromkeys(each.name for each in module.references(block.name) if each.name in module.declared)
        copied = [name for name in used if Unit((), name).kind in ("var", "local", "data", "ephemeral")]
        needs = [name for name in used if name not in copied and name != block.name]
        needed_by = [name for name in module.referring_to(block.name) if name not in (block.name, *module.notices)]
        if copied:
            lines.append(f"It uses {_listed(copied)}. Define the same there.")
        within = Unit.of(str(address._replace(module=address.module[len(block.module) :])))
        if notices := [name.replace(".", " at ", 1) for name, ends in module.notices.items() if within in ends]:
            lines.append(f"Remove the blocks that name it: {_listed(notices)}.")
    if providers := [each for each in moved.providers if _BUILT_IN not in each]:
        lines.append(f"Configure {_listed(providers)} there for the same account and region.")
    if needs:
        lines.append(f"It depends on what stays: {_listed(needs)}. Pass those values through outputs of this state.")
    if needed_by:
        lines.append(
            f"What stays depends on it: {_listed(needed_by)}. Pass those values through outputs of {to_state}."
        )
    if needs and needed_by:
        lines.append("Each stack would then read the other, and have no order. Move more, until one direction is left.")
    lines.append("Until the code has moved, a plan here creates the objects again, and a plan there destroys them.")
    return lines


def _module_with(tree: Tree | None, block: Unit) -> Module | None:
    """None also if the code has moved already, or cannot be read. Advice must not stop the move."""
    try:
        return tree.module_at(block.module) if tree and tree.graph.is_declared(block) else None
    except KlError:
        return None


def _place(module: Module, declaration: Declaration) -> str:
    file = declaration.file
    line = file.text.count("\n", 0, declaration.node.start) + 1
    return f"{Path(module.place, file.name)}" + ("" if file.is_json else f":{line}")


def _listed(names: list[str]) -> str:
    more = [f"{len(names) - _MOST_NAMED:,} more"] if len(names) > _MOST_NAMED else []
    return ", ".join([*map(one_line, names[:_MOST_NAMED]), *more])
