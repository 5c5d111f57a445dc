"""Two processes stand in for two applies in one directory, and write errored.tfstate as the binary does."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from kl.terraform import errored_file, runner, streams

APPLY = """
import os, sys
from pathlib import Path
from kl.terraform import runner
from kl.terraform.errored_file import kept_apart

with kept_apart(Path.cwd(), Path("own", sys.argv[1])) as alone:
    print(alone, flush=True)
    script = f"read go; echo {sys.argv[1]} > errored.tfstate; echo written; read end"
    runner.run(["sh", "-c", script], cwd=Path.cwd(), env=os.environ)
"""


def start(stack, directory, name):
    command = [sys.executable, "-c", APPLY, name]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    process = stack.enter_context(subprocess.Popen(command, cwd=directory, text=True, bufsize=1, **pipes))
    return process, process.stdout.readline().strip()


def fail(process):
    process.stdin.write("go\n")
    assert process.stdout.readline() == "written\n"


def test_each_of_two_applies_writes_its_own_file_and_the_last_removes_the_link(tmp_path):
    with ExitStack() as stack:
        (first, first_alone), (second, second_alone) = start(stack, tmp_path, "a"), start(stack, tmp_path, "b")
        fail(first)
        fail(second)
        errored_file.remove_stale_link(tmp_path)
        assert ((tmp_path / "errored.tfstate").is_symlink(), errored_file.found_in(tmp_path)) == (True, [])
    assert (first_alone, second_alone) == ("True", "False")
    assert [(tmp_path / "own" / name).read_text() for name in "ab"] == ["a\n", "b\n"]
    assert [path.name for path in tmp_path.iterdir()] == ["own"]


def test_a_file_that_is_there_already_is_never_overwritten(tmp_path):
    (tmp_path / "errored.tfstate").write_text("earlier\n")
    with ExitStack() as stack:
        fail(start(stack, tmp_path, "a")[0])
        fail(start(stack, tmp_path, "b")[0])
    assert sorted(path.read_text() for path in errored_file.found_in(tmp_path)) == ["a\n", "earlier\n"]
    assert (tmp_path / "own/b").read_text() == "b\n"


def test_applies_in_the_threads_of_one_process_each_get_their_own_file(tmp_path):
    names = "abcdef"
    all_inside = threading.Barrier(len(names))

    def apply(name):
        with errored_file.kept_apart(tmp_path, tmp_path / "own" / name):
            all_inside.wait(60)
            script = f"echo {name} > errored.tfstate"
            runner.run(["sh", "-c", script], cwd=tmp_path, env=os.environ, output=streams.CAPTURED)
            all_inside.wait(60)

    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(apply, names))
    assert [(tmp_path / "own" / name).read_text() for name in names] == [f"{name}\n" for name in names]
