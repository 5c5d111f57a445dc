import itertools
import signal
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import processes, tools  # noqa: E402
from tests.support.moto import Moto  # noqa: E402
from tests.support.postgres import Postgres  # noqa: E402
from tests.support.remote import Remote  # noqa: E402
from tests.support.server import Server  # noqa: E402
from tests.support.stack import PROTOCOL_STYLES, Stack  # noqa: E402
from tests.support.user import user  # noqa: E402, F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# Under `nohup`, or as a background job, pytest starts with some signals ignored, and every program that it starts
# would ignore them too. A handler is not inherited, so one that does nothing gives those programs the default back.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


_SLOW_FOLDERS = {"e2e", "release", "server"}
_SLOW_FIXTURES = {"server", "any_server", "postgres", "database_url", "moto"}


@pytest.hookimpl(tryfirst=True)
def pytest_itemcollected(item):
    """`make test-fast` leaves out the slow tests, and `make test` the exhaustive ones."""
    folder = item.path.relative_to(Path(__file__).parent).parts[0]
    if folder in _SLOW_FOLDERS or folder.endswith(".py") or _SLOW_FIXTURES & set(item.fixturenames):
        item.add_marker(pytest.mark.slow)
    values = item.callspec.params.values() if hasattr(item, "callspec") else []
    if any(isinstance(value, str) and value in tools.OLDER for value in values) and not item.get_closest_marker(
        "every_release"
    ):
        item.add_marker(pytest.mark.exhaustive)


def pytest_runtest_setup(item):
    tools.forbidden = item.get_closest_marker("slow") is None
    # Collecting garbage less often saves the binaries and their providers a fifth of their CPU time.
    processes.extra_env = {"GOGC": "400"} | processes.COVERAGE_ENV
    processes.may_fork = not tools.forbidden and not item.get_closest_marker("fresh_kl")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by many tests, each inside its own `tenant`."""
    with Server(tmp_path_factory.mktemp("server"), env=processes.COVERAGE_ENV) as running:
        yield running


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    """Shared by many tests, so each gives its objects names of its own."""
    with Moto(tmp_path_factory.mktemp("moto")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory, postgres):
    database = ("--database-url", postgres.new_database())
    with Server(tmp_path_factory.mktemp("server"), *database, env=processes.COVERAGE_ENV) as running:
        yield running


@pytest.fixture(params=["server", "postgres_server"], ids=["sqlite", "postgres"])
def any_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/kilolock.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def remote(any_server, tenant):
    return Remote(any_server, f"{tenant}/prod/app")


@pytest.fixture
def tenant():
    return f"t{uuid.uuid4().hex[:10]}"


def pytest_generate_tests(metafunc):
    """A test marked `any_protocol(STYLE)` runs with that backend, and in `make test-all` with the others too."""
    if marker := metafunc.definition.get_closest_marker("any_protocol"):
        (usual,) = marker.args
        styles = [pytest.param(each, marks=[] if each == usual else pytest.mark.exhaustive) for each in PROTOCOL_STYLES]
        metafunc.parametrize("usual_style", styles)


@pytest.fixture(autouse=True)
def usual_style():
    return "hcl"


@pytest.fixture
def make_stack(tmp_path, server, tenant, usual_style):
    """Each call gives a new directory. Two calls with one `name` are two checkouts of one state."""
    numbers = itertools.count()

    def make(config=None, *, name="app", binary=tools.TERRAFORM, style=usual_style, environment="prod", server=server):
        stack = Stack(tmp_path / f"stack{next(numbers)}", server, f"{tenant}/{environment}/{name}", binary, style)
        if config is not None:
            stack.write("main.tf", config)
            stack.init()
        return stack

    return make
