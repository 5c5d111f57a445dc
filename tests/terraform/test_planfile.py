import json
import os
import shutil
import zipfile
from functools import partial
from pathlib import Path

import pytest

from kl.core.files import MAX_TEXT, read_bytes
from kl.errors import InvalidInputError, TooLargeError
from kl.terraform import planfile
from kl.terraform.planfile import Basis, Metadata, PlanFile
from tests.support import tools
from tests.support.processes import clean_env, run

pytestmark = pytest.mark.slow

NOTE = Metadata(planfile.FORMAT, "tofu", "1.11.5", "http://127.0.0.1/v1/states/a", "a", Basis(3, "l", 7), "ticket")
ENVELOPE = {"meta": {}, "encrypted_data": "AAAA", "encryption_version": "v0"}


@pytest.fixture(scope="module")
def bare_plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    (folder / "main.tf").write_text('resource "terraform_data" "a" {}')
    run([tools.binary(tools.TOFU), "plan", "-out=plan"], cwd=folder, env=clean_env(folder))
    return folder / "plan"


@pytest.fixture
def plan(bare_plan, tmp_path):
    return shutil.copy(bare_plan, tmp_path / "plan")


def test_a_bare_plan_tells_its_version_backend_and_state(plan):
    saved = PlanFile(plan).read()
    assert (saved.metadata, saved.version, saved.backend_type, saved.basis) == (None, "1.11.5", "local", Basis())


@pytest.mark.parametrize("encrypted", [False, True])
def test_the_note_comes_back_from_a_private_file(plan, tmp_path, encrypted):
    if encrypted:
        plan.write_text(json.dumps(ENVELOPE))
    out = tmp_path / "out"
    out.touch(0o666)
    PlanFile(plan).save(NOTE, out)
    saved = PlanFile(out).read()
    assert (saved.metadata, saved.basis, saved.encrypted) == (NOTE, NOTE.basis, encrypted)
    assert out.stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "plan"]


def test_a_newer_note_is_refused_by_name(plan):
    with zipfile.ZipFile(plan, "a") as archive:
        archive.writestr("kilolock.json", '{"format": 2, "family": []}')
    with pytest.raises(InvalidInputError, match="saved by a newer kl"):
        PlanFile(plan).read()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "not a saved plan"),
        (lambda data: data[:-30], "cut off"),
        (lambda data: data.replace(b"\n", b"\r\n") + b"\r\n" * 40000, "damaged"),
        (lambda data: data[:60] + bytes(20) + data[80:], "damaged"),
        (lambda data: b'{"format_version": "1.2"}', "its JSON cannot be applied"),
        (lambda data: json.dumps(ENVELOPE | {"lineage": "l"}).encode(), "an encrypted state, not a plan"),
    ],
)
def test_what_is_not_a_plan_is_refused_by_name(plan, change, message):
    plan.write_bytes(change(plan.read_bytes()))
    with pytest.raises(InvalidInputError) as refusal:
        PlanFile(plan).read()
    assert message in refusal.value.message + refusal.value.hint
    assert not PlanFile(plan).is_plan()


@pytest.mark.parametrize(("declared", "message"), [(2**30 + 1, "larger than 1,024 MiB"), (10, "damaged")])
def test_a_member_that_unpacks_to_too_much_is_refused_whatever_size_it_declares(plan, declared, message):
    with zipfile.ZipFile(plan, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("kilolock.json", bytes(2**25))
        archive.getinfo("kilolock.json").file_size = declared
    with pytest.raises(InvalidInputError, match=message):
        PlanFile(plan).read()


def test_a_huge_file_is_refused_before_it_is_read_or_copied(plan, tmp_path):
    os.truncate(plan, 3 * 2**30)
    for attempt in PlanFile(plan).read, lambda: PlanFile(plan).copy_to(tmp_path / "copy"), lambda: read_bytes(plan):
        with pytest.raises(TooLargeError, match="larger than 1,024 MiB"):
            attempt()
    with pytest.raises(TooLargeError, match="larger than 64 MiB"):
        read_bytes(Path("/dev/zero"), MAX_TEXT)


def test_changing_the_backend_keeps_the_rest_of_the_plan(tmp_path):
    (tmp_path / "main.tf").write_text('resource "terraform_data" "a" {}')
    tofu = partial(run, cwd=tmp_path, env=clean_env(tmp_path))
    tofu([tools.binary(tools.TOFU), "plan", "-out=plan", "-target=terraform_data.a"])
    file = PlanFile(tmp_path / "plan")
    file.change_backend({"path": "moved.tfstate", "unknown": 1})
    assert (file.backend_settings()["path"], file.read().targets) == ("moved.tfstate", ("terraform_data.a",))
    tofu([tools.binary(tools.TOFU), "apply", "plan"])
    assert "terraform_data" in (tmp_path / "moved.tfstate").read_text()
