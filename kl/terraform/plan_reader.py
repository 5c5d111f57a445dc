"""Getting a saved plan's changes: from the file itself where that is safe, and otherwise through `show -json`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from kl.plan import file_reader
from kl.plan.json_reader import read_plan
from kl.plan.model import Plan
from kl.terraform.driver import Terraform
from kl.terraform.planfile import PlanFile

Reader = Literal["auto", "show"]


def read_directly(
    file: PlanFile, family: str | None, warn: Callable[[str], None], source: str = "The plan"
) -> Plan | None:
    """None for an encrypted plan, an untested release, or anything else that is not recognised."""
    members = file.members()
    return file_reader.read_members(members, family, source, warn) if members else None


@dataclass
class PlanSource:
    """A saved plan, with what `show -json` needs in case it has to run. `variables` are -var and -var-file flags."""

    terraform: Terraform
    path: Path
    variables: Sequence[str] = ()

    @cached_property
    def json(self) -> bytes:
        """The full JSON, which starts every provider. It holds secrets in clear: never log, store or send it."""
        return self.terraform.show(self.path, self.variables)

    def read(self, reader: Reader, warn: Callable[[str], None], source: str = "The plan") -> Plan:
        binary, plan = self.terraform.binary, None
        if reader == "auto" and file_reader.is_tested(binary.version, binary.family):
            plan = read_directly(PlanFile(self.path), binary.family, warn, source)
        return plan or read_plan(self.json, source, warn, unedited=True)
