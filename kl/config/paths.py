"""Which paths an expression can stand for, as far as the configuration's text tells."""

import itertools
import re

from kl.config import hcl
from kl.config.modules import Tree
from kl.core.slicing.units import ModulePath, Unit

# Stands for any text in a path. No real path can hold it.
UNKNOWN = "\0"
# Where an absolute path starts is of no interest: it leads to the real files, and never into a shadow.
_ABSOLUTE = "/" + UNKNOWN
_NAMED_VALUE = re.compile(r"(?:local|var)\.[\w-]+")
_KEEP_A_PATH = ("pathexpand", "tostring", "trimspace", "nonsensitive", "sensitive")
_PICK_ONE = ("coalesce", "try")
_MOST_PATHS = 32
_DEEPEST = 20


def possible_paths(tree: Tree, module: ModulePath, expression: hcl.Expression, depth: int = 0) -> set[str]:
    """Paths start from the root module's directory, as the binary reads them. A null gives none."""
    if depth > _DEEPEST:
        return {UNKNOWN}

    def union(expressions: list[hcl.Expression], where: ModulePath = module) -> set[str]:
        return {path for each in expressions for path in possible_paths(tree, where, each, depth + 1)}

    text = expression.text.strip()
    if text == "null":
        return set()
    if text in ("path.module", "path.root"):
        return {tree.module_at(module if text == "path.module" else ()).place}
    if text == "path.cwd":
        return {_ABSOLUTE}
    if _NAMED_VALUE.fullmatch(text):
        definition = _definition(tree, Unit(module, text))
        return union([definition[1].value], definition[0]) if definition else {UNKNOWN}
    if (branches := expression.branches()) is not None:
        return union(branches)
    if (pieces := expression.pieces()) is not None:
        choices = [{piece} if isinstance(piece, str) else union([piece]) for piece in pieces]
        joined = {"".join(each) for each in itertools.islice(itertools.product(*choices), _MOST_PATHS + 1)}
        return joined if len(joined) <= _MOST_PATHS else {UNKNOWN}
    if call := expression.call():
        if call.name == "abspath":
            return {_ABSOLUTE}
        if call.name in _KEEP_A_PATH + _PICK_ONE:
            return union(call.arguments)
    return {UNKNOWN}


def _definition(tree: Tree, unit: Unit) -> tuple[ModulePath, hcl.Attribute] | None:
    """Where a local value or a child's variable is set. A root variable can be set from anywhere."""
    if not tree.graph.is_declared(unit) or not tree.graph.is_exact(unit):
        return None
    item = tree.parts(unit)[0].item
    if isinstance(item, hcl.Attribute):
        return unit.module, item
    if not unit.module or item is None:
        return None
    if arguments := tree.argument(unit):
        return unit.module[:-1], arguments[0]
    default = item.attributes().get("default")
    return (unit.module, default) if default else None
