import pytest

from kl.client import credentials, identity
from kl.errors import InvalidInputError


def test_a_token_is_private_and_belongs_to_one_origin(user):
    path = credentials.save_token("http://localhost:8080/prefix", "one")
    credentials.save_token("https://KL.example", "two")
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert credentials.load_token("http://127.0.0.1:8080") == "one"
    assert credentials.load_token("https://kl.example:443/") == "two"
    for other in ("http://127.0.0.1:8081", "https://127.0.0.1:8080", "http://kl.example", "https://kl.example.org"):
        assert credentials.load_token(other) is None
    assert credentials.load_token("https://kl.example@other.example") is None


def test_forgetting_leaves_other_origins(user):
    credentials.save_token("https://a.example", "a")
    credentials.save_token("https://b.example", "b")
    assert [credentials.forget_token("https://a.example") for _ in range(2)] == [True, False]
    assert credentials.load_token("https://b.example") == "b"


@pytest.mark.parametrize(
    ("content", "said"),
    [(b'{"format_version": 2, "token": {"new": 1}}', "has format 2"), (b'{"format_v', "damaged"), (b"\xff", "damaged")],
)
def test_a_newer_or_damaged_file_is_refused_by_name(user, content, said):
    credentials.save_token("https://a.example", "a").write_bytes(content)
    with pytest.raises(InvalidInputError, match=said):
        credentials.load_token("https://a.example")


def test_a_jobs_link():
    assert identity.job_link({"GITHUB_REPOSITORY": "o/r", "GITHUB_RUN_ID": "7"}).endswith("/o/r/actions/runs/7")
    assert identity.job_link({"CI_JOB_URL": "https://git.example/j/1"}) == "https://git.example/j/1"
    assert identity.job_link({}) == ""
