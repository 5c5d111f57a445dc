"""Which folders' settings count for a run in one of Terragrunt's copies."""

import base64
import hashlib

import pytest

from kl.errors import InvalidInputError
from kl.terraform.terragrunt_cache import settings_folders


def copy_of(unit, download_folder):
    unit.mkdir(parents=True, exist_ok=True)
    (unit / "terragrunt.hcl").touch()
    name = base64.urlsafe_b64encode(hashlib.sha1(bytes(unit)).digest()).decode().rstrip("=")
    module = download_folder / name / ("s" * 27) / "modules/app"
    module.mkdir(parents=True)
    (module.parents[1] / ".terragrunt-source-version").touch()
    return module


def test_a_dependency_outside_the_starting_folder_is_found_and_remembered(tmp_path):
    unit = tmp_path / "live/prod/network"
    copy = copy_of(unit, tmp_path / "cache")
    (tmp_path / "live/root.hcl").touch()
    with pytest.raises(InvalidInputError, match="cannot tell which Terragrunt unit"):
        settings_folders(copy, {})
    assert settings_folders(copy, {"KL_TERRAGRUNT_DIR": str(unit)})[0] == unit
    assert settings_folders(copy, {"PWD": str(tmp_path / "live/prod/app")})[:2] == [unit, unit.parent]
    assert settings_folders(copy, {})[0] == unit


def test_a_cache_that_all_units_share_does_not_hide_a_units_own_settings(tmp_path):
    (tmp_path / "terragrunt.hcl").touch()
    copy = copy_of(tmp_path / "prod/app", tmp_path / ".terragrunt-cache")
    assert settings_folders(copy, {"PWD": str(tmp_path)})[0] == tmp_path / "prod/app"


def test_a_unit_that_a_stack_file_fetched_has_no_settings_of_its_own(tmp_path):
    unit = tmp_path / ".terragrunt-stack/app"
    assert settings_folders(copy_of(unit, unit / ".terragrunt-cache"), {})[0] == tmp_path


def test_a_module_cannot_pass_for_a_copy_of_its_own(tmp_path):
    unit = tmp_path / "app"
    fetched = copy_of(unit, unit / ".terragrunt-cache")
    assert settings_folders(copy_of(fetched, fetched / ".terragrunt-cache"), {})[0] == unit
