"""A configuration as `--changed` reads it: each block's syntax, the variables' values and the locked providers."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from kl.changed import variables
from kl.changed.files import Files
from kl.config.files import ConfigFile, Part
from kl.config.listing import automatic_variable_files, config_names, read_source
from kl.config.modules import Module, Tree
from kl.config.syntax import Node, UnreadableError, from_json, parse_body
from kl.core.slicing.units import ModulePath, Unit
from kl.errors import InvalidInputError
from kl.terraform import workdir

_LOCK_FILE = ".terraform.lock.hcl"


class Code:
    """Implements `kl.changed.possible.Configuration`. `flags` are the -var and -var-file flags."""

    def __init__(self, tree: Tree, flags: Sequence[str], environ: Mapping[str, str], workspace: str) -> None:
        self.tree = tree
        self.environ = environ
        self.files = Files(tree.directory, tree.data_dir)
        self.flags = flags
        self.workspace = workspace
        self._modules: dict[ModulePath, Module] = {}
        self._bodies: dict[tuple[str, str], list[Node]] = {}
        self._parsed: dict[int, Node] = {}
        self._contents: dict[Path, bytes] = {}
        self._automatic = automatic_variable_files(tree.directory)
        if pipes := [path.name for path in self._automatic if not path.is_file()]:
            # Reading a pipe would take its content away from the binary.
            raise InvalidInputError(f"{pipes[0]} is not a regular file.")
        names = [name.removeprefix("var.") for name in tree.root.declared if name.startswith("var.")]
        declared = {name: self.bodies(Unit((), f"var.{name}")) for name in names}
        self._values = variables.given_values(declared, flags, tree.directory, environ, self._remember)

    def module(self, path: ModulePath) -> Module:
        if path not in self._modules:
            self._modules[path] = self.tree.module_at(path)
        return self._modules[path]

    def place(self, module: ModulePath) -> str:
        return self.module(module).place

    def matching(self, directory: str, pattern: str) -> Sequence[str] | None:
        return self.files.matching(directory, pattern)

    def bodies(self, unit: Unit) -> Sequence[Node]:
        """In the order in which the binary merges them: override files come last."""
        module = self.module(unit.module)
        if (module.place, unit.name) not in self._bodies:
            parts = module.declared.get(unit.name, [])
            if len(parts) > 1:
                overriding = {id(part) for file in module.files if _is_override(file) for part in file.parts}
                parts = sorted(parts, key=lambda part: id(part) in overriding)
            try:
                self._bodies[module.place, unit.name] = [self._parse(part) for part in parts]
            except UnreadableError:
                raise InvalidInputError(f"The code of {unit} cannot be read.") from None
        return self._bodies[module.place, unit.name]

    def given(self, variable: Unit) -> Sequence[Node]:
        name = variable.name.removeprefix("var.")
        if not variable.module:
            return [self._values[name]] if name in self._values else []
        return [node for body in self.bodies(variable.call) if (node := body.argument(name))]

    def _parse(self, part: Part) -> Node:
        # Copies of one module share their parts.
        if id(part) not in self._parsed:
            self._parsed[id(part)] = _parse(part)
        return self._parsed[id(part)]

    @cached_property
    def whereabouts(self) -> str:
        """All that `abspath` and `path.cwd` depend on."""
        launch = workdir.launch([], self.tree.directory, self.environ)
        return f"{self.tree.directory}\n{launch.cwd}\n{launch.env.get('PWD')}"

    @cached_property
    def locked_versions(self) -> dict[str, bytes]:
        """By the provider's full name. The lock file's checksums differ between platforms, and are left out."""
        path = self.tree.directory / _LOCK_FILE
        try:
            blocks = parse_body(self._remember(path).decode()).children if path.exists() else ()
        except (UnreadableError, ValueError):
            raise InvalidInputError(f"{_LOCK_FILE} cannot be read.") from None
        return {
            "".join(each.text for each in block.children[0].children): version.digest()
            for block in blocks
            if block.kind == "block" and (version := block.children[-1].argument("version"))
        }

    def _remember(self, path: Path) -> bytes:
        self._contents[path] = path.read_bytes()
        return self._contents[path]

    def is_as_read(self) -> bool:
        """False if a file was edited after it was read here. The binary may then have planned something else."""
        try:
            return (
                all(map(self._is_as_read, {module.place: module for module in self._modules.values()}.values()))
                and automatic_variable_files(self.tree.directory) == self._automatic
                and all(path.read_bytes() == content for path, content in self._contents.items())
            )
        except OSError:
            return False

    def _is_as_read(self, module: Module) -> bool:
        if config_names(module.directory, tofu_files=self.tree.tofu_files) != [file.name for file in module.files]:
            return False
        return all(read_source(module.directory, file.name) == file.source for file in module.files)


def _is_override(file: ConfigFile) -> bool:
    stem = file.name.removesuffix(".json").rpartition(".")[0]
    return stem == "override" or stem.endswith("_override")


def _parse(part: Part) -> Node:
    """A local's value, or a block's body."""
    if part.item is not None:
        items = parse_body(part.item.text).children
        if len(items) != 1:
            raise UnreadableError
        return items[0].children[-1]
    if part.type == "locals":
        return from_json(part.members, templates=True)
    return Node(
        "body",
        "",
        tuple(
            Node("argument", name, (from_json(value, templates=_takes_expressions(part.type, name)),))
            for name, value in part.members
            if name != "//"
        ),
    )


def _takes_expressions(block: str, argument: str) -> bool:
    """Elsewhere in JSON, a `${` is plain text and need not be closed."""
    if block == "variable":
        return argument == "validation"
    return block != "terraform" and (block, argument) != ("output", "description")
