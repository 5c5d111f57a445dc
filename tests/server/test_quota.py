"""Limits, checks and reservations, on both databases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kl.core.api import quota
from kl.core.api.endpoint import Empty
from kl.errors import InvalidInputError, PolicyError, WrongLockError
from tests.support.processes import wait_for
from tests.support.remote import block, document, encrypted
from tests.support.slices import Slices


@pytest.fixture
def limit(remote, tenant):
    return lambda path="/prod", **figures: remote.server.limit(tenant + path, **figures)


def test_the_reply_has_the_contracts_fields(remote, limit):
    limit("/prod/app", soft=3, hard=5)
    remote.post(document(1, 2))
    body = {"state_name": remote.name, "planned_resource_delta": 99, "projected_resources": 4}
    reply = remote.server.http.post("/v1/api/quota/check", json=body).json()
    assert (reply["state_name"], reply["status"], reply["tenant"]["unlimited"]) == (remote.name, "soft_exceeded", True)
    assert reply["state"] == {
        "current": 2,
        "reserved": 0,
        "planned_delta": 2,
        "projected": 4,
        "soft_limit": 3,
        "hard_limit": 5,
        "remaining_soft": -1,
        "remaining_hard": 1,
        "unlimited": False,
        "soft_exceeded": True,
        "hard_exceeded": False,
    }
    with pytest.raises(InvalidInputError):
        remote.check()


def test_only_current_managed_instances_count(remote):
    replaced = block("old", 2)
    replaced["instances"][1] |= {"index_key": 0, "deposed": "0a1b2c3d"}
    remote.post(document(1, 2, replaced, block("read", 4, mode="data"), block("none", 0)))
    assert remote.remaining().state.current == 3


@pytest.mark.parametrize("path", ["", "/prod", "/prod/app"])
def test_each_level_stops_a_write_one_past_its_limit(remote, limit, path):
    limit(path, hard=5)
    remote.post(document(1, 5))
    error = remote.post(document(2, 6), expect=402).json()["error"]
    assert "1 over its hard limit of 5" in error["message"]
    assert (remote.get(), remote.head().kept_writes) == (document(1, 5), 1)


def test_levels_sum_their_own_states_only(remote):
    remote.post(document(1, 1))
    remote.sibling("db").post(document(1, 2))
    remote.sibling("app", "dev").post(document(1, 4))
    assert [level.current for _, level in remote.remaining().levels()] == [1, 3, 7]


def test_a_state_over_its_limit_can_be_locked_changed_and_shrunk(remote, limit):
    remote.post(document(1, 9))
    limit(hard=0)
    assert (remote.remaining().status, remote.check(0).status, remote.check(1).status) == (
        "hard_exceeded",
        "ok",
        "hard_exceeded",
    )
    remote.lock()
    remote.post(document(2, block("r", 9, "changed")), "one")
    remote.post(document(3, 8), "one")
    remote.post(document(4, 9), "one", 402)


def test_defaults_for_each_state_fall_back_figure_by_figure(remote, limit, tenant):
    limit("", each_state=True, soft=1, hard=30)
    limit("/prod", each_state=True, hard=20)
    assert (remote.remaining().state.soft_limit, remote.remaining().state.hard_limit) == (1, 20)
    assert remote.remaining().environment.unlimited
    limit("/prod/app", hard=0)
    assert remote.check(1).status == "hard_exceeded"
    remote.api.call(quota.UNSET_LIMIT, quota.UnsetLimit(remote.name, only="hard"))
    assert remote.remaining().state.hard_limit == 20
    listed = remote.api.call(quota.LIMITS, Empty()).limits
    assert [each.path for each in listed if each.path.startswith(tenant)] == [tenant, f"{tenant}/prod"]
    with pytest.raises(InvalidInputError, match="above the hard limit"):
        limit("/prod", each_state=True, soft=21)


def race(remote, attempt, entrants=6):
    with ThreadPoolExecutor(entrants) as pool:
        return sorted(pool.map(attempt, [remote.sibling(f"s{number}") for number in range(entrants)]))


def test_writes_racing_for_the_last_unit_never_both_succeed(remote, limit):
    for hard in range(1, 6):
        limit(hard=hard)

        def grow(rival, hard=hard):
            body = document(hard, rival.head().resources + 1)
            return rival.server.http.post(f"/v1/states/{rival.name}", content=body).status_code

        assert race(remote, grow) == [200] + [402] * 5
    assert remote.remaining().environment.current == 5


def test_reservations_racing_for_one_room_admit_one(remote, limit):
    limit(hard=10)
    assert race(remote, lambda rival: rival.check(6, reserve=True).status) == ["hard_exceeded"] * 5 + ["ok"]


def test_a_reservation_is_used_room_until_released_or_expired(remote, limit):
    limit(hard=10)
    rival = remote.sibling("rival")
    remote.check(6, reserve=True, holder="ann@ci")
    again = remote.check(6, reserve=True, holder="ann@ci")
    seen = rival.remaining()
    assert (seen.environment.reserved, [(each.holder, each.amount) for each in seen.reservations]) == (
        6,
        [("ann@ci", 6)],
    )
    rival.post(document(1, 5), expect=402)
    remote.api.call(quota.RELEASE, quota.Release(remote.name, again.reservation_id))
    rival.post(document(1, 5))
    assert remote.check(5, reserve=True, ttl_seconds=0.3).reservation_id
    wait_for(lambda: rival.remaining().environment.reserved == 0)


def test_a_soft_locks_reservation_passes_to_its_apply_and_is_never_counted_twice(remote, limit):
    def used():
        level = remote.sibling("rival").remaining().environment
        return level.current, level.reserved

    limit(hard=10)
    remote.soft_lock(for_plan=True)
    remote.check(6, reserve=True, soft_lock_id="soft")
    limit(hard=1)
    assert remote.check(6, soft_lock_id="soft").status == "ok", "what was admitted stands"
    assert remote.check(7, soft_lock_id="soft").status == "hard_exceeded"
    remote.lock(soft_lock_id="soft")
    assert used() == (0, 6)
    remote.post(document(1, 2), "one")
    assert used() == (2, 4)
    remote.post(document(2, 5), "one")
    remote.unlock()
    assert used() == (5, 0)


def test_a_reserved_apply_may_peak_up_to_twice_the_limit(remote, limit):
    limit(hard=5)
    remote.post(document(1, 5))
    remote.start(ticket="t")
    remote.check(0, reserve=True, run_id="run")
    remote.lock(ticket="t")
    remote.post(document(2, 10), "one")
    remote.post(document(3, 11), "one", 402)
    remote.post(document(4, 2), "one")
    assert remote.sibling("rival").check(1).status == "hard_exceeded", "the room it freed on the way is still its own"
    remote.post(document(5, 5), "one")
    assert remote.end().kept_writes == 0, "a later snapshot holds all that the refused one did"
    remote.lock("plain")
    remote.post(document(6, 6), "plain", 402)


def test_a_plain_apply_takes_up_its_tokens_reservation_once(remote, limit):
    limit(hard=3)
    remote.check(3, reserve=True)
    remote.lock()
    remote.post(document(1, 6), "one")
    remote.post(document(2, 3), "one")
    remote.unlock()
    assert remote.holders() == []


def test_nothing_is_reserved_on_a_hold_that_is_gone(remote):
    for field in ("run_id", "soft_lock_id"):
        with pytest.raises(WrongLockError):
            remote.check(1, reserve=True, **{field: "gone"})


def test_an_encrypted_state_counts_as_its_last_admitted_projection(remote, limit):
    remote.start(ticket="t")
    remote.check(projected_resources=4, reserve=True, run_id="run", encrypted=True)
    remote.lock(ticket="t")
    remote.post(encrypted(1), "one")
    remote.post(encrypted(2), "one")
    remote.end()
    remote.post(encrypted(3))
    assert (remote.remaining().state.current, remote.remaining().unverified) == (4, True)
    limit("", forbid_encrypted=True)
    remote.post(encrypted(4), expect=422)
    with pytest.raises(PolicyError):
        remote.check(0, encrypted=True)
    assert remote.head().kept_writes == 1
    remote.post(document(5, 2))
    assert (remote.remaining().state.current, remote.remaining().unverified) == (2, False)


@pytest.mark.parametrize("planned", [False, True])
def test_scoped_applies_under_one_soft_lock_are_not_promised_the_same_room(remote, limit, planned):
    limit(hard=10)
    state = Slices(remote.server, remote.name)
    remote.soft_lock()
    if planned:
        remote.check(6, reserve=True, soft_lock_id="soft")
    runs = [state.run(state.scope(name, writes=name), soft_lock_id="soft") for name in ("@a", "@b")]
    verdicts = [remote.check(6, reserve=True, run_id=run.id, soft_lock_id="soft").status for run in runs]
    assert verdicts == ["ok", "hard_exceeded"]
    assert remote.sibling("rival").remaining().environment.reserved == 6
    remote.check(4, reserve=True, run_id=runs[1].id, soft_lock_id="soft")
    assert remote.sibling("rival").remaining().environment.reserved == 10


@pytest.mark.parametrize("operation", ["state-push", "OperationTypeInvalid"])
def test_only_an_apply_takes_up_a_reservation(remote, limit, operation):
    limit(hard=3)
    remote.check(1, reserve=True)
    remote.lock(operation=operation)
    remote.post(document(1, 4), "one", 402)


@pytest.mark.parametrize(("growth", "left"), [(0, 0), (1, 1)], ids=["no changes", "failed early"])
def test_a_reservation_outlasts_an_apply_only_if_its_growth_is_still_to_come(remote, growth, left):
    remote.check(growth, reserve=True)
    remote.lock()
    remote.unlock()
    assert len(remote.holders()) == left
