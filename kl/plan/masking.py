"""A plan's old and new values, with every secret replaced. `kl.core.state.sensitive` decides what is secret.

The source is `show -json`, because only that adds the marks of the providers' schemas. A mark on either side of a
change counts for both, and a copy of any known secret is masked wherever it turns up.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from kl.core.state import noise, remote_state, sensitive
from kl.core.state.model import State, bounded_depth, decode
from kl.core.state.remote_state import PublicOutputs
from kl.core.state.sensitive import Path, Secrets, Values
from kl.errors import InvalidInputError
from kl.plan.reading import find_plan
from kl.plan.values import UNKNOWN, with_unknowns

_WHOLE: frozenset[Path] = frozenset([()])
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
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
    def __init__(self, shown: bytes, states: Iterable[State], public_outputs: PublicOutputs) -> None:
        """`states` are those that the plan was made from, before and after its refresh."""
        sections = find_plan(shown, "The plan", lambda _: None)
        document = {name: decode(raw) for name, raw in sections.items() if name != "planned_values"}
        self._sides = dict(_sides(document))
        sources = [
            *(values for sides in self._sides.values() for values in (sides.old, sides.new)),
            *_refreshed(document.get("prior_state", {}).get("values", {})),
            *_variables(document),
            *(values for state in states for values in _stored(state, public_outputs)),
        ]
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

    def sides(self, subject: Subject) -> tuple[Any, Any]:
        """The old and the new attributes. An output has one, called `value`."""
        old, new, unknown = self._sides[subject]
        hidden = {path for values in (old, new) for path in sensitive.hidden_paths(values, self.secrets)}
        return hiding(old.tree, hidden), hiding(with_unknowns(new.tree, unknown), hidden)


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
    parts = [text, *_URL_PASSWORD.findall(text), *_KEY_LINE.findall(text)]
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


def _variables(document: dict[str, Any]) -> Iterator[Values]:
    """What is given to a variable that is sensitive or is named like a secret, and its default."""
    given = {name: each.get("value") for name, each in (document.get("variables") or {}).items()}
    modules = [(document.get("configuration", {}).get("root_module") or {}, given)]
    for module, arguments in modules:
        for name, declared in (module.get("variables") or {}).items():
            tree = {name: [arguments.get(name), declared.get("default")]}
            likely = sensitive.hidden_paths(Values(tree, frozenset()), Secrets())
            yield Values(tree, frozenset([(name,)] if declared.get("sensitive") else likely))
        for call in (module.get("module_calls") or {}).values():
            constants = {name: each.get("constant_value") for name, each in (call.get("expressions") or {}).items()}
            modules.append((call.get("module") or {}, constants))


def _stored(state: State, public_outputs: PublicOutputs) -> Iterator[Values]:
    yield from sensitive.marked_values(state)
    for read in remote_state.remote_reads(state.blocks):
        if read.source:
            yield sensitive.secret_inputs(read, public_outputs)
        else:
            # Another backend cannot say which outputs are sensitive. A view of a state guesses by their looks, but a
            # comment cannot be taken back.
            yield Values(remote_state.possible_secrets(read), _WHOLE)
