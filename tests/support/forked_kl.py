"""`kl` in a process of its own, forked from one that has already imported it.

Importing takes most of a short command's time, and the tests run thousands of them.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from unittest import mock

import kl.__main__

ENTRY_POINTS = {"kl": kl.__main__.main, "kl-terraform": kl.__main__.terraform, "kl-tofu": kl.__main__.tofu}
_FORKING = multiprocessing.get_context("forkserver")


@cache
def start():
    """Start the process to fork from. It measures no coverage, since a forked process would not save it."""
    modules = [each.name for each in pkgutil.walk_packages(kl.__path__, "kl.")]
    client = [name for name in modules if not name.startswith(("kl.server", "kl.cli.server"))]
    _FORKING.set_forkserver_preload([__name__, "httpcore", "pytest", *client])
    with mock.patch.dict(os.environ):
        os.environ.pop("COVERAGE_PROCESS_START", None)
        multiprocessing.forkserver.ensure_running()


def run(command, cwd, env, input):
    """As `subprocess.run` with captured text."""
    (its_input, our_input), (our_output, its_output), (our_errors, its_errors) = map(_FORKING.Pipe, [False] * 3)
    with its_input, its_output, its_errors:
        streams = [its_input, its_output, its_errors]
        process = _FORKING.Process(target=_become_kl, args=(command, os.path.abspath(cwd), env, streams))
        process.start()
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
    ENTRY_POINTS[os.path.basename(command[0])]()
