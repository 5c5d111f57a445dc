"""The states that a stack's `terraform_remote_state` blocks read, and the outputs that it uses of each."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kl.client import var_files
from kl.client.context import Context
from kl.config.alternatives import ANY_TEXT, Alternatives, Collection, Unknown
from kl.config.evaluator import Evaluator, RunValues
from kl.config.listing import installed_modules
from kl.config.modules import Tree
from kl.config.output_uses import outputs_used
from kl.config.references import Site
from kl.config.remote_addresses import remote_state_units
from kl.config.remote_states import all_remote_states
from kl.config.syntax import NULL, Node
from kl.config.terraform_block import has_uninstalled_calls
from kl.config.variables import variable_values
from kl.core.names import DEFAULT
from kl.core.slicing.units import Unit
from kl.core.state import remote_state
from kl.errors import InvalidInputError
from kl.stacks import locations
from kl.stacks.model import Outputs, Stack
from kl.stacks.variables import for_stack

SourceT = TypeVar("SourceT")
_MOST_CHOICES = 1000


@dataclass
class Reads:
    """Each is keyed by a state's name, or by its location on another backend.

    A block that may read one of several states, as by a condition, puts them all into `possible`.
    """

    certain: dict[str, Outputs] = field(default_factory=dict)
    possible: dict[str, Outputs] = field(default_factory=dict)
    are_complete: bool = True
    known_blocks: set[Unit] = field(default_factory=set)


def place_of(stack: Stack) -> str:
    """What a block that reads this stack's state is keyed by."""
    if stack.state_name:
        return stack.state_name
    context, backend = stack.context, stack.context.backend
    config = (backend.config | ({"address": backend.address} if backend.address else {})) if backend else {}
    return locations.location(backend.type if backend else "local", config, stack.workspace, context.directory)


def place_read(attributes: dict[str, Any], context: Context) -> str:
    """`attributes` are those of the data source, as a state stores them."""
    if name := remote_state.source_of(attributes):
        return str(name)
    config, workspace = remote_state.dynamic_map(attributes, "config"), attributes.get("workspace") or DEFAULT
    if ANY_TEXT in f"{config.get('path')}{config.get('workspace_dir')}{workspace}":
        return ANY_TEXT
    return locations.location(str(attributes.get("backend")), config, str(workspace), context.directory)


def in_code(context: Context, variables: Sequence[str]) -> Reads:
    """`variables` are the command's -var and -var-file flags. What cannot be read is for the plan to report."""
    directory, data_dir = context.directory, context.data_dir
    reads = Reads(are_complete=not has_uninstalled_calls(directory, installed_modules(data_dir)))
    if not all_remote_states(directory, data_dir):
        return reads
    try:
        tree = Tree(directory, data_dir, tofu_files=True, before_init=True)
        evaluator = Evaluator(tree, RunValues(_values(tree, context, variables), var_files.workspace_of(context)))
        for unit in list(remote_state_units(tree)):
            places = set(_places(evaluator, unit, context))
            known = {place for place in places if ANY_TEXT not in place}
            is_certain = len(places) == 1 and known == places and not _may_be_absent(tree, unit)
            reads.are_complete &= is_certain
            for place in known:
                add(reads.certain if is_certain else reads.possible, place, _used(tree, unit))
            if known == places:
                reads.known_blocks.add(unit)
    except (InvalidInputError, OSError):
        reads.are_complete = False
    return reads


def add(reads: dict[SourceT, Outputs], source: SourceT, used: Outputs) -> None:
    earlier = reads.get(source, frozenset())
    reads[source] = None if earlier is None or used is None else earlier | used


def _values(tree: Tree, context: Context, variables: Sequence[str]) -> dict[str, Node] | None:
    """None if they cannot be read. An address that is written out is still found then."""
    with suppress(InvalidInputError, OSError):
        flags = [*var_files.flags(context), *for_stack(variables, context)]
        return variable_values(tree.root.variables, tree.directory, flags, context.environ)
    return None


def _may_be_absent(tree: Tree, unit: Unit) -> bool:
    """With `count` or `for_each`, on the block or on a call above it, there may be no instance."""
    while not tree.module_at(unit.module).is_repeated(unit.name):
        if not unit.module:
            return False
        unit = unit.call
    return True


def _used(tree: Tree, unit: Unit) -> Outputs:
    try:
        used = outputs_used(tree, unit)
    except InvalidInputError:  # They are passed to a module that is not installed.
        return None
    return None if used is None else frozenset(used)


def _places(evaluator: Evaluator, unit: Unit, context: Context) -> Iterator[str]:
    """ANY_TEXT is in those that only Terraform can compute."""
    body = evaluator.tree.body(unit)
    settings = {
        name: evaluator.at(unit, Site(body.argument(name) or NULL)) for name in ("backend", "config", "workspace")
    }
    for choice in _choices([Collection(settings)]):
        config = choice.get("config") if isinstance(choice, dict) else None
        if not isinstance(config, dict) or (choice["backend"] == "http" and not config.get("address")):
            yield ANY_TEXT
            continue
        # A state's name is enough, so the server may come from a secret or from another block.
        if isinstance(address := config.get("address"), str) and "/v1/" in address:
            server, marker, name = address.partition("/v1/")
            config = config | {"address": f"http://server{marker}{name}" if ANY_TEXT in server else address}
        yield place_read(choice | {"config": {"value": config}}, context)


def _choices(values: Alternatives, depth: int = 3) -> list[Any]:
    """Every plain value that these alternatives allow, with ANY_TEXT for what is unknown."""
    found: list[Any] = []
    for value in values:
        if not isinstance(value, Collection):
            found.append(value.pattern if isinstance(value, Unknown) else value)
            continue
        members = {name: _choices(each, depth - 1) for name, each in value.named.items()} if depth else {}
        if not depth or value.others or math.prod(map(len, members.values())) > _MOST_CHOICES:
            found.append(ANY_TEXT)
        else:
            found += [dict(zip(members, each, strict=True)) for each in itertools.product(*members.values())]
    return found or [ANY_TEXT]


def is_state_name(place: str) -> bool:
    """Other places are paths or have a scheme. A workspace on another service has the form of a name, and passes."""
    return not place.startswith("/") and "://" not in place
