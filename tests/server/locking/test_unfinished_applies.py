"""Applies that end without saving their result."""

import pytest

from kl.core.api import holds, inspect, unfinished
from kl.core.api.endpoint import OfState
from kl.errors import InvalidInputError, NotFoundError, WrongLockError
from tests.support.access import events, new_token
from tests.support.console import Console
from tests.support.hcl_text import expand
from tests.support.processes import wait_for
from tests.support.remote import block, document

NEW, SECOND, REPLACED = expand("@new[0] @new[1] @old[0]").split()


def begin(remote, creates, run="run", **fields):
    remote.start(run, who="ann@ci", **fields)
    remote.api.call(unfinished.BEGIN, unfinished.BeginApply(remote.name, run, creates, blocks=[]))


def named(remote):
    return [each.addresses for each in remote.head().unfinished_applies]


def with_id(row, identity):
    return row | {"instances": [row["instances"][0] | {"attributes": {"id": identity}}]}


@pytest.mark.parametrize("end", ["killed", "forced", "expired"])
def test_what_it_meant_to_build_is_named_until_the_state_has_it(remote, tenant, end):
    remote.post(document(1, block("old")))
    begin(remote, [NEW, SECOND, REPLACED], ticket="t", lease_seconds=2 if end == "expired" else 300)
    remote.lock("binary", ticket="t")
    remote.post(document(2, block("old", value="refreshed"), block("new")), lock="binary")
    assert named(remote) == []
    if end == "killed":
        remote.end(killed=True)
    elif end == "forced":
        remote.api.call(holds.FORCE_UNLOCK, holds.OfHold(remote.name, "run"))
    else:
        wait_for(lambda: named(remote))
    assert named(remote) == [[SECOND, REPLACED]]
    assert remote.api.call(inspect.STATUS, OfState(remote.name)).unfinished_applies[0].who == "ann@ci"

    remote.lock()
    remote.post(document(3, block("old"), block("new", 2)), lock="one")
    remote.unlock()
    (event,) = events(remote.server, tenant, action="apply.unfinished")
    assert event.detail["addresses"] == [SECOND, REPLACED]
    # An address that was settled once does not come back when its object is destroyed.
    remote.post(document(4, block("old")))
    assert named(remote) == [[REPLACED]]
    remote.post(document(5, with_id(block("old"), "another")))
    assert named(remote) == []


def test_an_apply_that_saved_its_result_leaves_no_mark_even_if_it_failed(remote):
    begin(remote, [NEW])
    assert remote.end().unfinished_applies == []


def test_a_later_apply_that_builds_the_object_or_a_person_ends_the_warning(remote, tenant):
    begin(remote, [NEW, "terraform_data.<b>"])
    remote.end(killed=True)
    with Console(remote.server, new_token(remote.server, "read", tenant)) as console:
        page = console.get(f"states/{remote.name}").text
        assert f"An apply of {remote.name} never finished" in console.get("").text
    assert "never finished" in page
    assert "terraform_data.&lt;b&gt;" in page

    begin(remote, [NEW], "second")
    with pytest.raises(NotFoundError):
        remote.api.call(unfinished.DISMISS, unfinished.Dismiss(remote.name, "second"))
    remote.end("second", applied=True)
    assert named(remote) == [["terraform_data.<b>"]]
    remote.api.call(unfinished.DISMISS, unfinished.Dismiss(remote.name, "run"))
    assert named(remote) == []
    assert len(events(remote.server, tenant, action="apply.dismiss")) == 1


def test_only_a_live_apply_may_say_what_it_builds(remote):
    with pytest.raises(WrongLockError):
        remote.api.call(unfinished.BEGIN, unfinished.BeginApply(remote.name, "run", [NEW]))
    with pytest.raises(InvalidInputError):
        begin(remote, [NEW], operation="plan")
