"""What rules and limits cover now, and the likely spelling of one that covers nothing."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from kl.core.addresses import without_keys
from kl.core.api.coverage import Coverage, Guard
from kl.core.api.endpoint import Role
from kl.core.names import DEFAULT, level_of, segments
from kl.core.patterns import matches_type, patterns_for_address, type_of
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.store import coverage

_LAST_KEY = re.compile(r'\[(?:[0-9*]+|"(?:[^"\\]|\\.)*")\]\Z')
# Comparing spellings is slow, and a suggestion is only a convenience.
_MOST_COMPARED = 5000
_MOST_SUGGESTIONS = 20


def of_guards(db: Database, caller: Caller, guards: Sequence[Guard]) -> list[Coverage]:
    found = []
    with db.reading() as tx:
        by_level = defaultdict[str, list[tuple[int, bool]]](list)
        for name, resources, encrypted in coverage.readable_states(tx, caller):
            parts = name.split("/")
            for level in (parts[0], "/".join(parts[:2]), name):
                by_level[level].append((resources, encrypted))
        blocks_at = cache(lambda path: coverage.blocks_at(tx, caller, path))
        for guard in guards:
            segments(guard.path, "tenant, environment or state")
            states = by_level.get(guard.path, [])
            count = _matching(guard, blocks_at(guard.path)) if guard.pattern else sum(size for size, _ in states)
            is_partial = not caller.can(Role.READ, guard.path)
            found.append(Coverage(guard, len(states), count, sum(encrypted for _, encrypted in states), is_partial))
        for each in [each for each in found if each.warning][:_MOST_SUGGESTIONS]:
            guard = each.guard
            each.suggestion = (
                _likely_pattern(guard, blocks_at(guard.path)) if each.states else _likely_path(guard, by_level)
            )
    return found


def _matching(guard: Guard, blocks: Counter[str]) -> int:
    if guard.type:
        return sum(count for address, count in blocks.items() if matches_type(guard.type, type_of(address)))
    pattern = str(guard.protect)
    # An instance's key is inside its sealed row, so a pattern for one instance is counted by its block.
    block = _LAST_KEY.sub("", pattern)
    return sum(
        count if patterns_for_address((pattern,), address) else int(_is_block(block, address))
        for address, count in blocks.items()
    )


def _is_block(pattern: str, address: str) -> bool:
    return "." in pattern and matches_type(pattern, address)


def _likely_path(guard: Guard, levels: Collection[str]) -> str | None:
    """`--env prod` is short for `default/prod`, and was probably meant as the `prod` of another tenant."""
    typed = guard.path.removeprefix(f"{DEFAULT}/").removeprefix(f"{DEFAULT}/")
    parts = typed.count("/") + 1
    # Where two levels end alike, one of the guard's own kind wins.
    ranked = sorted(levels, key=lambda level: (level_of(level) == level_of(guard.path), level))
    by_ending = {"/".join(level.split("/")[-parts:]): level for level in ranked}
    ending = typed if typed in by_ending else _closest(typed, by_ending)
    return by_ending[ending] if ending else None


def _likely_pattern(guard: Guard, blocks: Collection[str]) -> str | None:
    pattern = without_keys(str(guard.pattern))
    if guard.type or "." not in pattern:
        return _closest(pattern, {type_of(address) for address in blocks})
    addresses = {without_keys(address) for address in blocks}
    in_a_module = sorted(address for address in addresses if address.endswith(f".{pattern}"))
    cut_to_length = {".".join(address.split(".")[: pattern.count(".") + 1]) for address in addresses}
    return next(iter(in_a_module), None) or _closest(pattern, addresses | cut_to_length)


def _closest(word: str, known: Collection[str]) -> str | None:
    by_lower_case = {each.lower(): each for each in sorted(known)[:_MOST_COMPARED]}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[close[0]] if close else None
