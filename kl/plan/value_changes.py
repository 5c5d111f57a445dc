"""How an object's values change, as text for a reviewer. The values come from `masking`, with their secrets hidden."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from kl.core.api.reviews import ValueChange
from kl.core.state import noise, sensitive
from kl.core.state.model import canonical
from kl.core.state.sensitive import MASK, Path, Secrets, Values, path_text
from kl.core.text import plural, single_line
from kl.plan.masking import NOT_SHOWN, Hidden, hiding, json_document
from kl.plan.values import UNKNOWN

KNOWN_LATER = "(known after apply)"
_WIDTH = 200
_MOST_LINES = 200
_CONTEXT = 4
# Comparing takes time in proportion to the product of the two lists' lengths.
_MOST_ELEMENT_PAIRS = 10_000
# base64gzip() output. Nobody can read it, and a secret inside it cannot be recognised.
_COMPRESSED = re.compile(r"H4sI[\w+/=]{16,}")


def value_changes(old: Any, new: Any, secrets: Secrets) -> list[ValueChange]:
    """`secrets` are looked for again inside JSON text, where an escape could have disguised one."""
    found = list(_Comparison(secrets).changes(old, new, ()))
    # The AWS provider repeats every tag in tags_all.
    tags = {msgspec.structs.replace(each, path=f"tags_all{each.path[4:]}") for each in found if each.path[:4] == "tags"}
    return [each for each in found if each not in tags]


class _Comparison:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets

    def changes(self, old: Any, new: Any, path: Path) -> Iterator[ValueChange]:
        if not noise.same(old, new):
            yield from list(self._differences(old, new, path)) or [ValueChange(_name(path), after="(changed)")]

    def _differences(self, old: Any, new: Any, path: Path) -> Iterator[ValueChange]:
        old, new = (None if _is_blank(side) else side for side in (old, new))
        kinds = {type(side) for side in (old, new) if side is not None}
        if new is UNKNOWN or Hidden in kinds:
            yield ValueChange(_name(path), *_texts(old, new))
        elif kinds == {dict}:
            old, new = old or {}, new or {}
            for name in sorted(old | new):
                yield from self.changes(old.get(name), new.get(name), (*path, name))
        elif kinds == {list}:
            yield from self._lists(old or [], new or [], path)
        elif kinds == {str}:
            yield self._strings(old, new, path)
        elif len(kinds) == 1:
            yield ValueChange(_name(path), *_texts(old, new))
        else:
            old, new = _hidden_alike([old], [new])
            if not any(map(_needs_lines, old + new)):
                yield ValueChange(_name(path), *_texts(old[0], new[0]))
            else:
                yield from self.changes(old[0], None, path)
                yield from self.changes(None, new[0], path)

    def _lists(self, old: list[Any], new: list[Any], path: Path) -> Iterator[ValueChange]:
        """Elements are matched by content, since a set's order shifts when it gains one."""
        gone, come = _unmatched(old, new), _unmatched(new, old)
        old, new = list(old), list(new)
        hidden = _hidden_alike([old[index] for index in gone], [new[index] for index in come])
        for side, indexes, elements in zip((old, new), (gone, come), hidden, strict=True):
            for index, element in zip(indexes, elements, strict=True):
                side[index] = element
        if not any(isinstance(each, dict | list) or _needs_lines(each) for each in old + new):
            if _needs_lines(old) or _needs_lines(new):
                yield _compared(path, list(map(_text, old)), list(map(_text, new)))
            else:
                yield ValueChange(_name(path), *_texts(old or None, new or None))
        elif not gone and not come:
            yield ValueChange(_name(path), after="(the same elements, in another order)")
        else:
            for before, after in _paired({index: old[index] for index in gone}, {index: new[index] for index in come}):
                sides = (None if before is None else old[before], None if after is None else new[after])
                yield from self._elements(*sides, (*path, (before if after is None else after) or 0))

    def _elements(self, old: Any, new: Any, path: Path) -> Iterator[ValueChange]:
        """A small block is shown whole: a rule's new CIDR means little without its port."""
        if not all(side is None or _is_flat(side) for side in (old, new)):
            yield from self.changes(old, new, path)
            return
        old, new = (noise.without_blanks(side) or {} for side in (old, new))
        lines = []
        for name in sorted(old | new):
            before, after = _texts(old.get(name), new.get(name))
            signed = [(" ", after)] if old.get(name) == new.get(name) else [("-", before), ("+", after)]
            lines += [f"{sign}{_name((name,))} = {text}" for sign, text in signed if text is not None]
        yield ValueChange(_name(path), lines=_limited(lines or ["@an empty block"]))

    def _strings(self, old: str | None, new: str | None, path: Path) -> ValueChange:
        documents = [json_document(side) for side in (old, new)]
        sides = (old, new)
        if any(documents):
            documents = self._masked(*documents)
        if all(document or side is None for document, side in zip(documents, sides, strict=True)):
            before, after = map(_json_lines, documents)
            if before == after:
                return ValueChange(_name(path), after="(the same JSON, laid out differently)")
            return _compared(path, before, after)
        if not any(map(_needs_lines, sides)):
            return ValueChange(_name(path), *_texts(old, new))
        lines = (_json_lines(document) or _lines(side) for document, side in zip(documents, sides, strict=True))
        return _compared(path, *lines)

    def _masked(self, old: Any, new: Any) -> list[Any]:
        """Under a name, since the keys at the top of `Values` are not searched for secrets."""
        trees = [{"json": side} for side in (old, new)]
        paths = {path for tree in trees for path in sensitive.hidden_paths(Values(tree, frozenset()), self._secrets)}
        old, new = (hiding(tree, paths)["json"] for tree in trees)
        return [old, _marking_changed(new, dict(noise.scalars(old)), ()) if old else new]


def _marking_changed(node: Any, old: dict[Path, Any], path: Path) -> Any:
    """Two masks look the same, so a comparison of lines would miss a new secret."""
    if isinstance(node, dict):
        return {name: _marking_changed(child, old, (*path, name)) for name, child in node.items()}
    if isinstance(node, list):
        return [_marking_changed(child, old, (*path, index)) for index, child in enumerate(node)]
    return (
        Hidden(node.value, "(sensitive, changed)") if isinstance(node, Hidden) and old.get(path, node) != node else node
    )


def _is_blank(value: Any) -> bool:
    return noise.without_blanks(value) is None


def _name(path: Path) -> str:
    return _clipped(single_line(path_text(path)))


def _clipped(text: str) -> str:
    return text if len(text) <= 4 * _WIDTH else text[: 4 * _WIDTH] + "…"


def _texts(old: Any, new: Any) -> tuple[str | None, str | None]:
    """The new value may turn out to be a secret, which the old one then was too."""
    if new is UNKNOWN:
        return None, KNOWN_LATER
    if None not in (old, new) and any(isinstance(side, Hidden) and side.text == MASK for side in (old, new)):
        return MASK, MASK
    return None if old is None else _clipped(_text(old)), None if new is None else _clipped(_text(new))


def _text(value: Any) -> str:
    if isinstance(value, Hidden):
        return value.text
    if value is UNKNOWN:
        return KNOWN_LATER
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_text(name)}: {_text(child)}' for name, child in value.items())}}}"
    if isinstance(value, str) and _COMPRESSED.search(value):
        return f"(compressed, {plural(len(value), 'character')})"
    return single_line(msgspec.json.encode(value).decode())


def _needs_lines(value: Any) -> bool:
    texts = [each for _, each in noise.scalars(value) if isinstance(each, str)]
    return len(_text(value)) > _WIDTH or any("\n" in text.rstrip("\n") or json_document(text) for text in texts)


def _is_flat(element: Any) -> bool:
    def is_short(value: Any) -> bool:
        items = value if isinstance(value, list) else [value]
        return not any(isinstance(item, dict | list) for item in items) and not _needs_lines(value)

    return isinstance(element, dict) and all(map(is_short, (noise.without_blanks(element) or {}).values()))


def _key(value: Any) -> bytes:
    """Equal for values that differ only in blanks."""
    return canonical(noise.without_blanks(value))


def _unmatched(these: list[Any], those: list[Any]) -> list[int]:
    """The positions of the elements that `those` lacks."""
    others = Counter(map(_key, those))
    found = []
    for index, key in enumerate(map(_key, these)):
        others[key] -= 1
        if others[key] < 0:
            found.append(index)
    return found


def _shape(path: Path) -> Path:
    return tuple(step for step in path if isinstance(step, str))


def _hidden_alike(old: list[Any], new: list[Any]) -> tuple[list[Any], list[Any]]:
    """Any of the old elements may have become any of the new ones. So what one side hides, the other hides too."""

    def hidden_in(elements: list[Any], others: list[Any]) -> list[Any]:
        texts = {_shape(path): NOT_SHOWN for path, value in noise.scalars(others) if value is UNKNOWN}
        texts |= {_shape(path): MASK for path, value in noise.scalars(others) if isinstance(value, Hidden)}

        def visit(node: Any, shape: Path) -> Any:
            if node is UNKNOWN or isinstance(node, Hidden) or _is_blank(node):
                return node
            if isinstance(node, list):
                return [visit(child, shape) for child in node]
            if isinstance(node, dict) and shape not in texts:
                return {name: visit(child, (*shape, name)) for name, child in node.items()}
            text = next((text for each, text in texts.items() if each[: len(shape)] == shape), None)
            return Hidden(noise.without_blanks(node), text) if text else node

        return [visit(element, ()) for element in elements] if texts else elements

    return hidden_in(old, new), hidden_in(new, old)


def _paired(old: dict[int, Any], new: dict[int, Any]) -> list[tuple[int | None, int | None]]:
    """Positions of elements that look like two versions of one, and of the rest, each beside None."""
    origins: dict[int, int] = {}
    if len(old) == len(new) == 1:
        origins = dict(zip(new, old, strict=True))
    elif len(old) * len(new) <= _MOST_ELEMENT_PAIRS:
        olds, news = ({index: _contents(each) for index, each in side.items()} for side in (old, new))
        likeness = sorted(
            (-len(before & after) / max(len(before), len(after), 1), first, second)
            for first, before in olds.items()
            for second, after in news.items()
        )
        for score, first, second in likeness:
            if -score >= 0.5 and second not in origins and first not in origins.values():
                origins[second] = first
    taken = set(origins.values())
    removed: list[tuple[int | None, int | None]] = [(index, None) for index in old if index not in taken]
    return removed + [(origins.get(index), index) for index in new]


def _contents(element: Any) -> set[tuple[Path, bytes]]:
    return {(path, _key(value)) for path, value in noise.scalars(noise.without_blanks(element, zeros=True))}


def _json_lines(node: Any, opening: str = "", indent: str = "") -> list[str]:
    """With sorted keys, and without commas, which would make the line before an addition differ too."""
    if node is None and not indent:
        return []
    if not (isinstance(node, dict | list) and node):
        return [f"{indent}{opening}{_text(node)}"]
    is_object = isinstance(node, dict)
    children = (
        [(f"{_text(name)}: ", node[name]) for name in sorted(node)] if is_object else [("", each) for each in node]
    )
    inner = [line for name, child in children for line in _json_lines(child, name, indent + "  ")]
    return [f"{indent}{opening}{'{' if is_object else '['}", *inner, f"{indent}{'}' if is_object else ']'}"]


def _lines(text: str | None) -> list[str]:
    if text is None:
        return []
    if _COMPRESSED.search(text):
        return [_COMPRESSED.sub(lambda match: _text(match[0]), single_line(line)) for line in text.split("\n")]
    return [single_line(line.expandtabs(4)) for line in text.removesuffix("\n").split("\n")]


def _compared(path: Path, old: list[str], new: list[str]) -> ValueChange:
    """A long line is wrapped and not cut, or its change could be lost."""
    old, new = (
        [line[start : start + _WIDTH] for line in side for start in range(0, len(line) or 1, _WIDTH)]
        for side in (old, new)
    )
    if old == new:
        return ValueChange(_name(path), after="(differs only in white space, or in a part that is not shown)")
    lines: list[str] = []
    # The heuristic keeps long input quick, at the price of a less tidy result.
    steps = difflib.SequenceMatcher(None, old, new, autojunk=len(new) > 2 * _MOST_LINES).get_opcodes()
    for number, (kind, old_start, old_end, new_start, new_end) in enumerate(steps):
        if kind != "equal":
            lines += [f"-{line}" for line in old[old_start:old_end]] + [f"+{line}" for line in new[new_start:new_end]]
            continue
        same = [f" {line}" for line in old[old_start:old_end]]
        first, last = _CONTEXT * (number > 0), _CONTEXT * (number < len(steps) - 1)
        # A short document is shown whole.
        if (skipped := len(same) - first - last) > 2 * _CONTEXT:
            same[first : first + skipped] = [f"@{plural(skipped, 'unchanged line')}"]
        lines += same
    return ValueChange(_name(path), lines=_limited(lines))


def _limited(lines: list[str]) -> tuple[str, ...]:
    if len(lines) <= _MOST_LINES:
        return tuple(lines)
    return (*lines[:_MOST_LINES], f"@{plural(len(lines) - _MOST_LINES, 'more line')}, which may hold changes")
