"""Faults during real applies. Every object that was built must end up stored, by no more than the commands kl names.

Each object writes its id to a ledger as it is built, so the check owes nothing to kl or the binary.
"""

import fcntl
import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kl.core.api import holds
from tests.support import tools
from tests.support.postgres import Postgres
from tests.support.processes import KL, clean_env, run, wait_for
from tests.support.runs import process_family, process_state
from tests.support.server import Server
from tests.support.wire import Wire

_RECORD = "echo ${self.id} >> $STATE.ledger"
_GATE = "echo $PPID > $RUN.new; mv $RUN.new $RUN.pid; flock --shared gate true"
_CHAIN = """
resource "terraform_data" "NAME_first" {
  provisioner "local-exec" { command = "RECORD" }
}
resource "terraform_data" "NAME_gated" {
  input = terraform_data.NAME_first.id
  provisioner "local-exec" { command = "RECORD; GATE" }
}
resource "terraform_data" "NAME" {
  count = 2
  input = terraform_data.NAME_gated.id
  provisioner "local-exec" { command = "RECORD" }
}
""".replace("RECORD", _RECORD).replace("GATE", _GATE)
_BACKEND = 'terraform {\n  backend "http" {}\n}\n'
_EARLIER_STATE = {"version": 4, "terraform_version": "1.5.7", "serial": 1, "lineage": "earlier", "resources": []}
# Not the warning of an unfinished apply, which names the command too. That one stays for objects that were never built.
_NAMED_COMMAND = re.compile(r"with `kl (state recover[^`]*)`")
_ACCOUNT = re.compile(r"kl has stored in|is stored in|kl state recover|Apply complete")

# The applies that share one directory, as (state, flags).
SHAPES = {
    "whole": [("one", [])],
    "scoped": [("one", ["--target=terraform_data.a"])],
    "parallel scoped": [("one", ["--target=terraform_data.a"]), ("one", ["--target=terraform_data.b"])],
    "two states": [("one", []), ("two", [])],
}


class Trial(NamedTuple):
    """`delay` is from opening the gate to the fault, which comes first if it is negative. Times are in seconds."""

    fault: str
    shape: str
    binary: str = tools.TERRAFORM
    first_write: bool = False
    delay: float = -0.05
    duration: float = 4.5
    lease: int = 8


def _send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def _frozen(pids):
    _send(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        _send(pids, signal.SIGCONT)


class Apply:
    def __init__(self, directory, env, flags):
        self.output = ""
        self._reading = True
        self._pid_file = directory / f"{env['RUN']}.pid"
        self.process = subprocess.Popen(
            [KL, "apply", "--auto-approve", *flags],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.output += line
                if not self._reading:
                    return

    def close_output(self):
        self._reading = False

    def reaches_gate(self):
        wait_for(lambda: self._pid_file.exists() or self.process.poll() is not None, "the gate", 300)
        return self._pid_file.exists()

    def await_end(self):
        """Returns whether kl kept quiet about what became of the state, though it could have spoken."""
        code = self.process.wait(300)
        if not self._pid_file.exists():
            assert re.search("could not be renewed|was lost", self.output), "the apply failed before the fault"
            return False
        binary_pid = int(self._pid_file.read_text())
        wait_for(lambda: process_state(binary_pid) == "Z", "the binary to end", 300)
        self._reader.join(60)
        return code > 0 and self._reading and not _ACCOUNT.search(self.output)


class Rig:
    """A server of its own, with a wire to cut before it and, on PostgreSQL, one behind it."""

    def __init__(self, directory, *, postgres):
        self.directory = Path(directory)
        self._stack = ExitStack()
        self._rounds = 0
        self.faults = dict(_FAULTS)
        options = []
        if postgres:
            self.postgres = self._stack.enter_context(Postgres())
            self.database_wire = self._stack.enter_context(Wire(self.postgres.port))
            url = self.postgres.new_database().replace(f":{self.postgres.port}/", f":{self.database_wire.port}/")
            options = ["--database-url", url]
            self.faults |= _DATABASE_FAULTS
        self.server = self._stack.enter_context(Server(self.directory / "server", *options))
        self.wire = self._stack.enter_context(Wire(self.server.port))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def draw(self, seed):
        chance = random.Random(seed)
        return Trial(
            fault=chance.choice(sorted(self.faults)),
            shape=chance.choice([*SHAPES, "parallel scoped"]),
            binary=chance.choice(tools.LATEST),
            first_write=chance.random() < 0.3,
            delay=chance.uniform(-0.1, 0.15),
            # The binary gives up on the server after 3 s.
            duration=chance.choice([0.5, 3.0, 4.5, 7.0]),
            lease=chance.choice([4, 8]),
        )

    def run(self, trial):
        """Returns figures. Raises, with all that was printed, if an object is lost."""
        directory = self.next_round()
        (directory / "main.tf").write_text(_BACKEND + _CHAIN.replace("NAME", "a") + _CHAIN.replace("NAME", "b"))
        envs = {state: self._environment(trial, state) for state, _ in SHAPES[trial.shape]}
        run([tools.binary(trial.binary), "init"], cwd=directory, env=envs["one"])
        if not trial.first_write:
            for state in envs:
                body = _EARLIER_STATE | {"lineage": f"earlier-{state}"}
                self.server.http.post(self.server.address(self.name(state)), json=body).raise_for_status()
        gate = (directory / "gate").open("w")
        fcntl.flock(gate, fcntl.LOCK_EX)
        self.applies = [
            Apply(directory, envs[state] | {"RUN": f"run{number}"}, [f"--lease={trial.lease}s", *flags])
            for number, (state, flags) in enumerate(SHAPES[trial.shape])
        ]
        try:
            if caused := all(apply.reaches_gate() for apply in self.applies):
                self.cause(trial, gate.close)
            gate.close()
            silent = [apply for apply in self.applies if apply.await_end()]
            assert not silent, "kl did not say what became of the state"
            figures = sum((self.recover(directory, state, env) for state, env in envs.items()), Counter())
        except AssertionError as error:
            printed = "\n---\n".join(apply.output[-3000:] for apply in self.applies)
            raise AssertionError(f"{trial} in {directory}: {error}\n{printed}") from error
        finally:
            gate.close()
        shutil.rmtree(directory)
        if not caused:
            # On a busy machine a short lease can run out before the fault.
            return self.run(trial._replace(lease=trial.lease * 2))
        return figures + Counter({"faults": 1, "applies": len(self.applies)})

    def next_round(self):
        self._rounds += 1
        (directory := self.directory / f"round{self._rounds}").mkdir()
        return directory

    def name(self, state):
        return f"faults/round{self._rounds}/{state}"

    def _environment(self, trial, state):
        address = f"http://127.0.0.1:{self.wire.port}/v1/states/{self.name(state)}"
        return clean_env(
            self.directory / "home",
            TMPDIR=self.directory,
            STATE=state,
            KL_IAC_BIN=tools.binary(trial.binary),
            TF_HTTP_USERNAME="kl",
            TF_HTTP_PASSWORD=self.server.token,
            **dict.fromkeys(["TF_HTTP_ADDRESS", "TF_HTTP_LOCK_ADDRESS", "TF_HTTP_UNLOCK_ADDRESS"], address),
        )

    def cause(self, trial, open_gate):
        if trial.delay >= 0:
            open_gate()
            time.sleep(trial.delay)
        with ExitStack() as undo:
            lasts = self.faults[trial.fault](self, undo)
            time.sleep(max(0, -trial.delay))
            open_gate()
            if lasts:
                time.sleep(trial.duration)

    def recover(self, directory, state, env):
        """Do as a user would: plan, and run whichever recovery command kl names, until it names none."""
        name, figures = self.name(state), Counter()
        ledger = directory / f"{state}.ledger"
        built = set(ledger.read_text().split() if ledger.exists() else [])
        wait_for(lambda: self.server.http.get("/readyz").status_code == 200, "the database", 300)
        if not built <= self.stored_ids(name) or list(directory.glob("errored*")):
            while holders := self.locks(name):
                assert all(holder.expires_at for holder in holders), "a lock is stranded"
                time.sleep(1)
            while named := _NAMED_COMMAND.search(run([KL, "plan"], cwd=directory, env=env, expect=None).stderr):
                words = shlex.split(named[1])
                if "--file" not in words:
                    words += ["--accept", "latest"]
                run([KL, *words, "--yes"], cwd=directory, env=env)
                figures["recovery commands"] += 1
                assert figures["recovery commands"] < 10, "recovery does not end"
        stored = self.stored_ids(name)
        assert built <= stored, f"{name} has lost {len(built - stored)} of {len(built)} objects"
        for other in directory.glob("*.ledger"):
            assert other.stem == state or stored.isdisjoint(other.read_text().split()), f"{name} has another's objects"
        return figures + Counter({"objects built": len(built)})

    def locks(self, prefix):
        """A reservation may outlive a fault until it expires, but it blocks no run."""
        holders = self.server.api.call(holds.HOLDERS, holds.ListHolders(prefix)).holders
        return [holder for holder in holders if holder.kind != "reservation"]

    def stored_ids(self, name):
        response = self.server.http.get(self.server.address(name))
        blocks = [] if response.status_code == 404 else json.loads(response.raise_for_status().content)["resources"]
        return {
            each["attributes"]["id"] for block in blocks if block["mode"] == "managed" for each in block["instances"]
        }

    @property
    def kl_pids(self):
        return [apply.process.pid for apply in self.applies if apply.process.poll() is None]

    @property
    def database_pids(self):
        return process_family(int((self.postgres.directory / "data/postmaster.pid").read_text().split()[0]))


def during_applies(directory, seeds, *, postgres, at_once=3, rig_class=Rig):
    """One fault for each seed. Most of a trial is waiting, so several rigs work side by side."""

    def work(number):
        with rig_class(directory / str(number), postgres=postgres) as rig:
            return sum((rig.run(rig.draw(seed)) for seed in seeds[number::at_once]), Counter())

    with ThreadPoolExecutor(at_once) as pool:
        return sum(pool.map(work, range(at_once)), Counter())


# Each fault returns whether it lasts, and leaves its repair on `undo`.


def _signal_kl(number):
    return lambda rig, _: _send(rig.kl_pids, number)


def _signal_every_process(number):
    return lambda rig, _: _send([each for pid in rig.kl_pids for each in process_family(pid)], number)


def _lasting(start):
    def fault(rig, undo):
        undo.enter_context(start(rig))
        return True

    return fault


def _close_output(rig, _):
    for apply in rig.applies:
        apply.close_output()


def _kill_server(rig, undo):
    rig.server.stop(signal.SIGKILL)
    undo.callback(rig.server.start)
    return True


def _kill_both(rig, undo):
    _kill_server(rig, undo)
    _send(rig.kl_pids, signal.SIGKILL)
    return True


def _crash_database(rig, undo):
    rig.postgres.stop("immediate")
    undo.callback(rig.postgres.start)
    return True


_FAULTS = {
    "kl killed": _signal_kl(signal.SIGKILL),
    "kl interrupted": _signal_kl(signal.SIGINT),
    "kl frozen": _lasting(lambda rig: _frozen(rig.kl_pids)),
    "kl's output closed": _close_output,
    "SIGTERM to every process": _signal_every_process(signal.SIGTERM),
    "SIGHUP to every process": _signal_every_process(signal.SIGHUP),
    "server cut off": _lasting(lambda rig: rig.wire.cut()),
    "server's replies lost": _lasting(lambda rig: rig.wire.cut(only_replies=True)),
    "server frozen": _lasting(lambda rig: _frozen([rig.server.process.pid])),
    "server killed": _kill_server,
    "server and kl killed": _kill_both,
}
_DATABASE_FAULTS = {
    "database crashed": _crash_database,
    "database frozen": _lasting(lambda rig: _frozen(rig.database_pids)),
    "database cut off": _lasting(lambda rig: rig.database_wire.cut()),
}
