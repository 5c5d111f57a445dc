"""The order and the scheduler, on seeded graphs with no Terraform."""

import itertools
import random
import threading
import time

import pytest

from kl.errors import InvalidInputError
from kl.stacks.model import Stack
from kl.stacks.order import Order
from kl.stacks.scheduling import side_by_side


def graph(seed, size):
    chance = random.Random(seed)
    stacks = [Stack(f"d{chance.randrange(size)}", f"w{number}", None) for number in range(size)]
    for number, stack in enumerate(stacks):
        stack.after = chance.sample(stacks[:number], min(number, chance.randrange(3)))
    return chance.sample(stacks, size)


@pytest.mark.parametrize("seed", range(10))
def test_a_stack_starts_after_those_that_it_follows_and_alone_in_its_directory(seed):
    order = Order(graph(seed, 40))
    order.sort()
    running, done, guard = [], [], threading.Lock()

    def work(stack):
        with guard:
            assert set(stack.after) <= set(done)
            assert len(running) < 3
            assert stack.directory not in running
            running.append(stack.directory)
        time.sleep(0.001)
        with guard:
            running.remove(stack.directory)

    side_by_side(order.stacks, work, 3, done.append, lambda stack: stack.after)
    assert sorted(map(id, done)) == sorted(map(id, order.stacks))


def test_a_long_chain_is_sorted_and_a_circle_in_it_is_drawn_alone():
    stacks = [Stack(f"d{number}", "default", None) for number in range(5000)]
    for stack, earlier in itertools.pairwise(stacks):
        stack.after = [earlier]
    order = Order(stacks)
    order.sort()
    assert order.stacks == stacks[::-1]
    stacks[9].after.append(stacks[7])
    with pytest.raises(InvalidInputError, match=": d7 -> d8 -> d9 -> d7\n"):
        Order(stacks).sort()


def test_after_an_exception_what_runs_may_end_and_nothing_starts():
    stacks = [Stack(name, "default", None) for name in "abc"]
    failed, ended = threading.Event(), []

    def work(stack):
        if stack.directory == "a":
            failed.set()
            raise ZeroDivisionError
        failed.wait(60)
        ended.append(stack.directory)

    with pytest.raises(ZeroDivisionError):
        side_by_side(stacks, work, 2, waits_for=lambda stack: stacks[:1] if stack.directory == "c" else [])
    assert ended == ["b"]
