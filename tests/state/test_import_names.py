import pytest

from kl.errors import InvalidInputError
from kl.state.import_names import name_for, reason_to_skip


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("terraform.tfstate", "default/infra"),
        ("network.tfstate.gz", "default/network"),
        ("network/terraform.tfstate", "default/network"),
        ("prod/eu/network/default.tfstate", "prod/eu/network"),
        ("env:/prod/eu/network.tfstate", "prod/eu/network"),
        ("env%3A/prod/terraform.tfstate", "prod/infra"),
        ("terraform.tfstate.d/dev/terraform.tfstate", "dev/infra"),
        ("apps/web/terraform.tfstate.d/dev/terraform.tfstate", "dev/apps/web"),
        ("web.tfstateenv:staging", "staging/web"),
        ("prod/My App (old).v2.tfstate", "prod/My-App-old-.v2"),
    ],
)
def test_names(path, name):
    assert str(name_for(path.split("/"), "infra")) == f"default/{name}"


def test_a_workspace_wins_over_the_given_environment():
    assert str(name_for(["a", "b.tfstate"], "x", "acme", "prod")) == "acme/prod/a/b"
    assert str(name_for(["dev", "b.tfstate"], "env:", "acme", "prod")) == "acme/dev/b"


@pytest.mark.parametrize(
    "path",
    ["prod/сеть.tfstate", "本番/app.tfstate", "db-сеть.tfstate", "cafe\u0301.tfstate", "🚀.tfstate", "().tfstate"],
)
def test_a_name_that_would_lose_its_letters_is_refused(path):
    with pytest.raises(InvalidInputError, match="ASCII"):
        name_for(path.split("/"), "infra")


def test_backups_lock_records_and_unsaved_states_are_skipped():
    assert all(map(reason_to_skip, ["a.tfstate.backup", "a.tfstate.tflock", ".a.tfstate.lock.info", "errored.tfstate"]))
    assert not reason_to_skip("backup.tfstate")
