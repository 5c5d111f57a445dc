"""Which outputs of a `terraform_remote_state` a configuration uses.

The outputs are followed through locals, module arguments and module outputs that only pass them on. Any other use of
them as a whole, such as a loop or a computed name, counts as a use of all.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

from kl.config.modules import Tree
from kl.config.references import usage_of
from kl.config.syntax import Node, plain_string
from kl.core.slicing.units import ModulePath, Unit

_ANY_INSTANCE = None


class _Holder(NamedTuple):
    """`name`, in the module at `module`, has the map of outputs at the end of `steps`."""

    module: ModulePath
    name: str
    steps: tuple[str | None, ...]


def outputs_used(tree: Tree, source: Unit, planned: Container[Unit] | None = None) -> set[str] | None:
    """None if any output may be used. With `planned`, only the uses in those units count."""
    names = set[str]()
    holders = [_holder(tree, source, ("outputs",))]
    for holder in holders:
        for expression, alias in _readers(tree, holder, planned):
            for words, is_all_of_expression in _reads(expression, holder.name):
                pairs = [(step, word) for step, word in zip(holder.steps, words, strict=False) if step is not None]
                if any(word not in (step, None) for step, word in pairs):
                    continue
                if any(word is None for _, word in pairs):
                    return None
                if len(words) > len(holder.steps) and (name := words[len(holder.steps)]) is not None:
                    names.add(name)
                elif len(words) > len(holder.steps) or not (alias and is_all_of_expression):
                    return None
                elif (further := _holder(tree, alias, holder.steps[len(words) :])) not in holders:
                    holders.append(further)
    return names


def _holder(tree: Tree, unit: Unit, steps: tuple[str | None, ...]) -> _Holder:
    """The name by which other code refers to `unit`. For a module's output, that is the module's call."""
    if unit.kind == "output":
        unit, steps = unit.call, (unit.name.removeprefix("output."), *steps)
    body = tree.body(unit) if unit.kind != "local" else None
    if body and (body.argument("count") or body.argument("for_each")):
        steps = (_ANY_INSTANCE, *steps)
    return _Holder(unit.module, unit.name, steps)


def _readers(tree: Tree, holder: _Holder, planned: Container[Unit] | None) -> Iterator[tuple[Node, Unit | None]]:
    """The code that may refer to the holder. An expression that is the value of a named unit comes with that unit."""
    for name in tree.module_at(holder.module).referring_to(holder.name):
        reader = Unit(holder.module, name)
        if planned is not None and reader not in planned:
            continue
        for code in tree.code(reader):
            if reader.kind == "local":
                yield code, reader
                continue
            for item in code.children:
                alias = _unit_set_by(tree, reader, item.text) if item.kind == "argument" else None
                yield (item.value, alias) if alias else (item, None)


def _unit_set_by(tree: Tree, block: Unit, argument: str) -> Unit | None:
    if block.kind == "output" and block.module and argument == "value":
        return block
    if block.kind == "module" and tree.graph.is_declared(variable := Unit(block.called, f"var.{argument}")):
        return variable
    return None


def _reads(code: Node, name: str) -> Iterator[tuple[list[str | None], bool]]:
    """The steps after each reference to `name`, with None for a computed one, and whether it is all of `code`."""
    usage = usage_of(code)
    calls = (call.node.children for call in usage.calls if call.node.text == "lookup")
    looked_up = {id(arguments[0]): plain_string(arguments[1]) for arguments in calls if len(arguments) > 1}
    for reference, site in usage.references:
        if reference.name == name and "depends_on" not in site.within[:1]:
            words = [_word(step) for step in reference.steps]
            if id(site.node) in looked_up:
                words.append(looked_up[id(site.node)])
            yield words, site.node is code


def _word(step: Node) -> str | None:
    """`.a` and `["a"]` are the same step."""
    return step.text if step.kind == "attribute" else plain_string(step.children[-1]) if step.kind == "index" else None
