"""Which files a piece of code reads: through functions such as `file`, and by naming a path to a provider."""

import itertools
import os
from dataclasses import dataclass, field

from kl.changed.dependencies import Dependencies, dependencies_of
from kl.changed.files import Lookup
from kl.changed.inputs import PlanInputs
from kl.config import providers
from kl.config.alternatives import Alternatives, Unknown, is_local_path
from kl.config.parser import parse_template
from kl.config.references import Site
from kl.core.slicing.units import Unit
from kl.errors import InvalidInputError

# Neither a plan nor a state shows what these are given.
_HOLD_SECRETS = ("sensitive()", "provisioner", "connection")


@dataclass
class FilesRead:
    """`why_incomplete` says why the lookups may not be all that the code depends on."""

    lookups: set[Lookup] = field(default_factory=set)
    places: set[str] = field(default_factory=set)
    why_incomplete: str = ""

    def take(self, other: "FilesRead") -> None:
        self.lookups |= other.lookups
        self.places |= other.places
        self.why_incomplete = self.why_incomplete or other.why_incomplete


def _holds_secret(site: Site) -> bool:
    return any(name in _HOLD_SECRETS or name.endswith("_wo") for name in site.within)


class Paths:
    def __init__(self, inputs: PlanInputs) -> None:
        self._files = inputs.files
        self._tree = inputs.tree
        self._evaluator = inputs.evaluator
        self._templates: dict[str, FilesRead] = {}
        self._becomes_secret: dict[Unit, bool] = {}

    def read_by_functions(self, unit: Unit, dependencies: Dependencies, *, secret: bool) -> FilesRead:
        """`unit` is the block in which the code is written. With `secret`, all that the code gives is sensitive."""
        found = FilesRead()
        for site in dependencies.file_calls:
            function = site.node.text
            wanted = site.node.children[: 2 if function == "fileset" else 1]
            arguments = [self._evaluator.at(unit, Site(node, site.bindings)) for node in wanted]
            read = FilesRead()
            self._add_call(function, arguments, read)
            # A document is long, and most of its readers want the parts that are no secret.
            is_short = len(read.lookups) == 1 and not any(name.endswith("decode()") for name in site.within)
            is_secret = secret or _holds_secret(site) or (is_short and self._is_used_as_secret(unit))
            found.lookups |= {each._replace(secret=is_secret and not each.pattern) for each in read.lookups}
            found.places |= read.places
            found.why_incomplete = read.why_incomplete or found.why_incomplete
        return found

    def _is_used_as_secret(self, unit: Unit) -> bool:
        """Whether the value of a local, variable or output reaches a place that holds secrets."""
        if unit.kind in ("local", "var", "output") and unit not in self._becomes_secret:
            self._becomes_secret[unit] = False
            readers = self._tree.graph.readers(unit)
            self._becomes_secret[unit] = any(
                self._hides(each, unit) or self._is_used_as_secret(each) for each in readers
            )
        return self._becomes_secret.get(unit, False)

    def _hides(self, reader: Unit, read: Unit) -> bool:
        if reader.kind in ("provider", "ephemeral") or (reader.kind == "var" and self._tree.variable(reader).is_secret):
            return True
        name = read.call.name if read.kind == "output" else read.name
        written_in = reader.call if reader.kind == "var" and reader.module else reader
        references = (each for declared in self._tree.declarations(written_in) for each in declared.usage.references)
        return any(reference.name == name and _holds_secret(site) for reference, site in references)

    def _add_call(self, function: str, arguments: list[Alternatives], found: FilesRead) -> None:
        texts = [[value for value in values if isinstance(value, str)] for values in arguments]
        unknown = [value for values in arguments for value in values if isinstance(value, Unknown)]
        # The key of the data source that writes a file covers its content.
        is_covered = function.startswith("file") and function != "fileset" and all(each.written for each in unknown)
        if not arguments or (unknown and not is_covered):
            what = "template" if function == "templatestring" else "path"
            why = "is sensitive" if any(each.secret for each in unknown) else "cannot be worked out"
            found.why_incomplete = f"the {what} that it gives to {function}() {why}"
            return
        if function == "templatestring":
            for text in texts[0]:
                if "(" in text:
                    found.take(self._read_template(text, "that it gives to templatestring()"))
            return
        for path, *pattern in itertools.product(*texts):
            # In `file(var.on ? "a.txt" : "")`, the empty path would be an error. It must not be taken for the whole
            # directory.
            if path or pattern:
                found.lookups.add(Lookup(str(path), "".join(pattern)))
            if path and function == "templatefile":
                found.take(self._template(path))

    def _template(self, path: str) -> FilesRead:
        """A template may call functions too. Its variables are not followed, so its paths must be plain text."""
        if path in self._templates:
            return self._templates[path]
        self._templates[path] = FilesRead(why_incomplete=f"the template {path} includes itself")
        self._templates[path] = self._read_template(self._files.text(path) or "", path)
        return self._templates[path]

    def _read_template(self, text: str, name: str) -> FilesRead:
        found = FilesRead()
        try:
            dependencies = dependencies_of(parse_template(text, name))
        except InvalidInputError:
            found.why_incomplete = f"the template {name} cannot be read"
            return found
        found.places = dependencies.places & {"abspath", "pathexpand"}
        if dependencies.unrepeatable or dependencies.providers:
            found.why_incomplete = (
                f"the template {name} calls {dependencies.unrepeatable or 'a function of a provider'}"
            )
        for site in dependencies.file_calls:
            wanted = site.node.children[: 2 if site.node.text == "fileset" else 1]
            plain = not any(each.kind == "name" for node in wanted for each in node.walk())
            arguments = [self._evaluator.at(Unit(()), Site(node, ())) for node in wanted] if plain else []
            self._add_call(site.node.text, arguments, found)
        return found

    def named_to_provider(self, unit: Unit, dependencies: Dependencies, *, any_argument: bool) -> FilesRead:
        """A provider may read a path while it plans, as Helm's reads a chart.

        With `any_argument`, a local path is known to reach the block, so every argument is looked at.
        """
        found, type_ = FilesRead(), unit.name.split(".")[-2]
        for argument, site in dependencies.arguments:
            if providers.WRITTEN_PATHS.get(unit.name.rpartition(".")[0]) == argument:
                continue
            if providers.is_read_only_by_apply(type_, argument):
                continue
            if any_argument or providers.may_be_a_path(argument):
                for name, value in self._evaluator.leaves(self._evaluator.at(unit, site), argument):
                    self._add_value(unit, type_, name, value, found)
        return found

    def _add_value(self, unit: Unit, type_: str, argument: str, value: str | Unknown, found: FilesRead) -> None:
        surely = providers.is_surely_a_path(type_, argument)
        if isinstance(value, str):
            # `path = "/"` is an IAM path, so an absolute one counts only as a file. `name = "files"` is no folder.
            maybe = providers.may_be_a_path(argument) and (not os.path.isabs(value) or os.path.isfile(value))
            if value and "\0" not in value and (surely or maybe or is_local_path(value)):
                found.lookups.add(Lookup(str(value)))
        elif not providers.never_reads_paths(type_):
            # If the path is another resource's attribute, such as an archive's `output_path`, that resource's key
            # covers the file. The exception is a type like `local_file`, whose job is to read it.
            watched_elsewhere = value.stored and (value.written or not providers.reads_named_paths(type_))
            is_hidden = value.secret and providers.may_be_a_path(argument)
            if value.from_path or is_hidden or (surely and not watched_elsewhere):
                found.why_incomplete = f"the path in its argument {argument} cannot be worked out"
