"""The version that a version manager would pick here: tfenv, tofuenv, tenv, mise or asdf."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from kl.core.files import MAX_TEXT, read_bytes
from kl.core.text import decode_text
from kl.terraform.binaries.binary import MANAGER_VARIABLES
from kl.terraform.binaries.pins import Pin, parse_pin, read_mise_config, read_tool_versions, read_version_file
from kl.terraform.binaries.versions import Family
from kl.terraform.terragrunt_cache import settings_folders

_VERSION_FILES: dict[Family, str] = {"terraform": ".terraform-version", "tofu": ".opentofu-version"}
_DEFAULTS: dict[Family, tuple[str, ...]] = {
    "terraform": ("TFENV_TERRAFORM_DEFAULT_VERSION",),
    "tofu": ("TOFUENV_TOFU_DEFAULT_VERSION",),
}
# In mise's order. `{}` stands for nothing, or for a variant such as `.local`.
_MISE_FILES = (
    ".mise{}.toml",
    "mise{}.toml",
    "mise/config{}.toml",
    ".mise/config{}.toml",
    ".config/mise{}.toml",
    ".config/mise/config{}.toml",
)

Choices = list[tuple[Family, Pin]]
Warn = Callable[[str], None]


def requested(directory: Path, families: tuple[Family, ...], environ: Mapping[str, str], warn: Warn) -> Choices:
    """The first choice, then its fallbacks. Empty if no manager asks for one of these families.

    A variable overrides the version in a file, but not the family: someone who exports TFENV_TERRAFORM_VERSION for
    other projects still gets OpenTofu beside an `.opentofu-version`.
    """
    if len(families) == 1 and (overridden := _from_variables(MANAGER_VARIABLES, families, environ)):
        return overridden
    if in_files := _from_files(directory, families, environ, warn):
        family = in_files[0][0]
        return _from_variables(MANAGER_VARIABLES, (family,), environ) or in_files
    return _from_variables(MANAGER_VARIABLES, families, environ) or _from_variables(_DEFAULTS, families, environ)


def _from_variables(
    names: Mapping[Family, tuple[str, ...]], families: tuple[Family, ...], environ: Mapping[str, str]
) -> Choices:
    for family in families:
        for name in names[family]:
            if value := environ.get(name, "").strip():
                # mise and asdf take a list of versions. For tenv, a space is part of a constraint.
                versions = value.split() if name.startswith(("MISE_", "ASDF_")) else [value]
                return [(family, parse_pin(version, name)) for version in versions]
    return []


def _from_files(directory: Path, families: tuple[Family, ...], environ: Mapping[str, str], warn: Warn) -> Choices:
    for folder in settings_folders(directory, environ):
        for family in families:
            path = folder / _VERSION_FILES[family]
            if pin := read_version_file(_text(path), str(path)):
                return [(family, pin)]
            if os.path.isfile(path):
                warn(f"{path} names no version, so it is passed over.")
        lists = [(path, read_mise_config) for path in _mise_files(folder, environ)]
        for path, read in [*lists, (folder / ".tool-versions", read_tool_versions)]:
            text = _text(path)
            for family in families:
                if pins := read(text, str(path), family):
                    return [(family, pin) for pin in pins]
    return []


def _mise_files(folder: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    """mise's global file is left out. It is no choice of the project, and it decides the plain name on PATH anyway."""
    variants = []
    for name in reversed(environ.get("MISE_ENV", "").split(",")):
        if name.strip():
            variants += [f".{name.strip()}.local", f".{name.strip()}"]
    is_home = str(folder) == environ.get("HOME")
    for variant in (*variants, ".local", ""):
        for pattern in _MISE_FILES:
            if not (is_home and pattern.startswith(".config/mise/")):
                yield folder / pattern.format(variant)


def _text(path: Path) -> str:
    return decode_text(read_bytes(path, MAX_TEXT), str(path)) if os.path.isfile(path) else ""
