"""A sliced run must plan and leave exactly what plain `-target` does on the full state."""

import os
import re
import subprocess

import pytest

from kl.core.api import holds
from tests.support import tools
from tests.support.differential import outcome, printed_plan, verdicts
from tests.support.hcl_text import expand, output, r, write_files
from tests.support.module_scenarios import MODULE_SCENARIOS
from tests.support.providers import mirror_env
from tests.support.random_graphs import random_scenario
from tests.support.random_modules import random_module_scenario
from tests.support.runs import every_family, exhaustive_if
from tests.support.scenarios import CONDITION, SCENARIOS
from tests.support.slices import Slices

BYSTANDER = r("bystander", 1, CONDITION) + output("bystander", "@bystander.id")
CASES = [
    pytest.param(
        scenario, binary, id=f"{name}-{binary}", marks=exhaustive_if(binary == tools.TOFU and not scenario.only)
    )
    for name, scenario in (SCENARIOS | MODULE_SCENARIOS).items()
    for binary in tools.LATEST
    if binary.startswith(scenario.only)
]


# For a longer search, set KL_TEST_SEEDS to a range such as 100-300.
FIRST_SEED, LAST_SEED = map(int, os.environ.get("KL_TEST_SEEDS", "0-4").split("-"))
LOSS = re.compile(r"will be destroyed|be replaced|no longer be managed|will be removed|has been deleted")


def write(stack, files):
    """Files under remote/ become a git repository beside the stack, when they are first written."""
    repository = stack.directory.with_name(stack.directory.name + "-remote")
    files = {"main.tf": files} if isinstance(files, str) else files
    remote = {name.removeprefix("remote/"): text for name, text in files.items() if name.startswith("remote/")}
    if remote and not repository.exists():
        write_files(repository, remote)
        for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm modules"):
            subprocess.run(["git", *words.split()], cwd=repository, env=stack.env, check=True, capture_output=True)
    local = {name: text for name, text in files.items() if not name.startswith("remote/")}
    write_files(
        stack.directory, {n: text and text.replace("REPOSITORY", repository.as_uri()) for n, text in local.items()}
    )


def prepare(stack, scenario):
    """Apply the first configuration with the plain binary, and make the edit."""
    if scenario.provider:
        stack.env |= mirror_env(stack.env["HOME"], *scenario.provider.split())
    write_files(stack.directory, {"bystander.tf": BYSTANDER})
    if scenario.before is not None:
        write(stack, scenario.before)
        stack.init().tf("apply", "-auto-approve")
    write(stack, scenario.after)
    if scenario.before is None or scenario.provider or 'module "' in str(scenario.after):
        stack.init()
    return stack.stored()


def run_plainly(stack, scenario, before):
    """On a copy of the state but in the same directory, so that paths agree."""
    twin = f"/v1/states/{stack.state}-plain"
    if before:
        stack.server.http.post(twin, json=before).raise_for_status()
    env = {f"TF_HTTP_{name}ADDRESS": stack.server.url + twin for name in ("", "LOCK_", "UNLOCK_")}
    done = stack.tf("apply", "-auto-approve", *expand(scenario.plain_args or scenario.args).split(), env=env)
    return done.output, stack.server.http.get(twin).json()


def run_sliced(stack, scenario, plain_output):
    """Another run holds the bystander meanwhile, so a run on the whole state would be refused."""
    # A loss is confirmed against the uncut configuration, which must therefore be sound.
    if scenario.pruned_on(stack.release) and not (scenario.confirmed or LOSS.search(plain_output)):
        # The binary rejects this block if it gets to see it.
        write_files(stack.directory, {"bystander.tf": r("bystander", "var.undeclared")})
        for path in stack.directory.rglob("*.tf"):
            path.write_text(path.read_text().replace("/* BROKEN */", "+ var.undeclared"))
    slices = Slices(stack.server, stack.state)
    with slices.start("@bystander", writes="@bystander"):
        done = stack.kl("apply", "--auto-approve", "--json", *expand(scenario.args).split())
    scope = done.json["scope"]
    assert scope["sliced"]
    assert not [unit for unit in scope["units"] if "bystander" in unit]
    if scenario.units:
        assert scope["units"] == expand(scenario.units).split()
    assert "not for routine use" not in done.stderr
    assert done.stderr.count("Only the scope was planned.") == 1
    if scenario.whole_on is not None:
        assert scope["pruned"] == scenario.pruned_on(stack.release)
    assert done.stderr.count("Planning with the whole configuration, because") == (not scope["pruned"])
    assert stack.server.api.call(holds.HOLDERS, holds.ListHolders(state_name=stack.state)).holders == []
    return done.stderr, stack.stored()


def compare(stack, scenario):
    before = prepare(stack, scenario)
    plain_output, plain = run_plainly(stack, scenario, before)
    assert expand(scenario.does) in plain_output
    sliced_output, sliced = run_sliced(stack, scenario, plain_output)
    assert printed_plan(sliced_output) == printed_plan(plain_output)
    assert outcome(sliced, before) == outcome(plain, before)
    assert verdicts(sliced).items() >= verdicts(plain).items()
    if before:
        assert sliced["lineage"] == before["lineage"]
        assert verdicts(sliced)["terraform_data.bystander"]["status"] == "pass"


@pytest.mark.parametrize(("scenario", "binary"), CASES)
def test_scenario(make_stack, scenario, binary):
    compare(make_stack(binary=binary, style="env"), scenario)


@every_family
@pytest.mark.parametrize("seed", [pytest.param(seed, marks=exhaustive_if(seed > 1)) for seed in range(8)])
def test_random_graph(make_stack, seed, binary):
    compare(make_stack(binary=binary, style="env"), random_scenario(seed))


@every_family
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=exhaustive_if(seed > 1)) for seed in range(FIRST_SEED, LAST_SEED + 1)]
)
def test_random_modules(make_stack, seed, binary):
    compare(make_stack(binary=binary, style="env"), random_module_scenario(seed))


@pytest.mark.parametrize("binary", tools.OLDER)
def test_older_releases(make_stack, binary):
    compare(make_stack(binary=binary, style="env"), SCENARIOS["outputs"])
