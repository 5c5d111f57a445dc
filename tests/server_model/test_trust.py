import pytest

from kl.core.api.access import Rule
from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant
from kl.errors import ForbiddenError, InvalidInputError
from kl.server.model import trust
from kl.server.model.trust import GITHUB, GITLAB

OWN = "https://git.example.com"


def rule(claims=None, role="plan", scope="acme"):
    terms = (OWN, "https://kl.example.com", claims or {}, Role(role), scope, 60)
    return Rule("id", f"{role} {scope}", *terms, "", None, [Grant(Role(role), scope)])


def claims_of(text):
    return dict(pair.split("=") for pair in text.split())


@pytest.mark.parametrize(
    ("issuer", "claims"),
    [
        (GITHUB, "repository=acme/infra"),
        (GITHUB, "repository=acme/* ref=*"),
        (GITHUB, "repository_id=42"),
        (GITHUB, "sub=repo:acme@12/infra@34:*"),
        (GITHUB, "workflow_ref=acme/infra/.github/workflows/apply.yml@refs/heads/main"),
        (GITLAB, "project_path=acme/team/*"),
        (GITLAB, "namespace_path=acme"),
        (GITLAB, "sub=project_path:acme/infra:ref_type:branch:ref:*"),
        (OWN, "project_id=7"),
        (OWN, "sub=system:serviceaccount:ci:deployer"),
        (OWN, "organization_id=0184990a pipeline_slug=infra"),
        (OWN, "sub=organization:acme:pipeline:infra:ref:refs/heads/main:commit:*:step:*"),
        (OWN, "sub=org/12ab/project/*"),
        (OWN, "repositoryUuid={9a8b}"),
    ],
)
def test_a_rule_that_names_an_owner_is_taken(issuer, claims):
    trust.require_owner(issuer, claims_of(claims))


@pytest.mark.parametrize(
    ("issuer", "claims"),
    [
        (GITHUB, ""),
        (GITHUB, "ref=refs/heads/main environment=prod actor=ann"),
        (GITHUB, "repository=*/infra"),
        (GITHUB, "repository=acme*"),
        (GITHUB, "repository=acme*/infra"),
        (GITHUB, "repository_owner=acme*"),
        (GITHUB, "repository_id=4*"),
        (GITHUB, "sub=repo:*:ref:refs/heads/main"),
        (GITHUB, "sub=*repo:acme/infra:*"),
        (GITHUB, "sub=environment:prod"),
        (GITHUB, "job_workflow_ref=acme/shared/.github/workflows/deploy.yml@refs/heads/main"),
        (GITLAB, "ref=main ref_protected=true"),
        (GITLAB, "namespace_path=acme*"),
        (GITLAB, "sub=project_path:*"),
        (GITLAB, "repository=acme/infra"),
        (OWN, "sub=*"),
        (OWN, "ref=main"),
        (OWN, "sub=organization:*:pipeline:infra:*"),
        (OWN, "pipeline_slug=infra"),
    ],
)
def test_a_rule_that_a_stranger_could_match_is_refused(issuer, claims):
    with pytest.raises(InvalidInputError, match="names no owner"):
        trust.require_owner(issuer, claims_of(claims))


@pytest.mark.parametrize(
    "text",
    [
        "http://git.example.com",
        "git.example.com",
        "file:///keys",
        "https://a:secret@example.com",
        f"{OWN}?x",
        f"{OWN}#",
    ],
)
def test_an_issuer_is_a_plain_https_address(text):
    with pytest.raises(InvalidInputError) as refusal:
        trust.parse_issuer(text)
    assert "secret" not in refusal.value.message
    assert [trust.parse_issuer(good) for good in ("GitHub", "gitlab", f"{OWN}/")] == [GITHUB, GITLAB, OWN]


@pytest.mark.parametrize(
    ("pattern", "value", "expected"),
    [
        ("acme/*", "acme/team/infra", True),
        ("acme/*", "acme-evil/infra", False),
        ("acme/infra", "acme/infra2", False),
        ("acme/infra", "acme/infra\n", False),
        ("acme/infra", "Acme/infra", False),
        ("a.c", "abc", False),
        ("a?c", "abc", False),
        ("dependabot[bot]", "dependabot[bot]", True),
        ("[ab]", "a", False),
        ("1", 1, True),
        ("true", True, True),
        ("ops", ["dev", "ops"], True),
        ("*", None, False),
        ("*", {"a": "b"}, False),
    ],
)
def test_only_a_star_is_special(pattern, value, expected):
    claims = {"iss": OWN, "aud": ["other", "https://kl.example.com/"], "claim": value}
    assert trust.matches(rule({"claim": pattern}), claims) is expected


def test_the_highest_role_that_covers_the_state_wins():
    plan, apply, foreign = rule(), rule(role="apply", scope="acme/dev"), rule(role="admin", scope="evil")
    assert trust.choose([plan, apply, foreign], "acme/dev/app") is apply
    assert trust.choose([plan, apply, foreign], "acme/prod/app") is plan
    assert trust.choose([plan, apply], None) is apply
    with pytest.raises(ForbiddenError, match="several tenants"):
        trust.choose([plan, foreign], None)


def test_an_admin_may_say_which_claim_of_another_issuer_names_the_owner():
    trust.require_owner(OWN, {"space": "acme", "sub": "*"}, "space")
    for issuer, claims in [(OWN, {"space": "a*"}), (OWN, {"ref": "main"}), (GITHUB, {"space": "acme"})]:
        with pytest.raises(InvalidInputError, match="names no owner"):
            trust.require_owner(issuer, claims, "space")


@pytest.mark.parametrize(
    "claims", [{"pipeline_slug": "infra", "build_number": 7}, {"repositoryUuid": "infra", "pipelineUuid": "7"}]
)
def test_the_steps_of_one_pipeline_get_one_name(claims):
    assert {trust.job_name(rule(), claims | {"sub": step}) for step in ("plan", "apply")} == {"plan acme:infra#7"}
