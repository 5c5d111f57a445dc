import pytest

from kl.faststart.schemas import Replies, Schema, variables_that_shape


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def entry(number, name):
    return field(number, field(1, name) + field(2, b"schema of " + name))


def test_a_cut_keeps_the_named_types_of_each_kind_and_all_else():
    kept = [entry(2, b"x_a"), entry(3, b"x_a"), entry(8, b"y"), entry(11, b"x_run")]
    kept += [field(1, b"the provider's own"), entry(7, b"a_function"), field(15, b"from a later protocol")]
    dropped = [entry(2, b"x_ab"), entry(3, b"x_b"), entry(9, b"x_b")]
    whole = Replies(b"".join(kept + dropped), entry(1, b"x_a") + entry(1, b"x_b"))

    cut = Schema(whole).cut_to([b'resource "x_a" "n" {}', b"module.m.ephemeral.y.n\naction.x_run.n"])
    assert len(cut.schema) == sum(map(len, kept))
    assert all(each in cut.schema for each in kept)
    assert cut.identities == entry(1, b"x_a")
    assert Schema(whole).cut_to(None) == whole


@pytest.mark.parametrize(
    ("provider", "first", "second", "may_differ"),
    [
        ("acme", {}, {"ANY_HOST": "https://a"}, True),
        ("acme", {"ANY_TOKEN": "secret-1"}, {"ANY_TOKEN": "secret-2"}, False),
        ("acme", {}, {"TF_HTTP_PASSWORD": "p", "TF_IN_AUTOMATION": "1", "PWD": "/", "EMPTY": ""}, False),
        ("azurerm", {"ARM_FIVEPOINTZERO_BETA": "true"}, {"ARM_FIVEPOINTZERO_BETA": "false"}, True),
        ("aws", {}, {"GITHUB_SHA": "abc"}, False),
    ],
)
def test_which_environments_may_give_another_schema(provider, first, second, may_differ):
    assert (variables_that_shape(provider, first) != variables_that_shape(provider, second)) == may_differ
