"""The pull request on GitHub, or merge request on GitLab, that a CI job runs for."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import msgspec

from kl.config.listing import read_file
from kl.config.requirements import LOCK_FILE, locked_providers
from kl.errors import KlError

TOKEN = "KL_COMMENT_TOKEN"
# Where the token is looked for next. Each forge's Terraform provider has its name, and reads the first of these too.
_USUAL_TOKENS = {"github": ("GITHUB_TOKEN", "GH_TOKEN"), "gitlab": ("GITLAB_TOKEN",)}


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    """`run` sorts the jobs of a repository from old to new."""

    forge: str
    api_url: str
    graphql_url: str = ""
    comments_path: str
    # Followed by a comment's id.
    comment_path: str
    update_method: str
    headers: Mapping[str, str] = field(repr=False)
    permission: str
    max_bytes: int
    run: tuple[int, int]


class _Numbered(msgspec.Struct):
    number: int
    pull_request: object = None


class _Event(msgspec.Struct):
    pull_request: _Numbered | None = None
    issue: _Numbered | None = None


def find(environ: Mapping[str, str]) -> PullRequest:
    if environ.get("GITHUB_REPOSITORY") and (number := _github_number(environ)):
        return _github(environ, number)
    if all(map(environ.get, ("CI_API_V4_URL", "CI_MERGE_REQUEST_IID"))):
        return _gitlab(environ)
    raise KlError("This is not a job for a pull request on GitHub or a merge request on GitLab.")


def without_token(environ: Mapping[str, str], directory: Path) -> dict[str, str]:
    """The environment for the stack in `directory`, whose providers and provisioners must not get the comment's token.

    A stack that has the forge's own provider keeps the usual variables. Without them, it would plan something else.
    """
    forge = "github" if environ.get("GITHUB_REPOSITORY") else "gitlab"
    withheld = [TOKEN]
    if not environ.get(TOKEN, "").strip() and not _has_provider(directory, forge):
        withheld += _USUAL_TOKENS[forge]
    return {name: value for name, value in environ.items() if name not in withheld}


def _has_provider(directory: Path, name: str) -> bool:
    lock = directory / LOCK_FILE
    return lock.is_file() and any(address.endswith(f"/{name}") for address in locked_providers(read_file(lock)))


def _github_number(environ: Mapping[str, str]) -> int | None:
    """A job that a comment started sees the pull request as an issue."""
    with suppress(OSError, msgspec.DecodeError):
        event = msgspec.json.decode(Path(environ.get("GITHUB_EVENT_PATH", "")).read_bytes(), type=_Event)
        if found := event.pull_request or (event.issue if event.issue and event.issue.pull_request else None):
            return found.number
    match = re.fullmatch(r"refs/pull/(\d{1,18})/\w+", environ.get("GITHUB_REF", ""))
    return int(match[1]) if match else None


def _github(environ: Mapping[str, str], number: int) -> PullRequest:
    token = _token(environ, "github", "Set KL_COMMENT_TOKEN to ${{ github.token }}.")
    issues = f"/repos/{quote(environ['GITHUB_REPOSITORY'])}/issues"
    return PullRequest(
        forge="GitHub",
        api_url=environ.get("GITHUB_API_URL") or "https://api.github.com",
        graphql_url=environ.get("GITHUB_GRAPHQL_URL", ""),
        comments_path=f"{issues}/{number}/comments",
        comment_path=f"{issues}/comments/",
        update_method="PATCH",
        headers={"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"},
        permission="The job needs `pull-requests: write`, which a fork's job never gets.",
        # It takes 65,536 characters, and counting bytes is safe however it counts those.
        max_bytes=65_536,
        run=(_number(environ, "GITHUB_RUN_ID"), _number(environ, "GITHUB_RUN_ATTEMPT")),
    )


def _gitlab(environ: Mapping[str, str]) -> PullRequest:
    permission = "The token needs the api scope. CI_JOB_TOKEN cannot write comments."
    token = _token(environ, "gitlab", f"Set KL_COMMENT_TOKEN to a project access token. {permission}")
    # A fork's pipeline runs in another project than the merge request's.
    project = quote(environ.get("CI_MERGE_REQUEST_PROJECT_ID") or environ.get("CI_PROJECT_ID", ""), safe="")
    notes = f"/projects/{project}/merge_requests/{quote(environ['CI_MERGE_REQUEST_IID'], safe='')}/notes"
    return PullRequest(
        forge="GitLab",
        api_url=environ["CI_API_V4_URL"],
        comments_path=notes,
        comment_path=f"{notes}/",
        update_method="PUT",
        headers={"PRIVATE-TOKEN": token},
        permission=permission,
        max_bytes=1_000_000,
        run=(_number(environ, "CI_PIPELINE_ID"), _number(environ, "CI_JOB_ID")),
    )


def _token(environ: Mapping[str, str], forge: str, hint: str) -> str:
    for variable in (TOKEN, *_USUAL_TOKENS[forge]):
        if token := environ.get(variable, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise KlError(f"{variable} holds characters that no token has.", "Copy it again.")
            return token
    raise KlError("The job has no token to comment with.", hint)


def _number(environ: Mapping[str, str], name: str) -> int:
    return int(environ[name]) if re.fullmatch(r"[0-9]{1,18}", environ.get(name, "")) else 0
