"""Finding the root modules in a tree of folders."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kl.client.settings import ListSetting, load_settings
from kl.config.backend_block import backend_block
from kl.config.listing import config_names
from kl.errors import InvalidInputError, NotFoundError
from kl.terraform import backend as backends
from kl.terraform import terragrunt

_LOCAL_STATES = ("terraform.tfstate", "terraform.tfstate.d")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Folder(NamedTuple):
    """`path` starts with `root`, as the user gave that."""

    path: Path
    root: Path
    is_terragrunt_unit: bool


def folders_below(root: Path, is_left_out: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """`root` and its subfolders, in a fixed order. Hidden ones hold downloads, such as .terraform, and are left out."""
    for folder, folders, _ in os.walk(root, onerror=_raise_unless_gone):
        names = (name for name in folders if not name.startswith(".") and name not in _LOCAL_STATES)
        folders[:] = sorted(name for name in names if not is_left_out(Path(folder, name)))
        yield Path(folder)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | PermissionError):
        raise error


def root_modules(roots: Sequence[str], environ: Mapping[str, str]) -> list[Folder]:
    """Each once, however often it is named. `[stacks] exclude` does not hide a folder that is named itself."""
    found: dict[str, Folder] = {}
    for root in map(Path, roots):
        if not root.is_dir():
            raise InvalidInputError(f"{root} is not a directory.", "Name a folder that has stacks in or below it.")
        if not (below := list(_below(root, environ))):
            raise NotFoundError(
                f"There is no stack in or below {root}.", "A stack has .tf files, and a backend block or a local state."
            )
        for folder in below:
            found.setdefault(os.path.realpath(folder.path), folder)
    return list(found.values())


def _below(root: Path, environ: Mapping[str, str]) -> Iterator[Folder]:
    def exclusions(folder: Path) -> ListSetting:
        return load_settings(Path(os.path.abspath(folder)), {}, environ).lists["exclude"]

    at_root = exclusions(root)
    for folder in folders_below(root, lambda folder: _is_excluded(folder, root, at_root)):
        is_unit = terragrunt.is_unit(folder, environ)
        if (is_unit or _is_root_module(folder, environ)) and not _is_excluded(folder, root, exclusions(folder)):
            yield Folder(folder, root, is_unit)


def _is_root_module(folder: Path, environ: Mapping[str, str]) -> bool:
    """A module that is only called has neither a backend nor a state."""
    if not config_names(folder, tofu_files=True):
        return False
    if any((folder / name).exists() for name in _LOCAL_STATES) or backend_block(folder) is not None:
        return True
    data_dir = backends.data_directory(folder, environ)
    return data_dir.is_relative_to(folder) and (data_dir / backends.RECORD).exists()


def _is_excluded(folder: Path, root: Path, setting: ListSetting) -> bool:
    if setting.file is None:
        return False
    path, root_path = (Path(os.path.relpath(each, setting.file.parent)).as_posix() for each in (folder, root))
    patterns = map(_compiled, setting.values)
    return any(each.fullmatch(path) and (root_path == "." or not each.fullmatch(root_path)) for each in patterns)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """A pattern that matches a folder also matches all below it."""
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern.removeprefix("./").removesuffix("/**").removesuffix("/"))
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts) + "(?:/.*)?", re.DOTALL)
