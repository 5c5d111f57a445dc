"""Rounds of random edits, other writers, and failed and killed applies. `--changed` must do what the plain binary does.

One folder has three states: the plain binary applies to one, and kl to the others, with Terraform's check of its choice
on and off. Each round compares the exit codes, planned changes, warnings, errors, outputs and stored states.

The long form plays 20 rounds, about 60 edits, for each seed. Seeds are independent, so a run can be split or resumed:

    python -m tests.support.changed_rounds --seed 1000 --edits 1000
"""

import argparse
import copy
import itertools
import json
import os
import re
import shutil
import signal
import tempfile
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

from kl.core.addresses import without_keys
from kl.core.api import holds
from tests.support import processes, tools
from tests.support.processes import KL, run, wait_for
from tests.support.random_estates import Estate
from tests.support.runs import process_family
from tests.support.server import Server
from tests.support.stack import Stack

_ROUNDS_PER_SEED = 20
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NO_VERDICT = ("unknown", None)
_WAYS = {"Nothing has changed": "nothing", "Planning everything": "everything"}
# Go's collector and its idle threads take a third of the time of such short runs.
_CHEAPER = {"GOGC": "800", "GOMAXPROCS": "1"}


class Outcome(NamedTuple):
    """What a run with `-json` printed. `changes` are (address, action) pairs, and `outputs` their names after it."""

    code: int
    changes: set
    warnings: set
    errors: set
    outputs: set
    has_applied: bool
    messages: str

    @classmethod
    def of(cls, *runs):
        changes, outputs, diagnostics, has_applied = set(), set(), {"warning": set(), "error": set()}, False
        for line in (json.loads(line) for done in runs for line in done.stdout.splitlines()):
            if line["type"] == "planned_change":
                changes.add((line["change"]["resource"]["addr"], line["change"]["action"]))
            elif line["type"] == "outputs":
                actions = {(f"output.{name}", each.get("action")) for name, each in line["outputs"].items()}
                changes |= {each for each in actions if each[1] not in (None, "noop")}
                outputs |= {name for name, action in actions if action is None}
            elif line["type"] == "diagnostic":
                found = line["diagnostic"]
                diagnostics[found["severity"]].add((found["summary"], *re.findall(r"Guard \w+", found["detail"])))
            has_applied |= line["type"] == "apply_start" and line["hook"]["action"] != "read"
        # A plan says this, and so does kl's apply. The plain binary's leaves it out under -auto-approve.
        diagnostics["warning"].discard(("Check block assertion known after apply",))
        messages = "".join(done.stderr for done in runs)
        return cls(runs[-1].returncode, changes, *diagnostics.values(), outputs, has_applied, messages)


def full_plan(stack, *flags, env=None):
    """What the plain binary would change, as (address, action) pairs. None if it refuses the configuration."""
    outcome = Outcome.of(stack.tf("plan", "-json", "-input=false", "-lock=false", *flags, env=env, expect=None))
    return None if outcome.code else outcome.changes


class Side:
    """One of the three states, and the program that applies to it.

    Each side's objects get random ids of their own. `ids` gives this side's for each of the plain binary's.
    """

    def __init__(self, stack, name, program, **env):
        self.stack, self.name, self.program = stack, name, program
        self.state = f"{stack.state}-{name}"
        address = stack.server.address(self.state)
        self.env = env | dict.fromkeys(("TF_HTTP_ADDRESS", "TF_HTTP_LOCK_ADDRESS", "TF_HTTP_UNLOCK_ADDRESS"), address)
        self.ids = {}

    def run(self, words, env):
        return run([self.program, *words], cwd=self.stack.directory, env=self.stack.env | self.env | env, expect=None)

    def apply(self, flags, env, *, saved=False):
        if not saved:
            return Outcome.of(self.run(["apply", "-auto-approve", "-json", *flags], env))
        planned = self.run(["plan", "-out=saved", "-json", *flags], env)
        return Outcome.of(planned, *([] if planned.returncode else [self.run(["apply", "-json", "saved"], env)]))

    def _stored(self):
        return self.stack.server.http.get(f"/v1/states/{self.state}").raise_for_status().json()

    def read(self, like=None):
        """With the plain binary's ids. A new object is matched with the one at its address in the state `like`."""
        stored = self._stored()
        theirs, known = _instances(like) if like else {}, {*self.ids, *self.ids.values()}
        for address, instance in _instances(stored).items():
            own, other = (each.get("attributes", {}).get("id", "") for each in (instance, theirs.get(address, {})))
            if _ID.fullmatch(own) and own not in known:
                self.ids[other if _ID.fullmatch(other) and other not in known else own] = own
        return _with_ids(stored, {own: other for other, own in self.ids.items()})

    def write(self, state):
        """As a writer other than kl would."""
        stored = self._stored()
        self.ids = {each: each for each in _ID.findall(json.dumps(state["resources"]))} | self.ids
        state = _with_ids(state, self.ids)
        if _content(state) != _content(stored):
            state |= {"lineage": stored["lineage"], "serial": stored["serial"] + 1}
            self.stack.server.http.post(f"/v1/states/{self.state}", json=state).raise_for_status()


def _with_ids(state, ids):
    return json.loads(_ID.sub(lambda found: ids.get(found[0], found[0]), json.dumps(state)))


def _instances(state):
    found = {}
    for row in state["resources"]:
        block = ".".join(filter(None, [row.get("module"), "data" * (row["mode"] == "data"), row["type"], row["name"]]))
        for each in row["instances"]:
            key = f"[{json.dumps(each['index_key'])}]" if "index_key" in each else ""
            found[block + key + " deposed" * ("deposed" in each)] = each
    return found


def _content(state):
    """All of a state that means something, in small parts."""
    found = {f"output {name}": value for name, value in state["outputs"].items()}
    blocks = set(map(without_keys, _instances(state)))
    for address, instance in _instances(state).items():
        found |= {f"{address} {name}": value for name, value in instance.items() if name != "deposed"}
        # The plain binary keeps a dependency on a block that is gone until some later apply.
        found[f"{address} dependencies"] = sorted(blocks.intersection(instance.get("dependencies", ())))
    for check in state.get("check_results") or ():
        for each in check.get("objects") or ():
            found[f"check {each['object_addr']}"] = each["status"], each.get("failure_messages")
    return found


def _differences(expected, found, creating_first):
    """`creating_first` has the names of the resources that set `create_before_destroy` themselves."""

    def is_excused(name):
        # OpenTofu's apply skips a module's output that nothing in its graph reads, and stores no verdict on it.
        if ".output." in name:
            return _NO_VERDICT in (expected.get(name), found.get(name))
        # The plain binary may store an inherited flag only in the apply after the one that created the object.
        block = re.search(r"(\w+)(?:\[[^.]*\])? create_before_destroy\Z", name)
        return block and block[1] not in creating_first and name not in found

    names = sorted(name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name))
    return [f"{name}: {found.get(name)} and not {expected.get(name)}" for name in names if not is_excused(name)][:4]


class Rounds:
    """`seen` counts what happened."""

    def __init__(self, directory, server, binary, seed):
        self.random = Random(seed)
        self.stack = Stack(directory, server, f"random/prod/s{uuid.uuid4().hex}", binary, "env")
        self.stack.env |= _CHEAPER
        self.plain = Side(self.stack, "plain", self.stack.binary)
        stand_in = f"{KL}-{binary.partition('-')[0]}"
        self.ours = [
            Side(self.stack, "checked", stand_in, KL_CHANGED="1"),
            Side(self.stack, "unchecked", stand_in, KL_CHANGED="1", KL_VERIFY_UP_TO="0"),
        ]
        self.upstream = f"{self.stack.state}-upstream"
        self.publish(1)
        self.estate = Estate(self.random, server.address(self.upstream))
        self.history = []
        self.log = [f"seed {seed} on {binary}"]
        self.seen = Counter()
        self.check_out(self.estate)
        self.stack.init("-get=false")
        assert self.compare() == []

    def publish(self, serial):
        self.upstream_serial = serial
        outputs = {"shared": {"value": f"shared{serial // 2}", "type": "string"}}
        state = {"version": 4, "terraform_version": "1.5.0", "serial": serial, "lineage": "up", "outputs": outputs}
        self.stack.server.http.post(f"/v1/states/{self.upstream}", json=state | {"resources": []}).raise_for_status()

    def check_out(self, estate):
        self.flags, self.env = estate.write(self.stack.directory)

    def play(self):
        """One round. Returns what kl did wrong, after which the rounds can go on."""
        if self.random.random() < 0.25:
            disturb = self.random.choice(_DISTURBANCES)
            self.log.append(disturb.__name__)
            self.seen[disturb.__name__] += 1
            disturb(self)
            edits = self.random.choice([0, 0, 1])
        else:
            edits = self.random.choice([0, 1, 1, 1, 2, 3, 5, 7, 9, 11])
        # An error would hide what many other edits do.
        self.log += [self.estate.edit(self.random, may_break=edits < 4) for _ in range(edits)]
        self.seen.update(rounds=1, edits=edits)
        self.check_out(self.estate)
        return self.compare()

    def compare(self):
        saved = self.random.random() < 0.15
        expected = self.plain.apply(self.flags, self.env, saved=saved)
        state, faults = self.plain.read(), []
        creating_first = {
            item.name for each in self.estate.modules.values() for item in each if "first" in item.options
        }
        for side in self.ours:
            found = side.apply(self.flags, self.env, saved=saved)
            way = next((way for text, way in _WAYS.items() if text in found.messages), "some blocks")
            self.seen[f"{side.name}: planned {way}"] += not expected.code
            wrong = _mistakes(expected, found)
            content = _content(side.read(like=state))
            stored = _differences(_content(state), content, creating_first)
            # How far a failing apply gets is a matter of timing.
            if stored and not (expected.code and expected.has_applied):
                wrong += [f"the state has {each}" for each in stored]
            if wrong:
                faults.append("\n  ".join([f"{side.name}, planning {way}:", *wrong, found.messages[:900]]))
            if content != _content(state):
                side.write(state)
        self.log.append(f"compared: exit {expected.code}{', with a saved plan' * saved}")
        self.seen.update({"with a warning": bool(expected.warnings), "with an error": bool(expected.code)})
        if not expected.code:
            self.history.append((copy.deepcopy(self.estate), state))
        elif self.random.random() < 0.85:
            self.log.append("taken back")
            self.estate = self.earlier(self.history[-1][0])
        return ["\n".join([self.log[0], *self.log[1:][-16:], *faults])] if faults else []

    def earlier(self, estate):
        estate = copy.deepcopy(estate)
        estate.counter = self.estate.counter
        return estate

    def share(self, state):
        for side in (self.plain, *self.ours):
            side.write(state)

    def any_instance(self, state):
        """Its address and its part of the state."""
        return self.random.choice([each for each in _instances(state).items() if "id" in each[1]["attributes"]])

    def other_checkout(self):
        """An older one, or one with edits of its own."""
        estate = self.earlier(self.random.choice(self.history[-3:])[0])
        if self.random.random() < 0.5:
            estate.edit(self.random)
            self.estate.counter = estate.counter
        self.check_out(estate)

    def with_a_provisioner(self):
        """Make an edit that runs one, which half the time is not kept. Returns the side that is to apply it."""
        estate = self.estate if self.random.random() < 0.5 else copy.deepcopy(self.estate)
        estate.edit(self.random)
        self.estate.counter = estate.counter
        if item := estate.pick(self.random, self.random.choice(list(estate.modules)), "resource")[1]:
            item.options.add("provisions")
            item.second = [("text", self.estate.fresh())]
        self.check_out(estate)
        return self.random.choice(self.ours)


def _mistakes(expected, found):
    if found.code != expected.code:
        return [f"exit {found.code} with {found.errors}, and not {expected.code} with {expected.errors}"]
    if expected.code:
        # Terraform stops at the first of several errors that it comes to.
        return [] if found.errors else [f"no message for {expected.errors}"]
    pairs = {name: (getattr(expected, name), getattr(found, name)) for name in ("changes", "warnings", "outputs")}
    return [
        f"{name}: missed {sorted(wanted - got)[:5]}, invented {sorted(got - wanted)[:5]}"
        for name, (wanted, got) in pairs.items()
        if wanted != got
    ]


def plain_apply_from_another_checkout(rounds):
    rounds.other_checkout()
    rounds.plain.apply(rounds.flags, rounds.env)
    rounds.share(rounds.plain.read())


def kl_apply_from_another_checkout(rounds):
    rounds.other_checkout()
    side = rounds.random.choice(rounds.ours)
    side.apply(rounds.flags, rounds.env | {"KL_CHANGED": rounds.random.choice("01")})
    rounds.share(side.read())


def failed_apply(rounds):
    side = rounds.with_a_provisioner()
    outcome = side.apply(rounds.flags, rounds.env | {"KL_CHANGED": rounds.random.choice("011"), "PROVISION": "false"})
    rounds.seen["applies that failed part way"] += bool(outcome.code and outcome.has_applied)
    rounds.share(side.read())


def killed_apply(rounds):
    side, stack = rounds.with_a_provisioner(), rounds.stack
    started = Path(stack.env["HOME"], uuid.uuid4().hex)
    env = side.env | rounds.env | {"PROVISION": f"touch {started}; sleep 600"}
    with stack.spawn(side.program, "apply", "-auto-approve", "-compact-warnings", *rounds.flags, env=env) as process:
        os.set_blocking(process.stdout.fileno(), False)

        def has_started_or_ended():
            process.stdout.buffer.read()
            return started.exists() or process.poll() is not None

        wait_for(has_started_or_ended, "the provisioner", 300)
        for number in (signal.SIGSTOP, signal.SIGKILL) if started.exists() else ():
            for pid in process_family(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
    rounds.seen["applies that were killed"] += started.exists()
    api = stack.server.api
    while holders := api.call(holds.HOLDERS, holds.ListHolders(state_name=side.state)).holders:
        api.call(holds.FORCE_UNLOCK, holds.OfHold(side.state, holders[0].id))
    rounds.share(side.read())


def targeted_apply(rounds):
    rounds.estate.variables["a"]["file"] = rounds.estate.fresh()
    rounds.check_out(rounds.estate)
    side, state = rounds.random.choice(rounds.ours), rounds.plain.read()
    flags = [f"-{flag}={rounds.any_instance(state)[0]}" for flag in ("target", "replace")]
    side.apply([*rounds.flags, *flags], rounds.env)
    rounds.share(side.read())


def taint(rounds):
    state = rounds.plain.read()
    rounds.any_instance(state)[1]["status"] = "tainted"
    rounds.share(state)


def state_rm(rounds):
    state = rounds.plain.read()
    doomed = rounds.any_instance(state)[1]
    for row in state["resources"]:
        row["instances"] = [each for each in row["instances"] if each is not doomed]
    rounds.share(state | {"resources": [row for row in state["resources"] if row["instances"]]})


def rollback(rounds):
    rounds.share(rounds.random.choice(rounds.history[-3:])[1])


def upstream_apply(rounds):
    rounds.publish(rounds.upstream_serial + 1)


_DISTURBANCES = [
    *[plain_apply_from_another_checkout, kl_apply_from_another_checkout, failed_apply, killed_apply, upstream_apply]
    * 2,
    *[targeted_apply, taint, state_rm, rollback],
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--edits", type=int, default=1000, help="on each binary")
    parser.add_argument("--seed", type=int, default=1000, help="the first")
    parser.add_argument("--binaries", nargs="+", choices=tools.MATRIX, default=tools.LATEST)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the files of each failing round here")
    options = parser.parse_args()
    processes.may_fork = True
    seen = {binary: Counter() for binary in options.binaries}
    with tempfile.TemporaryDirectory(prefix="kl-rounds-") as name, Server(Path(name, "server")) as server:
        for seed in itertools.count(options.seed):
            if not (binaries := [binary for binary in seen if seen[binary]["edits"] < options.edits]):
                break
            for binary in binaries:
                rounds = Rounds(Path(name, f"{binary}-{seed}"), server, binary, seed)
                for number in range(1, _ROUNDS_PER_SEED + 1):
                    for fault in rounds.play():
                        seen[binary]["FAILED rounds"] += 1
                        print(f"FAILED in round {number} of {fault}", flush=True)
                        if options.keep:
                            kept = options.keep / f"{binary}-{seed}-{number}"
                            shutil.copytree(rounds.stack.directory, kept, symlinks=True, dirs_exist_ok=True)
                seen[binary].update(rounds.seen)
                counts = seen[binary]
                progress = f"{counts['edits']} edits in {counts['rounds']} rounds, {counts['FAILED rounds']} failed"
                print(f"{binary}, seeds {options.seed} to {seed}: {progress}", flush=True)
    for binary, counts in seen.items():
        print(binary, *(f"{count:6} {what}" for what, count in sorted(counts.items())), sep="\n")
    return any(counts["FAILED rounds"] for counts in seen.values())


if __name__ == "__main__":
    raise SystemExit(main())
