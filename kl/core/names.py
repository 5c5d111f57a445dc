"""State names, and the prefixes that tokens and limits are bound to."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kl.errors import InvalidInputError

DEFAULT = "default"
LEVELS = ("tenant", "environment", "state")
MAX_LENGTH = 255
# In a template such as `acme/{workspace}/app`, it stands for the environment.
WORKSPACE = "{workspace}"
# It is here so that a command can recognise a run token without loading the API's messages.
RUN_TOKEN_PREFIX = "klr_"
_SEGMENT = re.compile(r"[A-Za-z0-9._-]+")
_TEMPLATE = re.compile(r"(?:(?P<tenant>[^/{}]+)/)?\{workspace\}/(?P<name>[^{}]+)")


def segments(text: str, what: str = "state name") -> list[str]:
    parts = text.split("/")
    if len(text) > MAX_LENGTH or not all(_SEGMENT.fullmatch(part) and part.strip(".") for part in parts):
        raise InvalidInputError(
            f"{text[:80]!r} is not a valid {what}.",
            f"Use letters, digits, '.', '_' and '-' in parts joined by '/', at most {MAX_LENGTH} characters in all.",
        )
    return parts


class StateName(NamedTuple):
    tenant: str
    environment: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "StateName":
        """`app` is `default/default/app`, and `prod/app` is `default/prod/app`."""
        parts = segments(text)
        if len(parts) < 3:
            parts = segments("/".join([DEFAULT] * (3 - len(parts)) + parts))
        return cls(parts[0], parts[1], "/".join(parts[2:]))

    @property
    def environment_path(self) -> str:
        return f"{self.tenant}/{self.environment}"

    def __str__(self) -> str:
        return "/".join(self)


def distinct_states(texts: Iterable[str]) -> list[StateName]:
    names = [StateName.parse(text) for text in texts]
    if len(set(names)) < len(names):
        raise InvalidInputError("The request names one state twice.")
    return names


def split_template(template: str) -> tuple[str, str]:
    """The tenant and the name. `{workspace}/app` is `default/{workspace}/app`."""
    match = _TEMPLATE.fullmatch(template)
    if match is None:
        raise InvalidInputError(
            f"{template[:80]!r} is not a valid template.", f"Write it as 'TENANT/{WORKSPACE}/NAME', in quotes."
        )
    example = StateName.parse(f"{match['tenant'] or DEFAULT}/{DEFAULT}/{match['name']}")
    return example.tenant, example.name


def parse_prefix(text: str) -> str:
    """Leading whole segments of full names. Empty covers everything."""
    text = text.removesuffix("/")
    return "/".join(segments(text, "name prefix")) if text else ""


def covers(prefix: str, path: str) -> bool:
    return not prefix or path == prefix or path.startswith(prefix + "/")


def level_of(path: str) -> str:
    """Whether a path names a tenant, an environment or a state."""
    return LEVELS[min(path.count("/"), 2)]
