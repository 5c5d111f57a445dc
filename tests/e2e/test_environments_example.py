"""examples/environments. The pipelines' own shell steps run here; GitHub's and GitLab's runners do not."""

import itertools
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from kl.core.api import holds, reviews
from tests.support import tools
from tests.support.access import call_as, new_token
from tests.support.forge import TOKEN, Forge
from tests.support.moto import PROVIDER_SETTINGS
from tests.support.processes import KL, clean_env, run, wait_for
from tests.support.providers import mirror_env
from tests.support.webhooks import Receiver

EXAMPLE = Path(__file__).parents[2] / "examples" / "environments"
README = (EXAMPLE / "README.md").read_text()
GITLAB = yaml.safe_load((EXAMPLE / ".gitlab-ci.yml").read_text())
GITHUB = {
    name: job
    for file in (EXAMPLE / ".github/workflows").iterdir()
    for name, job in yaml.safe_load(file.read_text())["jobs"].items()
}
STATES = [f"{workspace}/{name}" for workspace in ("dev", "prod") for name in ("network", "app")]
# It fails in one stack, for as long as the job has BROKEN set.
_CHECK = """
resource "terraform_data" "check" {
  depends_on = [%s.alarm]
  provisioner "local-exec" { command = "test ${var.name} != \\"$BROKEN\\" -a -z \\"$KL_COMMENT_TOKEN\\"" }
}
"""
_ON_AWS = {
    'resource "terraform_data" "alarm"': 'resource "aws_sns_topic" "alarm"',
    'input = "${var.name}-${each.key}"': 'name = "TENANT-${var.name}-${each.key}"',
    'resource "terraform_data" "network" {\n  input = { name = var.name, cidr = var.cidr }': (
        'resource "aws_vpc" "network" {\n  cidr_block = var.cidr'
    ),
    "terraform_data.network.id": "aws_vpc.network.id",
    'module "alarms"': f'provider "aws" {{{PROVIDER_SETTINGS}}}\n\nmodule "alarms"',
}


def script(system, job):
    return "\n".join(GITLAB[job]["script"]) if system == "gitlab" else GITHUB[job]["steps"][-1]["run"]


class Repository:
    """The example, pointed at the test's server. Each job gets a fresh checkout."""

    def __init__(self, place, server, tenant):
        self.place, self.server, self.tenant = place, server, tenant
        self.root = shutil.copytree(EXAMPLE, place / "main", ignore=shutil.ignore_patterns(".terraform"))
        self.replace({"127.0.0.1:8080": server.url.partition("://")[2], "acme": tenant})
        self.env = clean_env(place / "home", KL_API_URL=server.url, KL_IAC_BIN=tools.binary(tools.TERRAFORM))
        self.env |= {"PATH": f"{Path(KL).parent}:{self.env['PATH']}", "LOCK_ID": "pr-7"}
        self._numbers = itertools.count()

    def replace(self, texts):
        files = {path: path.read_text() for path in [self.root / ".kl.toml", *self.root.glob("**/*.tf")]}
        for old, new in texts.items():
            assert any(old in text for text in files.values()), old
            files = {path: text.replace(old, new.replace("TENANT", self.tenant)) for path, text in files.items()}
        for path, text in files.items():
            path.write_text(text)

    def job(self, commands, role="admin", expect=0, **variables):
        number = next(self._numbers)
        checkout = shutil.copytree(self.root, self.place / f"job{number}")
        env = self.env | {"KL_TOKEN": new_token(self.server, role, self.tenant, f"job{number}")} | variables
        return run(["bash", "-e", "-c", commands.replace("acme", self.tenant)], cwd=checkout, env=env, expect=expect)

    def held(self):
        holders = self.server.api.call(holds.HOLDERS, holds.ListHolders(self.tenant)).holders
        return sorted((holder.state_name.partition("/")[2], holder.id) for holder in holders)

    def versions(self):
        return [self.server.http.get(self.server.address(f"{self.tenant}/{each}")).json()["serial"] for each in STATES]


@pytest.fixture
def repository(tmp_path, server, tenant):
    return Repository(tmp_path, server, tenant)


def test_actionlint_passes_the_workflows(tmp_path):
    root = shutil.copytree(EXAMPLE, tmp_path / "repository")
    (root / ".git").mkdir()
    actionlint = tools.prefix("actionlint") / "bin" / "actionlint"
    env = clean_env(tmp_path / "home", PATH=actionlint.parent)
    assert "0 errors in 3 files" in run([actionlint, "-verbose"], cwd=root, env=env).stderr


@pytest.mark.parametrize(
    ("system", "cloud"),
    [
        ("github", "terraform_data"),
        pytest.param("github", "aws", marks=[pytest.mark.exhaustive, pytest.mark.timeout(1200)]),
        pytest.param("gitlab", "terraform_data", marks=pytest.mark.exhaustive),
    ],
)
def test_one_edit_of_a_shared_module_goes_through_the_pipelines(repository, server, tenant, request, system, cloud):
    if cloud == "aws":
        repository.replace(_ON_AWS)
        repository.env |= request.getfixturevalue("moto").env | mirror_env(repository.place, "aws")
    tried = repository.job("\n".join(line for line in README.splitlines() if line.startswith("    kl ")))
    assert "1 left of 12" in tried.stdout
    applied = repository.versions()
    reviewer = new_token(server, "apply", tenant, "reviewer")

    with Forge(system) as forge, Receiver() as slack, ThreadPoolExecutor(1) as pool:
        runs = itertools.count(1)

        def job(name, role, **options):
            return repository.job(script(system, name), role, **forge.env(next(runs)), **options)

        def approved_apply(**options):
            told = len(slack.received)
            applying = pool.submit(job, "apply", "apply", **options)

            def review_ids():
                return [found[1] for each in slack.received[told:] if (found := re.search(rb"id: (\w+)", each.body))]

            wait_for(lambda: review_ids() or applying.done(), "the review", 300)
            assert not applying.done(), applying.result().output
            before = repository.versions()
            call_as(server, reviewer, reviews.APPROVE, reviews.Decide(review_ids()[0].decode()))
            return before, applying.result()

        guard = README.partition("## Guard prod")[2].split("```")[1].removeprefix("sh")
        repository.job(guard.replace("team", tenant), SLACK_URL=slack.url, KL_TOKEN=server.token)

        # The README's edit: either of prod's plans fits, and their sum does not.
        repository.replace({'["errors"]': '["errors", "latency", "disk"]'})
        job("plan", "plan", expect=3)
        (comment,) = forge.texts()
        assert "comes to 15 (11 now, +4 planned), 1 over its hard limit of 14" in comment
        assert comment.index(f"`{tenant}/prod/app`\n\n**Refused") < comment.index(f"for `{tenant}/dev/network`")

        server.limit(f"{tenant}/prod", soft=20, hard=20)
        with (repository.root / "modules/alarms/main.tf").open("a") as module:
            module.write(_CHECK % ("aws_sns_topic" if cloud == "aws" else "terraform_data"))
        job("plan", "plan")
        (comment,) = forge.texts()
        assert "**4 planned.** In all: 12 to create." in comment
        job("reserve", "apply")
        assert repository.held() == sorted((state, "pr-7") for state in STATES)
        if system == "gitlab":
            job("unlock", "apply")  # GitLab stops the environment at the merge.

        before, failed = approved_apply(expect=1, BROKEN="network-prod")
        assert before == applied, "nothing is built before the approval"
        assert [new > old for old, new in zip(applied, repository.versions(), strict=True)] == [True] * 3 + [False]
        assert system == "gitlab" or "**1 failed, 1 skipped, 2 applied.**" in forge.texts()[0]
        job("unlock", "apply")
        assert repository.held() == []

        _, finished = approved_apply()
        assert system == "gitlab" or "**2 applied, 2 unchanged.**" in forge.texts()[0]
        assert TOKEN not in failed.output + finished.output
        assert (len(forge.texts()), repository.held()) == (1, [])

    assert repository.job(script(system, "drift"), "plan").stdout.count(" clean ") == 4
    plain = f"{repository.env['KL_IAC_BIN']} plan -detailed-exitcode -var-file=env/$TF_WORKSPACE.tfvars"
    repository.job(
        'for stack in stacks/*; do (cd $stack; export TF_WORKSPACE=dev; kl init; eval "$(kl env)"\n'
        f"export TF_HTTP_USERNAME=kl TF_HTTP_PASSWORD=$KL_TOKEN; for TF_WORKSPACE in dev prod; do {plain}; done); done",
        "plan",
    )


@pytest.mark.parametrize(
    ("source", "ref_path", "may_apply"),
    [
        ("push", "refs/heads/main", True),
        ("web", "refs/heads/main", True),
        ("schedule", "refs/heads/main", False),
        ("push", "refs/tags/main", False),
        ("merge_request_event", "refs/heads/feature", False),
    ],
)
def test_only_gitlabs_deployments_may_apply(source, ref_path, may_apply):
    claims = {"project_path": "GROUP/REPO", "ref": "main", "ref_protected": "true"}
    claims |= {"pipeline_source": source, "ref_path": ref_path}
    commands = README.replace("\\\n", "").splitlines()
    rules = [re.findall(r"--claim '?(\w+)=(\S+)", line) for line in commands if "gitlab --role apply" in line]
    assert any(all(claims.get(name) == value for name, value in rule) for rule in rules) == may_apply


def test_no_job_keeps_an_artifact_and_none_with_the_apply_role_runs_unreviewed_code():
    assert "artifact" not in yaml.safe_dump([GITHUB, GITLAB])
    assert [GITHUB[name]["steps"][0]["with"]["ref"] for name in ("apply", "unlock")] == ["main"] * 2
    assert GITHUB["reserve"]["environment"] == "reserve"
