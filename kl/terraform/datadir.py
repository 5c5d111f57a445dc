"""A private TF_DATA_DIR: the user's own, except for some settings of the backend record.

The binary honours an edited record without `init`, and copies it into a saved plan.
"""

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kl.core.files import read_bytes
from kl.errors import InvalidInputError
from kl.terraform import scratch
from kl.terraform.backend import RECORD

_PREFIX = "kl-data-"
_READ_THE_DATA_DIR = ("terraform", "tofu", "terragrunt", "kl", "kl-terraform", "kl-tofu")
# The binary sets this for its providers, and so for every program that a provider starts.
_UNDER_A_PROVIDER = "TF_PLUGIN_MAGIC_COOKIE"


@contextmanager
def private_data_dir(data_dir: Path, settings: Mapping[str, Any]) -> Iterator[Path]:
    """It is made inside the user's, if that can be written. A setting of None is left to its environment variable."""
    try:
        record = json.loads(read_bytes(data_dir / RECORD))
        record["backend"]["config"].update(settings)
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        raise InvalidInputError(f"{data_dir} holds no initialized backend.", "Run `kl init` first.") from None
    parent = data_dir if os.access(data_dir, os.W_OK) else None
    with scratch.folder(_PREFIX, parent) as private:
        for entry in data_dir.absolute().iterdir():
            if entry.name != RECORD and not entry.name.startswith(_PREFIX):
                (private / entry.name).symlink_to(entry, target_is_directory=entry.is_dir())
        (private / RECORD).write_text(json.dumps(record), encoding="utf-8")
        yield private


def environment_for(private: Path, directory: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Have the binary in `directory` use the `private` folder, and keep it from any binary that its plan starts.

    A data source may run `terraform output` in another stack, and that program inherits TF_DATA_DIR. So scripts with
    the binaries' usual names are put first on PATH, and restore the user's own value. A binary that is called by its
    full path bypasses them. For that case TF_DATA_DIR is a relative path: in another directory it leads nowhere, so the
    binary fails instead of using this stack's backend.
    """
    changed = dict(env)
    changed["TF_DATA_DIR"] = str(private.relative_to(directory) if private.is_relative_to(directory) else private)
    path = env.get("PATH")
    if os.name != "posix" or not path:
        return changed

    changed.pop(_UNDER_A_PROVIDER, None)
    scripts = private / f"{_PREFIX}bin"
    scripts.mkdir()
    users = env.get("TF_DATA_DIR")
    restore = "unset TF_DATA_DIR" if users is None else f"TF_DATA_DIR={shlex.quote(users)}"
    inherited = shlex.quote(changed["TF_DATA_DIR"])
    for name in _READ_THE_DATA_DIR:
        if program := shutil.which(name, path=path):
            # A wrapper that starts the plan's own binary through PATH is under no provider, and keeps the folder.
            (scripts / name).write_text(
                "#!/bin/sh\n"
                f'if [ -n "${_UNDER_A_PROVIDER}" ] && [ "$TF_DATA_DIR" = {inherited} ]; then\n'
                f"  {restore}\n"
                f"  PATH={shlex.quote(path)}\n"
                "fi\n"
                f'exec {shlex.quote(os.path.abspath(program))} "$@"\n',
                errors="surrogateescape",
            )
            (scripts / name).chmod(0o700)
    changed["PATH"] = f"{scripts}{os.pathsep}{path}"
    return changed
