"""What each unit's own code says. It is worked out once for a directory, however many calls share that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kl.changed import providers
from kl.changed.code import Code
from kl.changed.facts import Facts, facts_of
from kl.config.modules import Module
from kl.config.syntax import NULL, Node
from kl.core.slicing.row_hashes import digest
from kl.core.slicing.units import NOTICES, Unit


@dataclass(frozen=True, slots=True)
class Written:
    """What one unit's code says, apart from the values that reach it.

    `also_reads` names the units of the same module that it depends on, besides those that the graph knows of.
    `has_for_each` is set only if the `for_each` can be hashed apart from the rest of the block. The last three fields
    are for resources: `never_settled` says why one must be planned every time, as a certificate that expires must.
    """

    kind: str
    facts: Facts
    hash: bytes
    also_reads: Sequence[str] = ()
    is_repeated: bool = False
    has_for_each: bool = False
    type: str = ""
    has_path_argument: bool = False
    never_settled: str = ""


class WrittenCode:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._units: dict[tuple[object, str, object], Written] = {}
        self._arguments: dict[tuple[object, ...], Written] = {}

    def of(self, unit: Unit) -> Written:
        module = self._code.module(unit.module)
        place = (module, unit.name, unit.name.startswith("module.") and self._code.module(unit.called))
        if (written := self._units.get(place)) is None:
            written = self._units[place] = self._read(unit, lambda _: False)
        return written

    def without_for_each(self, unit: Unit) -> Written:
        return self._read(unit, lambda name: name == "for_each")

    def of_for_each(self, unit: Unit) -> Written:
        return _of_values(unit.name, [node for body in self._code.bodies(unit) if (node := body.argument("for_each"))])

    def of_repetition(self, unit: Unit) -> Written:
        """What decides how many instances a block has. `lifecycle` holds OpenTofu's `enabled`."""
        items = [each for body in self._code.bodies(unit) for each in body.children]
        return _of_values(unit.name, [each for each in items if each.text in ("count", "for_each", "lifecycle")])

    def of_argument(self, variable: Unit) -> Written:
        """What a call gives to a variable."""
        given = self._code.given(variable)
        if (written := self._arguments.get((variable.name, *given))) is None:
            written = self._arguments[variable.name, *given] = _of_values(variable.name, given)
        return written

    def _read(self, unit: Unit, left_out: Callable[[str], bool]) -> Written:
        kind, module = unit.kind, self._code.module(unit.module)
        bodies = [body if kind == "local" else body.without(left_out) for body in self._code.bodies(unit)]
        if kind == "module":
            # The arguments for variables are in the keys of those variables. A misspelt one stays here.
            declared = self._code.module(unit.called).declared
            bodies = [body.without(lambda name: f"var.{name}" in declared) for body in bodies]
        elif kind == "var":
            # A root variable's default counts as its value, and only where it is used.
            unused = ("description",) if unit.module else ("description", "default")
            bodies = [body.without(unused.__contains__) for body in bodies]
        facts = facts_of(Node("tuple", "", tuple(bodies)))
        also_reads = [f"provider.{name}" for name in facts.providers]
        for_each = [node for body in bodies if (node := body.argument("for_each"))]
        if kind == "module":
            # Newer binaries let `source` and `version` read variables. And `source = "./app"` looks like a local path,
            # but no provider is given it, so only the `for_each` counts for `names_path`.
            also_reads += [
                name for name in facts.references if name.startswith(("var.", "local.")) and name in module.declared
            ]
            facts.names_path = any(facts_of(node).names_path for node in for_each)
        type_ = unit.name.split(".")[-2] if unit.is_resource else ""
        if type_:
            chosen = (each for body in bodies for each in (body.argument("provider") or NULL).walk())
            also_reads += [f"provider.{each.text}" for each in chosen if each.kind == "name"]
        can_be_narrowed = kind == "module" or (bool(type_) and kind != "ephemeral")
        can_be_narrowed = can_be_narrowed and module.is_exact(unit.name)
        return Written(
            kind=kind,
            facts=facts,
            # A notice is named by its file and line, which mean nothing.
            hash=digest((kind if kind in NOTICES else unit.name).encode(), facts.code),
            also_reads=also_reads,
            is_repeated=module.is_repeated(unit.name),
            has_for_each=bool(for_each) and can_be_narrowed and not _needs_every_instance(module, unit),
            type=type_,
            has_path_argument=any(providers.may_be_a_path(name) for name, _ in facts.arguments),
            never_settled=providers.why_never_settled(type_, is_data=kind == "data") if type_ else "",
        )


def _needs_every_instance(module: Module, unit: Unit) -> bool:
    """The binary fails if `replace_triggered_by` names an instance that -target has left out of the plan."""
    triggered = module.mentioning("replace_triggered_by") if unit.is_resource else ()
    return any(reference.name == unit.name for name in triggered for reference in module.references(name))


def _of_values(name: str, values: Sequence[Node]) -> Written:
    facts = facts_of(Node("tuple", "", tuple(values)))
    also_reads = [f"provider.{provider}" for provider in facts.providers]
    return Written("value", facts, digest(b"value", name.encode(), facts.code), also_reads)
