import json

import pytest

from kl.iac.encryption import encrypts_state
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
