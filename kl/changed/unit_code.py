"""What each unit's own code says. It is worked out once for a directory, however many calls share that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kl.changed.dependencies import Dependencies, dependencies_of
from kl.changed.inputs import PlanInputs
from kl.config import providers
from kl.config.declarations import SETTINGS
from kl.config.listing import is_override
from kl.config.modules import Tree
from kl.config.syntax import Node
from kl.core.digests import digest
from kl.core.slicing.units import NOTICES, Unit

_CONDITIONS = ("validation", "precondition", "postcondition", "assert")


@dataclass(frozen=True, slots=True)
class UnitCode:
    """What one unit's code says, apart from the values that reach it.

    `also_reads` names the units of the same module that it depends on, besides those that the graph knows of.
    `has_for_each` is set only if the `for_each` can be hashed apart from the rest of the block. From `type` on, the
    fields are for resources: `never_settled` says why one must be planned every time, as an expiring certificate must.
    """

    kind: str
    dependencies: Dependencies
    hash: bytes
    also_reads: Sequence[str] = ()
    is_repeated: bool = False
    has_for_each: bool = False
    has_conditions: bool = False
    type: str = ""
    is_live_data: bool = False
    reads_outside: bool = False
    has_provisioner: bool = False
    creates_first: bool = False
    has_path_argument: bool = False
    never_settled: str = ""


class UnitCodeReader:
    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs = inputs
        self._tree = inputs.tree
        self._units: dict[tuple[object, str, object], UnitCode] = {}
        self._arguments: dict[tuple[object, ...], UnitCode] = {}

    def of(self, unit: Unit) -> UnitCode:
        module = self._tree.module_at(unit.module)
        place = (module, unit.name, unit.name.startswith("module.") and self._tree.module_at(unit.called))
        if (code := self._units.get(place)) is None:
            code = self._units[place] = self._read(unit, lambda _: False)
        return code

    def without_for_each(self, unit: Unit) -> UnitCode:
        return self._read(unit, lambda name: name == "for_each")

    def of_for_each(self, unit: Unit) -> UnitCode:
        return _of_values(unit.name, [node for body in self._tree.code(unit) if (node := body.argument("for_each"))])

    def of_repetition(self, unit: Unit) -> UnitCode:
        """What decides how many instances a block has. `lifecycle` holds OpenTofu's `enabled`."""
        items = [each for body in self._tree.code(unit) for each in body.children]
        return _of_values(unit.name, [each for each in items if each.text in ("count", "for_each", "lifecycle")])

    def of_argument(self, variable: Unit) -> UnitCode:
        """What a call gives to a variable."""
        given = self._inputs.given(variable)
        if (code := self._arguments.get((variable.name, *given))) is None:
            code = self._arguments[variable.name, *given] = _of_values(variable.name, given)
        return code

    def _read(self, unit: Unit, left_out: Callable[[str], bool]) -> UnitCode:
        kind, module = unit.kind, self._tree.module_at(unit.module)
        bodies = [body if kind == "local" else body.without(left_out) for body in self._tree.code(unit)]
        if kind == "module":
            # The arguments for variables are in the keys of those variables. A misspelt one stays here.
            declared = self._tree.module_at(unit.called).declared
            bodies = [body.without(lambda name: f"var.{name}" in declared) for body in bodies]
        elif kind == "var":
            # A root variable's default counts as its value, and only where it is used.
            bodies = [body if unit.module else body.without("default".__eq__) for body in bodies]
            bodies = [body.without("description".__eq__) if body.string("description") else body for body in bodies]
        elif unit.name == SETTINGS:
            # Each checkout may reach the state in its own way.
            bodies = [body.without(("backend", "cloud").__contains__) for body in bodies]
        dependencies = dependencies_of(Node("tuple", "", tuple(bodies)))
        also_reads = [f"provider.{name}" for name in dependencies.providers]
        for_each = [node for body in bodies if (node := body.argument("for_each"))]
        if kind == "module":
            # Newer binaries let `source` and `version` read variables. And `source = "./app"` looks like a local path,
            # but no provider is given it, so only the `for_each` counts for `names_path`.
            also_reads += [
                name
                for name in dependencies.references
                if name.startswith(("var.", "local.")) and name in module.declared
            ]
            dependencies.names_path = any(dependencies_of(node).names_path for node in for_each)
        type_ = unit.name.split(".")[-2] if unit.is_resource else ""
        can_be_narrowed = kind == "module" or (bool(type_) and kind != "ephemeral")
        can_be_narrowed = can_be_narrowed and module.is_exact(unit.name)
        # The same bodies are an error under a misspelt type, or where an override has no block to override.
        forms = [f"{each.type} {is_override(each.file.name)}".encode() for each in module.declared.get(unit.name, ())]
        return UnitCode(
            kind=kind,
            dependencies=dependencies,
            # A notice is named by its file and line, which mean nothing.
            hash=digest((kind if kind in NOTICES else unit.name).encode(), dependencies.code, *forms),
            also_reads=also_reads,
            is_repeated=module.is_repeated(unit.name),
            has_for_each=bool(for_each) and can_be_narrowed,
            has_conditions=has_conditions(self._tree, unit),
            type=type_,
            is_live_data=kind == "data" and providers.may_read_what_is_applied(type_),
            reads_outside=kind == "data" and providers.may_change_outside(type_),
            has_provisioner=bool(type_) and any(body.blocks("provisioner") for body in bodies),
            creates_first=bool(type_) and module.creates_first(unit.name),
            has_path_argument=any(providers.may_be_a_path(name) for name, _ in dependencies.arguments),
            never_settled=providers.why_never_settled(type_, is_data=kind == "data") if type_ else "",
        )


def has_conditions(tree: Tree, unit: Unit) -> bool:
    """Whether a state may hold a check result for this unit."""
    bodies = [] if unit.kind == "local" else tree.code(unit)
    bodies = [*bodies, *(each for body in bodies for each in body.blocks("lifecycle"))]
    return any(each.text in _CONDITIONS for body in bodies for each in body.blocks())


def _of_values(name: str, values: Sequence[Node]) -> UnitCode:
    dependencies = dependencies_of(Node("tuple", "", tuple(values)))
    also_reads = [f"provider.{provider}" for provider in dependencies.providers]
    return UnitCode("value", dependencies, digest(b"value", name.encode(), dependencies.code), also_reads)
