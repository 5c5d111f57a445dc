import itertools
import uuid

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import tools  # noqa: E402
from tests.support.postgres import Postgres  # noqa: E402
from tests.support.server import Server  # noqa: E402
from tests.support.stack import Stack  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by many tests, each inside its own `tenant`."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def tenant():
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def make_stack(tmp_path, server, tenant):
    """Each call gives a new directory. Two calls with one `name` are two checkouts of one state."""
    numbers = itertools.count()

    def make(config=None, *, name="app", binary=tools.TERRAFORM, style="hcl", environment="prod", server=server):
        stack = Stack(tmp_path / f"stack{next(numbers)}", server, f"{tenant}/{environment}/{name}", binary, style)
        if config is not None:
            stack.write("main.tf", config)
            stack.init()
        return stack

    return make
