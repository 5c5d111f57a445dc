"""Which stack comes after which: by `terraform_remote_state` blocks, `[run] after` and the server's links."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from kl.core.api import links
from kl.core.api.links import Link
from kl.core.slicing.units import Unit
from kl.core.text import one_line
from kl.errors import InvalidInputError
from kl.stacks import reads
from kl.stacks.model import Outputs, Stack

Edge = tuple[Stack, Stack]


class Order:
    """Sets each stack's `reads` and `after`, and keeps `stacks` sorted so that each follows those.

    A link on the server is from the last apply, and a read that depends on a condition may not happen. So such an
    edge gives way where it would close a circle.
    """

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self.stacks = list(stacks)
        self.links: list[Link] = []
        self.is_from_code = False
        self._doubtful = set[Edge]()
        self._set_by_user = set[Edge]()
        self._by_place: dict[str, Stack] = {}
        self._by_folder = defaultdict[Path, dict[str, list[Stack]]](dict)

    def link(self, variables: Sequence[str]) -> "Order":
        self.links, self.is_from_code = _server_links(self.stacks), True
        self.read_code(self.stacks, variables)
        for stack in self.stacks:
            for earlier in self._named_by_setting(stack):
                self._add(stack, earlier, certain=True)
                self._set_by_user.add((stack, earlier))
        for link in self.links:
            reader, source = self._by_place.get(link.reader), self._by_place.get(link.source)
            if reader and source and reader is not source:
                self._add(reader, source, certain=False)
        self.sort()
        return self

    def read_code(self, stacks: Iterable[Stack], variables: Sequence[str]) -> None:
        """Once `init` has installed a stack's modules, this tells more. Call `sort` afterwards."""
        self._index()
        links_of = defaultdict[str | None, list[Link]](list)
        for link in self.links:
            links_of[link.reader].append(link)
        for stack in stacks:
            found = reads.in_code(stack.context, variables)
            stack.reads_are_known, stack.known_blocks = found.are_complete, found.known_blocks
            for source in map(self._by_place.get, found.certain.keys() | found.possible.keys()):
                if source:
                    stack.reads.pop(source, None)
            for places, certain in ((found.certain, True), (found.possible, False)):
                for place, used in places.items():
                    self._add_read(stack, place, used, certain=certain)
            for link in () if found.are_complete else links_of[stack.state_name]:
                if Unit.of(link.address) not in found.known_blocks:
                    self._add_read(stack, link.source, None, certain=False)

    def add_seen(self, stack: Stack, places: Mapping[str, str]) -> None:
        """The states that a plan of the stack has read, by the data source's address. Call `sort` afterwards."""
        if not self._by_place:
            self._index()
        for address, place in places.items():
            source = self._by_place.get(place)
            used = stack.reads.get(source) if source and Unit.of(address) in stack.known_blocks else None
            # A saved set may have this pair turned round already, and then that order stands.
            self._add_read(stack, place, used, certain=self.is_from_code)

    def turn_round(self, reader: Stack, source: Stack) -> None:
        """Have the reader applied first, unless a setting or another stack between the two forbids it."""
        if source not in reader.after or (reader, source) in self._set_by_user:
            return
        reader.after.remove(source)
        source.after.append(reader)
        if self._sort_or_find_circle():
            source.after.remove(reader)
            reader.after.append(source)
        else:
            reader.reads.pop(source, None)

    def sort(self) -> None:
        while circle := self._sort_or_find_circle():
            if not (edge := next((each for each in pairwise(circle) if each in self._doubtful), None)):
                raise _circle_error(circle)
            self._doubtful.remove(edge)
            edge[0].after.remove(edge[1])
            edge[0].reads.pop(edge[1], None)

    def _index(self) -> None:
        self._by_place = {reads.place_of(stack): stack for stack in self.stacks}

    def _add_read(self, stack: Stack, place: str, used: Outputs, *, certain: bool) -> None:
        source = self._by_place.get(place)
        if source is None:
            if certain and place not in stack.reads_elsewhere and reads.is_state_name(place):
                stack.reads_elsewhere.append(place)
        elif source is not stack:
            reads.add(stack.reads, source, used)
            self._add(stack, source, certain=certain)

    def _add(self, stack: Stack, earlier: Stack, *, certain: bool) -> None:
        if certain:
            self._doubtful.discard((stack, earlier))
        if earlier not in stack.after:
            stack.after.append(earlier)
            if not certain:
                self._doubtful.add((stack, earlier))

    def _named_by_setting(self, stack: Stack) -> Iterator[Stack]:
        """Those in or below each folder: in the same workspace where they have it, and otherwise in all of theirs."""
        setting = stack.context.settings.lists["after"]
        for name in setting.values:
            assert setting.file
            folder = Path(os.path.realpath(setting.file.parent / name))
            if not folder.is_dir():
                raise InvalidInputError(
                    f"In {setting.file}, [run] after names {one_line(name)}, which is not a directory.",
                    "Its paths lead from that file's folder.",
                )
            # A setting above the folder reaches the folder's own stacks too.
            if folder in self._folders_of(stack) and not setting.file.parent.resolve().is_relative_to(folder):
                continue
            for directory, members in self._below(folder).items():
                if directory != stack.directory:
                    yield from [each for each in members if each.short_workspace == stack.short_workspace] or members

    def _below(self, folder: Path) -> dict[str, list[Stack]]:
        if not self._by_folder:
            for stack in self.stacks:
                for each in self._folders_of(stack):
                    self._by_folder[each].setdefault(stack.directory, []).append(stack)
        return self._by_folder.get(folder, {})

    @staticmethod
    def _folders_of(stack: Stack) -> list[Path]:
        own = stack.context.directory.resolve()
        return [own, *own.parents]

    def _sort_or_find_circle(self) -> list[Stack] | None:
        """Each stack keeps its place, except that those which it follows move before it."""
        placed: dict[Stack, None] = {}
        for start in self.stacks:
            path = {} if start in placed else {start: iter(start.after)}
            while path:
                stack = next(reversed(path))
                earlier = next((each for each in path[stack] if each not in placed), None)
                if earlier is None:
                    placed[path.popitem()[0]] = None
                elif earlier in path:
                    walked = list(path)
                    return [*walked[walked.index(earlier) :], earlier]
                else:
                    path[earlier] = iter(earlier.after)
        self.stacks = list(placed)
        return None


def _circle_error(circle: list[Stack]) -> InvalidInputError:
    lines = [
        f"  {stack.label} {'reads' if earlier in stack.reads else 'is set to come after'} {earlier.label}"
        for stack, earlier in pairwise(circle)
    ]
    drawn = " -> ".join(stack.label for stack in circle)
    return InvalidInputError(
        "\n".join([f"These stacks form a circle, so none can be applied first: {drawn}", *lines]),
        "Move what they share into a stack of its own, or remove one of these links.",
        {"circle": [{"directory": each.directory, "workspace": each.workspace} for each in circle[:-1]]},
    )


def by_tenant(stacks: Iterable[Stack]) -> dict[str, Stack]:
    """For each tenant, a stack whose token can ask about it."""
    return {stack.state_name.partition("/")[0]: stack for stack in reversed(list(stacks)) if stack.state_name}


def _server_links(stacks: Sequence[Stack]) -> list[Link]:
    found = []
    for tenant, stack in by_tenant(stacks).items():
        request = links.ListLinks(f"{tenant}/")
        with closing(stack.context) as context:
            while True:
                page = context.api.call(links.LINKS, request)
                found += page.items
                if not page.next_cursor:
                    break
                request.cursor = page.next_cursor
    return found
