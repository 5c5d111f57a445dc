"""Whether the configuration decides a value. If it does, and a plan leaves the value alone, the two agree."""

from collections.abc import Sequence

from kl.config.modules import Tree
from kl.config.parser import unquoted
from kl.config.references import references_in
from kl.config.syntax import NULL, Node, members, plain_string, unwrapped
from kl.core.slicing.units import ModulePath, Unit
from kl.errors import InvalidInputError


def is_configured(tree: Tree, address: str, path: Sequence[str]) -> bool:
    """`path` has the names of an attribute and of what is inside it, with no list positions. False when in doubt."""
    unit = Unit.of(address)
    try:
        body = tree.body(unit)
        return not _is_ignored(body, path) and _is_set(tree, unit.module, body, path)
    except (InvalidInputError, OSError, RecursionError):
        return False


def _is_ignored(body: Node, path: Sequence[str]) -> bool:
    for lifecycle in body.blocks("lifecycle"):
        ignored = lifecycle.argument("ignore_changes")
        if ignored and ignored.kind != "tuple":
            return True  # `all`
        for each in ignored.children if ignored else ():
            if all(first in (second, "*") for first, second in zip(_names(each), path, strict=False)):
                return True
    return False


def _names(traversal: Node) -> list[str]:
    node, names = unwrapped(unquoted(traversal)), list[str]()
    while node.kind in ("attribute", "index"):
        name = node.text if node.kind == "attribute" else plain_string(node.children[1])
        names[:0] = [name] if name and not name.isdigit() else []
        node = node.children[0]
    return [node.text if node.kind == "name" else "*", *names]


def _is_set(tree: Tree, module: ModulePath, body: Node, path: Sequence[str]) -> bool:
    name, *rest = path
    if value := body.argument(name):
        # JSON, and newer providers, write a nested block as an object.
        while rest and (inner := members(value)) is not None:
            value = inner.get(rest.pop(0), NULL)
        return not _may_be_null(tree, module, value)
    dynamic = [each for block in body.blocks("dynamic") if block.labels == (name,) for each in block.blocks("content")]
    return any(not rest or _is_set(tree, module, block.body, rest) for block in [*body.blocks(name), *dynamic])


def _may_be_null(tree: Tree, module: ModulePath, expression: Node) -> bool:
    """Modules pass null for all that their caller leaves out, and null leaves a value to the provider."""
    if NULL in expression.walk():
        return True
    for reference in references_in(expression):
        unit = Unit(module, reference.name)
        if reference.name.startswith("local."):
            sources = [(module, value) for value in tree.code(unit)]
        elif not reference.name.startswith("var."):
            continue
        elif module and (given := tree.argument(unit)):
            sources = [(module[:-1], given)]
        else:
            sources = [(module, default)] if (default := tree.body(unit).argument("default")) else []
        type_ = tree.body(unit).argument("type") if reference.steps and reference.name.startswith("var.") else None
        has_optional_member = type_ is not None and any(node.text == "optional" for node in type_.walk())
        if has_optional_member or any(_may_be_null(tree, *source) for source in sources):
            return True
    return False
