"""Finding the Terragrunt unit that a working copy was made for.

Terragrunt runs Terraform in DOWNLOAD_DIR/UNIT_HASH/SOURCE_HASH/SUBFOLDER, and does not say for which unit. The files
there are the fetched module's, and the download folder can be anywhere, so settings must be read from the unit.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from kl.errors import InvalidInputError

UNIT_FILES = ("terragrunt.hcl", "terragrunt.hcl.json")
DEFAULT_CACHE = ".terragrunt-cache"
UNIT_VARIABLE = "KL_TERRAGRUNT_DIR"
_SOURCE_MARKER = ".terragrunt-source-version"
# A terragrunt.stack.hcl fetches its units into this folder.
_GENERATED_UNITS = ".terragrunt-stack"
# Written beside the copies once the unit has been searched for.
_UNIT_NOTE = ".kl-unit"
_HASH = re.compile(r"[\w-]{27}")
_PROJECT_MARKERS = (".git", ".kl.toml", "root.hcl", *UNIT_FILES)


def settings_folders(directory: Path, environ: Mapping[str, str]) -> list[Path]:
    """The folders whose `.kl.toml` and version files count for a run in `directory`, nearest first."""
    copy = _copy_root(directory)
    start = _unit_of(copy, environ) if copy else directory
    return [folder for folder in (start, *start.parents) if _GENERATED_UNITS not in folder.parts]


def is_copy(directory: Path) -> bool:
    return DEFAULT_CACHE in directory.parts or _copy_root(directory) is not None


def _copy_root(directory: Path) -> Path | None:
    """The top of the copy that `directory` lies in. It is the outermost, since a module can hold any file."""
    for folder in reversed((directory, *directory.parents)):
        is_hashed = _HASH.fullmatch(folder.name) and _HASH.fullmatch(folder.parent.name)
        if is_hashed and (folder / _SOURCE_MARKER).exists():
            return folder
    return None


def _unit_of(copy: Path, environ: Mapping[str, str]) -> Path:
    if named := environ.get(UNIT_VARIABLE):
        if not (os.path.isabs(named) and os.path.isdir(named)):
            raise InvalidInputError(f"{UNIT_VARIABLE} is not a folder's full path.", "Set it to get_terragrunt_dir().")
        return Path(named)
    wanted, note = copy.parent.name, copy.parent / _UNIT_NOTE
    download_folder = copy.parent.parent
    likely = [download_folder.parent]
    with suppress(OSError):
        likely.append(Path(os.fsdecode(note.read_bytes())))
    if unit := next((folder for folder in likely if _hash_of(folder) == wanted), None):
        return unit
    for folder in _folders_near_terragrunt(environ):
        if _hash_of(folder) == wanted:
            with suppress(OSError):
                note.write_bytes(os.fsencode(folder))
            return folder
    # The unit may have been named through a link, which gives another hash.
    if download_folder.name == DEFAULT_CACHE and any((download_folder.parent / name).is_file() for name in UNIT_FILES):
        return download_folder.parent
    raise InvalidInputError(
        f"kl cannot tell which Terragrunt unit {copy} is a copy of, so it cannot find that unit's .kl.toml.",
        f"Start Terragrunt inside the repository, or set {UNIT_VARIABLE} to get_terragrunt_dir() in the env_vars of "
        "an extra_arguments block.",
    )


def _hash_of(unit: Path) -> str:
    digest = hashlib.sha1(os.fsencode(unit), usedforsecurity=False).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _folders_near_terragrunt(environ: Mapping[str, str]) -> Iterator[Path]:
    """Those below where Terragrunt was started, and then the rest of that project, which holds its dependencies."""
    starts = list(dict.fromkeys(_starting_points(environ)))
    yield from starts
    projects = [
        folder
        for start in starts
        for folder in start.parents
        if folder != Path.home() and any(os.path.exists(folder / name) for name in _PROJECT_MARKERS)
    ]
    # Without a project around it, a home folder or / is too large to search.
    small = [start for start in starts if start != Path.home() and start != start.parent]
    for top in dict.fromkeys([*small, *projects]):
        for folder, folders, _ in os.walk(top):
            folders[:] = [name for name in folders if name not in (".git", ".terraform", DEFAULT_CACHE)]
            # Terragrunt hashes the path as it was typed, so a link counts though it is not followed here.
            yield from (Path(folder, name) for name in ["", *folders])


def _starting_points(environ: Mapping[str, str]) -> Iterator[Path]:
    """Terragrunt passes on the shell's PWD. On Linux, the processes above this one also show their own."""
    places = [(environ.get("PWD", ""), list[str]())]
    with suppress(OSError):
        process = os.getppid()
        # A wrapper script or two may stand between Terragrunt and kl.
        for _ in range(3):
            about = Path(f"/proc/{process}")
            words = os.fsdecode((about / "cmdline").read_bytes()).replace("=", "\0").split("\0")
            if "terragrunt" in os.path.basename(words[0]):
                places.append((os.readlink(about / "cwd"), words))
                break
            process = int((about / "stat").read_text(errors="replace").rpartition(")")[2].split()[1])
    for cwd, words in places:
        given = [after for word, after in pairwise(words) if word.endswith("-working-dir")]
        for folder in [*given, environ.get("TG_WORKING_DIR", "")] if os.path.isabs(cwd) else []:
            yield Path(os.path.normpath(os.path.join(cwd, folder)))
