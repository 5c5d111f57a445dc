import pytest

from kl.core.names import StateName
from kl.core.workspaces import overrides_prefix, state_of, workspace_of
from kl.errors import InvalidInputError


@pytest.mark.parametrize(
    ("workspace", "state"),
    [
        ("app--prod", "acme/prod/app"),
        ("app", "acme/default/app"),
        ("app-prod", "acme/default/app-prod"),
        ("my--app--prod", "acme/prod/my--app"),
        ("my--app--default", "acme/default/my--app"),
        ("net..vpc--prod", "acme/prod/net/vpc"),
        ("app--", "acme/default/app--"),
        ("default--default", "acme/default/default"),
    ],
)
def test_a_workspace_and_its_state_name_each_other(workspace, state):
    assert str(state_of("acme", workspace)) == state
    assert workspace_of(StateName.parse(state)) == workspace


@pytest.mark.parametrize("state", ["acme/eu--west/app", "acme/prod/a..b", "acme/prod/a./b", "acme/-x/app"])
def test_no_workspace_name_leads_to_the_wrong_state(state):
    assert workspace_of(StateName.parse(state)) is None


@pytest.mark.parametrize(
    ("organization", "workspace"), [("a/b", "c"), ("a", "b/c"), ("a", ""), ("a", "..b"), ("", "b")]
)
def test_a_bad_name_is_refused(organization, workspace):
    with pytest.raises(InvalidInputError):
        state_of(organization, workspace)


@pytest.mark.parametrize(
    ("prefix", "name", "overrides"),
    [("app--", "prod", False), ("app--", "fix--prod", True), ("app--", "-prod", True), ("app-", "-prod", True)],
)
def test_a_name_that_would_choose_its_own_environment(prefix, name, overrides):
    assert overrides_prefix(prefix + name, prefix) is overrides
