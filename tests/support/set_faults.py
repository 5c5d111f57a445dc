"""Faults during `kl apply --all`, and during moves between states. No object may be lost or tracked twice."""

import fcntl
import json
import os
import random
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from kl.client.api import Api
from kl.core.api.endpoint import OfState
from kl.core.api.moves import MOVE, Move
from kl.core.api.quota import REMAINING
from kl.errors import ConflictError, UnavailableError
from tests.support import tools
from tests.support.apply_faults import Apply, Rig, Trial
from tests.support.documents import document, thing
from tests.support.hcl_text import block, output, r, write_files
from tests.support.processes import KL, clean_env, run, wait_for

# `reader` reads `one`, and so is planned and applied in a second round.
_STACKS = ("one", "two", "reader")
_OBJECTS = 4


def _stack(name, server, *, gated):
    def built(then="true"):
        return block('provisioner "local-exec"', command=f'"echo ${{self.id}} >> {name}.ledger; {then}"')

    gate = "echo $PPID > new; mv new ../run.pid; touch waits; flock --shared ../gate true" if gated else "true"
    address = dict.fromkeys(("address", "lock_address", "unlock_address"), f'"{server}/{name}"')
    upstream = f'{{ address = "{server.replace("/v1/states/", "/v1/outputs/")}/one" }}'
    reading = block('data "terraform_remote_state" "one"', backend='"http"', config=upstream)
    return "".join(
        [
            block("terraform", block('backend "http"', **address)),
            reading if name == "reader" else "",
            r("first", "data.terraform_remote_state.one.outputs.id" if name == "reader" else None, built()),
            r("gated", "@first.id", built(gate)),
            r("last", "@gated.id", built(), count=_OBJECTS - 2),
            output("id", "@last[0].id"),
        ]
    )


def _anything_runs_in(directory):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if Path(os.readlink(process / "cwd")).is_relative_to(directory):
                return True
    return False


class SetRig(Rig):
    """The fault comes while two stacks are being applied, or else their reader. A second run must then finish."""

    def draw(self, seed):
        return super().draw(seed)._replace(shape=random.Random(f"round {seed}").choice(["first round", "second round"]))

    def run(self, trial):
        directory = self.next_round()
        gated = ["reader"] if trial.shape == "second round" else ["one", "two"]
        server = f"http://127.0.0.1:{self.wire.port}/v1/states/{self.name('')}".removesuffix("/")
        write_files(directory, {f"{name}/main.tf": _stack(name, server, gated=name in gated) for name in _STACKS})
        env = clean_env(self.directory / "home", TMPDIR=self.directory, RUN="run", KL_TOKEN=self.server.token)
        env |= {"KL_IAC_BIN": str(tools.binary(trial.binary)), "KL_API_URL": f"http://127.0.0.1:{self.wire.port}"}
        flags = ["--all", "--changed", "--jobs=2"]
        with (directory / "gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            (apply,) = self.applies = [Apply(directory, env, [*flags, f"--lease={trial.lease}s"])]

            def all_wait():
                return all((directory / name / "waits").exists() for name in gated)

            wait_for(lambda: all_wait() or apply.process.poll() is not None, "the gate", 300)
            if caused := all_wait():
                self.cause(trial, gate.close)
        try:
            is_silent = apply.await_end()
            wait_for(lambda: not _anything_runs_in(directory), "Terraform to end", 300)
            assert not (caused and is_silent), "kl did not say what became of the states"
            figures = sum((self.recover(directory / name, name, env) for name in _STACKS), Counter())
            self._finish(directory, env, flags)
        except AssertionError as error:
            raise AssertionError(f"{trial} in {directory}: {error}\n{apply.output[-6000:]}") from error
        shutil.rmtree(directory)
        # On a busy machine a short lease can run out before the fault.
        return figures + Counter(faults=1) if caused else self.run(trial._replace(lease=trial.lease * 2))

    def _finish(self, directory, env, flags):
        run([KL, "apply", "--auto-approve", "--lock-timeout=2m", *flags], cwd=directory, env=env)
        for name in _STACKS:
            stored, built = self.stored_ids(self.name(name)), (directory / name / f"{name}.ledger").read_text().split()
            assert len(stored & set(built)) == _OBJECTS, f"the second run did not finish {name}"
        assert not self.locks(self.name("")), "a lock is left"


class MoveRig(Rig):
    """Two clients move objects among three states without pause, so the fault meets a move that is under way."""

    applies = ()

    def draw(self, seed):
        chance = random.Random(seed)
        fault = chance.choice(sorted(name for name in self.faults if name.startswith(("server", "database"))))
        return Trial(fault, "moves", delay=chance.uniform(0, 0.1), duration=chance.choice([0.3, 1.0]))

    def run(self, trial):
        self.next_round()
        names = [self.name(name) for name in _STACKS]
        for number, name in enumerate(names):
            things = [thing(f"t.o{number}_{n}", padding="x" * 2000) for n in range(10)]
            self.server.http.post(self.server.address(name), content=document(*things)).raise_for_status()
        places = {f"t.o{number}_{n}": name for number, name in enumerate(names) for n in range(10)}
        figures, stop = Counter(faults=1), threading.Event()
        halves = [dict(list(places.items())[side::2]) for side in range(2)]
        with ThreadPoolExecutor(2) as pool, ExitStack() as stopping:
            stopping.callback(stop.set)
            movers = [pool.submit(self._move, half, names, trial.delay, stop, figures) for half in halves]
            wait_for(lambda: figures["moves"] >= 3 or any(each.done() for each in movers), "the first moves")
            self.cause(trial, lambda: None)
        wait_for(lambda: self.server.http.get("/readyz").status_code == 200, "the database", 300)
        found = self._places(names)
        assert sorted(address for address, _ in found) == sorted(places), f"{trial}: {found}"
        for half, mover in zip(halves, movers, strict=True):
            allowed = {*half.items(), *mover.result()}
            assert {each for each in found if each[0] in half} <= allowed, f"{trial}: a move was undone"
        assert self.server.api.call(REMAINING, OfState(names[0])).environment.current == len(places)
        return figures

    def _move(self, places, names, seed, stop, figures):
        """Keeps `places` up to date until a move gets no answer. Returns where that one's object may be too."""
        chance = random.Random(f"{seed} {min(places)}")
        with Api(f"http://127.0.0.1:{self.wire.port}", self.server.token, environ={}) as api:
            while not stop.is_set():
                address = chance.choice(sorted(places))
                target = chance.choice([name for name in names if name != places[address]])
                try:
                    api.call(MOVE, Move(places[address], address, target, address), retry=False)
                except ConflictError:  # The other client was quicker.
                    continue
                except UnavailableError:
                    figures["moves with no answer"] += 1
                    return [(address, target)]
                places[address] = target
                figures["moves"] += 1
        return []

    def _places(self, names):
        """A move whose client has given up may still be running, so read until two readings agree."""
        readings = []
        while len(readings) < 2 or readings[-1] != readings[-2]:
            readings.append([self.server.http.get(self.server.address(name)).content for name in names])
        states = zip(names, map(json.loads, readings[-1]), strict=True)
        return [(f"t.{each['name']}", name) for name, state in states for each in state["resources"]]
