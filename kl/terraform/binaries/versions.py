"""Releases of Terraform and OpenTofu, and constraints on them by Terraform's rules."""

import operator
import re
from typing import Literal, NamedTuple

from packaging.version import InvalidVersion, Version

from kl.errors import InvalidInputError

Family = Literal["terraform", "tofu"]
FAMILIES: tuple[Family, ...] = ("terraform", "tofu")
TITLES: dict[Family, str] = {"terraform": "Terraform", "tofu": "OpenTofu"}

_RELEASE = re.compile(
    r"v?(?P<numbers>[0-9]{1,18}(?:\.[0-9]{1,18})*)"
    r"(?:(?:-|(?=[A-Za-z]))(?P<label>[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*))?"
    r"(?:\+[0-9A-Za-z.-]+)?"
)
_CLAUSE = re.compile(r"(~>|>=|<=|!=|=|>|<|)\s*(.*)", re.DOTALL)
_COMPARISONS = {
    "": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


class Release(NamedTuple):
    """`label` is the prerelease part as written, such as `-rc1`. The `packaging` library would change its spelling."""

    numbers: tuple[int, ...]
    label: str = ""

    @classmethod
    def read(cls, text: str) -> "Release | None":
        match = _RELEASE.fullmatch(text)
        return cls(tuple(map(int, match["numbers"].split("."))), match["label"] or "") if match else None

    @property
    def core(self) -> tuple[int, ...]:
        """The numbers without zeros at the end, so that 1.9 and 1.9.0 compare as equal."""
        numbers = self.numbers
        while numbers[-1:] == (0,):
            numbers = numbers[:-1]
        return numbers

    @property
    def order(self) -> Version:
        final = Version(str(Release(self.numbers)))
        try:
            return min(Version(str(self)), final)
        except InvalidVersion:
            return Version(f"{final}.dev0")

    def __str__(self) -> str:
        return ".".join(map(str, self.numbers)) + (f"-{self.label}" if self.label else "")


class Clause(NamedTuple):
    comparison: str
    bound: Release

    def allows(self, release: Release) -> bool:
        if self.comparison != "~>":
            return bool(_COMPARISONS[self.comparison](release.core, self.bound.core))
        # Only the last number written may rise, so `~> 1` has no upper bound. A fourth number never matches.
        fixed = self.bound.numbers[:-1]
        return (
            len(fixed) < len(release.numbers)
            and release.numbers[: len(fixed)] == fixed
            and release.core >= self.bound.core
        )


class Constraint(NamedTuple):
    """From the series `ignored_from` on, the binary itself ignores this constraint."""

    text: str
    clauses: tuple[Clause, ...]
    ignored_from: tuple[int, int] | None = None

    @classmethod
    def parse(cls, text: str, source: str) -> "Constraint":
        clauses = []
        for part in text.split(","):
            match = _CLAUSE.fullmatch(part.strip())
            bound = Release.read(match[2]) if match else None
            if match is None or bound is None:
                raise InvalidInputError(
                    f"{text[:80]!r} in {source} is not a version or a constraint.",
                    "Write it like 1.9.8, ~> 1.9.0 or >= 1.6, < 2.0.",
                )
            if bound.label:
                raise InvalidInputError(
                    f"{text[:80]!r} in {source} has a prerelease label, which a constraint cannot hold.",
                    f"A prerelease is matched by its numbers, so write {Release(bound.numbers)}. "
                    "To run a prerelease, give its exact version to --iac-version.",
                )
            clauses.append(Clause(match[1], bound))
        return cls(text.strip(), tuple(clauses))

    def allows(self, release: Release) -> bool:
        """1.9.0-rc1 counts as 1.9.0, as it does when a binary checks `required_version`."""
        if self.ignored_from and release.numbers[:2] >= self.ignored_from:
            return True
        return all(clause.allows(release) for clause in self.clauses)
