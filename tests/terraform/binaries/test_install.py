import os
import sys

import pytest

from kl.terraform.binaries import candidates, conda
from tests.support.processes import KL, run


@pytest.mark.slow
def test_installing_a_series_from_conda_forge_mends_a_damaged_copy(user):
    def install(version, expect=0):
        return run([KL, "iac", "install", "terraform", version, "--json"], cwd=".", env=os.environ, expect=expect).json

    user.write(candidates.own_store() / "terraform/1.9.8/bin/terraform", "cut off")
    first = install("1.9")
    assert (first["version"], first["already_installed"]) == ("1.9.8", False)
    assert user.kl("iac", "which", "--iac-version", "1.9.8", "--json").json["path"] == first["path"]
    assert "no Terraform that matches 1.9.999" in install("1.9.999", expect=1)["error"]["message"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "rattler", None)
        assert "already installed" in user.kl("iac", "install", "terraform", "1.9.8").stdout
        assert "`toolchain` extra" in user.kl("iac", "install", "tofu", "1.9.1", expect=1).stderr


def test_a_build_that_is_another_release_is_not_kept(user, monkeypatch):
    monkeypatch.setattr(conda, "package_versions", lambda _: {"1.9.1"})
    monkeypatch.setattr(conda, "install_package", lambda _, prefix: user.fake(prefix / "bin/tofu", "OpenTofu 1.9.0"))
    assert "reports itself as OpenTofu 1.9.0" in user.kl("iac", "install", "opentofu", "latest", expect=1).stderr
    assert list((candidates.own_store() / "tofu").iterdir()) == []


@pytest.mark.parametrize("args", [("pulumi", "1.0.0"), ("tofu", "min-required"), ("tofu",)])
def test_wrong_usage(user, args):
    user.kl("iac", "install", *args, expect=64)
