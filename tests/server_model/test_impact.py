import pytest

from kl.core.addresses import Address
from kl.errors import NotFoundError
from kl.server.model.impact import impact
from tests.support.documents import state, thing


def tree(whole, address):
    return [(d.address, d.instances, d.via, d.depth) for d in impact(whole, Address.parse(address))]


NETWORK = state(
    thing("t.vpc"),
    thing("t.subnet[0]", needs=["t.vpc"]),
    thing("t.subnet[1]", needs=["t.vpc"]),
    *(thing(f'module.app["{key}"].t.vm', needs=["t.subnet", "t.vpc"]) for key in "ab"),
    thing("t.dns", needs=["module.app.t.vm"]),
    thing("t.apart", needs=["t.removed"]),
)


def test_each_dependent_hangs_from_its_nearest_cause():
    assert tree(NETWORK, "t.vpc") == [
        ("t.subnet", 2, "t.vpc", 1),
        ("module.app.t.vm", 2, "t.subnet", 2),
        ("t.dns", 1, "module.app.t.vm", 3),
    ]


def test_modules_leaves_and_removed_resources():
    assert tree(NETWORK, 'module.app["a"]') == [("t.dns", 1, "module.app.t.vm", 1)]
    assert tree(NETWORK, "t.dns") == []
    assert tree(NETWORK, "t.removed") == [("t.apart", 1, "t.removed", 1)]
    with pytest.raises(NotFoundError):
        tree(NETWORK, "t.nothing")


def test_cycles_and_long_chains_end():
    loop = state(thing("t.a"), thing("t.b", needs=["t.a", "t.c"]), thing("t.c", needs=["t.b"]))
    assert [row[0] for row in tree(loop, "t.a")] == ["t.b", "t.c"]
    chain = state(*(thing(f"t.n{n}", needs=[f"t.n{n - 1}"]) for n in range(2000)))
    assert tree(chain, "t.n0")[-1] == ("t.n1999", 1, "t.n1998", 1999)
