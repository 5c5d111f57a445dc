"""Terragrunt units. A unit's folder holds no backend: Terragrunt generates one in a copy, and runs Terraform there."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from kl.config.files import read_hcl
from kl.config.listing import read_file
from kl.config.requirements import LOCK_FILE, locked_providers
from kl.errors import BinaryFailedError, BinaryNotFoundError
from kl.terraform import backend as backends
from kl.terraform import runner, scratch
from kl.terraform.backend import Backend
from kl.terraform.binaries.resolve import Finder
from kl.terraform.binaries.versions import Family
from kl.terraform.streams import CAPTURED
from kl.terraform.terragrunt_cache import DEFAULT_CACHE, UNIT_FILES, is_copy

# With this set, a stand-in does not plan. It prints an `Invocation` after the marker instead.
DESCRIBE_VARIABLE = "KL_DESCRIBE_PLAN"
_MARKER = b"kl-invocation:"


class Invocation(msgspec.Struct):
    """How Terragrunt calls `plan`. The environment holds the unit's inputs, so this is never stored or shown."""

    directory: str
    words: list[str]
    environ: dict[str, str]

    def as_line(self) -> bytes:
        return _MARKER + msgspec.json.encode(self) + b"\n"


class _RemoteState(msgspec.Struct):
    backend: str = ""
    config: dict[str, Any] | None = None


class _Generated(msgspec.Struct):
    contents: str = ""
    disable: bool = False


class _Rendered(msgspec.Struct):
    remote_state: _RemoteState | None = None
    generate: dict[str, _Generated] | None = None


def is_unit(directory: Path, environ: Mapping[str, str]) -> bool:
    """A folder where Terraform itself has been initialized is an ordinary stack, as is Terragrunt's own copy."""
    has_config = any((directory / name).is_file() for name in UNIT_FILES)
    return has_config and not is_copy(directory) and not backends.data_directory(directory, environ).exists()


def unit_backend(directory: Path, environ: Mapping[str, str]) -> Backend | None:
    """The backend of the unit's last `init`. In a fresh checkout, or if its copies disagree, Terragrunt is asked."""
    found = [backend for copy in _copies(directory) if (backend := backends.recorded(copy, environ))]
    if len({(each.type, each.address, each.state_name) for each in found}) == 1:
        return found[0]
    rendered = msgspec.json.decode(_run(directory, environ, ["render", "--format", "json"]), type=_Rendered)
    data_dir = backends.data_directory(directory, environ)
    if rendered.remote_state and rendered.remote_state.backend:
        return backends.describe(rendered.remote_state.backend, rendered.remote_state.config or {}, data_dir, environ)

    with scratch.folder("kl-generated-") as folder:
        for number, file in enumerate((rendered.generate or {}).values()):
            if not file.disable:
                (folder / f"{number}.tf").write_text(file.contents, encoding="utf-8")
        return backends.declared(folder, environ)


def _copies(directory: Path) -> Iterator[Path]:
    for folder, folders, _ in os.walk(directory / DEFAULT_CACHE):
        if ".terraform" in folders:
            yield Path(folder)
        folders[:] = [name for name in folders if name not in (".terraform", ".git")]


def plan_invocation(directory: Path, environ: Mapping[str, str]) -> Invocation:
    """Let Terragrunt prepare a plan, with its init, hooks, inputs and dependencies, but not make it."""
    words = ["run", "--tf-forward-stdout", "--", "plan"]
    printed = _run(directory, {**environ, DESCRIBE_VARIABLE: "1"}, words, enough=_MARKER)
    lines = [line.partition(_MARKER)[2] for line in printed.split(b"\n") if _MARKER in line]
    if not lines:
        raise BinaryFailedError(f"Terragrunt ran no plan in {directory}.", "Check that the unit is not excluded.")
    return msgspec.json.decode(lines[0], type=Invocation)


def family_of(directory: Path, environ: Mapping[str, str]) -> Family:
    """Which stand-in to run the unit with: the family that kl or Terragrunt is set to, else the one on PATH."""
    for name in _binary_settings(directory, environ):
        stem = Path(name).name
        if "tofu" in stem or "terraform" in stem:
            return "tofu" if "tofu" in stem else "terraform"
    return Finder(directory, environ, lambda _: None).choose(None, None).family


def _binary_settings(directory: Path, environ: Mapping[str, str]) -> Iterator[str]:
    yield from (environ.get(name, "") for name in ("TG_TF_PATH", "TERRAGRUNT_TFPATH", "KL_IAC_BIN"))
    for folder in (directory, *directory.parents):
        for path in filter(Path.is_file, (folder / "terragrunt.hcl", folder / "root.hcl")):
            yield read_hcl(path).string("terraform_binary") or ""
    # The lock file names the registry of the binary that has been used here.
    lock = directory / LOCK_FILE
    if lock.is_file():
        is_tofu = any(address.startswith("registry.opentofu.org/") for address in locked_providers(read_file(lock)))
        yield "tofu" if is_tofu else "terraform"


def _run(directory: Path, environ: Mapping[str, str], words: list[str], enough: bytes | None = None) -> bytes:
    """Terragrunt's stdout. If that holds `enough`, a later failure, such as a hook's, does not matter."""
    path = os.pathsep.join(os.get_exec_path(environ))
    terragrunt = shutil.which("terragrunt", path=path)
    if terragrunt is None:
        raise BinaryNotFoundError(
            f"{directory} is a Terragrunt unit, and terragrunt is not on PATH.",
            "Install it, or name the state with --state.",
        )
    name = f"kl-{family_of(directory, environ)}"
    stand_in = shutil.which(name, path=os.pathsep.join([os.path.dirname(sys.argv[0]), os.path.dirname(sys.executable)]))
    env = {**environ, "TG_TF_PATH": stand_in or name, "TG_NON_INTERACTIVE": "true", "TG_NO_COLOR": "true"}
    env["PWD"] = str(directory)  # The stand-in looks for the unit from there.
    done = runner.run([terragrunt, *words], cwd=directory, env=env, output=CAPTURED)
    if done.returncode and not (enough and enough in done.stdout):
        raise BinaryFailedError(
            f"Terragrunt failed in {directory}:\n{done.stderr.decode(errors='replace').strip()[-2000:]}",
            f"Run `terragrunt run --tf-path {name} -- plan` there to see more.",
        )
    return done.stdout
