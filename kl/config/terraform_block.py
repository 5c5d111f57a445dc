"""What can be read of a configuration before `init` has run: its `terraform` blocks, and its modules' folders."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from kl.config.files import files_with, merged_blocks
from kl.config.listing import installed_modules, is_override
from kl.config.references import references_in
from kl.config.syntax import Node


def terraform_blocks(directory: Path, *words: str, tofu: bool) -> Iterator[tuple[Path, Node]]:
    """Those of the files that may hold one of these words, with override files last."""
    for file in files_with(directory, block="terraform", words=words, tofu=tofu):
        yield from ((directory / file.name, block) for block in file.body.blocks("terraform"))


def own_versions(directory: Path, *, tofu: bool) -> list[tuple[str, Path]]:
    """One module's `required_version`s, each with its file. One in an override file replaces all before it."""
    found: list[tuple[str, Path]] = []
    for path, block in terraform_blocks(directory, "required_version", tofu=tofu):
        if (text := block.string("required_version")) is not None:
            if is_override(path.name):
                found = [each for each in found if each[1] == path]
            found.append((text, path))
    return found


def compatible_tofu_versions(folders: list[Path]) -> list[tuple[str, Path]]:
    """Every `language { compatible_with { opentofu = ... } }` in these modules, with its file."""
    return [
        (text, folder / file.name)
        for folder in folders
        for file in files_with(folder, block="language", tofu=True)
        for language in file.body.blocks("language")
        for block in language.blocks("compatible_with")
        if (text := block.string("opentofu")) is not None
    ]


def module_folders(directory: Path, installed: Mapping[str, str], *, tofu: bool) -> list[Path]:
    """The root, and the folder of each module that it calls, however deep.

    `installed` has the folders that `init` recorded. It also lists modules that are no longer called.
    """
    pending = [("", directory)]
    seen = {os.path.realpath(directory)}
    for prefix, folder in pending:
        followed = set()
        for labels, call in merged_blocks(files_with(folder, block="module", tofu=tofu), "module").items():
            key, source = prefix + "".join(labels), call.body.string("source") or ""
            if source in followed:
                continue
            if source.startswith(("./", "../")) and "\0" not in source:
                followed.add(source)
                child = folder / source
            elif key in installed:
                child = directory / installed[key]
            else:
                continue
            if (real := os.path.realpath(child)) not in seen and os.path.isdir(real):
                seen.add(real)
                pending.append((f"{key}.", child))
    return [folder for _, folder in pending]


def has_uninstalled_calls(directory: Path, installed: Mapping[str, str]) -> bool:
    """Whether the configuration calls a module from elsewhere, whose code is not here before `init`."""
    return not installed and any(
        not (call.body.string("source") or "").startswith(("./", "../"))
        for folder in module_folders(directory, installed, tofu=True)
        for call in merged_blocks(files_with(folder, block="module", tofu=True), "module").values()
    )


def reading_the_workspace(directory: Path, data_dir: Path) -> Path | None:
    """A file of the root module, or of one that it calls, that refers to `terraform.workspace`."""
    for tofu in (True, False):
        for folder in module_folders(directory, installed_modules(data_dir), tofu=tofu):
            for file in files_with(folder, words=["workspace"], tofu=tofu):
                if any(each.name in ("terraform.workspace", "tofu.workspace") for each in references_in(file.body)):
                    return Path(os.path.realpath(folder), file.name)
    return None
