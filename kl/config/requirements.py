"""The providers that a module requires, and the releases that the lock file has selected."""

from collections.abc import Iterable
from typing import NamedTuple

from kl.config.block_types import BlockType
from kl.config.files import ConfigFile
from kl.config.syntax import members, plain_string

LOCK_FILE = ".terraform.lock.hcl"


class RequiredProvider(NamedTuple):
    """`source` is in lower case, with a namespace, and with a host only if one is written."""

    source: str
    constraint: str = ""

    @property
    def type(self) -> str:
        return self.source.rpartition("/")[2]


class LockedProvider(NamedTuple):
    version: str
    constraints: str
    hashes: tuple[str, ...]


def required_providers(files: Iterable[ConfigFile]) -> dict[str, RequiredProvider]:
    """By local name. An entry in an override file replaces the whole entry before it."""
    found = {}
    for settings in (block for file in files for block in file.body.blocks("terraform")):
        for block in settings.blocks("required_providers"):
            for name, entry in block.arguments().items():
                # Before Terraform 0.13, an entry was only a constraint.
                fields = members(entry.value) or {"version": entry.value}
                source = (plain_string(fields.get("source")) or name).lower()
                constraint = plain_string(fields.get("version")) or ""
                found[name] = RequiredProvider(source if "/" in source else f"hashicorp/{source}", constraint)
    return found


def locked_providers(source: bytes) -> dict[str, LockedProvider]:
    """From the content of LOCK_FILE, by address, such as `registry.terraform.io/hashicorp/aws`."""
    found = {}
    for block in ConfigFile(LOCK_FILE, source, BlockType()).checked().body.blocks("provider"):
        listed = block.argument("hashes")
        hashes = tuple(filter(None, map(plain_string, listed.children if listed else ())))
        found["".join(block.labels)] = LockedProvider(
            block.string("version") or "", block.string("constraints") or "", hashes
        )
    return found
