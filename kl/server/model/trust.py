"""OIDC trust rules: which are safe to store, and which one an identity gets."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from kl.core import urls
from kl.core.api.access import Rule
from kl.core.api.endpoint import Role
from kl.core.hosts import is_loopback
from kl.core.names import covers
from kl.core.text import one_line
from kl.errors import ForbiddenError, InvalidInputError

GITHUB, GITLAB = "https://token.actions.githubusercontent.com", "https://gitlab.com"
PUBLIC_ISSUERS = {"github": GITHUB, "gitlab": GITLAB}

# The claims that say who owns a job, each with the part of its value that a rule must give without a wildcard.
# `job_workflow_ref` is not among them, because anyone may call a public workflow. Nor is `actor`: a stranger can get
# that person to trigger a job in the stranger's own repository, for example by commenting there.
_EXACT, _OWNER = r"[^*]+", r"[^*/:]+/.*"
_GITHUB_OWNERS = {
    "repository": _OWNER,
    "workflow_ref": _OWNER,
    "sub": f"repo:{_OWNER}",
    **dict.fromkeys(("repository_id", "repository_owner", "repository_owner_id", "enterprise_id"), _EXACT),
}
_GITLAB_OWNERS = {
    "project_path": _OWNER,
    "namespace_path": f"{_EXACT}|{_OWNER}",
    "sub": f"project_path:{_OWNER}",
    **dict.fromkeys(("project_id", "namespace_id"), _EXACT),
}
_OWNERS = {GITHUB: [_GITHUB_OWNERS], GITLAB: [_GITLAB_OWNERS]}
_BUILDKITE_OWNERS = {"sub": r"organization:[^*:]+:.*", "organization_id": _EXACT, "organization_slug": _EXACT}
_CIRCLECI_OWNERS = {"sub": f"org/{_OWNER}", "oidc.circleci.com/project-id": _EXACT}
_BITBUCKET_OWNERS = {"workspaceUuid": _EXACT, "repositoryUuid": _EXACT}
_ANY_OWNERS = [_GITHUB_OWNERS, _GITLAB_OWNERS, _BUILDKITE_OWNERS, _CIRCLECI_OWNERS, _BITBUCKET_OWNERS, {"sub": _EXACT}]
# The claims that name a project and one run of its pipeline: GitHub's, GitLab's, Buildkite's and Bitbucket's.
_PIPELINE_CLAIMS = [
    ("repository", "run_id"),
    ("project_path", "pipeline_id"),
    ("pipeline_slug", "build_number"),
    ("repositoryUuid", "pipelineUuid"),
]
_EXAMPLES = {GITHUB: "repository=OWNER/NAME", GITLAB: "project_path=GROUP/NAME"}


def parse_issuer(text: str) -> str:
    """`github`, `gitlab` or an issuer's address, which comes back with no closing slash."""
    issuer = PUBLIC_ISSUERS.get(text.lower(), text.rstrip("/"))
    if not (urls.origin(issuer) and re.fullmatch(r"https?://[\w.:/~%\[\]-]+", issuer, re.ASCII)):
        raise InvalidInputError(
            f"{one_line(urls.shown(text), 80)!r} is not an issuer.", "Give github, gitlab, or an https:// address."
        )
    if issuer.startswith("http:") and not is_loopback(issuer):
        raise InvalidInputError(f"The keys of {issuer} would be fetched in clear.", "Give its https:// address.")
    return issuer


def require_owner(issuer: str, claims: Mapping[str, str], owner_claim: str | None = None) -> None:
    """A rule must name the job's owner: anyone can get a token from a shared issuer, with any audience or branch.

    For an issuer other than GitHub and GitLab, the admin may say which claim does, as `owner_claim`.
    """
    stated = [{owner_claim: _EXACT}] if owner_claim else []
    for owners in _OWNERS.get(issuer, _ANY_OWNERS + stated):
        if any(re.fullmatch(shape, claims.get(name, "")) for name, shape in owners.items()):
            return
    if issuer in _EXAMPLES:
        hint = f"Add a claim such as {_EXAMPLES[issuer]}. A * may stand only after the owner and its slash."
    else:
        hint = "Add the claim that names your organization or project, with no *, and give its name to --owner-claim."
    raise InvalidInputError(f"This rule names no owner, so other people's jobs on {issuer} would match it.", hint)


def texts(value: object) -> list[str]:
    """A claim as it is matched. A list matches if one of its items does."""
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else str(item).lower() for item in items if isinstance(item, str | int)]


def matches(rule: Rule, claims: Mapping[str, object]) -> bool:
    if str(claims.get("iss")).rstrip("/") != rule.issuer:
        return False
    if rule.audience not in (audience.rstrip("/") for audience in texts(claims.get("aud"))):
        return False
    patterns = {name: re.sub(r"[?[]", r"[\g<0>]", pattern) for name, pattern in rule.claims.items()}
    return all(any(fnmatchcase(text, patterns[name]) for text in texts(claims.get(name))) for name in patterns)


def choose(matching: Sequence[Rule], state_name: str | None) -> Rule:
    """The rule with the highest role, on the state if one is named, and then the one with the widest prefix."""
    on_state = [
        (grant, rule) for rule in matching for grant in rule.grants if state_name and covers(grant.prefix, state_name)
    ]
    # Any tenant's admin can add a rule that matches another tenant's jobs. Such a job must not be handed that token.
    if not on_state and len({_tenants(rule) for rule in matching} - {frozenset([""])}) > 1:
        raise ForbiddenError(
            "This job is trusted in several tenants.", "Name a state in one of them, with --state or KL_STATE."
        )
    choices = on_state or [(grant, rule) for rule in matching for grant in rule.grants]
    return max(choices, key=lambda choice: (list(Role).index(choice[0].role), -len(choice[0].prefix)))[1]


def _tenants(rule: Rule) -> frozenset[str]:
    return frozenset(grant.prefix.partition("/")[0] for grant in rule.grants)


def job_name(rule: Rule, claims: Mapping[str, object]) -> str:
    """The same for every command of one pipeline, as its locks and reservations are known by this name."""
    for project, run in _PIPELINE_CLAIMS:
        if project in claims and run in claims:
            return f"{rule.name}:{one_line(str(claims[project]), 100)}#{one_line(str(claims[run]), 30)}"
    return f"{rule.name}:{one_line(str(claims.get('sub')), 130)}"
