import pytest

from kl.server.console.drawing.graph import Node, lay_out
from kl.server.model.tree import StateTree, StoredBlock, direct_edges, module_steps

EDGES = "ab bc ad de ed az"
TREE = StateTree(
    [
        StoredBlock("t.base", "managed", 1, []),
        StoredBlock('module.a["x.module.y"].t.one', "managed", 2, ["t.base"]),
        StoredBlock("module.a[10].module.b.t.deep", "managed", 3, ["module.a.t.one", "t.base"]),
        StoredBlock("module.a[2].data.t.read", "data", 0, ["module.ab.t.other"]),
        StoredBlock("module.ab.t.other", "managed", 1, []),
    ]
)


def test_a_key_may_look_like_a_module():
    assert module_steps('module.a["x.module.y\\"]"].t.module') == [('module.a["x.module.y\\"]"]',) * 2]


def test_a_module_lists_its_children_with_all_that_is_below_them():
    assert [(item.name, item.resources) for item in TREE.by_module_instance[""]] == [
        ('module.a["x.module.y"]', 2),
        ("module.a[2]", 0),
        ("module.a[10]", 3),
        ("module.ab", 1),
        ("t.base", 1),
    ]
    assert [(item.name, item.resources) for item in TREE.by_module_call["module.a"]] == [
        ("module.b", 3),
        ("t.one", 2),
        ("data.t.read", 0),
    ]


def test_dependencies_are_seen_from_one_module():
    assert TREE.needs_within("module.a") == {
        "module.a.t.one": {"t.base"},
        "module.a.module.b": {"module.a.t.one", "t.base"},
        "module.a.data.t.read": {"module.ab"},
    }
    assert TREE.affected_by(["t.base"]) == {"t.base", "module.a.t.one", "module.a.module.b.t.deep"}


@pytest.mark.parametrize(
    ("edges", "direct"),
    [("ab bc ac", "ab bc"), ("ab ba", "ab ba"), ("ab ba ac bc", "ab ba bc"), ("aa ab cd", "ab cd")],
)
def test_only_direct_edges_are_drawn(edges, direct):
    assert direct_edges(map(tuple, edges.split())) == set(map(tuple, direct.split()))


def test_a_node_stands_right_of_its_dependencies_and_on_no_other():
    picture = lay_out(
        [Node(name, name, "", "") for name in "abcdefg"], map(tuple, ["ab", "bc", "ad", "de", "ed", "az"])
    )
    boxes = {box.node.id: box for box in picture.boxes}
    assert boxes["a"].x < boxes["b"].x < boxes["c"].x
    assert len({(box.x, box.y) for box in boxes.values()}) == 7
    assert len(picture.links) == 5
