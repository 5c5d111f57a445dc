import pytest


@pytest.fixture
def make_stack(make_stack, tmp_path_factory):
    """In hundreds of tiny runs, Go's collector, its idle threads and asking for the version are a third of the cost."""
    lean = {"GOGC": "off", "GOMAXPROCS": "1", "XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache")}

    def make(*args, **options):
        stack = make_stack(*args, **options)
        stack.env |= lean
        return stack

    return make
