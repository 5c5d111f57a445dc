"""Finding objects by address and attribute. A condition never sees a masked value, so no pattern can probe one."""

import fnmatch
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kl.core.addresses import Address, without_keys
from kl.core.state.model import Instance, ResourceBlock
from kl.core.state.sensitive import (
    MASK,
    Path,
    Secrets,
    Values,
    as_text,
    hidden_paths,
    leaves,
    masked,
    path_text,
    value_at,
)
from kl.errors import UsageError

Test = Callable[[str], object]
_CONDITION = re.compile(r'((?:[^=!"]|"(?:[^"\\]|\\.)*")+)(?:(!?=)(.*))?', re.DOTALL)
# JSON may spell a letter or a digit as an escape, though neither binary does.
_ESCAPED_WORD = re.compile(rb"\\u00(3[0-9]|[4-7])")


# Where else a provider records an object's tags or labels: with its defaults added, or as key and value blocks.
_SAME_AS = {"tags_all": "tags", "tag": "tags", "effective_labels": "labels"}


def _spellings(tree: Any, path: Path, hidden: Container[Path]) -> set[str]:
    """Every way to write a path: `tags.cost:center` finds `tags["cost:center"]`, and such a default tag."""
    paths = [path]
    match path:
        case ("tag" | "tags", int(), "value") if (*path[:2], "key") not in hidden:
            if isinstance(key := value_at(tree, path[:2]).get("key"), str):
                paths.append(("tags", key))
        case ("tag" | "tags", int()) | ("tag" | "tags", int(), "key") if path in hidden:
            paths.append(("tags",))  # It may be any tag.
        case (str(attribute), str(), *_) | (str(attribute),) if attribute in _SAME_AS:
            paths.append((_SAME_AS[attribute], *path[1:]))
    dotted = ("".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in each)[1:] for each in paths)
    return {*map(path_text, paths), *dotted}


def pattern(text: str) -> Test:
    """Only `*` and `?` are special, because addresses and paths are full of brackets."""
    return re.compile(fnmatch.translate(text.replace("[", "[[]"))).match


def _path_pattern(text: str) -> Test:
    """A path covers everything below it."""
    tests = [pattern(text + ending) for ending in ("", ".*", "[*")]
    return lambda path: any(test(path) for test in tests)


class Condition(NamedTuple):
    """`PATH=PATTERN`, `PATH!=PATTERN` or a bare `PATH`: some value at or below the path is, is not, or is set.

    `words` must stand in the JSON of any object that matches.
    """

    path: Test
    value: Test | None
    negated: bool
    words: list[bytes]

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if not (match := _CONDITION.fullmatch(text)):
            raise UsageError("A condition is not PATH, PATH=PATTERN or PATH!=PATTERN.", "Try tags.team=web.")
        path, operator, value = match.groups()
        words = [word.encode() for word in re.findall("[A-Za-z0-9]+", value)] if operator == "=" else []
        return cls(_path_pattern(path.strip()), pattern(value) if operator else None, operator == "!=", words)

    def holds(self, visible: list[tuple[set[str], Any]]) -> bool:
        values = (value for spellings, value in visible if any(map(self.path, spellings)))
        if self.value is None:
            return any(value not in (None, "", [], {}) for value in values)
        return any(bool(self.value(as_text(value))) != self.negated for value in values)


class Absence:
    """`!PATH`: nothing is set at or below the path. A masked value counts as set, whatever is inside it."""

    def __init__(self, text: str) -> None:
        self._text = text.strip()
        if not self._text or not (match := _CONDITION.fullmatch(self._text)) or match[2]:
            raise UsageError("What is missing must be the path of an attribute, with no value.", "Try tags.team.")
        self._path = _path_pattern(self._text)
        # A route has no tags and never can have, so it does not lack `tags.team`.
        attribute, *below = re.split(r"[.\[]", self._text, maxsplit=1)
        self._attribute = pattern(attribute) if below else None

    def holds(self, tree: Any, hidden: dict[Path, Any]) -> bool:
        attributes = {*tree, *(_SAME_AS[name] for name in tree if name in _SAME_AS)} if isinstance(tree, dict) else ()
        if self._attribute and not any(map(self._attribute, attributes)):
            return False
        for path, value in leaves(tree, hidden):
            texts = _spellings(tree, path, hidden)
            if path in hidden:
                if not path or any(self._path(text) or _path_pattern(text)(self._text) for text in texts):
                    return False
            elif value not in (None, "", [], {}) and any(map(self._path, texts)):
                return False
        return True


class Query:
    """Every filter given must hold. Of several types, any one."""

    def __init__(
        self,
        *,
        types: Sequence[str] = (),
        module: str | None = None,
        provider: str | None = None,
        address: str | None = None,
        mode: str | None = None,
        conditions: Sequence[str] = (),
        show: Sequence[str] = (),
    ) -> None:
        self._types = [pattern(text) for text in types]
        self._module = None if module is None else _module_test(module)
        self._provider = None if provider is None else pattern(provider)
        self._address = None if address is None else pattern(address)
        self._address_start = re.split("[*?]", address or "")[0]
        self._conditions = [Condition.parse(text) for text in conditions if not text.startswith("!")]
        self._absences = [Absence(text[1:]) for text in conditions if text.startswith("!")]
        # A data source only looks at an object, and it is the object that lacks something.
        self._mode = mode or ("managed" if self._absences else None)
        self._show = {text: pattern(text) for text in show}

    def admits(self, row: str) -> bool:
        """Whether the block at this address can hold a match, judged without reading it."""
        if not row.startswith(self._address_start) and not self._address_start.startswith(row):
            return False
        parsed = Address.parse(row)
        return (
            self._mode in (None, parsed.mode)
            and (not self._types or any(test(parsed.type) for test in self._types))
            and (self._module is None or bool(self._module(parsed.module_path)))
        )

    def matches(
        self, block: ResourceBlock, secrets: Callable[[], Secrets], instances: Iterable[Instance] | None = None
    ) -> Iterator[tuple[Instance, dict[str, str]]]:
        """The matching objects of an admitted block, or of some of its `instances`, with the values to show.

        `secrets` is called only when a value is about to decide a match or be shown.
        """
        lacking = any(word not in block.raw for condition in self._conditions for word in condition.words)
        if lacking and not _ESCAPED_WORD.search(block.raw):
            return
        for instance in block.instances if instances is None else instances:
            if self._address and not (self._address(block.address_of(instance)) or self._address(block.address)):
                continue
            if self._provider and not any(map(self._provider, _provider_names(block.provider_of(instance)))):
                continue
            if not (self._conditions or self._absences or self._show):
                yield instance, {}
                continue
            values = Values.of_instance(block, instance)
            # Finding what to mask is slow, so test the unmasked values first. Masking never makes a condition true.
            if self._holds(values.tree, {}):
                hidden = hidden_paths(values, secrets())
                lacks_all = all(absence.holds(values.tree, hidden) for absence in self._absences)
                if lacks_all and (not hidden or self._holds(values.tree, hidden)):
                    yield instance, self._shown(masked(values.tree, hidden), hidden)

    def _holds(self, tree: Any, hidden: dict[Path, Any]) -> bool:
        if not self._conditions:
            return True
        visible = [
            (_spellings(tree, path, hidden), value) for path, value in leaves(tree, hidden) if path not in hidden
        ]
        return all(condition.holds(visible) for condition in self._conditions)

    def _shown(self, tree: Any, hidden: dict[Path, Any]) -> dict[str, str]:
        shown = {}
        for column, test in self._show.items():
            found = list(_outermost(tree, (), test))
            # The same tag may be stored in several places.
            found = (
                found or [value for path, value in leaves(tree) if any(map(test, _spellings(tree, path, hidden)))][:1]
            )
            if found:
                shown[column] = as_text(found[0] if len(found) == 1 else found)
            elif any(not path or _path_pattern(path_text(path))(column) for path in hidden):
                shown[column] = MASK
        return shown


def _outermost(node: Any, path: Path, test: Test) -> Iterator[Any]:
    if path and test(path_text(path)):
        yield node
    elif isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _outermost(child, (*path, step), test)


def _module_test(text: str) -> Test:
    """`app` and `module.app` cover every instance and child of that call. `root` is the root module alone."""
    if text in ("", "root"):
        return lambda path: not path
    test = _path_pattern(text if text.startswith(("module.", "*")) else f"module.{text}")
    return lambda path: path and (test(path) or test(without_keys(path)))


def provider_source(provider: str) -> str:
    """`registry.terraform.io/hashicorp/aws` or, with an alias, `registry.terraform.io/hashicorp/aws.west`."""
    match = re.search(r'provider\["([^"]*)"\](.*)', provider)
    return match[1] + match[2] if match else provider.rpartition("provider.")[2]


def _provider_names(provider: str) -> list[str]:
    parts = provider_source(provider).partition("[")[0].split("/")
    plain = [*parts[:-1], parts[-1].partition(".")[0]]
    return ["/".join(form[start:]) for form in (parts, plain) for start in range(len(parts))]
