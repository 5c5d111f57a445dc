"""The addresses to which `terraform_remote_state` blocks would send TF_HTTP_PASSWORD."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kl.config import alternatives
from kl.config.evaluator import Evaluator, RunValues
from kl.config.modules import Tree
from kl.config.references import Site
from kl.config.remote_states import TYPE, all_remote_states
from kl.config.syntax import NULL, Node
from kl.config.variables import variable_values, without_value
from kl.core.slicing.units import Unit
from kl.errors import InvalidInputError

_UNKNOWN_HOST = ""


def remote_state_addresses(
    directory: Path, data_dir: Path, environ: Mapping[str, str], flags: Sequence[str] = ()
) -> list[str]:
    """As far as the code and its variables tell. Of some, only the start is known."""
    states = [each for each in all_remote_states(directory, data_dir) if each.backend in (None, "http")]
    found = set[str]()
    for state in states:
        # Read alone, a block gives what is written in it, even if the rest cannot be read or is not installed.
        with suppress(InvalidInputError):
            found.update(_addresses(Evaluator(Tree.empty()), Unit((), state.address), state.body))
    if any(node.kind == "name" for state in states for node in state.body.walk()):
        for tofu in (False, True):
            with suppress(InvalidInputError, OSError):
                found.update(_computed_addresses(Tree(directory, data_dir, tofu_files=tofu), environ, flags))
    return sorted(found - {_UNKNOWN_HOST})


def unset_in_hosts(tree: Tree, environ: Mapping[str, str], flags: Sequence[str]) -> list[str]:
    """The variables that have no value yet, and that a block depends on whose host is unknown."""
    unset = {
        Unit((), f"var.{each.name}") for each in without_value(tree.directory, flags, environ, tofu=tree.tofu_files)
    }
    evaluator, found = _evaluator(tree, environ, flags), set[Unit]()
    for unit in remote_state_units(tree):
        with suppress(InvalidInputError):
            if _UNKNOWN_HOST in _addresses(evaluator, unit, tree.body(unit)):
                found |= unset.intersection(tree.graph.upstream([unit]))
    return sorted(each.name.removeprefix("var.") for each in found)


def _evaluator(tree: Tree, environ: Mapping[str, str], flags: Sequence[str]) -> Evaluator:
    """A flag that cannot be read is left out, as some releases of Terraform report it and go on."""
    usable: list[str] = []
    for flag in flags:
        with suppress(InvalidInputError, OSError):
            variable_values(tree.root.variables, tree.directory, [flag], environ)
            usable.append(flag)
    return Evaluator(tree, RunValues(variable_values(tree.root.variables, tree.directory, usable, environ)))


def _computed_addresses(tree: Tree, environ: Mapping[str, str], flags: Sequence[str]) -> Iterator[str]:
    evaluator = _evaluator(tree, environ, flags)
    for unit in remote_state_units(tree):
        with suppress(InvalidInputError):
            yield from _addresses(evaluator, unit, tree.body(unit))


def remote_state_units(tree: Tree) -> Iterator[Unit]:
    """Those of every module that can be read."""
    modules = [Unit(())]
    for module in modules:
        with suppress(InvalidInputError):
            for unit in tree.graph.members(module.module):
                if unit.kind == "module":
                    modules.append(Unit(unit.called))
                elif unit.name.startswith(f"data.{TYPE}."):
                    yield unit


def _addresses(evaluator: Evaluator, unit: Unit, body: Node) -> Iterator[str]:
    backends, configs = (evaluator.at(unit, Site(body.argument(name) or NULL)) for name in ("backend", "config"))
    if all(isinstance(each, str) and each != "http" for each in backends):
        return
    for config in configs:
        passwords = config.named.get("password") if isinstance(config, alternatives.Collection) else None
        if not passwords or None in passwords:
            for address in alternatives.pick([config], ["address"]):
                text = address.pattern if isinstance(address, alternatives.Unknown) else address
                start, unknown, _ = text.partition(alternatives.ANY_TEXT) if isinstance(text, str) else ("", "", "")
                if start and (not unknown or "/" in start.partition("://")[2]):
                    yield str(start)
                elif unknown:
                    yield _UNKNOWN_HOST
