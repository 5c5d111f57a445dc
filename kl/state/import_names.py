"""The state name that a file's place in a folder tree stands for."""

import re
import unicodedata
from collections.abc import Sequence

from kl.core.names import DEFAULT, StateName
from kl.core.text import one_line
from kl.errors import InvalidInputError

_SUFFIX = re.compile(r"(\.tfstate)?(\.json)?(\.gz)?\Z", re.IGNORECASE)
_BACKUP = re.compile(r"(\.(backup|bak|orig|old)|~)(\.gz)?\Z", re.IGNORECASE)
# S3 keeps workspaces under `env:/`. Windows and some sync tools cannot write the colon.
_WORKSPACES = ("terraform.tfstate.d", "env:", "env%3A", "env%3a", "env\uf03a")
_AZURE = re.compile(r"(.+)env:([^:]+)")
_UNSAVED = re.compile(r"errored(-[0-9a-f]{8})?\.tfstate(\.recovered)?")
_UNNAMED = ("terraform", "default", "")


def reason_to_skip(file_name: str) -> str | None:
    if _BACKUP.search(file_name):
        return "a backup"
    if _UNSAVED.fullmatch(file_name):
        return "a write that was refused; see `kl state recover --file`"
    return "a lock record" if file_name.endswith((".lock.info", ".tflock")) else None


def is_named_like_a_state(file_name: str) -> bool:
    return ".tfstate" in file_name.lower() and not file_name.startswith("._")


def name_for(parts: Sequence[str], root: str, tenant: str = DEFAULT, environment: str | None = None) -> StateName:
    """`parts` is the file's path below the folder named `root`.

    The environment is the workspace, else `environment`, else the first of several folders, else `default`.
    """
    *folders, file_name = parts
    workspace = None
    if azure := _AZURE.fullmatch(file_name):
        file_name, workspace = azure.groups()
    if root in _WORKSPACES:
        folders, root = [root, *folders], DEFAULT
    for position, folder in enumerate(folders[:-1]):
        if folder in _WORKSPACES:
            workspace = folders[position + 1]
            del folders[position : position + 2]
            break
    stem = _SUFFIX.sub("", file_name, count=1)
    path = folders if stem.lower() in _UNNAMED else [*folders, stem]
    environment = workspace or environment or (path.pop(0) if len(path) > 1 else DEFAULT)
    return StateName.parse("/".join([tenant, *map(_segment, [environment, *(path or [root or DEFAULT])])]))


def _segment(text: str) -> str:
    """Spaces and punctuation become hyphens. Letters may not: unrelated files would get the same name."""
    segment = re.sub(r"[^A-Za-z0-9._-]+", "-", text)
    # macOS stores an accent as a mark of its own, after its letter.
    loses_letters = any(not char.isascii() and unicodedata.category(char)[0] in "LNM" for char in text)
    if loses_letters or (segment != text and not segment.strip("._-")):
        raise InvalidInputError(
            f"{one_line(text, 80)!r} cannot become part of a state's name, which is made of ASCII letters and digits.",
            "Rename it, or import the file alone with --state NAME.",
        )
    return segment
