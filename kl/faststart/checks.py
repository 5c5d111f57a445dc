"""What rules fast start out. Each check raises UnfitError, and Terraform then reports any mistake in its own words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kl.config.files import read_config
from kl.config.listing import config_names, installed_modules
from kl.config.modules import Module
from kl.config.requirements import LOCK_FILE, RequiredProvider
from kl.config.terraform_block import module_folders
from kl.faststart.interface import UnfitError
from kl.faststart.packages import Package
from kl.plan.file_reader import is_tested
from kl.terraform import cli_config
from kl.terraform.backend import data_directory
from kl.terraform.binaries.binary import Binary
from kl.terraform.binaries.versions import Constraint, Release

REATTACH = "TF_REATTACH_PROVIDERS"
_LOGGING = ("TF_LOG", "TF_TEMP_LOG_PATH")
_ONLY_MAJOR = re.compile(r"~>\s*(\d+)\s*(?=,|$)")
_KINDS = ("resource", "data", "ephemeral", "action")


def require_known_release(binary: Binary) -> None:
    if not is_tested(binary.version, binary.family):
        raise UnfitError(f"it is not tested with {binary.title}")


def require_usual_settings(binary: Binary, directory: Path, env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if value and (name == REATTACH or name.startswith(_LOGGING)):
            raise UnfitError(f"{name} is set")
    # A relative path leads from where Terraform starts, which is one of these two places.
    places = [{**env, name: str(directory / env[name])} for name in cli_config.FILE_VARIABLES if env.get(name)]
    for each in [env, *places]:
        for path in cli_config.files(each, tofu=binary.family == "tofu"):
            if re.search(rb"(?m)^[^#\n]*dev_overrides", path.read_bytes()):
                raise UnfitError(f"{path} has development overrides")


def read_modules(binary: Binary, directory: Path, env: Mapping[str, str]) -> list[Module]:
    """All that Terraform may load. `validate` also loads the modules that test files call."""
    tofu = binary.reads_tofu_files
    recorded = installed_modules(data_directory(directory, env))
    folders = module_folders(directory, recorded, tofu=tofu)
    folders += [directory / place for key, place in recorded.items() if key.startswith("test.")]
    return [
        Module(folder, str(folder), [read_config(folder, name) for name in config_names(folder, tofu_files=tofu)])
        for folder in folders
    ]


def require_constraints_met(modules: Sequence[Module], packages: Sequence[Package]) -> None:
    for module in modules:
        for required in _requirements(module):
            for package in packages:
                if _is_source_of(required, package) and not meets(package.locked.version, required.constraint):
                    raise UnfitError(f'{LOCK_FILE} has {package.title}, which may not meet "{required.constraint}"')


def meets(version: str, constraint: str) -> bool:
    """As for `required_version`, but `~> 1` stays below 2, and a prerelease must be named."""
    release = Release.read(version)
    if not constraint or constraint.lstrip("= ") == version:
        return True
    if release is None or release.label:
        return False
    return Constraint.parse(_ONLY_MAJOR.sub(r"~> \1.0", constraint), "required_providers").allows(release)


def declared_types(modules: Sequence[Module], package: Package) -> set[tuple[str, str]]:
    """The kind of block and the type, for each block that this provider serves."""
    found = set()
    for module in modules:
        for name, (block, *_) in module.declared.items():
            kind, type_, *_ = (f"resource.{name}" if block.type == "resource" else name).split(".")
            if kind in _KINDS and _is_source_of(_required(module, module.providers(name)[0]), package):
                found.add((kind, type_))
    return found


def _requirements(module: Module) -> Iterator[RequiredProvider]:
    yield from module.required_providers.values()
    for file in module.files:
        for block in file.body.blocks("provider"):
            if block.argument("version"):
                constraint = block.string("version") or "a version that is not a string"
                yield _required(module, "".join(block.labels))._replace(constraint=constraint)
        if any(block.blocks("state_store") for block in file.body.blocks("terraform")):
            raise UnfitError("a provider stores the state")


def _required(module: Module, local_name: str) -> RequiredProvider:
    return module.required_providers.get(local_name) or RequiredProvider(f"hashicorp/{local_name}")


def _is_source_of(required: RequiredProvider, package: Package) -> bool:
    return f"/{package.address}".endswith(f"/{required.source}")
