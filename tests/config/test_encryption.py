import json

import pytest

from kl.config.encryption import encrypts_state, key_variables
from kl.config.variables import as_environment
from tests.support.runs import encryption

DECRYPTING = "state {\n method = method.unencrypted.m\n fallback {\n method = method.aes_gcm.m\n }\n}"


@pytest.mark.parametrize(
    ("in_file", "in_environment", "expected"),
    [
        ("", "", False),
        (encryption("state"), "", True),
        (encryption("plan"), "", False),
        ("", encryption("state", "plan"), True),
        ("", json.dumps({"state": {"method": "${method.aes_gcm.m}"}}), True),
        (encryption("state"), "state {\n enforced = true\n}", True),
        (encryption("state"), DECRYPTING, False),
        ("", "} not { settings", False),
    ],
)
def test_only_a_state_method_means_an_encrypted_state(tmp_path, in_file, in_environment, expected):
    (tmp_path / "main.tf").write_text(f"terraform {{\n encryption {{\n{in_file}\n }}\n}}\n")
    assert encrypts_state(tmp_path, {"TF_ENCRYPTION": in_environment}) is expected


def test_later_variables_win_and_only_strings_are_passed(tmp_path):
    (tmp_path / "a.tfvars").write_text('a = "file"\nb = "file"\nlist = ["x"]\n')
    (tmp_path / "c.json").write_text('{"c": "json", "map": {}}')
    found = as_environment(tmp_path, ["-var=a=1", "-var-file=a.tfvars", "-var=b=x=y", "-var-file=c.json"], ())
    assert found == {"TF_VAR_a": "file", "TF_VAR_b": "x=y", "TF_VAR_c": "json"}


def test_a_keys_variables_are_found_through_locals(tmp_path):
    (tmp_path / "main.tf").write_text("locals {\n a = local.b\n b = var.key\n c = var.other\n}\n")
    assert key_variables(tmp_path, {"TF_ENCRYPTION": 'key_provider "pbkdf2" "k" {\n passphrase = local.a\n}'}) == {
        "key"
    }
