import pytest

from tests.support import tools
from tests.support.fast_start import add_large


@pytest.fixture
def large_stack(make_stack):
    """An initialized stack with these providers made large. `local_state` leaves it without a backend."""

    def make(config, *providers, binary=tools.TERRAFORM, local_state=False, script='exec "$real"', **options):
        stack = make_stack(binary=binary, **options)
        stack.env["KL_API_URL"] = stack.server.url
        if local_state:
            (stack.directory / "backend.tf").unlink()
        for name in providers:
            add_large(stack, name, script)
        stack.write("main.tf", config)
        return stack.init()

    return make
