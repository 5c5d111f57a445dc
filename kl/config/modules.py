"""A configuration on disk: its modules as outlines, and the graph of their blocks. Each is read when first needed."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from kl.config import hcl
from kl.config.files import SETTINGS, Part, json_strings, read_config
from kl.config.graph import BlockGraph
from kl.config.listing import config_names, installed_modules
from kl.config.outline import Reference
from kl.core.slicing.units import ModulePath, Unit
from kl.errors import InvalidInputError

# Dropping one of these would break the module's caller, or leave a deleted block without its provider.
_ALWAYS_LOADED = ("variable", "provider")
_NAME = re.compile(r"[^\W\d][\w-]*")
_SOURCE = re.compile(r'source"?\s*[=:]\s*"(?:[^"]*/)?([^"/]+)"')


class Tree:
    """A root module, and the modules that `init` installed for it."""

    def __init__(self, directory: Path, data_dir: Path, *, tofu_files: bool) -> None:
        self.directory = directory.resolve()
        self.data_dir = data_dir
        self.tofu_files = tofu_files
        self.graph = BlockGraph(self.module_at)
        self._modules: dict[str, Module] = {}

    @property
    def root(self) -> "Module":
        return self.module_at(())

    @cached_property
    def _installed(self) -> dict[str, str]:
        return installed_modules(self.data_dir) | {"": "."}

    def module_at(self, path: ModulePath) -> "Module":
        key = ".".join(step.name for step in path) if path else ""
        if key not in self._installed:
            raise InvalidInputError(f"The module {key} is not installed.", "Run `kl init`.")
        place = os.path.normpath(self._installed[key])
        if place not in self._modules:
            self._modules[place] = Module(self.directory, place, tofu_files=self.tofu_files)
        return self._modules[place]

    def parts(self, unit: Unit) -> list[Part]:
        """A unit's blocks: several where it has overrides or aliases, and none where it is not declared."""
        if unit.is_whole_module or not self.graph.is_declared(unit):
            return []
        return self.module_at(unit.module).declared[unit.name]

    def argument(self, variable: Unit) -> list[hcl.Attribute]:
        """What the call sets a child module's variable to. A call that is written in JSON gives nothing."""
        name = variable.name.removeprefix("var.")
        calls = [part.item.attributes() for part in self.parts(variable.call) if isinstance(part.item, hcl.Block)]
        return [arguments[name] for arguments in calls if name in arguments]


class Module:
    """One directory of configuration, which any number of calls may share. See `Outline` for its methods.

    `place` is the directory as the binary knows it, which is the value of `path.module`.
    """

    def __init__(self, root: Path, place: str, *, tofu_files: bool) -> None:
        self.place = place
        self.directory = Path(os.path.normpath(root / place))
        # From a shadow, an absolute path or a symbolic link leads back to the real files.
        self.can_be_cut = not os.path.isabs(place) and self.directory == self.directory.resolve()
        names = config_names(self.directory, tofu_files=tofu_files)
        self.files = [read_config(self.directory, name) for name in names]
        self.declared: dict[str, list[Part]] = {}
        self.notices: dict[str, list[Unit]] = {}
        self.pinned: dict[str, None] = {}
        self._references: dict[tuple[str, tuple[str, ...] | None], list[Reference]] = {}
        self._providers: dict[str, list[str]] = {}
        for file in self.files:
            # Rewriting JSON would lose its line numbers and its repeated keys.
            stays_whole = file.is_json or not self.can_be_cut
            for part in file.parts:
                for name in part.names:
                    self.declared.setdefault(name, []).append(part)
                    if part.addresses:
                        self.notices.setdefault(name, []).extend(map(Unit.of, part.addresses))
                    if stays_whole or part.type in _ALWAYS_LOADED or name == SETTINGS:
                        self.pinned[name] = None

    def references(self, name: str, arguments: tuple[str, ...] | None = None) -> Sequence[Reference]:
        if (name, arguments) not in self._references:
            found = self._references[name, arguments] = []
            for part in self.declared.get(name, ()):
                if part.type not in ("moved", "removed"):
                    found += part.references(arguments)
                # A check and the data source inside it are one block.
                found += [Reference(other) for other in part.names if other != name]
        return self._references[name, arguments]

    def mentioning(self, word: str) -> Sequence[str]:
        return self._mentions.get(word, ())

    @cached_property
    def _mentions(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, parts in self.declared.items():
            for word in set[str]().union(*(part.words() for part in parts)):
                found[word].append(name)
        return found

    def providers(self, name: str) -> Sequence[str]:
        if name not in self._providers:
            is_call = name.startswith("module.")
            argument = "providers" if is_call else "provider"
            words = {word for part in self.declared.get(name, ()) for word in _words_of(part, argument)}
            named = [word for word in sorted(words) if f"provider.{word}" in self.declared or word in self._sources]
            implied = [] if is_call else [name.split(".")[-2].partition("_")[0]]
            self._providers[name] = list(dict.fromkeys(named + implied))
        return self._providers[name]

    def provider_type(self, local_name: str) -> str:
        return self._sources.get(local_name, local_name)

    def provider_names(self, type_: str) -> Sequence[str]:
        return [type_, *(name for name, each in self._sources.items() if each == type_ and name != type_)]

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The type of each provider in `required_providers`, by its local name."""
        blocks = [part.item for part in self.declared.get(SETTINGS, ()) if isinstance(part.item, hcl.Block)]
        found = {}
        for required in (each for block in blocks for each in block.blocks("required_providers")):
            for name, attribute in required.attributes().items():
                source = _SOURCE.search(attribute.expression)
                found[name] = source[1].lower() if source else name
        return found

    def creates_first(self, name: str) -> bool:
        return any(part.has("create_before_destroy") for part in self.declared.get(name, ()))

    def is_exact(self, name: str) -> bool:
        parts = self.declared.get(name, [])
        return len(parts) == 1 and parts[0].item is not None

    def is_repeated(self, name: str) -> bool:
        return any(map(_is_repeated, self.declared.get(name, ())))

    def repetition(self, name: str) -> str | None:
        if not self.can_be_cut or not self.is_exact(name):
            return None
        block = self.declared[name][0].item
        assert isinstance(block, hcl.Block)
        return next((each for each in ("count", "for_each") if each in block.attributes()), None)


def _words_of(part: Part, argument: str) -> list[str]:
    """The names in one argument's value, be they quoted or not. For JSON, those of the whole part."""
    if part.item is None:
        return _NAME.findall(" ".join(json_strings(part.members)))
    if not part.item.mentions(argument.encode()):
        return []
    attributes = [each for each in part.item.nested_attributes() if each.name == argument]
    return [word for each in attributes for word in _NAME.findall(each.expression)]


def _is_repeated(part: Part) -> bool:
    if not isinstance(part.item, hcl.Block):
        return part.has("count", "for_each", "enabled")
    switches = [block for block in part.item.blocks("lifecycle") if "enabled" in block.attributes()]
    return bool(switches or part.item.attributes().keys() & {"count", "for_each"})
