"""Patterns for resource types and addresses. `*` stands for any text, and nothing else is special."""

import re
from functools import lru_cache

from kl.core.addresses import without_keys
from kl.core.text import one_line
from kl.errors import InvalidInputError

# No provider has such long names, and PostgreSQL bounds the size of an index entry.
LONGEST_TYPE = 200
_LONGEST_PATTERN = 500
_TYPE_PATTERN = re.compile(rf"[A-Za-z0-9_*-]{{1,{LONGEST_TYPE}}}")
_KEYLESS_PATTERN = re.compile(r"[\w*-]+(\.[\w*-]+)*")
_KEY = re.compile(r'\[(?:[0-9*]+|"(?:[^"\\]|\\.)*")\]')


def type_of(address: str) -> str:
    """The type in the address of a resource or of one of its instances."""
    return without_keys(address).rpartition(".")[0].rpartition(".")[2][:LONGEST_TYPE]


def require_type_pattern(pattern: str) -> None:
    if not _TYPE_PATTERN.fullmatch(pattern):
        raise InvalidInputError(
            f"{one_line(pattern, 80)!r} is not a type pattern.",
            "Write a type like aws_vpc, or one with * like 'aws_db_*'.",
        )
    if not pattern.strip("*"):
        raise InvalidInputError("That pattern matches every type.", "Give no type to limit all resources.")


def require_address_pattern(pattern: str) -> None:
    """A pattern that can match nothing would look like protection, and give none."""
    shaped = len(pattern) <= _LONGEST_PATTERN and _KEYLESS_PATTERN.fullmatch(_KEY.sub("", pattern))
    if not shaped or not pattern.isprintable():
        raise InvalidInputError(
            f"{one_line(pattern, 80)!r} is not a pattern for a type or an address.",
            "Write one like aws_db_instance, 'aws_s3_*', module.db or 'aws_instance.web[\"a\"]', quoted for the shell.",
        )


def _expression(pattern: str) -> str:
    """Each piece between two stars takes its first match for good, so many stars cannot make matching slow."""
    first, *rest = map(re.escape, pattern.split("*"))
    if not rest:
        return first
    return first + "".join(f"(?>.*?{piece})" for piece in rest[:-1]) + f".*{rest[-1]}"


@lru_cache(4096)
def _for_types(pattern: str) -> re.Pattern[str]:
    return re.compile(_expression(pattern), re.DOTALL)


def matches_type(pattern: str, resource_type: str) -> bool:
    return _for_types(pattern).fullmatch(resource_type) is not None


@lru_cache(4096)
def patterns_for_type(patterns: tuple[str, ...], resource_type: str) -> tuple[str, ...]:
    return tuple(pattern for pattern in patterns if matches_type(pattern, resource_type))


@lru_cache(4096)
def _for_addresses(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Matches the start of an address, up to the end of a name or a key."""
    return re.compile(rf"(?:{'|'.join(map(_expression, patterns))})(?:[.\[]|\Z)", re.DOTALL)


def patterns_for_address(patterns: tuple[str, ...], address: str) -> tuple[str, ...]:
    """Those that match the instance's type, or its address with or without keys, or a module that it lies in."""
    if not patterns:
        return ()
    found = patterns_for_type(patterns, type_of(address))
    # One expression for them all comes first, since most addresses match none.
    for form in dict.fromkeys((address, without_keys(address))):
        if _for_addresses(patterns).match(form):
            found += tuple(each for each in patterns if each not in found and _for_addresses((each,)).match(form))
    return found
