"""A plan's old and new values, with every secret replaced. `kl.core.state.sensitive` decides what is secret.

The source is `show -json`, because only that adds the marks of the providers' schemas. A mark on either side of a
change counts for both, and a copy of any known secret is masked wherever it turns up.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kl.core.state import noise, remote_state, sensitive
from kl.core.state.model import State, bounded_depth, decode
from kl.core.state.remote_state import PublicOutputs, RemoteRead
from kl.core.state.sensitive import Path, Secrets, Values
from kl.errors import InvalidInputError
from kl.plan import stale_copies
from kl.plan.reading import find_plan
from kl.plan.values import UNKNOWN, with_unknowns

NOT_SHOWN = "(not shown)"
_WHOLE: frozenset[Path] = frozenset([()])
# What looks secret in these is mostly names and settings, whose copies must stay visible.
_MOSTLY_PUBLIC = ("helm_release", remote_state.TYPE)
_KEY_LINE = re.compile(r"^\s*([A-Za-z0-9+/=]{32,})\s*$", re.MULTILINE)


@dataclass(frozen=True, repr=False)
class Hidden:
    """Stands in for a value that must not be shown. It keeps the value only to tell whether that changes."""

    value: Any
    text: str = sensitive.MASK


class Subject(NamedTuple):
    """What a change is about. `outside` is set for what the refresh found, as opposed to what the plan does."""

    address: str
    deposed: str | None = None
    outside: bool = False


class _Sides(NamedTuple):
    """In `new`, what only the apply will know is None. `unknown` says where that is."""

    old: Values
    new: Values
    unknown: Any


class MaskedPlan:
    @bounded_depth()
    def __init__(self, shown: bytes, states: Sequence[State], public_outputs: PublicOutputs) -> None:
        """`states` are those that the plan was made from, before and after its refresh."""
        sections = find_plan(shown, "The plan", lambda _: None)
        document = {name: decode(raw) for name, raw in sections.items() if name != "planned_values"}
        self._sides = dict(_sides(document))
        root = document.get("configuration", {}).get("root_module") or {}
        variables = list(_variables(root, document.get("variables") or {}))
        sources = [
            *(values for sides in self._sides.values() for values in (sides.old, sides.new)),
            *_refreshed(document.get("prior_state", {}).get("values", {})),
            *variables,
            *(values for state in states for values in _stored(state, public_outputs)),
        ]
        planned = {subject.address for subject in self._sides}
        sources += [values for state in states for values in _unplanned(state, planned)]
        marks = defaultdict[str, set[Path]](set)
        for values in sources:
            marks[values.address] |= values.marks
        sources = [
            values._replace(marks=_marks_in(values.tree, marks[values.address])) if values.address else values
            for values in sources
        ]
        texts = {
            value
            for values in sources
            for path in values.marks
            for _, value in noise.scalars(sensitive.value_at(values.tree, path))
            if isinstance(value, str)
        }
        self.secrets = Secrets([*sources, Values([part for text in texts for part in _parts(text)], _WHOLE)])
        holders = [values.address for values in sources if values.address and _holds_marked(values)]
        secret_names = {name for values in variables if _holds_marked(values) for name in values.tree}
        reads = (read for state in states for read in remote_state.remote_reads(state.blocks))
        holders += [read.address for read in reads if _holds_marked(_secret_inputs(read, public_outputs))]
        self._stale = stale_copies.StaleCopies(root, states, holders, secret_names)

    def sides(self, subject: Subject) -> tuple[Any, Any]:
        """The old and the new attributes. An output has one, called `value`."""
        old, new, unknown = self._sides[subject]
        hidden = {path for values in (old, new) for path in sensitive.hidden_paths(values, self.secrets)}
        before, after = hiding(old.tree, hidden), hiding(with_unknowns(new.tree, unknown), hidden)
        goes = noise.without_blanks(after) is None and isinstance(before, dict)
        if goes and self._stale.are_possible_in(subject.address):
            before = {name: _unless_stale(name, value) for name, value in before.items()}
        return before, after


def _holds_marked(values: Values) -> bool:
    return any(sensitive.holds_something(sensitive.value_at(values.tree, path)) for path in values.marks)


def _unless_stale(name: str, value: Any) -> Any:
    is_kept = isinstance(value, Hidden) or noise.without_blanks(value) is None or stale_copies.is_safe(name, value)
    return value if is_kept else Hidden(value, NOT_SHOWN)


def hiding(node: Any, paths: Iterable[Path]) -> Any:
    """The value with `Hidden` at these paths, which may come from another version of it."""
    marks = _marks_in(node, paths)

    def visit(node: Any, path: Path) -> Any:
        if path in marks:
            content = noise.without_blanks(node)
            return content if content is None or content is UNKNOWN else Hidden(content)
        if isinstance(node, dict):
            return {name: visit(child, (*path, name)) for name, child in node.items()}
        if isinstance(node, list):
            return [visit(child, (*path, index)) for index, child in enumerate(node)]
        return node

    return visit(node, ()) if marks else node


def _marks_in(tree: Any, paths: Iterable[Path]) -> frozenset[Path]:
    """Those that lead to a value. Where the value has another shape than the path expects, all of it is marked."""
    found = set()
    for path in paths:
        node = tree
        for depth, step in enumerate(path):
            if node is None:
                break
            if isinstance(node, dict) and isinstance(step, str):
                if step not in node:
                    break
                node = node[step]
            elif isinstance(node, list) and isinstance(step, int):
                if step >= len(node):
                    break
                node = node[step]
            else:
                found.add(path[:depth])
                break
        else:
            found.add(path)
    return frozenset(found)


def _parts(text: str) -> list[str]:
    """What a configuration commonly makes of a secret. If the secret had lost its mark, these have none either."""
    document = json_document(text)
    members = sensitive.hidden_paths(Values(document, frozenset()), Secrets())
    parts = [text, *sensitive.URL_PASSWORD.findall(text), *_KEY_LINE.findall(text)]
    parts += [sensitive.as_text(sensitive.value_at(document, path)) for path in members]
    return [form for part in parts for form in (part, part.upper(), part.lower())]


def json_document(text: str | None) -> Any:
    """What JSON text such as a policy says, or None."""
    if text is None or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return decode(text.encode()) or None
    except InvalidInputError:
        return None


def _marked(flags: Any) -> list[Path]:
    """`flags` has the shape of a value, with `true` wherever that is sensitive."""
    return [path for path, flag in noise.scalars(flags) if flag is True]


def _sides(document: dict[str, Any]) -> Iterator[tuple[Subject, _Sides]]:
    for section in ("resource_changes", "resource_drift"):
        for entry in document.get(section) or []:
            address, change = entry["address"], entry["change"]
            old, new = (
                Values.of_object(entry["type"], address, change.get(side), _marked(change.get(f"{side}_sensitive")))
                for side in ("before", "after")
            )
            subject = Subject(address, entry.get("deposed"), section == "resource_drift")
            yield subject, _Sides(old, new, change.get("after_unknown"))
    for name, change in (document.get("output_changes") or {}).items():
        old, new = (
            Values.of_output_value(name, change.get(side), is_marked=bool(_marked(change.get(f"{side}_sensitive"))))
            for side in ("before", "after")
        )
        yield Subject(old.address), _Sides(old, new, {"value": change.get("after_unknown")})


def _refreshed(values: dict[str, Any]) -> Iterator[Values]:
    """Data sources, and objects that the plan leaves out, have their schemas' marks only here."""
    modules = [values.get("root_module") or {}]
    for module in modules:
        modules += module.get("child_modules") or []
        for each in module.get("resources") or []:
            if marks := _marked(each.get("sensitive_values")):
                yield Values.of_object(each["type"], each["address"], each.get("values"), marks)


def _variables(root: dict[str, Any], given: dict[str, Any]) -> Iterator[Values]:
    """What is given to a variable that is sensitive or is named like a secret, and its default."""
    modules = [(root, {name: each.get("value") for name, each in given.items()})]
    for module, arguments in modules:
        for name, declared in (module.get("variables") or {}).items():
            tree = {name: [arguments.get(name), declared.get("default")]}
            likely = sensitive.hidden_paths(Values(tree, frozenset()), Secrets())
            yield Values(tree, frozenset([(name,)] if declared.get("sensitive") else likely))
        for call in (module.get("module_calls") or {}).values():
            constants = {name: each.get("constant_value") for name, each in (call.get("expressions") or {}).items()}
            modules.append((call.get("module") or {}, constants))


def _unplanned(state: State, planned: set[str]) -> Iterator[Values]:
    """Older releases store no marks of a schema, and a plan adds them only to its own objects. So go by the names."""
    none_known = Secrets()
    for block, instance in state.objects():
        if block.mode == "managed" and block.type not in _MOSTLY_PUBLIC and block.address_of(instance) not in planned:
            values = Values.of_instance(block, instance)
            yield values._replace(marks=frozenset(sensitive.hidden_paths(values, none_known)))


def _stored(state: State, public_outputs: PublicOutputs) -> Iterator[Values]:
    yield from sensitive.marked_values(state)
    yield from (_secret_inputs(read, public_outputs) for read in remote_state.remote_reads(state.blocks))


def _secret_inputs(read: RemoteRead, public_outputs: PublicOutputs) -> Values:
    if read.source:
        return sensitive.secret_inputs(read, public_outputs)
    # Another backend cannot say which outputs are sensitive. A view of a state guesses by their looks, but a comment
    # cannot be taken back.
    return Values(remote_state.possible_secrets(read), _WHOLE)
