"""A quick search of a configuration's text, its modules included, with no parser."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kl.config.listing import installed_modules, is_config_name, read_source

_LOCAL_SOURCE = re.compile(rb'source"?\s*[=:]\s*"(\.\.?/[^"\0]*)"')
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*(?:#|//)(?!.*\$\{).*")
# `http`, `remote`, or anything that is computed.
_OUR_BACKENDS = re.compile(rb'backend"?\s*[=:]\s*+(?!"(?!http"|remote")\w+")')
_WORKSPACE = re.compile(rb"\b(?:terraform|tofu)\s*(?:\.\s*workspace\b|\[\s*\\?\"workspace)")


def reading_the_workspace(directory: Path, data_dir: Path) -> Path | None:
    """A file that reads `terraform.workspace`."""
    sources = _sources(directory, data_dir)
    return next((Path(path) for path, source in sources if _WORKSPACE.search(_COMMENT_LINE.sub(b"", source))), None)


def reads_remote_state(directory: Path, data_dir: Path) -> bool:
    """Whether a `terraform_remote_state` may use a protocol that KiloLock serves."""
    sources = (source for _, source in _sources(directory, data_dir) if b"terraform_remote_state" in source)
    return any(map(_OUR_BACKENDS.search, sources))


def _sources(directory: Path, data_dir: Path) -> Iterator[tuple[str, bytes]]:
    """A stack may call one folder a thousand times, so this keeps to strings and resolves each spelling once."""
    installed = dict.fromkeys(installed_modules(data_dir).values())
    pending = [str(directory), *(os.path.join(directory, place) for place in installed)]
    spellings = set[str]()
    seen = set[str]()
    for folder in pending:
        if folder in spellings:
            continue
        spellings.add(folder)
        real = os.path.realpath(folder)
        if real in seen or not os.path.isdir(real):
            continue
        seen.add(real)
        with os.scandir(real) as entries:
            named = [each for each in entries if is_config_name(each.name, tofu_files=True)]
        for name in sorted(each.name for each in named if each.is_file()):
            source = read_source(real, name)
            pending += [f"{real}/{os.fsdecode(found)}" for found in _LOCAL_SOURCE.findall(source)]
            yield f"{real}/{name}", source
