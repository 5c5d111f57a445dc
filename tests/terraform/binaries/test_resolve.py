import os
import subprocess

import pytest

from kl.errors import BinaryNotFoundError
from tests.support import tools


def chosen(user, **flags):
    return user.context(**flags).binary.title


def require(user, constraint):
    user.write("versions.tf", f'terraform {{\n  required_version = "{constraint}"\n}}\n')


def test_terraform_else_tofu(user):
    with pytest.raises(BinaryNotFoundError, match="Cannot find Terraform or OpenTofu"):
        chosen(user)
    user.fake("tofu", "OpenTofu 1.9.1")
    assert chosen(user) == "OpenTofu 1.9.1"
    user.fake("terraform", "Terraform 1.5.7")
    user.fake("terraform-1.9.8", "Terraform 1.9.8")
    assert chosen(user) == "Terraform 1.5.7"
    assert user.warnings == []


def test_a_version_is_never_swapped_and_a_miss_lists_what_was_tried(user):
    user.fake("terraform", "Terraform 1.11.4")
    user.fake("terraform-1.9.8", "Terraform 1.9.7")
    user.write(user.bin / "terraform1.9.8", b"\0not a program").chmod(0o755)
    said = user.kl("exec", "--iac-version", "1.9.8", "--", "plan", expect=1).stderr
    for line in ("terraform is Terraform 1.11.4", "terraform-1.9.8 is Terraform 1.9.7", "terraform1.9.8 cannot be run"):
        assert line in said
    assert "kl iac install terraform 1.9.8" in said


@pytest.mark.parametrize(
    ("place", "variables"),
    [
        ("bin/terraform-1.9.8", {}),
        ("bin/terraform1.9.8", {}),
        ("home/.local/share/kilolock/binaries/terraform/1.9.8/bin/terraform", {}),
        ("home/.tenv/Terraform/1.9.8/terraform", {}),
        ("home/.tenv/OpenTofu/1.9.8/tofu", {}),
        ("home/.tfenv/versions/1.9.8/terraform", {}),
        ("home/.tofuenv/versions/1.9.8/tofu", {}),
        ("home/.local/share/mise/installs/terraform/1.9.8/terraform", {}),
        ("home/.local/share/mise/installs/opentofu/1.9.8/bin/tofu", {}),
        ("home/.asdf/installs/terraform/1.9.8/bin/terraform", {}),
        ("x/Terraform/1.9.8/terraform", {"TENV_ROOT": "x"}),
        ("x/versions/1.9.8/terraform", {"TFENV_CONFIG_DIR": "x"}),
        ("x/installs/terraform/1.9.8/terraform", {"MISE_DATA_DIR": "x"}),
        ("x/installs/opentofu/1.9.8/bin/tofu", {"ASDF_DATA_DIR": "x"}),
    ],
)
def test_every_store(user, place, variables):
    user.set(**{name: user.root / value for name, value in variables.items()})
    user.fake("terraform", "Terraform 1.11.4")
    path = user.fake(user.root / place, "OpenTofu 1.9.8" if place.endswith("tofu") else "Terraform 1.9.8")
    assert (
        user.context(terraform_bin="tofu" if place.endswith("tofu") else None, iac_version="1.9.8").binary.path == path
    )


def test_setting_then_version_files_then_required_version(user):
    for patch in range(1, 7):
        user.fake(f"terraform-1.9.{patch}", f"Terraform 1.9.{patch}")
    user.fake("tofu-1.9.3", "OpenTofu 1.9.3")
    assert chosen(user) == "Terraform 1.9.6"
    require(user, "< 1.9.6")
    assert chosen(user) == "Terraform 1.9.5"
    user.write("../.tool-versions", "terraform 1.8.0 1.9.4\n")
    assert chosen(user) == "Terraform 1.9.4"
    user.write("../.opentofu-version", "1.9.3\n")
    assert chosen(user) == "OpenTofu 1.9.3"
    assert chosen(user, terraform_bin="terraform") == "Terraform 1.9.4"
    user.write("../.terraform-version", "v1.9.2\r\n".encode("utf-16"))
    assert chosen(user) == "Terraform 1.9.2"
    assert chosen(user, iac_version="1.9.1") == "Terraform 1.9.1"


@pytest.mark.parametrize(
    ("entry", "version"),
    [("latest", "1.10.0"), ("latest:^1.7\n\n", "1.7.5"), ("min-required", "1.7.1"), ("latest-allowed", "1.7.5")],
)
def test_keywords(user, entry, version):
    for each in ("1.6.0", "1.7.1", "1.7.5", "1.10.0", "1.11.0-rc1"):
        user.fake(f"terraform-{each}", f"Terraform {each}")
    require(user, "~> 1.7.0")
    user.write(".terraform-version", entry)
    assert chosen(user) == f"Terraform {version}"


def test_required_version_keeps_the_plain_binary_if_it_fits(user):
    user.fake("terraform", "Terraform 1.9.8")
    user.fake("terraform-1.15.5", "Terraform 1.15.5")
    require(user, "~> 1.0")
    assert chosen(user) == "Terraform 1.9.8"
    require(user, "> 1.9.8")
    assert user.context().binary.reason == "matches > 1.9.8 from required_version in versions.tf"


def test_a_prerelease_needs_its_exact_version(user):
    user.fake("terraform-1.4.0-alpha20221207", "Terraform 1.4.0-alpha20221207")
    user.fake("terraform-1.3.9", "Terraform 1.3.9")
    assert chosen(user, iac_version="~> 1.2") == "Terraform 1.3.9"
    assert chosen(user, iac_version="1.4.0-alpha20221207") == "Terraform 1.4.0-alpha20221207"


def test_an_old_release_warns_and_the_family_is_never_changed(user):
    user.fake("terraform", "Terraform 1.4.7")
    user.fake("tofu", "OpenTofu 1.9.1")
    assert chosen(user) == "Terraform 1.4.7"
    assert "1.4.7 is unsupported" in user.warnings[0]
    with pytest.raises(BinaryNotFoundError, match=r"No Terraform matches 1\.9\. OpenTofu 1\.9\.1 does"):
        chosen(user, iac_version="1.9")


def test_a_named_binary_is_not_swapped_for_the_other_family(user):
    user.fake("tofu", "OpenTofu 1.9.1")
    user.write(".terraform-version", "1.9.1")
    for flags in ({}, {"terraform_bin": "terraform"}, {"terraform_bin": "./gone/tofu"}):
        with pytest.raises(BinaryNotFoundError):
            chosen(user, **flags)


def test_a_mistyped_name_gets_a_suggestion_and_an_empty_version_file_a_warning(user):
    user.fake("terraform", "Terraform 1.9.8")
    assert "Did you mean terraform?" in user.kl("iac", "which", "--terraform-bin", "TERRAFORM.", expect=1).stderr
    user.write(".terraform-version", "")
    assert ".terraform-version names no version" in user.kl("iac", "which").stderr


def test_opentofu_under_terraforms_name(user):
    user.fake("terraform", "OpenTofu 1.9.1")
    require(user, ">= 1.6")
    assert chosen(user) == chosen(user, terraform_bin="terraform") == "OpenTofu 1.9.1"


def test_a_saved_plan_gets_the_release_that_made_it(user):
    user.fake("terraform", "Terraform 1.9.6")
    user.fake("tofu-1.9.5", "OpenTofu 1.9.5")
    with pytest.raises(BinaryNotFoundError, match=r"1\.9\.5 from the saved plan"):
        user.context().exact_binary("terraform", "1.9.5")
    path = user.fake("terraform-1.9.5", "Terraform 1.9.5")
    user.set(KL_IAC_VERSION="1.9.6", KL_IAC_BIN="tofu")
    assert user.context().exact_binary("terraform", "1.9.5").path == path
    assert "kl uses the plan's" in user.warnings[0]
    with pytest.raises(BinaryNotFoundError, match="--iac-version asks for"):
        user.context(iac_version="1.9.6").exact_binary("terraform", "1.9.5")


def test_a_shim_is_asked_every_time(user):
    user.write(user.bin / "terraform", '#!/bin/sh\necho "Terraform v$SHIM"').chmod(0o755)
    for version in ("1.9.8", "1.5.7"):
        user.set(SHIM=version)
        assert chosen(user) == f"Terraform {version}"


@pytest.mark.parametrize("release", tools.MATRIX)
@pytest.mark.slow
def test_a_real_binary_is_asked_once_whatever_its_name(user, monkeypatch, release):
    link = user.directory / "engine"
    os.symlink(tools.binary(release), link)
    user.set(TF_CLI_ARGS_version="-json")
    first = user.kl("iac", "which", "--terraform-bin", "./engine", "--json").json
    assert (f"{first['family']}-{first['version']}", first["support"]) == (release, "supported")
    monkeypatch.delattr(subprocess, "run")
    assert user.kl("iac", "which", "--terraform-bin", "./engine", "--json").json == first


def test_list_marks_the_choice(user):
    assert "kl iac install" in user.kl("iac", "list").stderr
    user.fake("terraform", "Terraform 1.11.4")
    user.fake(user.home / ".tenv/OpenTofu/1.9.1/tofu", "OpenTofu 1.9.1")
    user.write(".opentofu-version", "1.9.1")
    rows = user.kl("iac", "list", "--json").json["binaries"]
    assert [(row["version"], row["found_in"], row["support"], row["selected"]) for row in rows] == [
        ("1.11.4", "PATH", "best effort", False),
        ("1.9.1", "tenv", "supported", True),
    ]
    assert user.kl("iac", "list").stdout.splitlines()[2].split()[:3] == ["*", "tofu", "1.9.1"]
    assert ".opentofu-version" in user.kl("iac", "which").stdout


def test_required_version_counts_in_the_modules_that_are_called(user):
    for patch in range(1, 5):
        user.fake(f"terraform-1.9.{patch}", f"Terraform 1.9.{patch}")
    user.write("main.tf", 'module "a" {\n  source = "../a"\n}\nmodule "typo" {\n  source = "./none"\n}\n')
    calls = '{"loop": {"source": "../stack"}, "far": {"source": "acme/far/aws"}}'
    user.write("../a/main.tf.json", f'{{"terraform": {{"required_version": "< 1.9.4"}}, "module": {calls}}}')
    assert user.context().binary.reason == "matches < 1.9.4 from required_version in ../a/main.tf.json"
    user.write("far/main.tf", 'terraform {\n  required_version = "< 1.9.3"\n}\n')
    user.write("gone/main.tf", 'terraform {\n  required_version = "< 1.9.2"\n}\n')
    installed = '{"Key": "a.far", "Dir": "far"}, {"Key": "gone", "Dir": "gone"}'
    user.write(".terraform/modules/modules.json", f'{{"Modules": [{installed}]}}')
    assert chosen(user) == "Terraform 1.9.2"


@pytest.mark.parametrize(
    ("pattern", "version"),
    [
        (r"^1\.[0-9]\+\.[0-9]\+$", "1.10.2"),
        (r"^1\.\(5\|7\)\.", "1.7.5"),
        (r"^1\.(5|7)\.\d+$", "1.7.5"),
        (r"^1\.[[:digit:]]\{1\}\.", "1.7.5"),
        (r"^1\.5\>", "1.5.7"),
        (r"^1\.11\.0-rc", "1.11.0-rc1"),
    ],
)
def test_patterns_in_the_syntax_of_grep_and_of_go(user, pattern, version):
    for each in ("1.5.7", "1.7.5", "1.10.2", "1.11.0-rc1"):
        user.fake(f"terraform-{each}", f"Terraform {each}")
    user.write(".terraform-version", f"latest:{pattern}\n")
    assert chosen(user) == f"Terraform {version}"


@pytest.mark.parametrize(
    ("files", "variables", "title"),
    [
        ({".terraform-version": "1.9.1"}, {"TFENV_TERRAFORM_VERSION": "1.9.2"}, "Terraform 1.9.2"),
        ({".opentofu-version": "1.9.1"}, {"TFENV_TERRAFORM_VERSION": "1.9.2"}, "OpenTofu 1.9.1"),
        ({}, {"TOFUENV_TOFU_VERSION": ">= 1.9, < 1.9.3"}, "OpenTofu 1.9.2"),
        ({}, {"ASDF_TERRAFORM_VERSION": "1.8.0 1.9.1"}, "Terraform 1.9.1"),
        ({}, {"MISE_OPENTOFU_VERSION": "1.9.1", "TFENV_TERRAFORM_VERSION": ""}, "OpenTofu 1.9.1"),
        ({}, {"TFENV_TERRAFORM_VERSION": "1.9.2", "KL_IAC_VERSION": "1.9.1"}, "Terraform 1.9.1"),
        ({}, {"TFENV_TERRAFORM_DEFAULT_VERSION": "1.9.2"}, "Terraform 1.9.2"),
        ({".terraform-version": "1.9.1"}, {"TFENV_TERRAFORM_DEFAULT_VERSION": "1.9.2"}, "Terraform 1.9.1"),
        ({"../mise.toml": '[tools]\nopentofu = "1.9.2"'}, {}, "OpenTofu 1.9.2"),
        ({".mise.toml": 'tools.terraform = ["1.8", "1.9.1"]'}, {}, "Terraform 1.9.1"),
        ({"mise.toml": '[tools]\n"aqua:hashicorp/terraform" = { version = "1.9.1" }'}, {}, "Terraform 1.9.1"),
        ({"mise.toml": '[tools]\nterraform-docs = "1.9.1"'}, {}, "Terraform 1.9.3"),
        (
            {".config/mise.toml": 'tools.terraform = "1.9.1"', ".tool-versions": "terraform 1.9.2"},
            {},
            "Terraform 1.9.1",
        ),
        (
            {"mise.toml": 'tools.terraform = "1.9.1"', "mise.local.toml": 'tools.terraform = "1.9.2"'},
            {},
            "Terraform 1.9.2",
        ),
        (
            {"mise.toml": 'tools.terraform = "1.9.1"', "mise.ci.toml": 'tools.terraform = "1.9.2"'},
            {"MISE_ENV": "ci"},
            "Terraform 1.9.2",
        ),
    ],
)
def test_version_managers(user, files, variables, title):
    for patch in (1, 2, 3):
        user.fake(f"terraform-1.9.{patch}", f"Terraform 1.9.{patch}")
        user.fake(f"tofu-1.9.{patch}", f"OpenTofu 1.9.{patch}")
    for name, text in files.items():
        user.write(name, text)
    user.set(**variables)
    assert chosen(user) == title


@pytest.mark.parametrize(
    ("text", "said"), [("[tools\nterraform", "not valid TOML"), ("tools.terraform = 1.1", "quotes")]
)
def test_a_broken_mise_file_is_named(user, text, said):
    user.write("mise.toml", text)
    error = user.kl("iac", "which", expect=1).stderr
    assert "mise.toml" in error
    assert said in error


def test_opentofu_reads_language_blocks_from_1_12(user):
    user.fake("terraform", "Terraform 1.15.5")
    for version in ("1.11.5", "1.12.1", "1.13.0"):
        user.fake(f"tofu-{version}", f"OpenTofu {version}")
    require(user, "1.5.7")
    assert chosen(user, terraform_bin="tofu") == "OpenTofu 1.13.0"
    with pytest.raises(BinaryNotFoundError):
        chosen(user)  # The constraint is Terraform's, and an OpenTofu that ignores it is no match.

    user.write("main.tf", 'language {\n  compatible_with {\n    opentofu = "< 1.13"\n    other = "9"\n  }\n}\n')
    assert chosen(user) == "OpenTofu 1.12.1"
    assert "compatible_with in main.tf" in user.context().binary.reason
    user.write("more.tofu", 'terraform {\n  required_version = "< 1.12"\n}\n')
    with pytest.raises(BinaryNotFoundError):
        chosen(user)
