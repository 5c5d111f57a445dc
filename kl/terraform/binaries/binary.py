"""A Terraform or OpenTofu executable whose own `version` output has been read, and what its release can do.

Every difference between releases that kl depends on is a named property here, so a new release needs one file checked.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Series = tuple[int, int]
# By these, tfenv, tofuenv, tenv, mise and asdf are told a version that overrides their files.
MANAGER_VARIABLES: dict[Literal["terraform", "tofu"], tuple[str, ...]] = {
    "terraform": ("TFENV_TERRAFORM_VERSION", "MISE_TERRAFORM_VERSION", "ASDF_TERRAFORM_VERSION"),
    "tofu": ("TOFUENV_TOFU_VERSION", "MISE_OPENTOFU_VERSION", "ASDF_OPENTOFU_VERSION"),
}


@dataclass(frozen=True)
class Binary:
    path: Path
    family: Literal["terraform", "tofu"]
    version: str
    reason: str = ""
    # A script or a version manager's program, which may start another release in another directory.
    is_shim: bool = False

    @property
    def title(self) -> str:
        """Such as `OpenTofu 1.11.5`."""
        return f"{'OpenTofu' if self.family == 'tofu' else 'Terraform'} {self.version}"

    @property
    def shim_variables(self) -> dict[str, str]:
        """What holds a version manager's shim to this release, in any directory."""
        return dict.fromkeys(MANAGER_VARIABLES[self.family], self.version) if self.is_shim else {}

    @property
    def goes_on_after_bad_variables(self) -> bool:
        """`plan` and `refresh` report a bad -var or variable file, and then use the default values."""
        return self.family == "terraform" and self.version.partition("-")[0] in [f"1.15.{patch}" for patch in range(6)]

    @property
    def reads_tofu_files(self) -> bool:
        """`main.tofu` is read, in place of `main.tf`."""
        return self._since(tofu=(1, 8))

    @property
    def can_encrypt(self) -> bool:
        """States and plans may be encrypted, by an `encryption` block or by TF_ENCRYPTION."""
        return self._since(tofu=(1, 7))

    @property
    def show_takes_variables(self) -> bool:
        """`show` accepts -var and -var-file, and may need them to find a module or an encryption key."""
        return self._since(terraform=(1, 15), tofu=(1, 8))

    @property
    def saved_plan_takes_variables(self) -> bool:
        """`apply PLAN` accepts -var and -var-file, which ephemeral variables need. Older releases refuse them."""
        return self._since(terraform=(1, 10), tofu=(1, 11))

    # Terraform changed in both of the next two ways somewhere after 1.9 and by 1.15. The releases between are not
    # tested, so they are taken to do both, which only makes a slice larger.

    @property
    def targets_inherit_create_before_destroy(self) -> bool:
        """Under -target, a block still inherits create_before_destroy from dependents that are not targeted."""
        return self._since(terraform=(1, 10))

    @property
    def apply_drops_unchanged_blocks(self) -> bool:
        """A targeted apply leaves out unchanged blocks first. `kl.scoped.quirks` has the effects."""
        return not self._since(terraform=(1, 15))

    def _since(self, *, terraform: Series | None = None, tofu: Series | None = None) -> bool:
        """Whether this release is of that series or a later one. A family that is not named never is."""
        first = tofu if self.family == "tofu" else terraform
        major, minor = self.version.split(".")[:2]
        return first is not None and (int(major), int(minor)) >= first
