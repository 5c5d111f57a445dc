"""`kl plan --all` against `terragrunt run --all plan`, and how its cost grows with the number of stacks.

Every run starts as a CI job does, in a fresh checkout with an empty home, and is timed from start to exit. The AWS
stacks are folders in two workspaces, on a loopback moto server. Each has four resources from a shared module, and reads
the first folder of its workspace. Terragrunt 1.0 plans the same code and states with as many jobs. It is only told the
order, so it makes no `output` calls. It has no way to know what was applied, so its one run serves all three rows.

Providers come from a mirror on disk, so neither side downloads or copies one. Lock files are committed. kl's times are
medians of three, except for the plan of every stack.

For a quick look: python -m benchmarks.stacks --aws 4 --many 100 --rows unchanged growth
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.measure import HEADER, Ratio
from benchmarks.slices import MEASURED_KL
from tests.support import tools
from tests.support.baselines import with_baseline
from tests.support.hcl_text import block, call, output, r, variable, write_files
from tests.support.moto import PROVIDER_SETTINGS, Moto
from tests.support.processes import clean_env, run
from tests.support.providers import mirror_env
from tests.support.server import Server

ROWS = ("unchanged", "edited", "every", "growth")
ROUNDS = 3
JOBS = str(len(os.sched_getaffinity(0)))
WORKSPACES = ("dev", "prod")
LOCK_FILE = ".terraform.lock.hcl"
_AWS_MODULE = """
variable "name" {}
variable "note" {}
resource "aws_sns_topic" "this" { name = var.name }
resource "aws_ecr_repository" "this" { name = var.name }
resource "aws_cloudwatch_log_group" "this" { name = var.name }
resource "aws_iam_user" "this" {
  name = var.name
  tags = { note = var.note }
}
output "id" { value = aws_sns_topic.this.arn }
"""
_DATA_MODULE = variable("note") + r("this", "var.note", count=4) + output("id", "@this[0].id")
# One stack of each group is read by the others.
_GROUP = 5


class Bench:
    def __init__(self, root, server):
        self.root, self.server = root, server
        self.shared_env = {"KL_API_URL": server.url, "KL_TOKEN": server.token}
        self.shared_env["KL_IAC_BIN"] = str(tools.binary(tools.TERRAFORM))
        self._numbers = itertools.count()

    def job(self, repository):
        """A fresh checkout, and its environment."""
        place = self.root / f"job{next(self._numbers)}"
        return shutil.copytree(repository, place / "checkout"), clean_env(place / "home", **self.shared_env)

    def plan(self, repository, *flags, planned=0, rounds=ROUNDS):
        """Seconds, and kl's own peak memory in MB."""
        samples = []
        for _ in range(rounds):
            checkout, env = self.job(repository)
            command = [sys.executable, "-c", MEASURED_KL, "plan", "--all", "--jobs", JOBS, "--json", *flags]
            start = time.perf_counter()
            done = run(command, cwd=checkout, env=env)
            samples.append((time.perf_counter() - start, float(done.stderr.split()[-1])))
            assert [each["status"] for each in done.json["stacks"] if each["status"] != "unchanged"] == [
                "planned"
            ] * planned, done.stderr[-3000:]
            if "--changed" in flags:
                assert len(list(checkout.glob("stacks/*/.terraform"))) == planned, "an unchanged stack was initialized"
            shutil.rmtree(checkout.parent)
        return [statistics.median(column) for column in zip(*samples, strict=True)]

    def reading(self, state):
        address = f'{{ address = "{self.server.url}/v1/outputs/{state}" }}'
        return block('data "terraform_remote_state" "base"', backend='"http"', config=address)


def ratios(rows=ROWS, aws=20, many=1000):
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Server(Path(name, "server")) as server:
        if {"unchanged", "edited", "every"} & set(rows):
            with Moto(Path(name)) as moto:
                yield from _against_terragrunt(Bench(Path(name, "aws"), server), moto, rows, aws)
        if "growth" in rows:
            yield from _growth(Bench(Path(name, "many"), server), many)


def _against_terragrunt(bench, moto, rows, count):
    bench.root.mkdir()
    bench.shared_env |= moto.env | mirror_env(bench.root, "aws")
    names = [f"s{number:02d}" for number in range(count // len(WORKSPACES))]
    repository = _aws_repository(bench, names)
    theirs = _terragrunt(bench, repository, names)
    against = "`terragrunt run --all plan` against `kl plan --all"
    if "unchanged" in rows:
        ours, _ = bench.plan(repository, "--changed")
        yield Ratio(f"{against} --changed`, {count} AWS stacks, nothing changed", theirs, ours, at_least=50)
    if "every" in rows:
        ours, _ = bench.plan(repository, rounds=1)
        yield Ratio(f"{against}`, {count} AWS stacks", theirs, ours, at_least=1.5)
    if "edited" in rows:
        write_files(repository / "stacks" / names[-1], {"env/prod.tfvars": 'env = "prod"\nnote = "edited"\n'})
        ours, _ = bench.plan(repository, "--changed", planned=1)
        yield Ratio(f"{against} --changed`, {count} AWS stacks, one edited", theirs, ours, at_least=10)


def _aws_repository(bench, names):
    repository = bench.root / "repository"
    settings = f'[run]\nworkspaces = {json.dumps(WORKSPACES)}\nvar_files = ["env/{{workspace}}.tfvars"]\n'
    files = {".kl.toml": settings, "module/main.tf": _AWS_MODULE}
    for name in names:
        place = {"hostname": f'"{bench.server.url.partition("://")[2]}"', "organization": '"aws"'}
        is_base = name == names[0]
        note = "var.note" if is_base else '"${var.note} ${data.terraform_remote_state.base.outputs.id}"'
        files[f"stacks/{name}/backend.tf"] = block(
            "terraform", block('backend "remote"', block("workspaces", prefix=f'"{name}--"'), **place)
        )
        files[f"stacks/{name}/main.tf"] = (
            f'provider "aws" {{{PROVIDER_SETTINGS}}}\n{variable("env")}{variable("note")}'
            + ("" if is_base else bench.reading(f"aws/${{var.env}}/{names[0]}"))
            + call("this", "../../module", name_=f'"{name}-${{var.env}}"', note=note)
            + output("id", "module.this.id")
        )
        files |= {f"stacks/{name}/env/{each}.tfvars": f'env = "{each}"\nnote = "first"\n' for each in WORKSPACES}
    write_files(repository, files)
    write_files(locking := bench.root / "locking", 'provider "aws" {}\n')
    run([bench.shared_env["KL_IAC_BIN"], "init"], cwd=locking, env=clean_env(locking, **bench.shared_env))
    for name in names:
        shutil.copy(locking / LOCK_FILE, repository / "stacks" / name)
    checkout, env = bench.job(repository)
    run([sys.executable, "-m", "kl", "apply", "--all", "--auto-approve"], cwd=checkout, env=env)
    return repository


def _terragrunt(bench, repository, names):
    checkout, env = bench.job(repository)
    for workspace, name in itertools.product(WORKSPACES, names):
        state = f'"{bench.server.address(f"aws/{workspace}/{name}")}"'
        config = f"{{ address = {state}, lock_address = {state}, unlock_address = {state} }}"
        generate = '{ path = "backend.tf", if_exists = "overwrite" }'
        unit = block("terraform", source=f'"{repository}//stacks/{name}"')
        unit += block("remote_state", backend='"http"', generate=generate, config=config)
        unit += "" if name == names[0] else block("dependencies", paths=f'["../{names[0]}"]')
        unit += f'inputs = {{ env = "{workspace}", note = "first" }}\n'
        write_files(folder := checkout / "live" / workspace / name, {"terragrunt.hcl": unit})
        shutil.copy(repository / "stacks" / name / LOCK_FILE, folder)
    env |= {"TF_HTTP_USERNAME": "kl", "TF_HTTP_PASSWORD": bench.server.token, "TG_TF_PATH": env["KL_IAC_BIN"]}
    command = [tools.prefix("terragrunt") / "bin/terragrunt", "run", "--all", "--non-interactive", "--no-color"]
    start = time.perf_counter()
    done = run([*command, "--parallelism", JOBS, "plan"], cwd=checkout / "live", env=env)
    took = time.perf_counter() - start
    assert done.output.count("No changes.") == len(WORKSPACES) * len(names), done.output[-3000:]
    return took


def _growth(bench, count):
    """The states and baselines are copied from one applied group, since applying them all would take many minutes."""
    built = bench.root / "built"
    write_files(built, _group(bench, 0))
    env = clean_env(bench.root / "home", **bench.shared_env)
    run([sys.executable, "-m", "kl", "apply", "--all", "--auto-approve"], cwd=built, env=env)
    documents = [bench.server.http.get(bench.server.address(_state(0, each))).text for each in range(_GROUP)]
    groups = count // _GROUP
    for group in range(1, groups):
        write_files(built, _group(bench, group))
        for member, document in enumerate(documents):
            state, folder = _state(group, member), built / _folder(group, member)
            content = document.replace(_state(0, 0), _state(group, 0))
            bench.server.http.post(bench.server.address(state), content=content).raise_for_status()
            shutil.copytree(built / _folder(0, member) / ".terraform/modules", folder / ".terraform/modules")
            with_baseline(SimpleNamespace(directory=folder, env=env, server=bench.server, state=state))
    costs = []
    for size in groups, groups // 10:
        repository = bench.root / f"repository{size}"
        for group in range(size):
            write_files(repository, _group(bench, group))
        costs.append(bench.plan(repository, "--changed"))
    work = f"`kl plan --all --changed`, nothing changed, {count:,} stacks against {count // 10:,}"
    yield Ratio(work, costs[0][0], costs[1][0], at_most=12)
    yield Ratio(f"{work}: peak memory", costs[0][1], costs[1][1], "MB", at_most=3)


def _folder(group, member):
    return f"stacks/g{group:04d}-{member}"


def _state(group, member):
    return f"many/prod/g{group:04d}-{member}"


def _group(bench, group):
    files = {"module/main.tf": _DATA_MODULE}
    for member in range(_GROUP):
        address = f'"{bench.server.address(_state(group, member))}"'
        backend = block('backend "http"', address=address, lock_address=address, unlock_address=address)
        note = "data.terraform_remote_state.base.outputs.id" if member else '"base"'
        files[f"{_folder(group, member)}/main.tf"] = (
            block("terraform", backend)
            + (bench.reading(_state(group, 0)) if member else "")
            + call("this", "../../module", note=note)
            + output("id", "module.this.id")
        )
    return files


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--rows", nargs="+", choices=ROWS)
    parser.add_argument("--aws", type=int, help="AWS stacks: an even number, at least 4")
    parser.add_argument("--many", type=int, help="stacks of terraform_data: a multiple of 50")
    options = vars(parser.parse_args())
    print(HEADER)
    for ratio in ratios(**options):
        print(ratio, flush=True)
