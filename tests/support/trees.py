"""A scanned configuration with no binary: local modules are recorded as `init` would record them."""

import json

from kl.config.files import ConfigFile
from kl.config.modules import Tree
from kl.core.slicing.units import Unit
from kl.scoped.stored import StoredBlocks
from tests.support.hcl_text import expand, write_files


def make_tree(directory, files, *, tofu_files=False):
    write_files(directory, files)
    data_dir = directory / ".terraform"
    write_files(data_dir, {"modules/modules.json": json.dumps({"Modules": list(_installed(directory, "", "."))})})
    return Tree(directory, data_dir, tofu_files=tofu_files)


def stored_blocks(edges=None):
    """As a server would give them. `edges` has each stored block's dependencies."""
    edges = json.loads(expand(json.dumps(edges or {})))
    top = {}
    for block, needs in edges.items():
        top.setdefault(Unit.of(block).top, []).extend(Unit.of(each).top for each in needs)
    return StoredBlocks(top, lambda tops: {block: edges[block] for block in edges if Unit.of(block).top in tops})


def _installed(root, key, place):
    yield {"Key": key, "Dir": place}
    for path in (root / place).glob("[!.]*.tf"):
        for call in ConfigFile(path.name, path.read_bytes()).body.blocks("module"):
            yield from _installed(root, f"{key}.{call.labels[0]}".lstrip("."), f"{place}/{call.string('source')}")
