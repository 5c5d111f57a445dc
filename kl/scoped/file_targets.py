"""What `--file` stands for: the `-target` addresses of everything that a root file declares or names."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kl.config.declarations import SETTINGS, declarations_in
from kl.config.files import ConfigFile, files_with, read_config
from kl.config.listing import config_names
from kl.config.modules import Tree
from kl.core.addresses import Address
from kl.core.slicing.units import Unit
from kl.errors import InvalidInputError

_TARGETABLE = ("resource", "data", "ephemeral", "module")


class Targets(NamedTuple):
    targets: list[str]
    notes: list[str]


def select_files(tree: Tree, files: Sequence[str | Path]) -> Targets:
    """Never empty: a run without targets would reach the whole state."""
    directory, loaded = tree.directory, config_names(tree.directory, tofu_files=tree.tofu_files)
    chosen = [read_config(directory, name) for name in dict.fromkeys(_locate(directory, f, loaded) for f in files)]
    targets = [target for file in chosen for target in _targets(tree, file)]
    targets += _other_ends(tree, targets)
    names = ", ".join(file.name for file in chosen)
    notes = [f"--file cannot see a block that was deleted from {names}: name it with --target or in a `removed` block."]
    if any(
        declared.type in ("locals", "variable", "provider", "output")
        for file in chosen
        for declared in declarations_in(file)
    ):
        notes.append(f"Locals, variables, providers and outputs in {names} take effect only through the targets.")
    return Targets(list(dict.fromkeys(targets)), notes)


def _locate(directory: Path, given: str | Path, loaded: list[str]) -> str:
    """A path may start from the root module or from the working directory."""
    found = [path for path in (directory / given, Path(given)) if path.is_file()]
    if not found:
        raise InvalidInputError(
            f"--file {given}: there is no such file in {directory}.",
            "Check the name. For a file that you deleted, name what it held with --target.",
        )
    path = next((path for path in found if path.parent.resolve() == directory), None)
    if path is None:
        raise InvalidInputError(
            f"--file {given} is not in the root module, {directory}.",
            "For a child module's file, name the call instead: --target module.NAME.",
        )
    if path.name not in loaded:
        raise InvalidInputError(
            f"--file {given} is not a file that this binary loads as configuration.",
            "Name a .tf or .tf.json file, or for OpenTofu the .tofu file that replaces it. Variables go in --var-file.",
        )
    return path.name


def _targets(tree: Tree, file: ConfigFile) -> list[str]:
    targets = [
        declared.names[0]
        for declared in declarations_in(file)
        if declared.type in _TARGETABLE and declared.names[0] != SETTINGS
    ]
    for declared in declarations_in(file):
        targets += [
            _in_every_instance(tree, each) if declared.type == "removed" else each for each in declared.addresses
        ]
    if not targets:
        raise InvalidInputError(
            f"--file {file.name} names no resource, data source or module call, so there is nothing to target.",
            "Name what it affects with --target, or leave --file out to run on the whole state.",
        )
    return targets


def _in_every_instance(tree: Tree, text: str) -> str:
    """A `removed` block's address has no keys, and as a target it would miss the instances of a repeated call."""
    address = Address.parse(text)
    for depth in range(1, len(address.module) + 1):
        call = Unit(address.module[:depth]).call
        if not tree.graph.is_declared(call) or tree.graph.is_repeated(call):
            return str(Address(address.module[:depth]))
    return text


def _other_ends(tree: Tree, targets: list[str]) -> list[str]:
    """The binary refuses a run that covers only one end of a pending move, wherever the `moved` block stands."""
    moves = []
    for file in files_with(tree.directory, block="moved", tofu=tree.tofu_files):
        # A broken file is for the binary to report.
        with suppress(InvalidInputError):
            moves += [
                list(map(Address.parse, declared.addresses))
                for declared in declarations_in(file)
                if declared.type == "moved"
            ]
    covered, added = [Address.parse(target) for target in targets], []
    while reached := [
        ends for ends in moves if any(end.contains(each) or each.contains(end) for end in ends for each in covered)
    ]:
        moves = [ends for ends in moves if ends not in reached]
        covered = [end for ends in reached for end in ends]
        added += covered
    return list(map(str, added))
