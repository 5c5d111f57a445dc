"""kl makes the checks that Terraform skips, and comes to Terraform's verdicts."""

import itertools
import json

import pytest

from kl.faststart import checks, packages
from kl.faststart.cache import Cache
from tests.support import tools
from tests.support.fast_start import assert_same_plan

CONSTRAINTS = ["~> 2", "~> 3", "~> 3.8", "~> 3.10", "~> 3.8.0", "~> 3.9.0", "3", "3.9", "= 3.9.0", "!= 3.9", "!= 3"]
CONSTRAINTS += ["> 3", "> 3.9", ">= 3.9", "< 3.9", "<= 3", "<= 3.9", "< 4", "~>2, >1", ">= 3.9.1"]


@pytest.mark.parametrize("binary", tools.MATRIX)
def test_constraints_and_hashes(make_stack, binary, tmp_path):
    """Each constraint is on a provider of its own, so one `plan` judges them all."""
    stack = make_stack(binary=binary)
    names = {f"p{chr(ord('a') + number)}": text for number, text in enumerate(CONSTRAINTS)}
    for name, platform in itertools.product(names, ["linux_amd64", "linux_arm64"]):
        package = f"terraform.d/plugins/example.test/a/{name}/3.9.0/{platform}"
        for file in (f"terraform-provider-{name}", "docs/a b.md", "docs.txt", "LICENSE"):
            stack.write(f"{package}/{file}", name + file)

    def require(constraints):
        entries = {name: {"source": f"example.test/a/{name}", "version": text} for name, text in constraints.items()}
        stack.write("main.tf.json", json.dumps({"terraform": {"required_providers": entries}}))

    require(dict.fromkeys(names, "3.9.0"))
    stack.init("-plugin-dir=terraform.d/plugins")
    installed = packages.installed(stack.directory, {})
    assert len(installed) == len(names)
    for package in installed:
        assert (packages.checked_hash(package, Cache(tmp_path / "cache")),) == package.locked.hashes

    require(names)
    refusals = stack.tf("plan", expect=1).stderr
    verdicts = {text: f"example.test/a/{name}:" not in refusals for name, text in names.items()}
    assert {text: checks.meets("3.9.0", text) for text in CONSTRAINTS} == verdicts


def test_a_constraint_counts_wherever_it_is_written(large_stack):
    stack = large_stack('resource "random_pet" "a" {}\n', "random")
    stack.write("m/main.tf", "")
    stack.write("call.tf", 'module "m" {\n  source = "./m"\n}\n')
    stack.init()
    required = 'terraform {\n  required_providers {\n    r = { source = "HashiCorp/Random", version = "< 3" }\n  }\n}\n'
    for name, text in [("m/main.tf", required), ("old.tf", 'provider "random" {\n  version = "< 3"\n}\n')]:
        stack.write(name, text)
        assert_same_plan(stack, expect=1, verdict='may not meet "< 3"')
        stack.write(name, "")
