"""Which other states a configuration reads, however that is spelt."""

import json

import pytest

from kl.config.parser import parse_expression
from kl.config.references import references_in
from kl.config.remote_addresses import remote_state_addresses
from kl.config.remote_states import used_outputs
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


@pytest.mark.parametrize(
    ("expression", "outputs"),
    [
        ('[@.outputs.a.b, @.outputs["c"], @["outputs"].d]', {"a", "c", "d"}),
        ('[@["k"].outputs.a, @[each.key].outputs.b, @[*].outputs.c, @.0.outputs.d]', {"a", "b", "c", "d"}),
        ('@["outputs"].outputs.a', None),
        ("[@.backend, @y.outputs.a]", set()),
        ("@.outputs[var.name]", None),
        ('lookup(@.outputs, "a")', None),
        ("@[0]", None),
        ("@[var.attribute].a", None),
        ("[for each in @ : each.outputs.a]", None),
    ],
)
def test_the_outputs_that_are_used(expression, outputs):
    address = "data.terraform_remote_state.x"
    assert used_outputs(address, references_in(parse_expression(expression.replace("@", address), ""))) == outputs
