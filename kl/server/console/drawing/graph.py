"""A dependency graph laid out in columns: each node stands to the right of everything that it depends on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

NODE_HEIGHT = 48
_COLUMN_GAP, _ROW_GAP, _MARGIN = 56, 14, 20
# A column is as wide as its longest name, within these bounds in characters.
_SHORTEST_LABEL, _LONGEST_LABEL = 14, 44
_CHARACTER_WIDTH, _PADDING = 8.2, 24
# Nodes with no link at all are packed in rows of this width, below the rest.
_UNLINKED_WIDTH = 1100

Edge = tuple[str, str]


class Node(NamedTuple):
    """`style` is a CSS class."""

    id: str
    name: str
    caption: str
    url: str
    style: str = ""


class Box(NamedTuple):
    node: Node
    x: int
    y: int
    width: int

    @property
    def name(self) -> str:
        return _shortened(self.node.name, _LONGEST_LABEL)

    @property
    def caption(self) -> str:
        return _shortened(self.node.caption, _LONGEST_LABEL * 8 // 7)


class Link(NamedTuple):
    source: str
    target: str
    path: str


class Picture(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    links: list[Link]
    box_height: int = NODE_HEIGHT


def lay_out(nodes: Sequence[Node], edges: Iterable[Edge]) -> Picture:
    """An edge runs from a dependency to its dependent. Edges that name a missing node are left out."""
    by_id = {node.id: node for node in nodes}
    drawn = sorted({(a, b) for a, b in edges if a != b and a in by_id and b in by_id})
    linked = {end for edge in drawn for end in edge}
    places = _places([node.id for node in nodes if node.id in linked], drawn)
    first_free_row = max((row + 1 for _, row in places.values()), default=0)
    widths = {node.id: _width(node) for node in nodes}
    columns = _UNLINKED_WIDTH // (max(widths.values(), default=0) + _COLUMN_GAP)
    for count, node in enumerate(node for node in nodes if node.id not in linked):
        places[node.id] = (count % columns, first_free_row + count // columns)
    boxes, x = dict[str, Box](), _MARGIN
    for column in sorted({column for column, _ in places.values()}):
        rows = {name: row for name, (own, row) in places.items() if own == column}
        width = max(widths[name] for name in rows)
        boxes |= {
            name: Box(by_id[name], x, _MARGIN + row * (NODE_HEIGHT + _ROW_GAP), width) for name, row in rows.items()
        }
        x += width + _COLUMN_GAP
    return Picture(
        width=x - _COLUMN_GAP + _MARGIN,
        height=max((box.y for box in boxes.values()), default=0) + NODE_HEIGHT + _MARGIN,
        boxes=list(boxes.values()),
        links=[Link(a, b, _curve(boxes[a], boxes[b])) for a, b in drawn],
    )


def _width(node: Node) -> int:
    # A caption is set smaller than a name.
    characters = max(len(node.name), len(node.caption) * 7 // 8, _SHORTEST_LABEL)
    return round(min(characters, _LONGEST_LABEL) * _CHARACTER_WIDTH) + _PADDING


def _places(names: list[str], edges: list[Edge]) -> dict[str, tuple[int, int]]:
    """Column and row. A node's row follows those of its dependencies, which keeps links short."""
    sources = defaultdict[str, list[str]](list)
    for source, target in edges:
        sources[target].append(source)
    places: dict[str, tuple[int, int]] = {}
    waiting, column = names, 0
    while waiting:
        # Two modules can each depend on a part of the other. Then nothing is ready, and one of them goes first.
        ready = [name for name in waiting if all(source in places for source in sources[name])] or waiting[:1]
        wanted = {name: fmean([places[s][1] for s in sources[name] if s in places] or [0]) for name in ready}
        row = -1
        for name in sorted(ready, key=wanted.__getitem__):
            row = max(row + 1, int(wanted[name]))
            places[name] = (column, row)
        waiting, column = [name for name in waiting if name not in places], column + 1
    return places


def _curve(source: Box, target: Box) -> str:
    x1, y1 = source.x + source.width, source.y + NODE_HEIGHT // 2
    x2, y2 = target.x, target.y + NODE_HEIGHT // 2
    bend = _COLUMN_GAP // 2
    if 0 < x2 - x1 <= _COLUMN_GAP:
        return f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2} {y2}"
    # A link that passes other columns runs in the gap between two rows, so that it hides behind no node.
    lane = target.y - _ROW_GAP // 2 if y1 <= y2 else target.y + NODE_HEIGHT + _ROW_GAP // 2
    leave = f"M{x1} {y1}C{x1 + bend} {y1} {x1 + bend} {lane} {x1 + _COLUMN_GAP} {lane}"
    return f"{leave}H{x2 - _COLUMN_GAP}C{x2 - bend} {lane} {x2 - bend} {y2} {x2} {y2}"


def _shortened(text: str, length: int) -> str:
    """The middle goes, because names that share a start mostly differ at the end."""
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"
