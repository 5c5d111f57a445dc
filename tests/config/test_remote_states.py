"""Which other states a configuration reads, however that is spelt."""

import json

import pytest

from kl.config.remote_addresses import remote_state_addresses
from tests.support.hcl_text import block, call, local, variable
from tests.support.trees import make_tree

URL = "http://other/s"
DATA = 'data "terraform_remote_state" "x"'
IN_JSON = json.dumps({"data": {"terraform_remote_state": {"x": {"backend": "http", "config": {"address": URL}}}}})


def reader(config, backend='"http"'):
    return block(DATA, backend=backend, config=config)


PLAIN = reader(f'{{ address = "{URL}" }}')


@pytest.mark.parametrize(
    ("files", "addresses"),
    [
        (reader(f'{{\n"address" : "{URL}" # needs no password\n}}'), [URL]),
        (reader(f'({{ address = "${{"{URL}"}}", password = null }})'), [URL]),
        (reader(f'{{ address = "{URL}", password = "" }}'), []),
        (reader(f'{{ address = "{URL}" }}', '"s3"'), []),
        (PLAIN.replace("remote_state", "remote_stat\\u0065"), [URL]),
        (block('check "c"', PLAIN), [URL]),
        (PLAIN + "broken {", [URL]),
        ({"a.tf.json": IN_JSON}, [URL]),
        ({"a.tf": PLAIN, "a.tofu": ""}, [URL]),
        ({"a.tofu": PLAIN}, [URL]),
        ({"a.tf": reader('{ address = "old" }'), "override.tf": block(DATA, config=f'{{ address = "{URL}" }}')}, [URL]),
        ({"main.tf": call("m"), "m/a.tf": PLAIN}, [URL]),
        (reader("merge(local.c, {})", "local.b") + local(c=f'{{ address = "{URL}" }}', b='"http"'), [URL]),
        ({"a.tf": reader("{ address = var.u }") + variable("u"), "terraform.tfvars": f'u = "{URL}"'}, [URL]),
        ({"main.tf": call("m", u=f'"{URL}"'), "m/a.tf": reader("{ address = var.u }") + variable("u")}, [URL]),
        (reader('{ address = "http://other/${t.x.id}" }'), ["http://other/"]),
        (reader('{ address = "http://other${t.x.id}/s" }'), []),
    ],
)
def test_the_addresses_that_would_get_the_password(tmp_path, files, addresses):
    tree = make_tree(tmp_path, files)
    assert remote_state_addresses(tmp_path, tree.data_dir, {}) == addresses


@pytest.mark.parametrize("others", [[], ["-var=undeclared=1"], ["-var-file=missing"]])
@pytest.mark.parametrize("flag", [f"-var=u={URL}", "-var-file=u.tfvars"])
def test_an_address_from_a_flag_counts_even_beside_a_wrong_flag(tmp_path, flag, others):
    tree = make_tree(tmp_path, {"a.tf": reader("{ address = var.u }") + variable("u"), "u.tfvars": f'u = "{URL}"'})
    assert remote_state_addresses(tmp_path, tree.data_dir, {"TF_VAR_u": "old"}, [flag, *others]) == [URL]
