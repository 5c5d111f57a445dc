import msgspec

from kl.core.state.diff import compare
from kl.core.state.model import State
from tests.support.documents import document, mark, output, state, thing


def changes(before, after, **options):
    return msgspec.json.decode(msgspec.json.encode(compare(before, after, **options)))


def test_objects_come_go_move_and_change():
    before = state(
        thing("t.gone"), thing("t.old", id="m"), thing("t.a[10]", n=1), thing("t.a[2]", n=1), thing("t.same")
    )
    after = state(
        thing("t.new"), thing("t.to", id="m"), thing("t.a[10]", n=True), thing("t.a[2]", n=2), thing("t.same")
    )
    assert [(c.address, c.action, c.previous_address) for c in compare(before, after)] == [
        ("t.a[2]", "changed", None),
        ("t.a[10]", "changed", None),
        ("t.gone", "removed", None),
        ("t.new", "added", None),
        ("t.to", "moved", "t.old"),
    ]


def test_attributes_by_path():
    before, after = thing("t.a", tags={"a": "1", "b": "2"}, x=None), thing("t.a", tags={"a": "3"}, needs=["t.b"])
    assert changes(state(before), state(after))[0]["attributes"] == [
        {"path": "tags.a", "before": "1", "after": "3"},
        {"path": "tags.b", "before": "2"},
        {"path": "(dependencies)", "after": ["t.b"]},
    ]


def test_a_mark_on_either_side_masks_both():
    marked = state(thing("t.a", mark("v"), v={"ab": "cd"}), outputs={"o": output("ef", sensitive=True)})
    plain = state(thing("t.a", v={"gh": "ij"}), outputs={"o": output("kl")})
    for pair in (marked, plain), (plain, marked):
        for change in changes(*pair):
            first = change["attributes"][0]
            assert (first["before"], first["after"], first["sensitive"]) == ("(sensitive)", "(sensitive)", True)


def test_a_copy_is_masked_by_the_other_side_s_secret():
    before, after = state(thing("t.a", mark("v"), v="planted")), state(thing("t.b", url="x:planted@y"))
    shown = str(changes(before, after, full=True))
    assert "url" in shown
    assert "planted" not in shown


def test_numbers_are_exact():
    def with_number(text):
        return State.parse(document(thing("t.a", n="N")).replace(b'"N"', text))

    found = compare(with_number(b"0.10000000000000000000001"), with_number(b"0.10000000000000000000002"))
    assert b'"after":0.10000000000000000000002' in msgspec.json.encode(found)


def test_layout_is_not_a_difference():
    data = document(thing("t.a", v=[1.5, {"a": None}]), outputs={"o": output("x")})
    assert compare(State.parse(data), State.parse(msgspec.json.format(data, indent=-1))) == []


def test_a_move_is_known_by_its_id_though_the_apply_also_changed_the_object():
    before = state(thing("t.old", id="m", tags=None, size=1), thing("t.east", id="same", region="east"))
    after = state(thing("module.a.t.new", id="m", tags={}, size=2), thing("t.west", id="same", region="west"))
    moved, *others = changes(before, after)
    assert (moved["action"], moved["previous_address"]) == ("moved", "t.old")
    assert moved["attributes"] == [{"path": "size", "before": 1, "after": 2}]
    assert [change["action"] for change in others] == ["removed", "added"]


def test_what_a_refresh_adds_for_a_managed_child_shows_only_in_full():
    def with_policies(*arns, tags):
        child = thing("role_attachment.a", role="r", policy_arn="arn:logs")
        return state(thing("role.r", id="r", arns=list(arns), nested=[{"tags": tags}]), child)

    built, refreshed = with_policies(tags=None), with_policies("arn:logs", tags={})
    assert compare(built, refreshed) == []
    assert [item.path for item in compare(built, refreshed, full=True)[0].attributes] == ["nested[0].tags", "arns[0]"]
    assert compare(refreshed, built)[0].attributes[0].before == msgspec.Raw(b'"arn:logs"')
    assert compare(refreshed, with_policies("arn:logs", "arn:admin", tags={}))[0].attributes[0].after == msgspec.Raw(
        b'"arn:admin"'
    )
