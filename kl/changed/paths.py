"""Which files a piece of code reads: through functions such as `file`, and by naming a path to a provider."""

import itertools
import os
from dataclasses import dataclass, field

from kl.changed import providers
from kl.changed.code import Code
from kl.changed.facts import Facts, Site, facts_of
from kl.changed.files import Lookup
from kl.changed.possible import Possible, Unknown, Values, is_local_path, leaves
from kl.config.syntax import UnreadableError, parse_template
from kl.core.slicing.units import Unit


@dataclass
class Found:
    """`doubt` says why the lookups may not be all that the code depends on."""

    lookups: set[Lookup] = field(default_factory=set)
    places: set[str] = field(default_factory=set)
    doubt: str = ""


class Paths:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._values = Values(code)
        self._templates: dict[str, Found] = {}

    def read_by_functions(self, unit: Unit, facts: Facts) -> Found:
        """`unit` is the block in which the code is written."""
        found = Found()
        for site in facts.file_calls:
            function = site.node.text
            wanted = site.node.children[: 2 if function == "fileset" else 1]
            arguments = [self._values.at(unit, Site(node, site.bindings)) for node in wanted]
            self._add_call(function, arguments, found)
        return found

    def _add_call(self, function: str, arguments: list[Possible], found: Found) -> None:
        texts = [[value for value in values if isinstance(value, str)] for values in arguments]
        if not arguments or any(isinstance(value, Unknown) for values in arguments for value in values):
            found.doubt = f"the path that it gives to {function}() cannot be worked out"
            return
        for path, *pattern in itertools.product(*texts):
            # In `file(var.on ? "a.txt" : "")`, the empty path would be an error. It must not be taken for the whole
            # directory.
            if path or pattern:
                found.lookups.add(Lookup(str(path), *map(str, pattern)))
            if path and function == "templatefile":
                inner = self._template(path)
                found.lookups |= inner.lookups
                found.places |= inner.places
                found.doubt = found.doubt or inner.doubt

    def _template(self, path: str) -> Found:
        """A template may call functions too. Its variables are not followed, so its paths must be plain text."""
        if path in self._templates:
            return self._templates[path]
        self._templates[path] = Found(doubt=f"the template {path} includes itself")
        self._templates[path] = self._read_template(path)
        return self._templates[path]

    def _read_template(self, path: str) -> Found:
        found = Found()
        try:
            facts = facts_of(parse_template(self._code.files.text(path) or ""))
        except (UnreadableError, OSError):
            found.doubt = f"the template {path} cannot be read"
            return found
        found.places = facts.places & {"abspath", "pathexpand"}
        if facts.unrepeatable or facts.providers:
            found.doubt = f"the template {path} calls {facts.unrepeatable or 'a function of a provider'}"
        for site in facts.file_calls:
            wanted = site.node.children[: 2 if site.node.text == "fileset" else 1]
            plain = not any(each.kind == "name" for node in wanted for each in node.walk())
            arguments = [self._values.at(Unit(()), Site(node, ())) for node in wanted] if plain else []
            self._add_call(site.node.text, arguments, found)
        return found

    def named_to_provider(self, unit: Unit, facts: Facts, *, any_argument: bool) -> Found:
        """A provider may read a path while it plans, as Helm's reads a chart.

        With `any_argument`, a local path is known to reach the block, so every argument is looked at.
        """
        found, type_ = Found(), unit.name.split(".")[-2]
        for argument, site in facts.arguments:
            # The plan itself writes the archive.
            if (type_, unit.kind, argument) == ("archive_file", "data", "output_path"):
                continue
            if any_argument or providers.may_be_a_path(argument):
                for name, value in leaves(self._values.at(unit, site), argument):
                    self._add_value(unit, type_, name, value, found)
        return found

    def _add_value(self, unit: Unit, type_: str, argument: str, value: str | Unknown, found: Found) -> None:
        surely = providers.is_surely_a_path(type_, argument)
        if isinstance(value, str):
            # `path = "/"` is an IAM path, so an absolute one counts only as a file. `name = "files"` is no folder.
            maybe = providers.may_be_a_path(argument) and (not os.path.isabs(value) or os.path.isfile(value))
            if value and "\0" not in value and (surely or maybe or is_local_path(value)):
                found.lookups.add(Lookup(str(value)))
        elif not providers.never_reads_paths(type_):
            # If the path is another resource's attribute, such as an archive's `output_path`, that resource's key
            # covers the file. The exception is a type like `local_file`, whose job is to read it.
            watched_elsewhere = value.stored and not providers.reads_named_paths(type_)
            if value.from_path or (surely and not watched_elsewhere):
                found.doubt = f"the path in its argument {argument} cannot be worked out"
