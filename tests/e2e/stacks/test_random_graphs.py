"""Random graphs of stacks go through a pipeline's commands, and a model says what each must find and build."""

import random

import pytest

from tests.support.repository import data, output, read, running


class Model:
    """A stack's output `live` has its own version and all that it reads. Its output `fixed` never changes."""

    def __init__(self, seed, size):
        self.random = random.Random(seed)
        self.names = self.random.sample("abcdefghij", size)
        self.reads = {
            name: {
                source: self.random.choice(["live", "live", "fixed"])
                for source in self.names[:number]
                if self.random.random() < 0.45
            }
            for number, name in enumerate(self.names)
        }
        self.versions = dict.fromkeys(self.names, 0)

    def value(self, name):
        read = [self.value(source) if used == "live" else "-" for source, used in self.reads[name].items()]
        return f"{name}{self.versions[name]}({''.join(read)})"

    def write(self, repo):
        for name, version in self.versions.items():
            value = f'"{name}{version}({"".join(f"${{{read(*each)}}}" for each in self.reads[name].items())})"'
            # Each version adds a resource, whose creation fails while the stack is broken.
            added = data("added", 0, f"  count = {version}\n" + running(f"test ! -e ../{name}.broken"))
            outputs = output("live", "terraform_data.main.output") + output("fixed", '"-"')
            repo.stack(name, data("main", value) + added + outputs, reads=self.reads[name])

    def statuses(self, edited):
        found = {}
        for name, reads in self.reads.items():
            waits = any(
                found[each] == "waiting" or (found[each], used) == ("planned", "live") for each, used in reads.items()
            )
            found[name] = "waiting" if waits else "planned" if name in edited else "unchanged"
        return found

    def readers(self, name):
        found = {name}
        for each, reads in self.reads.items():
            found |= {each} if found & reads.keys() else set()
        return found - {name}


def apply_with_approvals(repo):
    """Each round that has changes comes back for an approval of its own."""
    while True:
        statuses = repo.statuses("apply", "set.plan", expect=None)
        if repo.last.json.get("error", {}).get("code") != "rule":
            return statuses
        repo.approve(repo.last.json["review_id"])


@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(4, 10))])
def test_a_random_graph_is_refused_approved_broken_and_finished(repo, seed):
    model = Model(seed, 5)
    model.write(repo)
    order = [each["directory"] for each in repo.run("stacks", "--json").json["stacks"]]
    assert all(order.index(source) < order.index(name) for name in order for source in model.reads[name])
    assert set(repo.statuses("apply", "--all", "-auto-approve").values()) == {"applied"}

    edited = model.random.sample(model.names[:4], 2)
    model.versions |= dict.fromkeys(edited, 1)
    model.write(repo)
    expected = model.statuses(edited)
    planned = [name for name, status in expected.items() if status == "planned"]
    repo.rule(require_approval=True)
    repo.check_out_afresh()
    plan = ["plan", "--all", "--changed", "--out", "set.plan", "--soft-lock-id", "pr"]
    repo.limit(len(order) + len(planned) - 1)
    assert list(repo.statuses(*plan, expect=3).values()).count("refused") == 1
    repo.limit(len(order) + len(edited))
    assert repo.statuses(*plan) == expected

    victim = model.random.choice(planned)
    broken = repo.write(f"{victim}.broken", "")
    repo.check_out_afresh()
    repo.approve(repo.last.json["review_id"])
    first = repo.statuses("apply", "set.plan", expect=None)
    assert {name for name in order if first[name] == "failed"} == {victim}
    assert {name for name in order if first[name] == "skipped"} == model.readers(victim)

    broken.unlink()
    assert set(apply_with_approvals(repo).values()) <= {"applied", "unchanged"}
    assert {name: repo.inputs(name)["main"] for name in order} == {name: model.value(name) for name in order}
    assert repo.holders() == []
    plain = {"TF_HTTP_USERNAME": "kl", "TF_HTTP_PASSWORD": repo.server.token}
    for name in order:
        repo.tf(name, "init", env=plain)
        repo.tf(name, "plan", "-detailed-exitcode", env=plain)
