"""What a piece of code depends on: files, the clock, this machine, and which attributes of other blocks."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from kl.config import providers
from kl.config.alternatives import is_relative_path
from kl.config.references import Site, Usage, usage_of
from kl.config.syntax import Node

# These give another result each time.
_UNREPEATABLE = frozenset({"timestamp", "plantimestamp", "uuid", "bcrypt"})
_READS_FILES = re.compile(r"file(?:|exists|set|base64|md5|sha1|sha256|sha512|base64sha256|base64sha512)|templatefile")


class Access(NamedTuple):
    """The first attribute in `t.n.a` or `t.n[k].a`. In the second, k is an instance only if the block has several."""

    attribute: str
    after_index: bool


@dataclass(slots=True)
class Dependencies:
    """`code` is the code's hash. `references` gives the attributes that are read of each name.

    `arguments` are those that a provider gets, at any depth. `places` has `path.module`, `abspath` and their like.
    `names_path` says that a path may be handed on as a value.
    """

    code: bytes
    references: defaultdict[str, set[Access]] = field(default_factory=lambda: defaultdict(set))
    file_calls: list[Site] = field(default_factory=list)
    arguments: list[tuple[str, Site]] = field(default_factory=list)
    providers: set[str] = field(default_factory=set)
    places: set[str] = field(default_factory=set)
    unrepeatable: str = ""
    names_path: bool = False
    uses_instance: bool = False


def dependencies_of(node: Node) -> Dependencies:
    usage = usage_of(node)
    found = Dependencies(node.digest(), arguments=providers.planned_arguments(usage))
    for reference, _ in usage.references:
        found.references[reference.name].add(Access(reference.attribute, reference.is_indexed))
    for site in usage.calls:
        _add_call(found, site)
    found.places |= {name for name in found.references if name.startswith("path.")}
    found.uses_instance = any(name.partition(".")[0] in ("each", "count") for name in found.references)
    found.names_path = _names_path(usage)
    return found


def _add_call(found: Dependencies, site: Site) -> None:
    name = site.node.text
    if name in _UNREPEATABLE:
        found.unrepeatable = name
    elif name in ("abspath", "pathexpand"):
        found.places.add(name)
    elif name.startswith("provider::"):
        provider = name.split("::")[1]
        found.providers.add(provider)
        if not providers.has_pure_functions(provider):
            found.unrepeatable = name
    elif _READS_FILES.fullmatch(name) or name == "templatestring":  # A template may call any function.
        found.file_calls.append(site)


def _names_path(usage: Usage) -> bool:
    """A path that goes straight into `file` or its like is not handed on."""
    paths = [site for reference, site in usage.references if reference.name.startswith("path.")]
    paths += [site for site in usage.texts if is_relative_path(site.node.text)]
    return any(not any(map(_is_file_call, site.within)) for site in paths)


def _is_file_call(name: str) -> bool:
    return name.endswith("()") and _READS_FILES.fullmatch(name[:-2]) is not None
