"""What `yamldecode` and `jsondecode` give for a file, as the evaluator's values."""

import json
import re

import yaml

from kl.config.alternatives import UNKNOWN, Alternatives, Collection, list_of, merge, object_of, union

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Unquoted, these may become a number, a time or a bool, whose text is then another one.
_MAY_BE_CONVERTED = re.compile(r"[-+.]?[\d_][\d_.:+\-a-fotxz ]*|[-+]?\.(?:inf|nan)|y|n|yes|no|on|off|true|false", re.I)
_KEEPS_ITS_TEXT = re.compile(r"0|[1-9]\d{0,14}|true|false")


def decoded(function: str, text: str) -> Alternatives:
    try:
        if function == "jsondecode":
            return _from_json(json.loads(text))
        return _from_yaml(yaml.compose(text, _LOADER), {})
    except (ValueError, yaml.YAMLError, RecursionError):
        return UNKNOWN


def _from_json(value: object) -> Alternatives:
    if isinstance(value, dict):
        return (object_of([(key,) for key in value], list(map(_from_json, value.values()))),)
    if isinstance(value, list):
        return (list_of(list(map(_from_json, value))),)
    if value is None or isinstance(value, str):
        return (value,)
    return (text,) if _KEEPS_ITS_TEXT.fullmatch(text := json.dumps(value)) else UNKNOWN


def _from_yaml(node: yaml.Node | None, known: dict[int, Alternatives]) -> Alternatives:
    """An alias is the same node as its anchor, and is read once."""
    if node is None or node.tag.endswith(":null"):
        return (None,)
    if isinstance(node, yaml.ScalarNode):
        is_converted = not node.style and _MAY_BE_CONVERTED.fullmatch(node.value)
        is_text = node.tag.endswith(":str") and not is_converted
        return (node.value,) if is_text or _KEEPS_ITS_TEXT.fullmatch(node.value) else UNKNOWN
    if id(node) not in known:
        known[id(node)] = UNKNOWN
        if isinstance(node, yaml.SequenceNode):
            known[id(node)] = (list_of([_from_yaml(each, known) for each in node.value]),)
        else:
            known[id(node)] = (_mapping(node, known),)
    return known[id(node)]


def _mapping(node: yaml.Node, known: dict[int, Alternatives]) -> Collection:
    keys, values, merged = [], [], []
    for key, value in node.value:
        if key.tag.endswith(":merge"):
            sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
            merged += [_from_yaml(each, known) for each in sources]
        else:
            keys.append(_from_yaml(key, known))
            values.append(_from_yaml(value, known))
    own = object_of(keys, values)
    return merge(union([*merged, [own]])) if merged else own
