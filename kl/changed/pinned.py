"""Comparing a stack whose remote modules are not installed.

If each is pinned to one release, its call decides its code. So an apply records the keys of all blocks under one hash
of the local code and its inputs, and a checkout that gives the same hash can be compared by those keys.
"""

import os
import re
from collections.abc import Iterable

import msgspec

from kl.changed.files import Files, Lookup
from kl.changed.inputs import PlanInputs
from kl.changed.keyed_configuration import KeyedConfiguration, NoKeysError
from kl.changed.provider_target import target_of
from kl.client.context import Context
from kl.config.modules import Tree, is_local_source
from kl.core.api.baselines import PinnedKeys, ReadFile
from kl.core.digests import digest
from kl.core.slicing.units import Unit

_RELEASE = r"v?\d+\.\d+\.\d+(?:-[\w.-]+)?"
_EXACT_VERSION = re.compile(rf"\s*=?\s*{_RELEASE}\s*")
_COMMIT_OR_TAG = re.compile(rf"[?&]ref=(?:[0-9a-f]{{40}}|(?:[\w.-]+[/-])?{_RELEASE})(?:&|\Z)")
_MOST_FILES = 5000


def pinned_keys(context: Context, keyed: KeyedConfiguration) -> PinnedKeys | None:
    """None unless the stack has remote modules, and the local code and files decide all of its keys."""
    keys, tree = keyed.keys, keyed.inputs.tree
    remote = [unit for unit in tree.graph.units() if unit.kind == "module" and not is_local_source(tree.body(unit))]
    if not remote or not all(_is_pinned(tree, call) for call in remote) or keys.depends_on_place:
        return None
    installed = os.path.join(os.path.relpath(tree.data_dir, tree.directory), "modules", "")
    read = [each for each in keys.file_sets.sets if isinstance(each, Lookup)]
    files = [ReadFile(*each) for each in read if not os.path.normpath(each.path).startswith(installed)]
    if keys.always.keys() - keyed.undeclared_variables or len(files) > _MOST_FILES:
        return None
    try:
        local = local_key(context, keyed.inputs.flags)
    except NoKeysError:
        return None
    files_key = files_hash(keyed.inputs.files, files)
    blocks = list(keys.blocks.values())
    return PinnedKeys(
        local, files, files_key, blocks, keys.sources, list(keys.if_stored), keys.checks, len(keys.unread)
    )


def _is_pinned(tree: Tree, call: Unit) -> bool:
    """A provider block inside the module could name files that no local code does."""
    body = tree.body(call)
    is_exact = _EXACT_VERSION.fullmatch(body.string("version") or "") or _COMMIT_OR_TAG.search(
        body.string("source") or ""
    )
    return bool(is_exact and body.string("source")) and all(
        unit.kind != "provider" for unit in tree.graph.units(call.called)
    )


def local_key(context: Context, variable_flags: Iterable[str]) -> bytes:
    """It is the same whether or not the remote modules are installed. Raises NoKeysError."""
    tofu_files = context.binary.reads_tofu_files
    tree = Tree(context.directory, context.data_dir, tofu_files=tofu_files, before_init=True, only_local=True)
    keyed = KeyedConfiguration(context, tree, list(variable_flags))
    blocks = sorted((block.address, block.key, block.for_each) for block in keyed.keys.blocks.values())
    return digest(msgspec.msgpack.encode(blocks), *_providers(keyed.inputs))


def _providers(inputs: PlanInputs) -> Iterable[bytes]:
    """Only the lock file shows which providers the remote modules use."""
    for source, locked in sorted(inputs.locked_providers.items()):
        target = target_of(inputs, Unit((), f"provider.{source.rpartition('/')[2]}"))
        yield digest(source.encode(), locked.version.encode(), target.hash)


def files_hash(files: Files, read: Iterable[ReadFile]) -> bytes:
    parts = []
    for each in read:
        hashed = files.hash(Lookup(each.path, each.pattern, each.secret))
        parts += [hashed or b"", files.modes(each.path) if hashed and not each.pattern else b""]
    return digest(*parts)
