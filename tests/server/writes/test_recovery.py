"""Kept writes and clients' copies, on both databases."""

import json
import uuid

import pytest

from kl.client.api import Api
from kl.core.api import recovery
from kl.core.api.slices import Scope, Slice
from kl.errors import ConflictError, LockedError, NotFoundError, QuotaExceededError
from kl.state.recovery import ClientFile, Recoverer
from tests.support.access import new_token
from tests.support.remote import block, document, encrypted
from tests.support.slices import Slices, as_document


def work(remote, prefer=None, api=None):
    return Recoverer(api or remote.api, remote.name, prefer)


def accept(remote, source="latest", prefer=None, api=None, force=False):
    doing = work(remote, prefer, api)
    chosen = doing.choose(source) if isinstance(source, str) else ClientFile(source, force)
    return doing.accept(chosen, doing.preview(chosen))


def values(remote):
    blocks = json.loads(remote.get())["resources"]
    return {each["name"]: [instance["attributes"]["input"] for instance in each["instances"]] for each in blocks}


def lose_lock_then(remote, base, newer, late):
    """A run starts from `base` and loses its lock; someone else writes `newer`; its own write comes late."""
    remote.post(base)
    remote.lock()
    remote.request("UNLOCK")
    remote.post(newer)
    if late:
        remote.post(late, "one", 409)


def test_a_write_refused_for_quota_comes_back_as_it_was(remote):
    remote.server.limit(remote.name, hard=1)
    remote.lock()
    remote.post(document(1, 2, lineage="first try"), "one", 402)
    remote.post(document(1, 3), "one", 402)
    (write,) = work(remote).kept()
    assert (write.code, write.who, write.resources) == ("quota_exceeded", "ann@laptop", 3)
    assert work(remote).document(write) == document(1, 3)
    with pytest.raises(LockedError):
        accept(remote)
    remote.unlock()
    report = accept(remote)
    assert (report.outcome, len(report.changes), report.quota.status) == ("exact", 3, "hard_exceeded")
    assert (remote.get(), remote.head().kept_writes) == (document(1, 3), 0)


def test_accepting_over_the_hard_limit_needs_an_admin(remote):
    remote.server.limit(remote.name, hard=1)
    remote.post(document(1, 2), expect=402)
    with Api(remote.server.url, new_token(remote.server, "apply")) as api:
        with pytest.raises(QuotaExceededError) as refusal:
            accept(remote, api=api)
        assert "admin" in refusal.value.hint
        assert remote.head().kept_writes == 1
        remote.server.limit(remote.name, hard=2)
        assert accept(remote, api=api).applied


BASE = document(7, block("a", 2), block("b"), block("gone"), block("theirs_gone"), outputs={"x": "0", "y": "0"})
NEWER = document(8, block("a", 2), block("b", 1, "new"), block("gone"), block("theirs"), outputs={"x": "0", "y": "2"})
LATE = document(10, block("a", 3), block("b"), block("theirs_gone"), block("mine"), outputs={"x": "1", "y": "1"})
BOTH = {"a": ["", "", ""], "b": ["new"], "mine": [""], "theirs": [""]}


@pytest.mark.parametrize("way", ["kept", "file of a kept write", "file alone"])
def test_work_on_different_resources_is_merged(remote, way):
    lose_lock_then(remote, BASE, NEWER, None if way == "file alone" else LATE)
    report = accept(remote, "latest" if way == "kept" else LATE)
    stored = json.loads(remote.get())
    assert (report.outcome, values(remote), stored["serial"], stored["lineage"]) == ("merged", BOTH, 9, "main")
    assert {name: output["value"] for name, output in stored["outputs"].items()} == {"x": "1", "y": "2"}
    assert (remote.head().resources, remote.head().kept_writes) == (6, 0)


def test_a_files_higher_serial_is_no_proof_that_it_saw_newer_work(remote):
    remote.post(document(7, block("a")))
    remote.post(document(8, block("a"), block("theirs")))
    accept(remote, document(9, block("a"), block("mine")))
    assert set(values(remote)) == {"a", "mine", "theirs"}


def test_a_file_that_follows_the_newest_version_is_stored_as_it_is(remote):
    remote.post(document(1, block("a", 1, "1")))
    remote.post(document(2, block("a", 1, "2")))
    assert accept(remote, body := document(3, block("a", 1, "3"))).outcome == "exact"
    assert remote.get() == body
    assert accept(remote, body).outcome == "nothing"
    assert (accept(remote, document(4, block("a", 1, "3"))).outcome, remote.head().version) == ("nothing", 3)


@pytest.mark.parametrize(("prefer", "winner"), [("kept", "mine"), ("current", "theirs")])
def test_a_clash_is_named_and_needs_a_choice(remote, prefer, winner):
    newer, late = document(8, block("a", 1, "theirs")), document(8, block("a", 1, "mine"), block("b"))
    lose_lock_then(remote, document(7, block("a")), newer, late)
    with pytest.raises(ConflictError, match=r"both sides changed terraform_data\.a\[0\]"):
        accept(remote)
    assert (remote.get(), remote.head().kept_writes) == (newer, 1)
    accept(remote, prefer=prefer)
    assert values(remote) == {"a": [winner], "b": [""]}


def test_what_was_approved_is_what_is_stored(remote):
    lose_lock_then(remote, BASE, NEWER, LATE)
    write = work(remote).choose("latest")
    approved = work(remote).preview(write)
    remote.post(document(9, block("other")))
    with pytest.raises(ConflictError, match="moved on"):
        work(remote, "kept").accept(write, approved)


def test_a_file_of_another_lineage_needs_force_and_removes_nothing(remote):
    remote.post(document(1, block("a")))
    stranger = document(5, block("b"), lineage="other")
    with pytest.raises(ConflictError, match="another state"):
        accept(remote, stranger)
    assert "removes nothing" in accept(remote, stranger, force=True).notes[0]
    assert (set(values(remote)), remote.head().lineage) == ({"a", "b"}, "main")


@pytest.mark.parametrize("kept", [True, False])
def test_an_encrypted_write_never_replaces_newer_work_unasked(remote, kept):
    late = encrypted(9)
    lose_lock_then(remote, encrypted(7), encrypted(8), None)
    if kept:
        remote.post(late, "one", 409)
    with pytest.raises(ConflictError, match="the whole state"):
        accept(remote, late)
    accept(remote, late, "kept")
    assert (remote.get(), remote.head().kept_writes) == (late, 0)


@pytest.mark.parametrize("way", ["kept", "file"])
def test_a_scoped_runs_late_snapshot_is_merged_and_never_replaces_the_state(remote, way):
    remote.post(document(1, block("a"), block("b")))
    lineage, unit = "kl-slice-0123abcd", ["terraform_data.a"]
    remote.start(scope=Scope(Slice(lineage, "main", 1, unit), writes=unit))
    path = f"/v1/slices/{remote.name}?run=run"
    remote.server.http.post(path, content=document(2, block("a", 2, "half"), lineage=lineage)).raise_for_status()
    remote.end()
    remote.post(document(3, block("a", 2, "half"), block("b", 1, "new")))
    late = document(3, block("a", 3, "done"), lineage=lineage)
    if way == "kept":
        assert remote.server.http.post(path, content=late).status_code == 409
    accept(remote, "latest" if way == "kept" else late)
    assert (values(remote), remote.head().lineage) == ({"a": ["done"] * 3, "b": ["new"]}, "main")


def test_pushing_the_same_content_resolves_a_kept_write(remote):
    remote.soft_lock()
    remote.post(document(4, 2), expect=423)
    remote.soft_unlock()
    remote.post(document(1, 2, lineage="made by state push"))
    assert remote.head().kept_writes == 0


def test_every_refused_write_is_kept_and_one_can_be_discarded(remote):
    remote.post(document(99))
    for count in range(1, 26):
        remote.post(document(1, count), expect=409)
    found = work(remote).kept()
    assert [write.resources for write in found] == list(range(25, 0, -1))
    with pytest.raises(NotFoundError):
        remote.api.call(recovery.DOCUMENT, recovery.OfKept(remote.sibling("other").name, found[0].id))
    work(remote).discard(found[0])
    assert work(remote).kept() == found[1:]


def test_a_first_write_without_a_lineage_is_given_one(remote):
    assert accept(remote, document(0, 2, lineage="")).notes == []
    assert (remote.head().resources, len(remote.head().lineage)) == (2, 36)


def made(name, by, value=""):
    """An object whose id tells who created it."""
    one = block(name, 1, value)
    one["instances"][0]["attributes"]["id"] = by
    return one


def apply_with_no_write(remote):
    remote.lock(lock := str(uuid.uuid4()))
    remote.unlock(lock)


@pytest.mark.parametrize("way", ["in time", "kept", "file"])
@pytest.mark.parametrize("left", [{'@a["x"]': 2, '@a["new"]': 2}, {}])
def test_the_instances_that_a_slice_left_out_of_a_row_are_never_lost(remote, way, left):
    slices = Slices(remote.server, remote.name)
    others = {'@a["other"]': 1, "@b": 1}
    slices.store({'@a["x"]': 1, '@a["y"]': 1} | others)
    scope = slices.scope("@a", writes="@a")
    scope.slice.instances = {"terraform_data.a": ["new", "x", "y"]}
    with slices.run(scope) as run:
        assert (slices.values(run.read()), run.started.slice_resources) == ({'@a["x"]': 1, '@a["y"]': 1}, 2)
        if way == "in time":
            run.save(left)
    if way == "kept":
        run.save(left, expect=409)
    if way != "in time":
        accept(remote, "latest" if way == "kept" else as_document(left, serial=2, lineage=run.lineage))
    assert slices.values() == others | left


def test_a_file_never_replaces_the_object_that_a_retry_created(remote):
    remote.post(document(1, block("a")))
    remote.post(document(2, block("a"), made("db", "retry")))
    with pytest.raises(ConflictError, match=r"both sides changed terraform_data\.db"):
        accept(remote, document(3, block("a"), made("db", "first try")))


def test_making_the_same_update_is_no_proof_that_a_file_saw_what_came_before(remote):
    remote.post(document(1, block("a")))
    remote.post(document(2, block("a"), block("theirs")))
    remote.post(document(3, block("a", 1, "new"), block("theirs")))
    accept(remote, document(4, block("a", 1, "new"), block("mine")))
    assert values(remote) == {"a": ["new"], "mine": [""], "theirs": [""]}


def test_a_file_that_holds_a_newer_object_may_remove_an_older_one(remote):
    for serial, names in enumerate(["a", "ab", "abc"], 1):
        remote.post(document(serial, *map(block, names)))
    remote.post(document(4, block("a", 1, "new"), block("b"), block("c")))
    assert accept(remote, document(5, block("a", 1, "newer"), block("c"))).outcome == "exact"


@pytest.mark.parametrize("write", [encrypted, lambda n: document(n, block("a", 1, str(n)))], ids=["encrypted", "clear"])
def test_a_later_apply_with_no_changes_is_not_taken_for_a_files_own(remote, write):
    remote.post(write(1))
    apply_with_no_write(remote)
    remote.post(write(2))
    apply_with_no_write(remote)
    with pytest.raises(ConflictError, match="both sides changed"):
        accept(remote, write(5))


def test_a_first_apply_that_took_over_a_rivals_lineage_has_not_seen_its_work(remote):
    apply_with_no_write(remote)
    remote.post(document(1, block("theirs")))
    accept(remote, document(2, block("mine")))
    assert set(values(remote)) == {"mine", "theirs"}


def test_a_rivals_state_sent_back_by_a_first_apply_does_not_supersede_its_own_snapshot(remote):
    remote.lock()
    remote.request("UNLOCK")
    remote.post(mine := document(1, block("mine"), lineage="own"), "one", 409)
    remote.post(document(1, block("theirs")))
    remote.post(document(1, block("theirs"), terraform_version="1.15.5"), "one", 409)
    assert mine in map(work(remote).document, work(remote).kept())


def test_a_slice_supersedes_only_its_own_runs_writes(remote):
    state = Slices(remote.server, remote.name)
    state.store({"@a": 1, "@b": 1})
    with state.start("@a", removes="@a") as late:
        pass
    late.save({}, expect=409)
    state.apply("@b", {}, removes="@b")
    accept(remote)
    assert state.values() == {}


@pytest.mark.parametrize("status", [409, 423])
def test_an_apply_without_a_lock_cannot_count_its_way_past_a_rival(remote, status):
    remote.post(document(5, block("a")))
    remote.lock()
    remote.post(theirs := document(6, block("a"), block("theirs")), "one")
    if status == 409:
        remote.unlock()
    remote.post(document(6, block("a"), block("mine")), expect=status)
    remote.unlock()
    for serial in (7, 8):
        remote.post(document(serial, block("a"), block("mine"), block("more", serial)), expect=409)
    assert remote.get() == theirs
    remote.post(document(7, block("a"), made("mine", "a fresh apply")))


def test_a_merge_warns_when_two_addresses_would_record_one_object(remote):
    updated, moved = document(8, made("old", "i-1", "new")), document(8, made("renamed", "i-1"))
    lose_lock_then(remote, document(7, made("old", "i-1")), updated, moved)
    (note,) = work(remote, "current").preview(work(remote).choose("latest")).notes
    assert "terraform_data.renamed[0] and terraform_data.old[0]" in note
    assert accept(remote, prefer="kept").notes == []


def test_a_deposed_object_goes_with_the_side_that_won_its_instance(remote):
    replaced = made("a", "i-2")
    replaced["instances"].append(made("a", "i-1")["instances"][0] | {"deposed": "0a1b2c3d"})
    lose_lock_then(remote, document(7, made("a", "i-1")), document(8, made("a", "i-1", "new")), document(8, replaced))
    accept(remote, prefer="current")
    assert values(remote) == {"a": ["new"]}, "the next apply would destroy i-1, which is in use"


def test_the_file_of_a_first_write_is_known_by_the_lineage_of_its_last_try(remote):
    remote.post(document(1, block("theirs")))
    for lineage in ("snapshot", "final"):
        remote.post(late := document(1, block("mine"), lineage=lineage), "lost", 409)
    accept(remote, late)
    assert (set(values(remote)), remote.head().kept_writes) == ({"mine", "theirs"}, 0)
