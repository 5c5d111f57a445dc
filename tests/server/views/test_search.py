import json

import pytest

from kl.core.api import inspect
from kl.core.api.inspect import FindResources, Search
from kl.state.stored import read_pages
from tests.support.documents import document, mark, output, thing
from tests.support.remote import encrypted
from tests.support.stored import put, put_bytes


def find(server, **fields):
    return server.api.call(inspect.QUERY, FindResources(**fields))


@pytest.mark.parametrize("limit", [1, 2, 5])
def test_pages_add_up_though_the_states_are_written_between_them(any_server, tenant, limit):
    names, addresses = [f"{tenant}/dev/a", f"{tenant}/prod/a"], ["t.a[0]", "t.a[1]", "t.a[2]", "t.b"]
    for name in names:
        put(any_server, name, *map(thing, addresses), thing("other.x"))
    pages = [find(any_server, prefix=tenant, types=["t"], limit=limit)]
    put(any_server, names[0], thing("t.added"))
    while cursor := pages[-1].next_cursor:
        pages.append(find(any_server, prefix=tenant, types=["t"], limit=limit, cursor=cursor))
    found = [(item.state_name, item.address) for page in pages for item in page.items]
    assert found == [(name, address) for name in names for address in addresses]


def test_a_page_s_work_is_bounded_and_the_search_goes_on(server, tenant):
    large = [thing(f"t.large{n}", v="x" * 17 * 2**20) for n in range(2)]
    put(server, f"{tenant}/prod/a", *large, thing("t.small", v="wanted"))
    request = FindResources(prefix=tenant, conditions=["v=wanted"])
    assert server.api.call(inspect.QUERY, request).items == []
    assert [item.address for item in read_pages(server.api, inspect.QUERY, request, 0).items] == ["t.small"]


def test_a_copy_in_a_row_that_marks_nothing_is_masked_and_cannot_be_probed(remote):
    things = thing("db.main", mark("v"), v="planted-1"), thing("t.a", v="x:planted-1"), thing("t.b", v="planted-2")
    remote.post(document(*things, thing("t.c", v="plain"), outputs={"o": output("planted-2", sensitive=True)}))
    shown = find(remote.server, state=remote.name, types=["t"], show=["v"]).items
    assert [item.values["v"] for item in shown] == ["(sensitive)", "(sensitive)", "plain"]
    matched = find(remote.server, state=remote.name, conditions=["v=*pla*"]).items
    assert [item.address for item in matched] == ["t.c"]


def test_secrets_gives_places_and_reasons(remote):
    database = thing("db.main", mark("password"), mark("unset"), password="planted-1", password_wo=None, unset=None)
    remote.post(document(database, thing("t.a", api_key="planted-2"), outputs={"url": output("x:planted-1")}))
    page = remote.api.call(inspect.SECRETS, Search(state=remote.name))
    assert [(item.address, item.path, item.reason, item.write_only) for item in page.items] == [
        ("db.main", "password", "marked", "password_wo"),
        ("output.url", "value", "copy", None),
        ("t.a", "api_key", "likely", None),
    ]


def test_states_that_cannot_be_searched_are_named_and_hide_no_other(any_server, tenant):
    put_bytes(any_server, f"{tenant}/prod/a-sealed", encrypted(1))
    put_bytes(any_server, f"{tenant}/prod/b-odd", document(thing("t.a[0]")).replace(b'key": 0', b'key": []'))
    put(any_server, f"{tenant}/prod/c-deep", thing("t.a", v=json.loads("[" * 600 + "]" * 600)))
    put(any_server, f"{tenant}/prod/d", thing("t.a"))
    page = find(any_server, prefix=tenant, show=["id"])
    assert [item.state_name for item in page.items] == [f"{tenant}/prod/d"]
    assert [note.split()[0].rpartition("/")[2] for note in page.notes] == ["a-sealed", "b-odd", "c-deep"]
