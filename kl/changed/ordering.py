"""An order in which everything comes after what it reads, in a graph that may have cycles."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
_DONE = 2**62


def in_dependency_order(starts: Iterable[T], reads: Callable[[T], Iterable[T]]) -> Iterator[list[T]]:
    """Groups of nodes that all read each other, which is mostly a single one. This is Tarjan's algorithm."""
    lowest: dict[T, int] = {}
    waiting: list[T] = []
    for start in starts:
        if start in lowest:
            continue
        lowest[start] = 0
        waiting.append(start)
        path = [(start, 0, iter(reads(start)))]
        while path:
            node, place, inputs = path[-1]
            for other in inputs:
                if other not in lowest:
                    lowest[other] = len(waiting)
                    path.append((other, len(waiting), iter(reads(other))))
                    waiting.append(other)
                    break
                lowest[node] = min(lowest[node], lowest[other])
            else:
                path.pop()
                if lowest[node] < place:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                group = waiting[place:]
                del waiting[place:]
                lowest.update(dict.fromkeys(group, _DONE))
                yield group
