"""Runs of kl and of the plain binary, timed from start to exit."""

import os
import resource
import signal
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Ratio
from benchmarks.slices import MEASURED_KL
from tests.support.processes import run

# A plain run that may be stopped is stopped at this multiple of its target.
STOP_FACTOR = 1.25


class Cost(NamedTuple):
    """`cpu_seconds` counts kl, the binary, its providers and the server."""

    seconds: float
    cpu_seconds: float
    megabytes: float = 0


def timed_kl(stack, *words, saying, may_plan_everything=False):
    cost, done = timed(stack, [sys.executable, "-c", MEASURED_KL, *words], saying)
    assert may_plan_everything or "Planning everything" not in done.output, done.output[-3000:]
    return cost._replace(megabytes=float(done.stderr.split()[-1]))


def timed_plain(stack, *words, saying):
    return timed(stack, [stack.binary, *words, "-no-color"], saying)[0]


def timed(stack, command, saying, expect=0):
    def cpu_seconds():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        ticks = Path(f"/proc/{stack.server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return children.ru_utime + children.ru_stime + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    start, used = time.perf_counter(), cpu_seconds()
    done = run(command, cwd=stack.directory, env=stack.env, expect=expect)
    cost = Cost(time.perf_counter() - start, cpu_seconds() - used)
    assert saying in done.output, done.output[-3000:]
    return cost, done


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def both(work, measured, against, **target):
    yield Ratio(work, measured.seconds, against.seconds, **target)
    yield Ratio(f"{work}: CPU time", measured.cpu_seconds, against.cpu_seconds)


def against_plain(work, stack, words, saying, ours, target, *, may_stop):
    """A plain run that is stopped gives a lower bound for the ratio."""
    if not (may_stop and target):
        yield from both(work, timed_plain(stack, *words, saying=saying), ours, at_least=target)
        return
    # With no lock, a killed binary leaves none behind.
    command = ["timeout", "--foreground", "--signal=KILL", STOP_FACTOR * target * ours.seconds, stack.binary, *words]
    cost, done = timed(stack, [*command, "-no-color", "-lock=false"], "", expect=None)
    if saying not in done.output:
        assert done.returncode == 128 + signal.SIGKILL, done.output[-3000:]
        work += f", STOPPED after refreshing {done.stdout.count('Refreshing state'):,} instances"
    yield from both(work, cost, ours, at_least=target)
