"""`kl` in a process of its own, forked from one that has already imported it.

Importing takes most of a short command's time, and the tests run thousands of them. Commands take turns between
two such processes with different hash seeds, so a result that depends on the order of a set differs between commands.
"""

import itertools
import multiprocessing
import multiprocessing.forkserver
import os
import pkgutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import coverage

import kl.__main__

ENTRY_POINTS = {"kl": kl.__main__.main, "kl-terraform": kl.__main__.terraform, "kl-tofu": kl.__main__.tofu}
_FORKING = multiprocessing.get_context("forkserver")
_PARENTS = itertools.cycle((str(seed), multiprocessing.forkserver.ForkServer()) for seed in (1, 2))
_STARTING = threading.Lock()
_CLIENT = [
    each.name
    for each in pkgutil.walk_packages(kl.__path__, "kl.")
    if not each.name.startswith(("kl.server", "kl.cli.server"))
]


def _start(process):
    with _STARTING:
        seed, parent = next(_PARENTS)
        parent.set_forkserver_preload([__name__, "httpcore", "pytest", *_CLIENT])
        with (
            mock.patch.dict(os.environ, PYTHONHASHSEED=seed, COVERAGE_PROCESS_START=""),
            mock.patch.object(multiprocessing.forkserver, "connect_to_new_process", parent.connect_to_new_process),
        ):
            process.start()


def run(command, cwd, env, input):
    """As `subprocess.run` with captured text."""
    (its_input, our_input), (our_output, its_output), (our_errors, its_errors) = map(_FORKING.Pipe, [False] * 3)
    with its_input, its_output, its_errors:
        streams = [its_input, its_output, its_errors]
        process = _FORKING.Process(target=_become_kl, args=(command, os.path.abspath(cwd), env, streams))
        _start(process)
    with ThreadPoolExecutor() as pool:
        pool.submit(_write, our_input, input)
        reading = [pool.submit(_read, end) for end in (our_output, our_errors)]
        try:
            process.join()
        finally:
            process.kill()  # It is still running only if the test has timed out.
    return subprocess.CompletedProcess(command, process.exitcode, *(each.result() for each in reading))


def _write(end, text):
    with end, suppress(BrokenPipeError), open(end.fileno(), "w", encoding="utf-8", closefd=False) as stream:
        stream.write(text or "")


def _read(end):
    with end, open(end.fileno(), encoding="utf-8", closefd=False) as stream:
        return stream.read()


def _become_kl(command, cwd, env, streams):
    for number, end in enumerate(streams):
        with end:
            os.dup2(end.fileno(), number)
    sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    measuring = coverage.process_startup(force=True)
    try:
        ENTRY_POINTS[os.path.basename(command[0])]()
    finally:
        if measuring:  # A forked process ends without running its exit handlers.
            measuring.save()
