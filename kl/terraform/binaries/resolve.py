"""Choosing the binary for a directory. A version that was asked for is never swapped for another."""

import difflib
import os
import shlex
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from kl.config.listing import installed_modules
from kl.config.terraform_block import compatible_tofu_versions, module_folders, own_versions
from kl.errors import BinaryNotFoundError
from kl.terraform.backend import data_directory
from kl.terraform.binaries import candidates, managers, toolchain
from kl.terraform.binaries.binary import Binary
from kl.terraform.binaries.candidates import Candidate
from kl.terraform.binaries.pins import Pin, parse_pin
from kl.terraform.binaries.probe import STAND_INS, IsStandInError, probe
from kl.terraform.binaries.versions import FAMILIES, TITLES, Constraint, Family, Release

FAMILY_OF: dict[str, Family] = {"terraform": "terraform", "tofu": "tofu", "opentofu": "tofu"}
_ANY = Pin("", "", prefer="path")
# From this series on, OpenTofu reads `language` blocks, and takes a required_version in a .tf file to be Terraform's.
_LANGUAGE_SERIES = (1, 12)


class Finder:
    """One search. It remembers what it tried, to list that if nothing matches."""

    def __init__(self, directory: Path, environ: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._directory = directory
        self._environ = environ
        self._warn = warn
        self._stand_ins: set[Path] = set()
        self._tried: dict[str, str] = {}
        self._answers: dict[Path, Binary | None] = {}

    def choose(self, name: str | None, pin: Pin | None) -> Binary:
        """`name` and `pin` are the user's settings, if any."""
        if name and Path(name).stem in STAND_INS:
            name = Path(name).stem.removeprefix("kl-")
        family = self.family_of(name) if name else None
        families = (family,) if family else FAMILIES
        if pin:
            wanted = [(each, pin) for each in families]
        else:
            wanted = managers.requested(self._directory, families, self._environ, self._warn)
        if not wanted:
            if not family and self._only_tofu_can_read():
                families = ("tofu",)
            wanted = [(each, _ANY) for each in families]
        asked = []
        for family, each in wanted:
            replaces_terraform = not name and family != wanted[0][0] and any(map(self._is_terraform, self._answers))
            each = self._with_required_version(family, each, strict=replaces_terraform)
            asked.append((family, each))
            if binary := self._search(family if name in (None, "opentofu") else str(name), family, each):
                if replaces_terraform:
                    raise BinaryNotFoundError(
                        f"No Terraform matches {each.text}. {binary.title} does, but it is another program.",
                        "Install that Terraform, or choose OpenTofu with --terraform-bin tofu or KL_IAC_BIN=tofu.",
                    )
                return binary
        raise self._not_found(name, asked)

    def exact(self, family: Family, version: str, name: str | None) -> Binary:
        """The release that made a saved plan. `name` is only the first place to look."""
        pin = parse_pin(version, "the saved plan")
        for each in dict.fromkeys((name or family, family)):
            if binary := self._search(each, family, pin):
                return binary
        raise self._not_found(None, [(family, pin)])

    def installed(self, name: str | None) -> Iterator[tuple[Candidate, Binary]]:
        seen = set()
        for each in dict.fromkeys(filter(None, (name, *FAMILIES))):
            plain = self._plain(each)
            for candidate in filter(None, (plain, *candidates.versioned(each, self._environ))):
                if candidate.path not in seen and (binary := self._probe(candidate)):
                    seen.add(candidate.path)
                    yield candidate, binary

    def _is_terraform(self, path: Path) -> bool:
        binary = self._answers[path]
        return binary is not None and binary.family == "terraform"

    def family_of(self, name: str) -> Family | None:
        """A program's own answer counts, since `terraform` is sometimes a link to OpenTofu."""
        plain = self._plain(name)
        binary = self._probe(plain) if plain else None
        return binary.family if binary else FAMILY_OF.get(name)

    def _plain(self, name: str) -> Candidate | None:
        """The first program of this name that is not kl's own stand-in."""
        for candidate in candidates.plain(name, self._environ):
            self._probe(candidate)
            if candidate.path not in self._stand_ins:
                return candidate
        return None

    def _only_tofu_can_read(self) -> bool:
        """Terraform rejects a `language` block, unless it is in a .tofu file, which Terraform does not open."""
        return any(not _is_tofu_file(path) for _, path in compatible_tofu_versions([self._directory]))

    def _with_required_version(self, family: Family, pin: Pin, *, strict: bool) -> Pin:
        """With `strict`, OpenTofu is held even to the constraints that it would ignore.

        Otherwise a stack that requires a Terraform release which is not installed would be run by a new OpenTofu.
        """
        if pin is not _ANY and not pin.obeys_required_version:
            return pin
        installed = installed_modules(data_directory(self._directory, self._environ))
        folders = module_folders(self._directory, installed, tofu=family == "tofu")
        required = [each for folder in folders for each in own_versions(folder, tofu=family == "tofu")]
        compatible = compatible_tofu_versions(folders) if family == "tofu" else []
        constraints = []
        for text, path in required:
            constraint = Constraint.parse(text, f"required_version of {path}")
            if family == "tofu" and not _is_tofu_file(path) and (compatible or not strict):
                constraint = constraint._replace(ignored_from=_LANGUAGE_SERIES)
            constraints.append(constraint)
        setting, declared = "required_version", required
        if compatible:
            required = [(text, path) for text, path in required if _is_tofu_file(path)]
            constraints = [constraint for constraint in constraints if not constraint.ignored_from]
            constraints += [Constraint.parse(text, f"compatible_with of {path}") for text, path in compatible]
            constraints.append(Constraint.parse(f">= {Release(_LANGUAGE_SERIES)}", "a language block"))
            setting, declared = "compatible_with", compatible + required
        if not constraints:
            return pin
        text = ", ".join(dict.fromkeys(constraint.text for constraint in constraints))
        files = dict.fromkeys(os.path.relpath(path, self._directory) for _, path in declared)
        source = f"{setting} in {', '.join(files)}"
        if pin is not _ANY:
            text, source = f"{pin.text} ({text})", f"{pin.source} and {source}"
        return pin._replace(text=text, source=source, constraints=tuple(constraints))

    def _search(self, name: str, family: Family, pin: Pin) -> Binary | None:
        plain = self._plain(name)
        if plain is None:
            self._tried[name] = "is missing or not executable" if os.path.dirname(name) else "is not on PATH"
        # A program that is given by its path, or by a name of its own, is used whenever it fits.
        is_particular = name not in FAMILIES
        if plain and (is_particular or pin.prefer == "path"):
            binary = self._accept(plain, family, pin, prerelease=is_particular or not pin.constraints)
            if binary:
                return binary
        if pin is _ANY and os.path.dirname(name):
            return None
        matches = self._versioned_matches(name, family, pin)
        if plain and not (matches and pin.exact) and (binary := self._accept(plain, family, pin)):
            matches.append(binary)
        best = min if pin.prefer == "oldest" else max
        return best(matches, key=lambda each: _release(each).order, default=None)

    def _versioned_matches(self, name: str, family: Family, pin: Pin) -> list[Binary]:
        """Running `version` takes time, so try the best version by name first, and stop at one that confirms it."""
        named = [(each.named_version, each) for each in candidates.versioned(name, self._environ) if each.named_version]
        matches = []
        for version, candidate in sorted(named, key=lambda pair: pair[0].order, reverse=pin.prefer != "oldest"):
            if len(version.numbers) >= 3 and not pin.selects(version):
                self._tried.setdefault(str(candidate.path), f"is named as {version}")
            elif binary := self._accept(candidate, family, pin):
                matches.append(binary)
                if binary.version == str(version):
                    break
        return matches

    def _accept(self, candidate: Candidate, family: Family, pin: Pin, *, prerelease: bool = False) -> Binary | None:
        binary = self._probe(candidate)
        if binary is None:
            return None
        release = _release(binary)
        # `terraform` may be a link to OpenTofu. That is accepted, unless a version of Terraform is asked for.
        is_users_choice = pin.prefer == "path" and candidate.named_version is None
        fits = pin.allows(release) and (binary.family == family or is_users_choice)
        if fits and (prerelease or pin.selects(release)):
            why = f"matches {pin.text} from {pin.source}" if pin.source else "no version is asked for"
            return replace(binary, reason=why)
        note = ", a prerelease, which only its exact version selects" if fits else ""
        self._tried[str(candidate.path)] = f"is {binary.title}{note}"
        return None

    def _probe(self, candidate: Candidate) -> Binary | None:
        if candidate.path not in self._answers:
            try:
                self._answers[candidate.path] = probe(candidate.path, self._directory, self._environ)
            except BinaryNotFoundError as error:
                self._answers[candidate.path] = None
                self._tried[str(candidate.path)] = error.message
                if isinstance(error, IsStandInError):
                    self._stand_ins.add(candidate.path)
        return self._answers[candidate.path]

    def _not_found(self, name: str | None, asked: list[tuple[Family, Pin]]) -> BinaryNotFoundError:
        family, pin = asked[0]
        what = name or " or ".join(dict.fromkeys(TITLES[each] for each, _ in asked))
        lines = [f"  {place} {outcome}" for place, outcome in self._tried.items()]
        for stem in [name] if name else dict.fromkeys(each for each, _ in asked):
            version = pin.exact or "VERSION"
            stores = ", and the stores of kl iac install, tenv, tfenv, mise and asdf" if stem in FAMILIES else ""
            lines.append(f"  {stem}-{version} and {stem}{version}{stores}: no match")
        problem = f"No {what} matches {pin.text} from {pin.source}." if pin.source else f"Cannot find {what}."
        suggested = family if pin.source or name in FAMILIES else "tofu"
        hint = f"Run {toolchain.install_hint(suggested, _argument(pin))}, or name a binary with --terraform-bin."
        if name and name not in FAMILY_OF and not self._answers:
            close = difflib.get_close_matches(unicodedata.normalize("NFKC", name).lower(), FAMILY_OF, n=1)
            # A name such as terraform-1.9 is no typing mistake.
            if close and not any(map(str.isdigit, name)):
                hint = f"Did you mean {close[0]}?"
        return BinaryNotFoundError("\n".join([f"{problem} Tried:", *lines]), hint, {"tried": self._tried})


def _is_tofu_file(path: Path) -> bool:
    return path.name.endswith((".tofu", ".tofu.json"))


def _release(binary: Binary) -> Release:
    return Release.read(binary.version) or Release((0, 0, 0))


def _argument(pin: Pin) -> str:
    """The pin as `kl iac install` takes it."""
    if pin.exact:
        return str(pin.exact)
    return shlex.quote(", ".join(each.text for each in pin.constraints)) if pin.constraints else "latest"
