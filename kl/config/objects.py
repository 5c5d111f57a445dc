"""Taking apart an object expression such as `{ bucket = "a", key = var.key }`."""

import tree_sitter_hcl
from tree_sitter import Language, Node, Parser


def members(expression: str) -> dict[str, str] | None:
    """Each member's value as it is written. None for anything but a plain object, such as a `for` or `merge(...)`."""
    source = f"value = {expression}\n".encode()
    root = Parser(Language(tree_sitter_hcl.language())).parse(source).root_node
    if root.has_error:
        return None
    node = root
    while node.type != "object":
        inner = [child for child in node.named_children if child.type not in ("comment", "identifier")]
        if len(inner) != 1 or node.type not in ("config_file", "body", "attribute", "expression", "collection_value"):
            return None
        node = inner[0]

    def text(part: Node | None) -> str:
        return source[part.start_byte : part.end_byte].decode() if part else ""

    elements = [child for child in node.named_children if child.type == "object_elem"]
    return {
        text(each.child_by_field_name("key")).strip('"'): text(each.child_by_field_name("val")) for each in elements
    }
