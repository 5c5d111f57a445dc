import pytest

from kl.server.model.merge import evidence, merge
from tests.support.documents import output, state, thing
from tests.support.shorthand import state_of, words_of


@pytest.mark.parametrize(
    ("base", "kept", "current", "merged"),
    [
        pytest.param("a1", "a1 b1", "a1 c1", "a1 b1 c1", id="both add"),
        pytest.param("a1 b1", "a1=x b1", "a1 b1=y", "a1=x b1=y", id="both update"),
        pytest.param("a1 b1", "b1", "a1 b1 c1", "b1 c1", id="kept destroys"),
        pytest.param("a1 b1", "a1 b1 c1", "b1", "b1 c1", id="current destroys"),
        pytest.param("a1", "a2", "a1 c1", "a2 c1", id="kept replaces"),
        pytest.param("a1 b1", "a1=x", "a1=x", "a1=x", id="both do the same"),
        pytest.param("", "a1", "b1", "a1 b1", id="no base"),
    ],
)
def test_work_on_different_objects_is_combined(base, kept, current, merged):
    result = merge(*map(state_of, (base, kept, current)))
    assert (words_of(result.state), result.clashes) == (merged, [])


@pytest.mark.parametrize(
    ("base", "kept", "current"),
    [("", "a1", "a2"), ("a1", "a1=x", "a1=y"), ("a1", "", "a1=y"), ("a1", "a1=x", ""), ("a1", "a2", "a1=y")],
)
@pytest.mark.parametrize("prefer", [None, "kept", "current"])
def test_work_on_one_object_clashes_and_a_choice_covers_only_that(base, kept, current, prefer):
    result = merge(state_of(base), state_of(f"{kept} m1"), state_of(f"{current} n1"), prefer)
    assert result.clashes == ["t.a"]
    assert words_of(result.state) == f"{kept if prefer == 'kept' else current} m1 n1".strip()


def test_a_slice_removes_only_what_it_covers_but_adds_all_that_it_built():
    result = merge(state_of("a1 b1"), state_of("c1"), state_of("a1 b1"), covers={"t.a"}.__contains__)
    assert words_of(result.state) == "b1 c1"


def test_an_output_never_clashes():
    base, kept, current = (state(outputs={"o": output(value)}) for value in "abc")
    result = merge(base, kept, current, "kept")
    assert (result.clashes, result.state.outputs) == ([], current.outputs)


def test_an_object_that_the_winner_uses_is_not_also_left_deposed():
    kept = state(thing("t.a", id="a2"), thing("t.a", id="a1", value="", deposed="0000aaaa"))
    assert words_of(merge(state_of("a1"), kept, state_of("a1=y"), "current").state) == "a1=y"


def test_one_object_at_two_addresses_is_named():
    assert merge(state_of(""), state(thing("t.b", id="a1")), state_of("a1")).doubles == [("t.b", "t.a")]


@pytest.mark.parametrize(
    ("document", "before", "after", "missed", "shared", "proof"),
    [
        ("a1 b1", "a1", "a1 b1", set(), True, True),
        ("a1", "a1", "a1 b1", {"t.b"}, False, False),
        ("a1 b2", "a1", "a1 b1", {"t.b"}, False, False),
        ("a1=x", "a1", "a1=x", set(), True, False),
        ("a1=y", "a1", "a1=x", set(), False, False),
        ("", "a1", "", set(), False, False),
    ],
)
def test_whether_a_document_saw_a_write(document, before, after, missed, shared, proof):
    assert evidence(*map(state_of, (document, before, after))) == (missed, shared, proof)
