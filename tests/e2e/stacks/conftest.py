import pytest

from tests.support.repository import Repository


@pytest.fixture
def repo(tmp_path, server, tenant):
    return Repository(tmp_path, server, tenant)


@pytest.fixture
def two_workspaces(tmp_path, server, tenant):
    return Repository(tmp_path, server, tenant, workspaces=["dev", "prod"])
