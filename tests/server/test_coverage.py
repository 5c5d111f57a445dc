"""What rules and limits cover."""

from kl.core.api.coverage import COVERAGE, Guard, Guards
from tests.support.access import call_as, new_token
from tests.support.remote import block, document


def test_a_guard_on_nothing_is_flagged_with_the_likely_spelling(remote, tenant):
    remote.post(document(1, block("database", 2), block("cache", 1, module='module.shop["eu"]')))
    prod, server = f"{tenant}/prod", remote.server
    token = new_token(server, "read", tenant)
    cases = {
        Guard(tenant): (3, None),
        Guard(remote.name, protect="terraform_data"): (3, None),
        Guard(prod, protect="terraform_data.database"): (2, None),
        Guard(prod, protect="terraform_data.database[1]"): (1, None),
        Guard(prod, protect="module.shop"): (1, None),
        Guard(prod, type="terraform_*"): (3, None),
        Guard(f"{tenant}/prdo"): (0, prod),
        Guard(f"{tenant}/porduction"): (0, prod),
        Guard(f"{tenant}/Prod"): (0, prod),
        Guard(remote.name[:-1]): (0, remote.name),
        Guard(prod, protect="terraform_data.databse"): (0, "terraform_data.database"),
        Guard(prod, protect="terraform_data.cache"): (0, "module.shop.terraform_data.cache"),
        Guard(prod, protect="module.shpo"): (0, "module.shop"),
        Guard(prod, protect='module.shop["us"]'): (0, "module.shop"),
        Guard(prod, type="terraform_date"): (0, "terraform_data"),
        Guard(prod, type="aws_vpc"): (0, None),
    }
    found = call_as(server, token, COVERAGE, Guards(list(cases))).items
    assert {each.guard: (each.resources, each.suggestion) for each in found} == cases
    assert [each.warning is None for each in found] == [count > 0 for count, _ in cases.values()]

    (short,) = server.api.call(COVERAGE, Guards([Guard(f"default/default/{remote.name.partition('/')[2]}")])).items
    assert short.suggestion.endswith(remote.name.partition("/")[2])


def test_states_that_the_caller_cannot_read_are_not_given_away(remote, tenant):
    remote.post(document(1, 1))
    token = new_token(remote.server, "read", f"{tenant}/dev")
    for each in call_as(remote.server, token, COVERAGE, Guards([Guard(tenant), Guard(f"{tenant}/prdo")])).items:
        assert (each.states, each.partial, each.warning, each.suggestion) == (0, True, None, None)
