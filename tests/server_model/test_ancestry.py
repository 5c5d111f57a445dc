import pytest

from kl.core.state.model import State
from kl.server.model.admission import Stamp
from kl.server.model.ancestry import History, base_version
from tests.support.remote import encrypted
from tests.support.shorthand import state_of


def history(*versions, oldest=1, failed_from=()):
    """Version n has serial n, unless it is given as a State."""
    stored = {
        number: state_of(each, serial=number) if isinstance(each, str) else each
        for number, each in enumerate(versions, 1)
        if number >= oldest
    }
    return History(
        oldest=oldest,
        newest=len(versions),
        stamp=lambda number: Stamp(stored[number].serial, stored[number].lineage) if number in stored else None,
        content=lambda number: stored.get(number, State.empty()),
        failed_from=failed_from,
    )


@pytest.mark.parametrize(
    ("versions", "document", "serial", "base"),
    [
        pytest.param(["a1", "a1 b1"], "a1 b1 m1", 3, 2, id="it has what the newest created"),
        pytest.param(["a1", "a1 b1", "a1 b1 c1"], "a1 b1 m1", 9, 2, id="its serial ran past a rival's"),
        pytest.param(["a1", "a1 b1"], "a1 b2", 9, 1, id="it built the same address itself"),
        pytest.param(["a1", "a1 b1", "a1 b1 c1"], "a1 b1 c1", 3, 2, id="a base has a lower serial"),
        pytest.param(["a1", "a1=x"], "a1=x m1", 9, 2, id="it shares an update"),
        pytest.param(["a1", "a1=x"], "a1=y", 9, 1, id="nothing points to the newest"),
        pytest.param(["a1", "a1=x"], "a1=y", 3, 2, id="only its serial points to the newest"),
        pytest.param(["a1", "a1 b1", "a1=x b1"], "a1=x m1", 9, 1, id="it shares an update but lacks an earlier write"),
        pytest.param(["a1", "a1 b1", "a1 b1 c1"], "a1 c1", 9, 3, id="after proof, what it lacks it has destroyed"),
    ],
)
def test_the_base_is_the_newest_version_that_the_writer_had_seen(versions, document, serial, base):
    assert base_version(history(*versions), state_of(document, serial=serial)) == base


@pytest.mark.parametrize(("later", "base"), [(5, 2), (49, 2), (50, None)])
def test_the_search_goes_back_fifty_versions(later, base):
    versions = ["a1", "a1 b1", *(f"a1 b1 c{number}" for number in range(later))]
    assert base_version(history(*versions), state_of("a1 b1 m1", serial=99)) == base


def test_the_oldest_version_left_by_pruning_is_not_taken_for_the_first():
    pruned = history("a1", "a1 b1", "a1 b1 c1", oldest=2)
    assert base_version(pruned, state_of("a1 m1", serial=9)) is None
    assert base_version(pruned, state_of("a1 b1 c1", serial=9)) == 3


@pytest.mark.parametrize(("failed_from", "serial", "base"), [({2}, 9, 2), ({1}, 3, 1), ({1, 2}, 9, 1)])
def test_where_content_does_not_tell_the_oldest_failed_apply_does(failed_from, serial, base):
    assert base_version(history("a1", "a1=x", failed_from=failed_from), state_of("a1=y", serial=serial)) == base


@pytest.mark.parametrize(("document", "base"), [("m1", None), ("a1 m1", 1)])
def test_a_failed_first_apply_may_have_a_rivals_lineage_without_its_content(document, base):
    assert base_version(history("a1", failed_from={0}), state_of(document, serial=2)) == base


def test_other_lineages_are_passed_over():
    replaced = history("a1", state_of("z1", serial=1, lineage="other"))
    assert base_version(replaced, state_of("a1 m1", serial=2)) == 1
    assert base_version(replaced, state_of("m1", serial=2, lineage="third")) is None


@pytest.mark.parametrize(("serial", "base"), [(4, 3), (3, 2), (9, 1)])
def test_an_encrypted_document_has_only_its_serial_to_go_by(serial, base):
    versions = [State.parse(encrypted(number)) for number in (1, 2, 3)]
    assert base_version(history(*versions), State.parse(encrypted(serial))) == base
