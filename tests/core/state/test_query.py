import pytest

from kl.core.state.model import ResourceBlock
from kl.core.state.query import Query
from kl.core.state.sensitive import MASK, Secrets
from kl.errors import UsageError
from tests.support.documents import mark, state, thing

AWS = 'provider["registry.terraform.io/hashicorp/aws"]'
STATE = state(
    thing("aws_vm.web[0]", provider=AWS, size="small", tags={"team": "web", "a=b": "c"}, ports=[80, 443]),
    thing("aws_vm.web[1]", provider=AWS, size="large", tags={}, data="login planted-1"),
    thing('module.db["eu"].aws_db.main', mark("auth"), provider=AWS + ".west", auth={"key": "planted-1"}, on=True),
    thing("module.dbx.data.t.x"),
)
WEB0, WEB1, DB, DATA = (block.address_of(instance) for block, instance in STATE.objects())


def find(**filters):
    query = Query(**filters)
    return {
        block.address_of(instance): shown
        for block in STATE.blocks
        if query.admits(block.address)
        for instance, shown in query.matches(block, lambda: Secrets.of(STATE))
    }


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"types": ["aws_db", "t"]}, [DB, DATA]),
        ({"types": ["aws_*"], "module": "root"}, [WEB0, WEB1]),
        ({"module": "db"}, [DB]),
        ({"module": 'module.db["us"]'}, []),
        ({"mode": "data"}, [DATA]),
        ({"provider": "hashicorp/aws"}, [WEB0, WEB1, DB]),
        ({"provider": "aws.west"}, [DB]),
        ({"address": "aws_vm.web"}, [WEB0, WEB1]),
        ({"address": "*.web[1]"}, [WEB1]),
        ({"conditions": ["size=s*", "ports=443"]}, [WEB0]),
        ({"conditions": ["size!=small"]}, [WEB1]),
        ({"conditions": ["tags"]}, [WEB0]),
        ({"conditions": ['tags["a=b"]=c']}, [WEB0]),
        ({"conditions": ["*=true"]}, [DB]),
    ],
)
def test_filters(filters, expected):
    assert list(find(**filters)) == expected


@pytest.mark.parametrize(
    "condition", ["*=*planted*", "auth.key=p*", "auth.key!=q*", "auth.key", "auth", "auth=*", "data=login*", "data!=x"]
)
def test_no_condition_sees_a_masked_value(condition):
    assert find(conditions=[condition]) == {}


def test_shown_values_are_masked_whether_or_not_the_key_exists():
    found = find(types=["aws_*"], show=["ports", "data", "auth.key", "auth.other"])
    assert found == {WEB0: {"ports": "[80,443]"}, WEB1: {"data": MASK}, DB: {"auth.key": MASK, "auth.other": MASK}}


def test_a_value_is_found_however_its_json_is_spelled():
    block = ResourceBlock(STATE.blocks[0].raw.replace(b"small", b"sm\\u0061ll"))
    assert len(list(Query(conditions=["size=small"]).matches(block, Secrets))) == 1


def test_a_condition_needs_a_path():
    with pytest.raises(UsageError):
        Query(conditions=["=x"])


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["!tags.team"], [WEB1]),
        (["!tags.owner", "size=small"], [WEB0]),
        (["!ports"], [WEB1, DB]),
        (["!ports", "!on"], [WEB1]),
        (["!auth"], [WEB0, WEB1]),
        # Whether a masked value has a key must not show.
        (["!auth.key"], []),
        (["!auth.other"], []),
        (["!*.key"], [WEB0, WEB1, DB]),
    ],
)
def test_objects_that_lack_an_attribute(conditions, expected):
    assert list(find(conditions=conditions)) == expected


@pytest.mark.parametrize("condition", ["!", "!tags.team=web"])
def test_what_is_missing_has_a_path_and_no_value(condition):
    with pytest.raises(UsageError, match="with no value"):
        Query(conditions=[condition])


@pytest.mark.parametrize(
    ("attributes", "marks", "has_owner"),
    [
        ({"tags": None, "tags_all": {"cost:owner": "ann"}}, [], True),
        ({"tags": {"cost:owner": "ann"}}, [], True),
        ({"tag": [{"key": "Name", "value": "web"}, {"key": "cost:owner", "value": "ann"}]}, [], True),
        ({"tags": [{"key": "cost:owner", "value": "ann"}]}, [], True),
        ({"tags": {"Name": "ann"}, "tags_all": {"Name": "ann"}}, [], False),
        ({"tag": [{"key": "Name", "value": "cost:owner"}]}, [], False),
        ({"tag": []}, [], False),
        # Neither search may tell what a masked key is.
        ({"tag": [{"key": "cost:owner", "value": "ann"}]}, [mark("tag", 0, "key")], None),
        ({"tag": [{"key": "Name", "value": "ann"}]}, [mark("tag", 0, "key")], None),
        ({"tag": [{"key": "Name", "value": "ann"}]}, [mark("tag")], None),
        ({"tags": None, "tags_all": {"Name": "ann"}}, [mark("tags_all")], None),
    ],
)
def test_a_tag_is_found_wherever_the_provider_records_it(attributes, marks, has_owner):
    whole = state(thing("t.a", *marks, **attributes))

    def shown(**filters):
        return [values for _, values in Query(**filters).matches(whole.blocks[0], lambda: Secrets.of(whole))]

    for path in ("tags.cost:owner", 'tags["cost:owner"]'):
        assert shown(conditions=[f"{path}=ann"], show=[path]) == ([{path: "ann"}] if has_owner else [])
        assert bool(shown(conditions=[f"!{path}"])) == (has_owner is False)
