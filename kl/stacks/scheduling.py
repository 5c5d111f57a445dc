"""Working on several stacks at once, in their order."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from kl.errors import KlError
from kl.terraform import runner

DEFAULT_JOBS = 4


class InDirectory(Protocol):
    @property
    def directory(self) -> str | Path: ...


StackT = TypeVar("StackT", bound=InDirectory)


def side_by_side(
    stacks: Sequence[StackT],
    work: Callable[[StackT], None],
    jobs: int,
    on_done: Callable[[StackT], None] = lambda _: None,
    waits_for: Callable[[StackT], Iterable[StackT]] = lambda _: (),
) -> None:
    """Call `work` in up to `jobs` threads, and `on_done` in this one. A stack waits only for those listed before it.

    The workspaces of one directory take turns, since Terraform and its providers write files there. After a signal or
    an exception nothing more is started, and it is raised once all that is running has ended.
    """
    position = {stack: number for number, stack in enumerate(stacks)}
    followers: list[list[int]] = [[] for _ in stacks]
    unfinished = []
    last_in: dict[str | Path, int] = {}
    for number, stack in enumerate(stacks):
        earlier = {position.get(each, number) for each in waits_for(stack)} | {last_in.get(stack.directory, number)}
        earlier = {each for each in earlier if each < number}
        for each in earlier:
            followers[each].append(number)
        unfinished.append(len(earlier))
        last_in[stack.directory] = number
    ready = [number for number, count in enumerate(unfinished) if not count]
    running: dict[Future[None], int] = {}
    with runner.signals(), runner.shielded(), ThreadPoolExecutor(jobs) as pool:
        while running or (ready and not runner.interrupted()):
            while ready and len(running) < jobs and not runner.interrupted():
                number = heapq.heappop(ready)
                running[pool.submit(work, stacks[number])] = number
            for future in sorted(wait(running, return_when=FIRST_COMPLETED).done, key=running.__getitem__):
                number = running.pop(future)
                future.result()
                on_done(stacks[number])
                for follower in followers[number]:
                    unfinished[follower] -= 1
                    if not unfinished[follower]:
                        heapq.heappush(ready, follower)
        runner.check_interrupt()


@contextmanager
def failure_to(record: Callable[[KlError], None], stack: InDirectory) -> Iterator[None]:
    """One stack's failure must not end the work on the others."""
    try:
        yield
    except KlError as error:
        record(error)
    except OSError as error:
        place = error.filename or stack.directory
        record(KlError(f"{place}: {error.strerror}.", "Check the path, its permissions and the free space."))
