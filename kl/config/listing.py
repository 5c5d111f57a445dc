"""Which files and folders make up a configuration."""

import json
import os
import re
from pathlib import Path

from kl.core.files import MAX_TEXT, read_bytes, require_size

_OVERRIDE = re.compile(r"(^|_)override\.(tf|tofu)(\.json)?\Z")


def is_config_name(name: str, *, tofu_files: bool) -> bool:
    suffixes = (".tf", ".tf.json", ".tofu", ".tofu.json") if tofu_files else (".tf", ".tf.json")
    return name.endswith(suffixes) and not name.startswith(".")


def is_override(name: str) -> bool:
    return _OVERRIDE.search(name) is not None


def config_names(directory: Path, *, tofu_files: bool) -> list[str]:
    """The files that Terraform loads, with override files last. OpenTofu takes x.tofu in place of x.tf."""
    with os.scandir(directory) as entries:
        names = {e.name for e in entries if is_config_name(e.name, tofu_files=tofu_files) and not _is_special(e)}
    replaced = {
        re.sub(r"\.tofu(\.json)?\Z", r".tf\1", name) for name in names if name.endswith((".tofu", ".tofu.json"))
    }
    return sorted(names - replaced, key=lambda name: (is_override(name), name))


def _is_special(entry: os.DirEntry[str]) -> bool:
    """Reading a pipe would take its content away from Terraform. A broken link is listed, so that it is reported."""
    return not entry.is_file() and os.path.exists(entry)


def automatic_variable_files(directory: Path) -> list[Path]:
    """Those that the binary reads with no flag, in its order."""
    names = sorted(os.listdir(directory), key=os.fsencode)
    fixed = [name for name in ("terraform.tfvars", "terraform.tfvars.json") if name in names]
    automatic = [name for name in names if name.endswith((".auto.tfvars", ".auto.tfvars.json"))]
    return [directory / name for name in fixed + automatic]


def read_file(path: Path) -> bytes:
    return read_bytes(path, MAX_TEXT)


def read_source(directory: Path | str, name: str) -> bytes:
    # For a thousand small files, Path.read_bytes takes three times as long.
    with open(f"{directory}/{name}", "rb", buffering=0) as file:
        require_size(os.fstat(file.fileno()).st_size, name, MAX_TEXT)
        return file.read()


def installed_modules(data_dir: Path) -> dict[str, str]:
    """The folder of each module call, by a key such as `network.subnets`. Empty if `init` has recorded none."""
    try:
        modules = json.loads((data_dir / "modules" / "modules.json").read_bytes())["Modules"]
        return {str(each["Key"]): str(each["Dir"]) for each in modules}
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}
