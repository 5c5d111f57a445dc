"""Where binaries may be: versioned names on PATH, version managers' stores, and the plain name."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import platformdirs

from kl.terraform.binaries.versions import FAMILIES, TITLES, Family, Release

_SUFFIX = ".exe" if os.name == "nt" else ""


class Candidate(NamedTuple):
    """`named_version` is the version in the file's or folder's name. A name can lie, so it only orders the search."""

    path: Path
    place: str
    named_version: Release | None = None


def own_store() -> Path:
    return platformdirs.user_data_path("kilolock", appauthor=False) / "binaries"


def plain(name: str, environ: Mapping[str, str]) -> Iterator[Candidate]:
    """Each program of exactly this name, in the order of PATH. A name with a folder in it is one program."""
    has_folder = bool(os.path.dirname(name))
    for folder in [os.curdir] if has_folder else os.get_exec_path(environ):
        if found := shutil.which(name, path=folder or os.curdir):
            yield Candidate(Path(found).absolute(), "named" if has_folder else "PATH")


def versioned(name: str, environ: Mapping[str, str]) -> list[Candidate]:
    """Programs such as terraform-1.9.8, and those in the stores. For a path, only the files beside it count."""
    folder, stem = os.path.split(name.removesuffix(_SUFFIX))
    folders = [folder] if folder else list(dict.fromkeys(filter(None, os.get_exec_path(environ))))
    listings = [(place, _entries(place)) for place in folders]
    found = [
        Candidate(Path(place, entry).absolute(), "named" if folder else "PATH", named_version)
        for prefix in (f"{stem}-", stem, f"{stem}_")
        for place, entries in listings
        for entry in entries
        if entry.startswith(prefix) and (named_version := Release.read(entry[len(prefix) :].removesuffix(_SUFFIX)))
    ]
    for family in FAMILIES:
        if name == family:
            found += _stored(family, environ)
    return [each for each in found if os.path.isfile(each.path) and os.access(each.path, os.X_OK)]


def _stored(family: Family, environ: Mapping[str, str]) -> Iterator[Candidate]:
    home = Path(environ.get("HOME") or os.path.expanduser("~"))

    def root(default: Path, *variables: str) -> Path:
        return next((Path(environ[name]) for name in variables if environ.get(name)), default)

    # What mise and asdf, tenv, and tfenv or its twin call this family.
    tool = "opentofu" if family == "tofu" else "terraform"
    title = TITLES[family]
    manager = "tofuenv" if family == "tofu" else "tfenv"
    variable = manager.upper()
    data = root(home / ".local/share", "XDG_DATA_HOME")
    stores = [
        ("kl iac install", own_store() / family),
        ("tenv", root(home / ".tenv", "TENV_ROOT") / title),
        (manager, root(home / f".{manager}", f"{variable}_CONFIG_DIR", f"{variable}_ROOT") / "versions"),
        (manager, root(home / ".config", "XDG_CONFIG_HOME") / manager / "versions"),
        ("mise", root(data / "mise", "MISE_DATA_DIR") / "installs" / tool),
        ("asdf", root(home / ".asdf", "ASDF_DATA_DIR") / "installs" / tool),
    ]
    for place, store in stores:
        for entry in _entries(store):
            named_version = Release.read(entry)
            if named_version and len(named_version.numbers) >= 3:  # mise also keeps links named 1 and 1.9
                yield from (
                    Candidate(path.absolute(), place, named_version) for path in executables(store / entry, family)
                )


def executables(folder: Path, family: Family) -> list[Path]:
    """Where in a release's folder the program may be."""
    return [folder / inner / (family + _SUFFIX) for inner in ("", "bin", "Library/bin")]


def _entries(folder: str | Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
