import pytest

from kl.config.block_types import TOP_LEVEL
from kl.core.slicing.units import NOTICES, Unit


@pytest.mark.parametrize(
    "kind", [kind for kind, each in TOP_LEVEL.items() if each.prefix is not None or each.addresses]
)
def test_the_server_knows_each_kind_of_block_by_its_name(kind):
    """If this fails for a new kind, list it in kl/core/slicing/units.py."""
    known = TOP_LEVEL[kind]
    name = f"{kind}.main.tf:1" if known.addresses else known.prefix + ".".join("ab"[: known.labels])
    assert Unit((), name).is_managed == (kind == "resource")
    assert (kind in NOTICES) == bool(known.addresses)
