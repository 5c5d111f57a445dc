"""`terraform_remote_state` blocks: where they are, and what they read."""

from pathlib import Path
from typing import NamedTuple

from kl.config.files import ConfigFile, files_with, merged_blocks
from kl.config.listing import config_names, installed_modules
from kl.config.syntax import Node
from kl.config.terraform_block import module_folders

TYPE = "terraform_remote_state"


class RemoteState(NamedTuple):
    """`block` is as it is written in `file`, the last one that has a part of it. `body` has all its parts merged."""

    directory: Path
    name: str
    file: ConfigFile
    block: Node
    body: Node

    @property
    def address(self) -> str:
        return f"data.{TYPE}.{self.name}"

    @property
    def backend(self) -> str | None:
        """None if it is computed."""
        return self.body.string("backend")


def remote_states(directory: Path, *, tofu: bool = True) -> list[RemoteState]:
    """Those of one module, with those inside `check` blocks."""
    files = list(files_with(directory, words=[TYPE], tofu=tofu))
    found = list(merged_blocks(files, "data").values())
    for check in merged_blocks(files, "check").values():
        found += [check._replace(block=block, body=block.body) for block in check.body.blocks("data")]
    return [
        RemoteState(directory, each.block.labels[1], *each)
        for each in found
        if len(each.block.labels) == 2 and each.block.labels[0] == TYPE
    ]


def all_remote_states(directory: Path, data_dir: Path) -> list[RemoteState]:
    """Those of a root module and of all that it calls, as OpenTofu would load them and as Terraform would."""
    installed = installed_modules(data_dir)
    folders = module_folders(directory, installed, tofu=True)
    found = [each for folder in folders for each in remote_states(folder)]
    if any(".tofu" in name for folder in folders for name in config_names(folder, tofu_files=True)):
        folders = module_folders(directory, installed, tofu=False)
        found += [each for folder in folders for each in remote_states(folder, tofu=False) if each not in found]
    return found


def reads_remote_state(directory: Path, data_dir: Path) -> bool:
    """Whether a `terraform_remote_state` may use a protocol that KiloLock serves."""
    return any(each.backend in (None, "http", "remote") for each in all_remote_states(directory, data_dir))
