"""Whether the code in a cut could give another result in the shadow than in the real directory.

A shadow has every file under its usual name, and `abspath` and programs are led back to the real directory. So the only
difference is the content of the .tf files that were cut. This scan finds the known ways of reading those, which saves a
wasted plan. Safety does not rest on it: see `kl.scoped.cut.Cut.why_confirm`.
"""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from kl.config import providers
from kl.config.alternatives import ANY_TEXT, Unknown, is_relative_path, pattern_of, pick
from kl.config.declarations import SETTINGS, Declaration
from kl.config.evaluator import Evaluator
from kl.config.listing import is_config_name, read_file
from kl.config.modules import Module
from kl.config.parser import parse_template
from kl.config.references import Site, usage_of
from kl.config.syntax import NULL, ConfigSyntaxError, Node
from kl.core.slicing.units import Unit

_READS_A_FILE = re.compile(r"file(?!set\Z|exists\Z)\w*|templatefile")
_READS_MORE = re.compile(r"file\w*|templatefile|templatestring")
_GIVEN_TO_PROVIDERS = ("resource", "data", "ephemeral", "provider")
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


def scan(evaluator: Evaluator, kept: Iterable[Unit], modules: Collection[Module]) -> Exposure:
    """`modules` are those that the binary will load."""
    scanner = _Scanner(evaluator, modules)
    for unit in kept:
        if unit.name != SETTINGS:
            for declaration in evaluator.tree.declarations(unit):
                scanner.visit(unit, declaration)
    return scanner.found


class _Scanner:
    def __init__(self, evaluator: Evaluator, modules: Collection[Module]) -> None:
        self.tree = evaluator.tree
        self.modules = modules
        self.found = Exposure()
        self._evaluator = evaluator

    def visit(self, unit: Unit, declaration: Declaration) -> None:
        for call in declaration.usage.calls:
            self._visit_call(unit, call, is_json=declaration.file.is_json)
        if (argument := providers.PROGRAMS.get(unit.name.rpartition(".")[0])) is not None:
            self._visit_program(unit, self.tree.body(unit).argument(argument) or NULL)
        elif declaration.type in _GIVEN_TO_PROVIDERS:
            for name, site in providers.planned_arguments(declaration.usage):
                is_folder = providers.may_be_a_folder(name)
                for path in self._paths(unit, site) if is_folder or _looks_like_a_path(site.node) else ():
                    if ANY_TEXT not in path or (is_folder and declaration.type != "resource"):
                        self._reads(unit, path, below=True)

    def _paths(self, unit: Unit, site: Site, *, with_stored: bool = True) -> list[str]:
        """As patterns that start from the root module's directory. A null gives none."""
        values = self._evaluator.at(unit, site)
        return [
            pattern_of(each)
            for each in values
            if each is not None and (with_stored or not (isinstance(each, Unknown) and each.stored))
        ]

    def _sees_the_root(self, reason: str) -> None:
        self.found.seen.setdefault(self.tree.root, reason)

    def _visit_program(self, unit: Unit, command: Node) -> None:
        """Only a program that is found through PATH can be started in the real directory."""
        values = self._evaluator.at(unit, Site(command))
        programs = [*(each for each in values if isinstance(each, str)), *pick(values, ["0"])]
        names = {pattern_of(each) for each in programs if each is not None}
        if not names or any(ANY_TEXT in name or "/" in name or name in ("", ".", "..") for name in names):
            self._sees_the_root(f"{unit} runs a program that is not named on PATH")
        else:
            self.found.programs |= names

    def _visit_call(self, unit: Unit, call: Site, *, is_json: bool) -> None:
        name, arguments = call.node.text, [call._replace(node=each) for each in call.node.children]
        if name == "abspath" and is_json:
            self._sees_the_root(f"{unit} uses abspath in a JSON file")
        elif name == "abspath":
            self.found.uses_abspath.setdefault(self.tree.module_at(unit.module), unit)
        elif name == "templatestring" and arguments:
            if any(ANY_TEXT in text or "(" in text for text in self._paths(unit, arguments[0])):
                self.found.unsure.append(unit)
        elif name == "fileset" and len(arguments) == 2:
            # A listing is right in a shadow, but the usual next step is to read what was listed.
            patterns = self._paths(unit, arguments[1])
            for path in self._paths(unit, arguments[0]) if any(map(_may_match_configuration, patterns)) else ():
                self._reads(unit, path or ".", below=True)
        elif _READS_A_FILE.fullmatch(name) and arguments:
            # A resource's attribute names what a provider made, like an archive, and not a file of the configuration.
            for path in self._paths(unit, arguments[0], with_stored=False):
                self._reads(unit, path, below=False)
            for path in self._paths(unit, arguments[0]) if name == "templatefile" else ():
                self._visit_templates(unit, path)
        else:
            return
        self.found.reads_files = True

    def _reads(self, unit: Unit, path: str, *, below: bool) -> None:
        """The unit reads this file, or with `below` perhaps all that is in this directory."""
        if not path or path.startswith(("/", "~")):
            return
        if ANY_TEXT in path:
            known, _, _ = path.partition(ANY_TEXT)
            if (below and path.endswith((ANY_TEXT, "/"))) or _may_match_configuration(path):
                folder = self._place(os.path.dirname(known))
                if not known or any(module.directory.is_relative_to(folder) for module in self.modules):
                    self.found.unsure.append(unit)
            return
        place = self._place(path)
        for module in self.modules:
            if place.parent == module.directory and is_config_name(place.name, tofu_files=True):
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
        if ANY_TEXT not in path:
            files = [self._place(path)]
        elif ANY_TEXT not in folder and rest != ANY_TEXT and self._place(folder).is_dir():
            start, end = rest.partition(ANY_TEXT)[0], rest.rpartition(ANY_TEXT)[2]
            files = [each for each in self._place(folder).rglob("*") if each.name.endswith(end)]
            files = [each for each in files if str(each.relative_to(self._place(folder))).startswith(start)]
        if not 0 < len(files) <= _MOST_TEMPLATES:
            self.found.unsure.append(unit)
            return
        for file in files:
            functions = _functions_in(file)
            if functions and "abspath" in functions:
                self._sees_the_root(f"{unit} uses abspath in a template")
            elif functions is None or any(map(_READS_MORE.fullmatch, functions)):
                self.found.unsure.append(unit)


def _functions_in(template: Path) -> set[str] | None:
    """None if it cannot be parsed."""
    try:
        text = read_file(template).decode(errors="replace") if template.is_file() else ""
        return {call.node.text for call in usage_of(parse_template(text, template.name)).calls}
    except ConfigSyntaxError:
        return None


def _looks_like_a_path(expression: Node) -> bool:
    return any(
        (each.kind, each.text) == ("name", "path")
        or (each.kind == "text" and (is_relative_path(each.text + "/") or each.text.endswith((".tf", ".tofu"))))
        for each in expression.walk()
    )


def _may_match_configuration(pattern: str) -> bool:
    """Whether a path with unknown parts, or a glob, can end as a file that a cut changes. No JSON file is changed."""
    ending = re.split(rf"[*?\]}}{ANY_TEXT}]", PurePosixPath(pattern).name)[-1]
    return any(suffix.endswith(ending) or ending.endswith(suffix) for suffix in (".tf", ".tofu"))
