"""A rollback's preview and dry run open only the rows at stake, and say what the whole documents would."""

import pytest

from kl.core.api import changes, rules
from kl.core.state.diff import compare, removals_first
from kl.core.state.model import State
from kl.errors import NotFoundError, QuotaExceededError, RuleError
from tests.support.remote import Remote, block, document


@pytest.fixture
def app(server, tenant):
    remote = Remote(server, f"{tenant}/prod/app")
    same = [block("same", 5), block("twin", instances=block("gone")["instances"])]
    inner = [block("r", 2, value, module="module.m[0]") for value in "ab"]
    remote.post(document(1, *same, block("edited", 3, "a"), block("gone", 4), inner[0], outputs={"o": "1"}))
    remote.post(document(2, *same, block("edited", 2, "b"), block("new"), inner[1], outputs={"o": "2", "p": "2"}))
    return remote


def preview(app, *addresses):
    return app.api.call(changes.PREVIEW_ROLLBACK, changes.PreviewRollback(app.name, 1, list(addresses)))


def dry_run(app, request):
    request.dry_run = True
    return app.api.call(changes.ROLL_BACK, request)


@pytest.mark.parametrize(
    "addresses",
    [[], ["terraform_data.edited[2]"], ["terraform_data.gone", "output.p"], ["module.m", "terraform_data.new"]],
)
def test_the_preview_and_the_dry_run_tell_what_the_rollback_does(app, addresses):
    before, found = app.get(), preview(app, *addresses)
    judged = dry_run(app, found.request)
    assert app.get() == before
    found.request.dry_run = False
    assert app.api.call(changes.ROLL_BACK, found.request).quota == judged.quota
    done = removals_first(compare(State.parse(before), State.parse(app.get())))
    assert [(c.address, c.action) for c in found.changes] == [(c.address, c.action) for c in done] != []
    brings_back_the_twin = "terraform_data.gone" in (addresses or ["terraform_data.gone"])
    assert any("same id as terraform_data.twin[0]" in each for each in found.warnings) == brings_back_the_twin


def test_a_dry_run_is_refused_as_the_rollback_would_be(app):
    assert not preview(app, "terraform_data.same").needed
    with pytest.raises(NotFoundError) as mistyped:
        preview(app, "terraform_data.gonee")
    assert "terraform_data.gone[" in mistyped.value.hint
    app.server.limit(app.name, hard=12)
    with pytest.raises(QuotaExceededError):
        dry_run(app, preview(app, "terraform_data.gone").request)
    app.api.call(rules.SET_RULES, rules.SetRules(app.name, protect=["terraform_data.new"]))
    with pytest.raises(RuleError):
        dry_run(app, preview(app, "terraform_data.new").request)
