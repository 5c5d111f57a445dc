"""Choosing how a targeted run is made: on a slice of the configuration and the state, or on all of both."""

import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kl.client.context import Context
from kl.config.encryption import configures_encryption
from kl.config.evaluator import Evaluator
from kl.config.modules import Module, Tree
from kl.core.addresses import Address
from kl.core.api.endpoint import OfState
from kl.core.api.slices import BLOCKS, GRAPH, LINEAGE_PREFIX, Graph, ListBlocks, Slice
from kl.core.slicing.units import Unit
from kl.errors import InvalidInputError, UsageError
from kl.scoped import exposure, instances, quirks
from kl.scoped.closure import REWRITTEN, TARGETED, Closure, RunKind
from kl.scoped.cut import Analysis, Cut, Fallback
from kl.scoped.exposure import Exposure
from kl.scoped.file_targets import Targets, select_files
from kl.scoped.stored import Edges, StoredBlocks


def select(context: Context, targets: Sequence[str], files: Sequence[str | Path]) -> Targets:
    """The `-target` addresses that the flags stand for, with any backend. There is always at least one."""
    return _select(tree_of(context), targets, files)


def tree_of(context: Context, *, before_init: bool = False) -> Tree:
    return Tree(
        context.directory, context.data_dir, tofu_files=context.binary.reads_tofu_files, before_init=before_init
    )


def _select(tree: Tree, targets: Sequence[str], files: Sequence[str | Path]) -> Targets:
    if not targets and not files:
        raise UsageError("A scoped run needs --target or --file.")
    named = [str(Address.parse(target)) for target in targets]
    found = select_files(tree, files) if files else Targets([], [])
    return Targets(list(dict.fromkeys(named + found.targets)), found.notes)


def choose(context: Context, targets: Sequence[str], files: Sequence[str | Path], destroy: bool) -> Cut | Fallback:
    """For a directory whose backend is KiloLock's."""
    tree = tree_of(context)
    chosen = _select(tree, targets, files)
    run_kind = RunKind(
        destroy=destroy,
        inherits_order=context.binary.targets_inherit_create_before_destroy,
        drops_unchanged=context.binary.apply_drops_unchanged_blocks,
    )
    addresses = list(map(Address.parse, chosen.targets))
    return _choose(context, Evaluator(tree), _Wanted(chosen, list(map(Unit.of, chosen.targets)), addresses, run_kind))


def choose_untargeted(
    context: Context, evaluator: Evaluator, units: Sequence[Unit], instances: Sequence[Address]
) -> Cut | Fallback:
    """A cut that is planned with no `-target`, of any `units` and of some `instances` of calls and resources."""
    addresses = [Address.parse(str(unit)) for unit in units if unit.is_resource or unit.is_whole_module]
    named = [*units, *(Unit.of(str(each)) for each in instances)]
    wanted = _Wanted(Targets([], []), named, [*addresses, *instances], RunKind(untargeted=True))
    return _choose(context, evaluator, wanted)


class _Wanted(NamedTuple):
    """`named` and `addresses` are what must be planned, without keys and with them."""

    chosen: Targets
    named: Sequence[Unit]
    addresses: list[Address]
    run_kind: RunKind


def _choose(context: Context, evaluator: Evaluator, wanted: _Wanted) -> Cut | Fallback:
    graph = context.api.call(GRAPH, OfState(context.state_name))
    try:
        if graph.encrypted:
            reason = "the state is encrypted"
        elif _encrypts(context, evaluator.tree):
            reason = "OpenTofu's encryption is on"
        else:
            return _cut(context, evaluator, graph, wanted)
    except InvalidInputError as error:
        reason = f"kl cannot analyze the configuration ({error.message.removesuffix('.')})"
    except OSError as error:
        reason = f"{error.filename} cannot be read ({error.strerror})"
    return Fallback(reason, wanted.chosen.targets, wanted.chosen.notes)


def _cut(context: Context, evaluator: Evaluator, graph: Graph, wanted: _Wanted) -> Cut | Fallback:
    def fetch(tops: list[str]) -> Edges:
        return context.api.call(BLOCKS, ListBlocks(context.state_name, graph.version, tops)).blocks

    tree = evaluator.tree
    chosen, _, addresses, run_kind = wanted
    stored = StoredBlocks(graph.units, fetch)
    named = list(dict.fromkeys(wanted.named))
    closure = Closure(tree.graph, stored, named, run_kind)
    exposed = _leave_uncut_what_is_read(evaluator, closure)
    obstacle = _obstacle(context.environ, tree, closure, exposed)
    narrowed = instances.narrow(tree.graph, stored, closure, addresses, untargeted=run_kind.untargeted)
    served = instances.narrow_resources(tree.graph, closure, addresses) if run_kind.untargeted else {}
    units = instances.outermost(closure.kept)

    def exists(unit: Unit) -> bool:
        return tree.graph.is_declared(unit) or unit in stored or any(tree.graph.notices_about(unit))

    missing = [f"{unit} is in neither the configuration nor the state." for unit in named if not exists(unit)]
    lineage = LINEAGE_PREFIX + str(uuid.uuid4())
    cut = Cut(
        slice=Slice(lineage, graph.lineage, graph.version, instances.slice_addresses(units, narrowed), served),
        targets=chosen.targets,
        pulled_in={
            str(unit): closure.kept[unit]
            for unit in units
            if closure.kept[unit] != TARGETED and (tree.graph.is_declared(unit) or unit in stored)
        },
        notes=chosen.notes + missing,
        pruned=True,
        analysis=Analysis(
            tree=tree,
            stored=stored,
            closure=closure,
            run_kind=run_kind,
            named=set(named),
            addresses=addresses,
            narrowed=narrowed,
            exposure=exposed,
        ),
    )
    return cut.with_whole_configuration(obstacle) if obstacle else cut


def _leave_uncut_what_is_read(evaluator: Evaluator, closure: Closure[Module]) -> Exposure:
    """A child module whose files are read stays as it is. Its other blocks may then read further files."""
    uncut = set()
    while True:
        found = exposure.scan(evaluator, closure.kept, closure.modules.keys())
        new = {module: reason for module, reason in found.seen.items() if module not in uncut}
        if not new or evaluator.tree.root in new:
            return found
        for module, reason in new.items():
            uncut.add(module)
            closure.keep_uncut(module, reason)


def _obstacle(environ: Mapping[str, str], tree: Tree, closure: Closure[Module], exposed: Exposure) -> str | None:
    """Why the binary must load the whole configuration, if it must."""
    if os.name == "nt":
        return "Windows restricts symbolic links"
    if tree.root in exposed.seen:
        return exposed.seen[tree.root]
    for module, unit in exposed.uses_abspath.items():
        if module in exposed.seen or not module.can_be_cut:
            return f"{unit} uses abspath in a module that kl cannot rewrite"
        if _entered_by_a_link(environ, tree.directory):
            return f"{unit} uses abspath, and the working directory was reached by a symbolic link"
    for output in (unit for unit, reason in closure.kept.items() if reason == REWRITTEN):
        inputs = [unit for unit in tree.graph.reads(output) if unit.is_resource and closure.kept[unit] != TARGETED]
        if outside := quirks.preventing_a_drop(tree.graph, inputs, closure.kept):
            return f"{outside} decides whether the binary rewrites {output}"
    return None


def _entered_by_a_link(environ: Mapping[str, str], directory: Path) -> bool:
    """The binary's `abspath` then starts from the shell's name for the directory."""
    named = environ.get("PWD", "")
    return os.path.isabs(named) and named != str(directory) and Path(named).resolve() == directory


def _encrypts(context: Context, tree: Tree) -> bool:
    """An empty state is not yet encrypted, but the first snapshot would be, and the server cannot merge that."""
    return context.binary.family == "tofu" and configures_encryption(tree.directory, context.environ)
