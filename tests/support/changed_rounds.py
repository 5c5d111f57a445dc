"""Rounds of random edits, other writers and failed applies. After each, `--changed` must do what a full plan would.

The long form: python -m tests.support.changed_rounds --edits 2000
"""

import argparse
import copy
import itertools
import json
import tempfile
import uuid
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from random import Random

from kl.changed.comparing import compare
from kl.changed.keyed_configuration import KeyedConfiguration
from kl.client.context import Context
from kl.errors import BinaryFailedError
from kl.run import commands
from kl.run.job import Request
from kl.scoped.scoped import tree_of
from kl.terraform import arguments
from tests.support import tools
from tests.support.random_estates import Estate
from tests.support.server import Server
from tests.support.stack import Stack

_ACTIONS = {"no-op": "noop", "forget": "remove"}
_ROUNDS_PER_ESTATE = 20


def full_plan(stack, *flags, env=None):
    """What the plain binary would change, as (address, action) pairs. None if it refuses the configuration."""
    done = stack.tf("plan", "-json", "-input=false", "-lock=false", *flags, env=env, expect=None)
    if done.returncode:
        return None
    changes = set()
    for line in map(json.loads, done.stdout.splitlines()):
        if line["type"] == "planned_change":
            action = line["change"]["action"]
            changes.add((line["change"]["resource"]["addr"], "noop" if action in ("move", "import") else action))
        elif line["type"] == "outputs":
            outputs = line["outputs"].items()
            changes |= {(f"output.{name}", each["action"]) for name, each in outputs if each["action"] != "noop"}
    return changes


def changes_of(plan):
    """The same pairs, for a plan of kl's."""
    changes = {(each.address, _ACTIONS.get(each.kind, each.kind)) for each in plan.changes if each.is_change}
    return changes | {(f"output.{name}", did[0]) for name, did in plan.output_changes.items() if did != ("no-op",)}


class _Silent:
    def __getattr__(self, name):
        return lambda *_, **__: None


class Rounds:
    """kl runs in this process, which saves most of a round's time. `seen` counts what happened."""

    def __init__(self, directory, server, binary, seed):
        self.random = Random(seed)
        self.server = server
        self.stack = Stack(directory, server, f"random/prod/s{uuid.uuid4().hex}", binary)
        self.upstream = f"{self.stack.state}-upstream"
        self.publish(1)
        self.estate = Estate(self.random, server.address(self.upstream))
        self.history = []
        self.log = [f"seed {seed} on {binary}, in {directory}"]
        self.seen = Counter()
        self.calls = None
        self.check_out(self.estate)
        self.kl(changed=False)

    def publish(self, serial):
        self.upstream_serial = serial
        outputs = {"shared": {"value": f"shared{serial // 2}", "type": "string"}}
        state = {"version": 4, "terraform_version": "1.5.0", "serial": serial, "lineage": "up", "outputs": outputs}
        self.server.http.post(f"/v1/states/{self.upstream}", json=state | {"resources": []}).raise_for_status()

    def check_out(self, estate):
        self.flags, self.env = estate.write(self.stack.directory)
        if self.calls is None:
            self.stack.init()
        elif estate.calls != self.calls:
            self.stack.tf("get")
        self.calls = estate.calls

    def kl(self, *words, changed=True, saved=False, **env):
        environ = self.stack.env | self.env | env
        command, first = ("plan", f"-out={self.stack.directory}/saved") if saved else ("apply", "-auto-approve")
        given = arguments.parse(command, [first, "-input=false", *self.flags, *words], {})
        request = Request(given, changed=changed, quiet=True)
        with closing(Context(self.stack.directory, environ=environ, warn=self.warned)) as context:
            if not saved:
                return commands.apply(context, request, _Silent())
            outcome = commands.plan(context, request, _Silent())
            request = Request(arguments.parse("apply", self.flags, {}), quiet=True)
            commands.apply_saved(context, request, _Silent(), self.stack.directory / "saved")
            return outcome

    def is_settled(self):
        with closing(Context(self.stack.directory, environ=self.stack.env | self.env)) as context:
            report = compare(context, KeyedConfiguration(context, tree_of(context), self.flags), {}, by_instance=True)
        self.log.append(f"left to plan: {report.chosen.differing}")
        return report.is_empty

    def warned(self, message):
        assert "not recorded" not in message, message

    def play(self):
        """One round."""
        before = copy.deepcopy(self.estate)
        if self.random.random() < 0.3:
            disturb = self.random.choice(_DISTURBANCES)
            self.log.append(disturb.__name__)
            self.seen[disturb.__name__] += 1
            disturb(self)
            edits = self.random.choice([0, 0, 1])
        else:
            edits = self.random.choice([1, 1, 2, 3, 4, 5])
        self.log += [self.estate.edit(self.random) for _ in range(edits)]
        self.check_out(self.estate)
        expected = full_plan(self.stack, *self.flags, env=self.env)
        if expected is None:
            self.log.append("the binary refuses that, so it is taken back")
            self.seen["refused"] += 1
            self.estate = before
            self.check_out(self.estate)
            return
        outcome = self.kl(saved=self.random.random() < 0.15)
        report = outcome.changed
        self.log.append(f"--changed: {report.headline()} {report.chosen}")
        story = "\n".join([self.log[0], *self.log[1:][-12:]])
        planned = changes_of(outcome.plan)
        assert planned == expected, f"missed {expected - planned}, invented {planned - expected}\n{story}"
        left = full_plan(self.stack, *self.flags, env=self.env)
        assert left == set(), f"a full plan still has {left}\n{story}"
        assert outcome.targets == []
        assert self.is_settled(), f"{self.log[-1]}\n{story}"
        self.history.append((copy.deepcopy(self.estate), self.stack.stored()))
        way = "everything" if report.everything else "nothing" if report.is_empty else "sliced"
        self.seen.update({"rounds": 1, "edits": edits, way: 1, "by instance": bool(report.chosen.instances)})
        if report.everything:
            self.seen[f"everything, because {report.everything}"] += 1

    def any_instance(self):
        rows = [row for row in self.stack.stored()["resources"] if row["mode"] == "managed" and row["instances"]]
        row = self.random.choice(rows)
        key = self.random.choice(row["instances"]).get("index_key")
        block = ".".join(filter(None, [row.get("module"), row["type"], row["name"]]))
        return block if key is None else f"{block}[{json.dumps(key)}]"

    def other_checkout(self):
        """An older one, or one with edits of its own."""
        if self.history and self.random.random() < 0.5:
            estate = self.random.choice(self.history[-3:])[0]
        else:
            estate = copy.deepcopy(self.estate)
            estate.edit(self.random)
            self.estate.counter = estate.counter
        self.check_out(estate)


def plain_apply_from_another_checkout(rounds):
    rounds.other_checkout()
    rounds.stack.tf("apply", "-auto-approve", *rounds.flags, env=rounds.env, expect=None)


def kl_apply_from_another_checkout(rounds):
    rounds.other_checkout()
    with suppress(BinaryFailedError):
        rounds.kl(changed=rounds.random.random() < 0.7)


def failed_apply(rounds):
    """It fails if it creates a resource that has the failing provisioner. Half the time, the edit is taken back."""
    estate = rounds.estate if rounds.random.random() < 0.5 else copy.deepcopy(rounds.estate)
    module = rounds.random.choice(list(estate.modules))
    if item := estate.pick(rounds.random, module, "resource")[1]:
        item.options.add("fails")
        item.second = [("text", rounds.estate.fresh())]
    rounds.check_out(estate)
    try:
        rounds.kl(changed=rounds.random.random() < 0.7, FAIL="1")
    except BinaryFailedError:
        rounds.seen["really failed"] += 1


def targeted_apply(rounds):
    rounds.estate.variables["a"]["file"] = rounds.estate.fresh()
    rounds.check_out(rounds.estate)
    with suppress(BinaryFailedError):
        rounds.kl(f"-target={rounds.any_instance()}", f"-replace={rounds.any_instance()}", changed=False)


def taint(rounds):
    rounds.stack.tf("taint", rounds.any_instance(), expect=None)


def state_rm(rounds):
    rounds.stack.tf("state", "rm", rounds.any_instance())


def rollback(rounds):
    if rounds.history:
        older = rounds.random.choice(rounds.history[-3:])[1] | {"serial": rounds.stack.stored()["serial"] + 1}
        rounds.stack.tf("state", "push", "-", input=json.dumps(older))


def upstream_apply(rounds):
    rounds.publish(rounds.upstream_serial + 1)


_DISTURBANCES = [
    *[plain_apply_from_another_checkout, kl_apply_from_another_checkout, failed_apply] * 2,
    *[targeted_apply, taint, state_rm, rollback, upstream_apply, upstream_apply],
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=2000, help="over all the binaries, which take turns")
    parser.add_argument("--seed", type=int, default=1000, help="of the first configuration")
    parser.add_argument("--binaries", nargs="+", choices=tools.MATRIX, default=tools.LATEST)
    options = parser.parse_args()
    seen, failures = Counter(), 0
    with tempfile.TemporaryDirectory(prefix="kl-rounds-") as name, Server(Path(name, "server")) as server:
        for seed in itertools.count(options.seed):
            binary = options.binaries[seed % len(options.binaries)]
            rounds = Rounds(Path(name, f"seed{seed}"), server, binary, seed)
            try:
                for _ in range(_ROUNDS_PER_ESTATE):
                    rounds.play()
            except (AssertionError, BinaryFailedError) as error:
                failures += 1
                print(f"FAILED with seed {seed}: {error}", flush=True)
            seen += rounds.seen + Counter({f"edits on {binary}": rounds.seen["edits"]})
            print(f"seed {seed}: {seen['edits']} edits in {seen['rounds']} rounds, {failures} failures", flush=True)
            if seen["edits"] >= options.edits:
                break
    print(*(f"{count:6} {what}" for what, count in sorted(seen.items())), sep="\n")
    return failures


if __name__ == "__main__":
    raise SystemExit(bool(main()))
