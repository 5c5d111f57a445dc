"""What a setting or a version file asks for, and how well kl supports a release."""

import re
import tomllib
from typing import Literal, NamedTuple

from kl.errors import InvalidInputError
from kl.terraform.binaries.versions import Constraint, Family, Release

# The releases that CI runs, oldest first.
TESTED: dict[Family, tuple[str, ...]] = {"terraform": ("1.5.7", "1.9.8", "1.15.5"), "tofu": ("1.9.1", "1.11.5")}
OLDEST_SERIES: dict[Family, tuple[int, int]] = {"terraform": (1, 5), "tofu": (1, 6)}
Support = Literal["supported", "best effort", "unsupported"]

_PRERELEASE = re.compile("alpha|beta|rc|dev")
_GREP_SYNTAX = {
    **{f"\\{operator}": operator for operator in "+?|(){}"},
    "\\<": r"\b",
    "\\>": r"\b",
    "[:digit:]": "0-9",
    "[:alpha:]": "a-zA-Z",
    "[:lower:]": "a-z",
    "[:alnum:]": "0-9a-zA-Z",
}
_TOOL_NAMES: dict[Family, tuple[str, ...]] = {"terraform": ("terraform",), "tofu": ("opentofu", "tofu")}
# mise also names a tool by where it comes from, as in `aqua:hashicorp/terraform`.
_TOOL_SOURCES: dict[Family, str] = {"terraform": "hashicorp/terraform", "tofu": "opentofu/opentofu"}


def support_level(family: Family, version: str) -> Support:
    if version in TESTED[family]:
        return "supported"
    release = Release.read(version)
    return "best effort" if release and release.numbers[:2] >= OLDEST_SERIES[family] else "unsupported"


class Pin(NamedTuple):
    """`prefer` picks among several matches: "path" takes the plain name on PATH if it fits, else the newest."""

    text: str
    source: str
    exact: Release | None = None
    constraints: tuple[Constraint, ...] = ()
    pattern: re.Pattern[str] | None = None
    prefer: Literal["newest", "oldest", "path"] = "newest"
    obeys_required_version: bool = False

    def allows(self, release: Release) -> bool:
        if self.exact:
            return release == self.exact
        matches = self.pattern is None or self.pattern.search(str(release)) is not None
        return matches and all(constraint.allows(release) for constraint in self.constraints)

    def selects(self, release: Release) -> bool:
        """A range never picks a prerelease. A pattern does only if it names one, such as `-rc`."""
        names_prerelease = self.pattern is not None and _PRERELEASE.search(self.pattern.pattern) is not None
        return self.allows(release) and (self.exact is not None or names_prerelease or not release.label)


def parse_pin(text: str, source: str) -> Pin:
    """An exact version, a series such as `1.9`, a constraint, or a keyword of tfenv and tenv."""
    text = text.strip()
    word = text.lower()
    if word in ("latest", "latest-stable"):
        return Pin(text, source)
    if word in ("latest-allowed", "min-required"):
        return Pin(text, source, prefer="oldest" if word == "min-required" else "newest", obeys_required_version=True)
    if word == "system":
        return Pin(text, source, prefer="path")
    if word.startswith("latest:"):
        try:
            return Pin(text, source, pattern=_compile_pattern(text.partition(":")[2]))
        except re.error as error:
            raise InvalidInputError(
                f"{text[:80]!r} in {source} is not a regular expression: {error}.", "Write it like latest:^1.9."
            ) from None
    if word == "latest-pre" or word.startswith(("ref:", "path:", "sub-", "min:")):
        raise InvalidInputError(
            f"kl does not support {text[:80]!r} in {source}.",
            "Name a version there, or override it with --iac-version.",
        )
    release = Release.read(re.sub(r"(\.[x*])+$", "", word.removeprefix("prefix:")))
    if release and len(release.numbers) >= 3:
        return Pin(text, source, exact=release)
    series = f"~> {release}.0" if release and not release.label else text
    return Pin(text, source, constraints=(Constraint.parse(series, source),))


def _compile_pattern(text: str) -> re.Pattern[str]:
    r"""tfenv matches with grep, where "one or more" is `\+`. tenv matches with Go, where it is `+`.

    Both spellings can be accepted at once, because no version holds a literal `+`, `?`, `|`, bracket or brace.
    """
    return re.compile(re.sub(r"\\.|\[:\w+:\]", lambda token: _GREP_SYNTAX.get(token[0], token[0]), text))


def _entries(text: str) -> list[str]:
    lines = (line.partition("#")[0].strip(" \t\ufeff\u200b\x1a\xa0") for line in text.splitlines())
    return [line for line in lines if line]


def read_version_file(text: str, source: str) -> Pin | None:
    """The one entry of a `.terraform-version` or `.opentofu-version`, if it has any."""
    entries = list(dict.fromkeys(entry.strip("\"'") for entry in _entries(text)))
    if len(entries) > 1:
        raise InvalidInputError(
            f"{source} has more than one entry: {entries[0][:40]!r} and {entries[1][:40]!r}.", "Keep one version."
        )
    return parse_pin(entries[0], source) if entries else None


def read_tool_versions(text: str, source: str, family: Family) -> list[Pin]:
    """A family's versions in a `.tool-versions`: the first choice, then its fallbacks."""
    for tool, *versions in filter(None, map(str.split, _entries(text))):
        if _is_tool(tool, family):
            if not versions:
                raise InvalidInputError(f"{source} names {tool} without a version.", f"Write it like: {tool} 1.9.1")
            return [parse_pin(version.strip("\"'"), source) for version in versions]
    return []


def read_mise_config(text: str, source: str, family: Family) -> list[Pin]:
    """A family's versions in a `mise.toml`: the first choice, then its fallbacks."""
    if not any(name in text for name in _TOOL_NAMES[family]):
        return []
    try:
        tools = tomllib.loads(text).get("tools")
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"{source} is not valid TOML: {error}.", "Correct it, or name a version with --iac-version."
        ) from None
    for tool, entry in tools.items() if isinstance(tools, dict) else ():
        if _is_tool(tool, family):
            return [_mise_pin(each, tool, source) for each in (entry if isinstance(entry, list) else [entry])]
    return []


def _mise_pin(entry: object, tool: str, source: str) -> Pin:
    version = entry.get("version", entry.get("prefix")) if isinstance(entry, dict) else entry
    if not isinstance(version, str):
        raise InvalidInputError(f"{source} gives {tool} no version in quotes.", f'Write it like: {tool} = "1.9.1"')
    if "{{" in version:
        return Pin(version, source, prefer="path")  # Only mise can fill in a template, and it has put that on PATH.
    return parse_pin(version, source)


def _is_tool(name: str, family: Family) -> bool:
    name = name.lower().rpartition(":")[2]
    return name in _TOOL_NAMES[family] or name == _TOOL_SOURCES[family]
