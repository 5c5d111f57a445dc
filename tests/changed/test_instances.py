"""The binary's own reading of a `for_each`, in a temporary folder."""

import pytest

from kl.changed.keyed_configuration import KeyedConfiguration
from kl.client.context import Context
from kl.core.slicing.units import Unit
from kl.scoped.scoped import tree_of
from tests.support import tools
from tests.support.hcl_text import block, expand, local, r, write_files
from tests.support.processes import clean_env


@pytest.mark.parametrize("binary", tools.LATEST)
@pytest.mark.slow
def test_an_instance_differs_by_value_type_or_sensitivity_in_the_selected_workspace(tmp_path, binary):
    def hashes(for_each, **prod):
        members = ", ".join(f"{key} = {value}" for key, value in prod.items())
        values = local(all=f"{{ default = {{ same = 1 }}, prod = {{ {members} }} }}")
        write_files(tmp_path / "stack", values + block('variable "v"', type="string") + r("r", for_each=for_each))
        environ = clean_env(tmp_path, KL_IAC_BIN=tools.binary(binary), TF_WORKSPACE="prod", KL_STATE="t/e/s")
        context = Context(tmp_path / "stack", environ=environ)
        return KeyedConfiguration(context, tree_of(context), ["-var=v=given"]).instances(Unit((), expand("@r")))

    chosen = "local.all[terraform.workspace]"
    before = hashes(chosen, same='"given"', value=1, kind='["a"]', mark='"a"', hidden='sensitive("a")', gone=1)
    after = hashes(chosen, same="var.v", value=2, kind='toset(["a"])', mark='sensitive("a")', hidden='sensitive("b")')
    assert {key for key in before if before[key] == after.get(key)} == {"same"}
    assert hashes(chosen) == {}
    assert hashes("local.all[terraform . workspace]") == {}
    assert hashes("local.all.missing") is None
