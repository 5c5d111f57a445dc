"""Getting a saved plan's changes: from the file itself where that is safe, and otherwise through `show -json`."""

import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from kl.plan import file_reader
from kl.plan.json_reader import read_plan
from kl.plan.model import Plan
from kl.terraform import planfile
from kl.terraform.binaries.binary import Binary

Reader = Literal["auto", "show"]


def read_directly(path: Path, family: str | None, source: str, warn: Callable[[str], None]) -> Plan | None:
    """None for an encrypted plan, an untested release, or anything else that is not recognised."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = file_reader.Members(*map(archive.read, ("tfplan", "tfstate", "tfconfig/modules.json")))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError):
        return None
    return file_reader.read_members(members, family, source, warn)


@dataclass
class PlanSource:
    """A saved plan, with all that `show -json` needs in case it has to run.

    `variables` are the -var and -var-file flags that `show` takes, and `global_flags` go before the command.
    """

    path: Path
    binary: Binary
    directory: Path
    env: Mapping[str, str]
    variables: Sequence[str] = ()
    global_flags: Sequence[str] = ()

    @cached_property
    def json(self) -> bytes:
        """The full JSON, which starts every provider. It holds secrets in clear: never log, store or send it."""
        return planfile.show_json(self.binary, self.path, self.directory, self.env, self.variables, self.global_flags)

    def read(self, reader: Reader, warn: Callable[[str], None], source: str = "The plan") -> Plan:
        plan = None
        if reader == "auto" and file_reader.is_tested(self.binary.version, self.binary.family):
            plan = read_directly(self.path, self.binary.family, source, warn)
        return plan or read_plan(self.json, source, warn, unedited=True)
