"""A configuration on disk: its modules, and the graph of their blocks. Each module is read when first needed."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, reduce
from pathlib import Path

from kl.config.declarations import SETTINGS, Declaration, declarations_in
from kl.config.files import ConfigFile, merged, read_config
from kl.config.graph import BlockGraph
from kl.config.listing import config_names, installed_modules
from kl.config.parser import unquoted
from kl.config.references import Reference
from kl.config.requirements import RequiredProvider, required_providers
from kl.config.syntax import Node, pairs
from kl.config.variables import Variable
from kl.core.slicing.units import ModulePath, Unit
from kl.errors import InvalidInputError

# Dropping one of these would break the module's caller, or leave a deleted block without its provider.
_ALWAYS_LOADED = ("variable", "provider")
_EMPTY = Node("body")
_DEEPEST_CALL = 50


class Tree:
    """A root module, and the modules that `init` installed for it.

    With `before_init`, a local module is found by its call's `source`, where `init` would find it. With `only_local` as
    well, any other module is taken to be empty.
    """

    def __init__(
        self, directory: Path, data_dir: Path, *, tofu_files: bool, before_init: bool = False, only_local: bool = False
    ) -> None:
        self._only_local = only_local
        self._before_init = before_init
        self.directory = directory.resolve()
        self.data_dir = data_dir
        self.tofu_files = tofu_files
        self.graph = BlockGraph(self.module_at)
        self._by_place: dict[str, Module] = {}
        self._by_path: dict[ModulePath, Module] = {}

    @classmethod
    def empty(cls) -> "Tree":
        """For evaluating an expression apart from its module."""
        tree = cls(Path(), Path(), tofu_files=False)
        tree._by_path[()] = Module(tree.directory, ".", [])
        return tree

    @property
    def root(self) -> "Module":
        return self.module_at(())

    @property
    def loaded(self) -> list["Module"]:
        return list(self._by_place.values())

    @cached_property
    def _installed(self) -> dict[str, str]:
        return installed_modules(self.data_dir) | {"": "."}

    def module_at(self, path: ModulePath) -> "Module":
        if path not in self._by_path:
            if path and self._only_local and not is_local_source(self.body(Unit(path).call)):
                return self._by_path.setdefault(path, Module(self.data_dir, "", []))
            place = os.path.normpath(self._place_of(path))
            if place not in self._by_place:
                directory = Path(os.path.normpath(self.directory / place))
                files = [read_config(directory, name) for name in config_names(directory, tofu_files=self.tofu_files)]
                self._by_place[place] = Module(directory, place, files)
            self._by_path[path] = self._by_place[place]
        return self._by_path[path]

    def _place_of(self, path: ModulePath) -> str:
        key = ".".join(step.name for step in path)
        if path and self._before_init:
            caller = self.module_at(path[:-1])
            call = caller.body(f"module.{path[-1].name}")
            if is_local_source(call):
                if len(path) > _DEEPEST_CALL:
                    raise InvalidInputError(f"The module {path[-1].name} calls itself.", "Check its `source`.")
                return os.path.join(caller.place, call.string("source") or "")
        if key not in self._installed:
            raise InvalidInputError(f"The module {key} is not installed.", "Run `kl init`.")
        return self._installed[key]

    def declarations(self, unit: Unit) -> list[Declaration]:
        """Several where a unit has overrides or aliases, and none where it is not declared."""
        if unit.is_whole_module or not self.graph.is_declared(unit):
            return []
        return self.module_at(unit.module).declared[unit.name]

    def code(self, unit: Unit) -> list[Node]:
        """The body of each of a unit's blocks, or each value of a local. Overrides come last."""
        return [each.code for each in self.module_at(unit.module).declared.get(unit.name, ())]

    def body(self, unit: Unit) -> Node:
        """A block's body with its overrides merged in. Empty if there is no such block."""
        return self.module_at(unit.module).body(unit.name)

    def variable(self, unit: Unit) -> Variable:
        return self.module_at(unit.module).variables[unit.name.removeprefix("var.")]

    def argument(self, variable: Unit) -> Node | None:
        """What the call sets a child module's variable to."""
        return self.body(variable.call).argument(variable.name.removeprefix("var."))


class Module:
    """One directory of configuration, which any number of calls may share. See `Outline` for its methods.

    `place` is the directory as Terraform knows it, which is the value of `path.module`.
    """

    def __init__(self, directory: Path, place: str, files: list[ConfigFile]) -> None:
        self.directory = directory
        self.place = place
        self.files = files
        # From a shadow, an absolute path or a symbolic link leads back to the real files.
        self.can_be_cut = not os.path.isabs(place) and directory == directory.resolve()
        self.declared: dict[str, list[Declaration]] = {}
        self.notices: dict[str, list[Unit]] = {}
        self.pinned: dict[str, None] = {}
        self._references: dict[tuple[str, tuple[str, ...] | None], list[Reference]] = {}
        self._providers: dict[str, list[str]] = {}
        for file in files:
            stays_whole = file.is_json or not self.can_be_cut
            for declaration in declarations_in(file):
                for name in declaration.names:
                    self.declared.setdefault(name, []).append(declaration)
                    if declaration.addresses:
                        self.notices.setdefault(name, []).extend(map(Unit.of, declaration.addresses))
                    if stays_whole or declaration.type in _ALWAYS_LOADED or name == SETTINGS:
                        self.pinned[name] = None

    def body(self, name: str) -> Node:
        bodies = []
        for each in self.declared.get(name, ()):
            if each.type == "check" and name != each.names[0]:
                bodies.append(each.node.blocks("data")[each.names.index(name) - 1].body)
            elif each.type != "locals":
                bodies.append(each.code)
        return reduce(merged, bodies) if bodies else _EMPTY

    @cached_property
    def variables(self) -> dict[str, Variable]:
        names = [name.removeprefix("var.") for name, each in self.declared.items() if each[0].type == "variable"]
        return {name: Variable.of(name, self.body(f"var.{name}")) for name in names if name != SETTINGS}

    @cached_property
    def required_providers(self) -> dict[str, RequiredProvider]:
        return required_providers(self.files)

    def references(self, name: str, arguments: tuple[str, ...] | None = None) -> Sequence[Reference]:
        if (name, arguments) not in self._references:
            found = self._references[name, arguments] = []
            for declaration in self.declared.get(name, ()):
                if declaration.type not in ("moved", "removed"):
                    found += declaration.references(arguments)
                # A check and the data source inside it are one block.
                found += [Reference(other) for other in declaration.names if other != name]
        return self._references[name, arguments]

    def referring_to(self, name: str) -> Sequence[str]:
        return self._referrers.get(name, ())

    @cached_property
    def _referrers(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.declared:
            for referred in {each.name for each in self.references(name)}:
                found[referred].append(name)
        return found

    def providers(self, name: str) -> Sequence[str]:
        if name not in self._providers:
            if name.startswith("module."):
                passed = self.body(name).argument("providers")
                chosen, implied = (
                    [value for _, value in pairs(passed)] if passed and passed.kind == "object" else [],
                    [],
                )
            else:
                chosen, implied = (
                    [self.body(name).argument("provider") or _EMPTY],
                    [name.split(".")[-2].partition("_")[0]],
                )
            self._providers[name] = list(dict.fromkeys([*filter(None, map(_local_name, chosen)), *implied]))
        return self._providers[name]

    def provider_type(self, local_name: str) -> str:
        required = self.required_providers.get(local_name)
        return required.type if required else local_name

    def provider_names(self, type_: str) -> Sequence[str]:
        others = [name for name, each in self.required_providers.items() if each.type == type_ and name != type_]
        return [type_, *others]

    def creates_first(self, name: str) -> bool:
        return any(each.argument("create_before_destroy") for each in self.body(name).blocks("lifecycle"))

    def is_exact(self, name: str) -> bool:
        declarations = self.declared.get(name, [])
        return len(declarations) == 1 and not declarations[0].file.is_json

    def is_repeated(self, name: str) -> bool:
        body = self.body(name)
        has_switch = any(each.argument("enabled") for each in body.blocks("lifecycle"))
        return bool(has_switch or body.argument("count") or body.argument("for_each"))

    def repetition(self, name: str) -> str | None:
        if not self.can_be_cut or not self.is_exact(name):
            return None
        return next((each for each in ("count", "for_each") if self.body(name).argument(each)), None)


def is_local_source(call: Node) -> bool:
    source = call.string("source") or ""
    return source.startswith(("./", "../")) and "\0" not in source


def _local_name(provider: Node) -> str:
    """The `aws` of `aws.west` or `aws.by_region[each.key]`."""
    node = unquoted(provider)
    while node.kind in ("attribute", "index", "brackets"):
        node = node.children[0]
    return node.text if node.kind == "name" else ""
