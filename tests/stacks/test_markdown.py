import random
from types import SimpleNamespace

import pytest

from kl.core.api.reviews import PlannedChange, PlanSummary, ValueChange
from kl.errors import BinaryFailedError
from kl.stacks.markdown import markdown
from kl.stacks.model import Result, SetResult, Stack


def result(name, status="planned", error=None, reason="", **actions):
    changes = [
        PlannedChange(f'{name}.{action}["é{n}"]', action, values=[ValueChange("note", f'"{n}"', f'"new{n}"')])
        for action, count in actions.items()
        for n in range(count)
    ]
    counts = {action.replace("destroy", "delete"): count for action, count in actions.items()}
    summary = PlanSummary(has_changes=True, headline=f"{len(changes)} changes.", counts=counts, changes=changes)
    outcome = SimpleNamespace(summary=summary, has_changes=True, head=None, changed=None) if actions else None
    return Result(Stack(name, "default", None, f"acme/prod/{name}"), status, outcome, error, reason)


def test_what_can_lose_data_comes_first_and_unchanged_stacks_take_one_line():
    failure = BinaryFailedError("Terraform failed to plan.\nhunter2")
    results = [result("same", "unchanged"), result("adds", create=2), result("waits", "waiting", reason="adds changes")]
    text = markdown(SetResult([*results, result("fails", "failed", failure), result("drops", destroy=1)]))
    rows = [line.split("`")[1] for line in text.splitlines() if line.startswith("| `")]
    assert rows == ["drops", "fails", "adds", "waits"]
    assert [line.split("/")[-1] for line in text.splitlines() if "Plan for `" in line] == ["drops`", "fails`", "adds`"]
    assert "**1 failed, 2 planned, 1 waiting, 1 unchanged.** In all: 1 to destroy, 2 to create." in text
    assert ("No changes in `same`." in text, "hunter2" in text) == (True, False)
    assert markdown(SetResult(results[:1])) == "### Plan for 1 stack\n\n**No changes.**\n"


@pytest.mark.parametrize("seed", range(8))
def test_any_set_fits_and_says_what_it_leaves_out(seed):
    chance = random.Random(seed)
    count, limit = chance.choice([3, 40, 600]), chance.choice([5_000, 65_000])
    results = [result(f"s{n}", create=chance.choice([1, 1, 1, 9_000 // count])) for n in range(count)]
    text = markdown(SetResult([*results, result("last", create=3000, destroy=3)]), max_bytes=limit)
    assert len(text.encode()) <= limit
    assert all(f'last.destroy["é{n}"]' in text for n in range(3))
    assert "not shown" in text
    assert (text.count("### Plan for `") == count + 1) != ("The details of" in text)


def test_a_large_plan_that_destroys_little_leaves_room_for_the_others():
    text = markdown(SetResult([result("small", create=1), result("large", create=3000, destroy=1)]))
    assert text.index('large.destroy["é0"]') < text.index('small.create["é0"]')


def test_a_folders_name_stays_text():
    name = "a|b\n/merge\n<img src=x> @all"
    text = markdown(SetResult([result(name, "skipped", reason=f"{name} failed"), result(name, create=1)]))
    assert not any(line.startswith(("/", "<img")) for line in text.splitlines())
    assert {line.count("|") for line in text.splitlines() if line.startswith("|")} == {4}
