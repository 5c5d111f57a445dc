"""Whether the code in a cut could give another result in the shadow than in the real directory.

A shadow has every file under its usual name, and `abspath` and programs are led back to the real directory. So the only
difference is the content of the .tf files that were cut. This scan finds the known ways of reading those, which saves a
wasted plan. Safety does not rest on it: see `kl.scoped.cut.Cut.doubted`.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from kl.config import hcl
from kl.config.files import SETTINGS, Part, json_strings
from kl.config.modules import Module, Tree
from kl.config.outline import Reference
from kl.config.paths import UNKNOWN, possible_paths
from kl.core.slicing.units import Unit

# Data sources that run a program while planning, with the argument that names it.
_PROGRAMS = {
    "data.external": "program",
    "data.local_command": "command",
    "ephemeral.local_command": "command",
    "data.shell_script": None,
}
_READS_A_FILE = re.compile(r"file(?!set\Z|exists\Z)\w*|templatefile")
_FILE_FUNCTION = re.compile(rb"file|templatestring|abspath|provider\s*::")
_IN_A_TEMPLATE = re.compile(rb"\b(abspath|file\w*|templatefile|templatestring)\s*\(")
_CONFIG_SUFFIXES = (".tf", ".tofu", ".tf.json", ".tofu.json")
_LOOKS_LIKE_A_PATH = re.compile(r'path\.|"\.\.?[/"]|\.(?:tf|tofu)(?:\.json)?"')
_PATH_ARGUMENT = re.compile(r"source_file|filename|context|chart|(?:\w+_)?dir(?:ectory)?")
_NOT_READ_WHILE_PLANNING = ("provisioner", "connection", "lifecycle")
_TRAVERSAL = re.compile(r"[\w-]+(?:\.[\w-]+|\[[^\]]*\])+")
_MOST_TEMPLATES = 200


@dataclass
class Exposure:
    """What a scan found. Each reason is a clause, such as "local.x uses abspath in a template".

    `seen` has the directories that kept code may read, and which must therefore stay uncut. `unsure` has the units that
    read from a path that cannot be worked out. `programs` has the names of the programs that a plan may run.
    """

    seen: dict[Module, str] = field(default_factory=dict)
    unsure: list[Unit] = field(default_factory=list)
    programs: set[str] = field(default_factory=set)
    uses_abspath: dict[Module, Unit] = field(default_factory=dict)
    reads_files: bool = False


def scan(tree: Tree, kept: Iterable[Unit], modules: Collection[Module]) -> Exposure:
    """`modules` are those that the binary will load."""
    scanner = _Scanner(tree, modules)
    for unit in kept:
        if unit.name != SETTINGS:
            for part in tree.parts(unit):
                scanner.visit(unit, part)
    return scanner.found


class _Scanner:
    def __init__(self, tree: Tree, modules: Collection[Module]) -> None:
        self.tree = tree
        self.modules = modules
        self.found = Exposure()
        self._parsed: dict[int, tuple[list[hcl.Call], list[hcl.Attribute]]] = {}

    def visit(self, unit: Unit, part: Part) -> None:
        runs_a_program = unit.name.rpartition(".")[0] in _PROGRAMS
        if part.item is None:
            self._visit_json(unit, part, runs_a_program=runs_a_program)
            return
        if id(part) not in self._parsed:
            self._parsed[id(part)] = _calls(part.item), [] if runs_a_program else _path_arguments(part)
        calls, arguments = self._parsed[id(part)]
        if runs_a_program:
            self._visit_program(unit, part)
        for call in calls:
            self._visit_call(unit, call)
        for argument in arguments:
            for path in self._paths(unit, argument.value):
                if UNKNOWN not in path or (part.type != "resource" and _PATH_ARGUMENT.fullmatch(argument.name)):
                    self._reads(unit, path, below=True)

    def _paths(self, unit: Unit, expression: hcl.Expression) -> set[str]:
        return possible_paths(self.tree, unit.module, expression)

    def _sees_the_root(self, reason: str) -> None:
        self.found.seen.setdefault(self.tree.root, reason)

    def _visit_json(self, unit: Unit, part: Part, *, runs_a_program: bool) -> None:
        """JSON does not mark its expressions, so they are searched as text."""
        text = "\n".join(json_strings(part.members)).encode(errors="replace")
        if runs_a_program:
            self._sees_the_root(f"{unit} runs a program while planning")
        elif b"abspath" in text:
            self._sees_the_root(f"{unit} uses abspath in a JSON file")
        elif _IN_A_TEMPLATE.search(text) or b"path." in text or part.has("source_dir"):
            self.found.reads_files = True
            self.found.unsure.append(unit)

    def _visit_program(self, unit: Unit, part: Part) -> None:
        """Only a program that is found through PATH can be started in the real directory."""
        assert isinstance(part.item, hcl.Block)
        argument = part.item.attributes().get(_PROGRAMS[unit.name.rpartition(".")[0]] or "")
        names = self._paths(unit, argument.value.first_element()) if argument else {UNKNOWN}
        if any(UNKNOWN in name or "/" in name or name in ("", ".", "..") for name in names):
            self._sees_the_root(f"{unit} runs a program that is not named on PATH")
        else:
            self.found.programs |= names

    def _visit_call(self, unit: Unit, call: hcl.Call) -> None:
        name, arguments = call.name, call.arguments
        if name == "abspath":
            self.found.uses_abspath.setdefault(self.tree.module_at(unit.module), unit)
        elif name == "templatestring":
            self.found.unsure.append(unit)
        elif name == "fileset" and len(arguments) == 2:
            # A listing is right in a shadow, but the usual next step is to read what was listed.
            patterns = self._paths(unit, arguments[1])
            for path in self._paths(unit, arguments[0]) if any(map(_may_match_configuration, patterns)) else ():
                self._reads(unit, path or ".", below=True)
        elif _READS_A_FILE.fullmatch(name) and arguments:
            for path in self._paths(unit, arguments[0]):
                if not self._comes_from_a_resource(unit, arguments[0]):
                    self._reads(unit, path, below=False)
                if name == "templatefile":
                    self._visit_templates(unit, path)
        else:
            return
        self.found.reads_files = True

    def _comes_from_a_resource(self, unit: Unit, path: hcl.Expression) -> bool:
        """Such a path names what a provider made, like an archive, and not a file of the configuration."""
        reference = Reference.parse(path.text) if _TRAVERSAL.fullmatch(path.text) else None
        source = Unit(unit.module, reference.name) if reference else None
        return source is not None and source.is_resource and self.tree.graph.is_declared(source)

    def _reads(self, unit: Unit, path: str, *, below: bool) -> None:
        """The unit reads this file, or with `below` perhaps all that is in this directory."""
        if not path or path.startswith(("/", "~")):
            return
        if UNKNOWN in path:
            known, _, _ = path.partition(UNKNOWN)
            if (below and path.endswith((UNKNOWN, "/"))) or _may_match_configuration(path):
                folder = self._place(os.path.dirname(known))
                if not known or any(module.directory.is_relative_to(folder) for module in self.modules):
                    self.found.unsure.append(unit)
            return
        place = self._place(path)
        for module in self.modules:
            if place.parent == module.directory and place.name.endswith(_CONFIG_SUFFIXES):
                self.found.seen.setdefault(module, f"{unit} may read a configuration file")
            elif below and module.directory.is_relative_to(place):
                where = "the root directory" if module is self.tree.root else module.place
                self.found.seen.setdefault(module, f"{unit} may read {where}")

    def _place(self, path: str) -> Path:
        return Path(os.path.normpath(self.tree.directory / path))

    def _visit_templates(self, unit: Unit, path: str) -> None:
        """A template can call any function, and `abspath` in it cannot be rewritten."""
        folder, _, rest = path.rpartition("/")
        files = []
        if UNKNOWN not in path:
            files = [self._place(path)]
        elif UNKNOWN not in folder and rest != UNKNOWN and self._place(folder).is_dir():
            start, end = rest.partition(UNKNOWN)[0], rest.rpartition(UNKNOWN)[2]
            files = [each for each in self._place(folder).rglob("*") if each.name.endswith(end)]
            files = [each for each in files if str(each.relative_to(self._place(folder))).startswith(start)]
        if not 0 < len(files) <= _MOST_TEMPLATES:
            self.found.unsure.append(unit)
            return
        for file in files:
            functions = set(_IN_A_TEMPLATE.findall(file.read_bytes())) if file.is_file() else set()
            if b"abspath" in functions:
                self._sees_the_root(f"{unit} uses abspath in a template")
            elif functions:
                self.found.unsure.append(unit)


def _calls(item: hcl.Block | hcl.Attribute) -> list[hcl.Call]:
    return item.calls() if _FILE_FUNCTION.search(item.source, item.start, item.end) else []


def _path_arguments(part: Part) -> list[hcl.Attribute]:
    """The arguments from which a provider may take a path."""
    if part.type not in ("resource", "data", "ephemeral", "provider") or not isinstance(part.item, hcl.Block):
        return []
    return [
        each
        for each in _planned_arguments(part.item)
        if _PATH_ARGUMENT.fullmatch(each.name) or _LOOKS_LIKE_A_PATH.search(each.expression)
    ]


def _planned_arguments(block: hcl.Block) -> Iterator[hcl.Attribute]:
    yield from (each for name, each in block.attributes().items() if name != "description")
    for nested in block.blocks():
        if nested.type not in _NOT_READ_WHILE_PLANNING:
            yield from _planned_arguments(nested)


def _may_match_configuration(pattern: str) -> bool:
    """Whether a path with unknown parts, or a glob, can end as a file that a cut changes. No JSON file is changed."""
    ending = re.split(rf"[*?\]}}{UNKNOWN}]", PurePosixPath(pattern).name)[-1]
    return any(suffix.endswith(ending) or ending.endswith(suffix) for suffix in (".tf", ".tofu"))
