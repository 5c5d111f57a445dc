"""A file's top-level blocks and local values under the names that they declare, and the file with some left out."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from kl.config.block_types import TOP_LEVEL
from kl.config.files import ConfigFile, Edit
from kl.config.parser import unquoted
from kl.config.references import Reference, Usage, usage_of
from kl.config.syntax import NULL, ConfigSyntaxError, Node, unwrapped
from kl.core.addresses import Address, key_suffix
from kl.errors import InvalidInputError

# The name of `terraform` blocks, and of any kind that kl does not know. A cut always keeps them.
SETTINGS = "settings.terraform"


@dataclass(eq=False)
class Declaration:
    """One top-level block or one local value. A check also declares the data source inside it, so it has two `names`.

    A `moved`, `removed` or `import` block has the `addresses` that it names.
    """

    type: str
    names: tuple[str, ...]
    file: ConfigFile
    node: Node
    addresses: tuple[str, ...] = ()

    @property
    def code(self) -> Node:
        """A block's body, or a local's value."""
        return self.node.value

    @cached_property
    def usage(self) -> Usage:
        return usage_of(self.code)

    def references(self, arguments: Collection[str] | None = None) -> list[Reference]:
        """Those of the whole code, or of some of a block's arguments and nested blocks."""
        found = self.usage.references
        return [each for each, site in found if arguments is None or (site.within and site.within[0] in arguments)]


@lru_cache(maxsize=4096)
def declarations_in(file: ConfigFile) -> list[Declaration]:
    return list(_declarations(file))


def _declarations(file: ConfigFile) -> Iterator[Declaration]:
    line, position = 1, 0
    for block in file.body.blocks():
        type_ = block.text
        if type_ == "locals":
            if block.labels or block.blocks():
                raise ConfigSyntaxError(file.name, file.line_of(block), "`locals` takes only `name = value` lines")
            yield from (Declaration(type_, (f"local.{name}",), file, each) for name, each in block.arguments().items())
        elif type_ in TOP_LEVEL and (arguments := TOP_LEVEL[type_].addresses):
            line, position = line + file.text.count("\n", position, block.start), block.start
            try:
                addresses = tuple([_address(block.argument(name) or NULL) for name in arguments])
            except InvalidInputError:
                raise ConfigSyntaxError(file.name, line, f"a `{type_}` block has no valid address") from None
            yield Declaration(type_, (f"{type_}.{file.name}:{line}",), file, block, addresses)
        else:
            inner = block.blocks("data") if type_ == "check" else []
            yield Declaration(type_, tuple(map(_name, [block, *inner])), file, block)
    # In JSON, a block of an unknown kind looks like an argument.
    for argument in file.body.arguments().values():
        yield Declaration(
            argument.text, (SETTINGS,), file, Node("block", argument.text, (Node("body", "", (argument,)),))
        )


def _name(block: Node) -> str:
    known = TOP_LEVEL.get(block.text)
    if known is None or known.prefix is None or len(block.labels) != known.labels:
        return SETTINGS
    return known.prefix + ".".join(block.labels)


def _address(node: Node) -> str:
    """Up to the first computed key, which leaves the block or the module call around it."""
    node, text = unwrapped(unquoted(node)), ""
    while node.kind in ("attribute", "index"):
        key = Reference("", (node,)).key
        text = f".{node.text}{text}" if node.kind == "attribute" else "" if key is None else key_suffix(key) + text
        node = node.children[0]
    return str(Address.parse(node.text + text if node.kind == "name" else ""))


def cut(file: ConfigFile, kept: Collection[str], edits: Iterable[Edit] = ()) -> bytes:
    """The file with all else blanked, so that line numbers hold. `edits` must lie in what is kept.

    A JSON file stays whole: rewriting it would lose its line numbers.
    """
    if file.is_json:
        return file.source
    declared = declarations_in(file)
    dropped = [each.node for each in declared if not any(name in kept for name in each.names)]
    if dropped and len(dropped) == len(declared):
        return b""
    blanks = [Edit(node.start, node.end, "\n" * file.text.count("\n", node.start, node.end)) for node in dropped]
    return file.edited([*blanks, *edits])
