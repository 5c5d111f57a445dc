"""Writing the backend block that points a directory at a state, or at one state for each workspace."""

import json
from pathlib import Path

from kl.client.context import Context
from kl.config.backend_block import BackendBlock, backend_block
from kl.config.files import Edit
from kl.config.generated import generator_of
from kl.config.terraform_block import reading_the_workspace
from kl.core import urls, workspaces
from kl.core.names import DEFAULT, WORKSPACE, StateName, split_template
from kl.errors import KlError, UsageError
from kl.terraform.backend import Backend
from kl.terraform.cli_config import hostname_of

_HTTP = """backend "http" {{
    address        = "{0}"
    lock_address   = "{0}"
    unlock_address = "{0}"
  }}"""
# Not a `cloud` block, under which terraform.workspace would be "app--prod" and not "prod".
_REMOTE = """backend "remote" {{
    hostname     = {hostname}
    organization = "{tenant}"

    workspaces {{
      prefix = "{prefix}"
    }}
  }}"""


def text(server_url: str, state: str) -> str:
    """`state` is a state's name, or a template such as `acme/{workspace}/app`."""
    if any(mark in server_url for mark in ('"', "\\", "${", "%{")):
        raise UsageError(f"{server_url} cannot be written into a backend block.", "Percent-encode its path.")
    if WORKSPACE not in state:
        return _HTTP.format(urls.state_address(server_url, str(StateName.parse(state))))
    tenant, prefix = _tenant_and_prefix(state)
    return _REMOTE.format(hostname=json.dumps(hostname_of(server_url)), tenant=tenant, prefix=prefix)


def _tenant_and_prefix(template: str) -> tuple[str, str]:
    tenant, name = split_template(template)
    example = StateName(tenant, "prod", name)
    workspace = workspaces.workspace_of(example)
    if workspace is None:
        raise UsageError(f"{name} cannot be part of a workspace's name.", "Choose a name without two dots in a row.")
    return tenant, workspace.removesuffix(example.environment)


def points_at(backend: Backend | None, server_url: str, state: str) -> bool:
    if backend is None or backend.server_url is None or not urls.same_server(backend.server_url, server_url):
        return False
    if WORKSPACE not in state:
        return backend.state_name == str(StateName.parse(state))
    return backend.cloud is not None and (backend.cloud.organization, backend.cloud.prefix) == _tenant_and_prefix(state)


def change(context: Context, server_url: str, state: str) -> dict[Path, bytes]:
    """The file to write, with its new content. Nothing is written here."""
    directory, tofu = context.directory, context.binary.family == "tofu"
    new = text(server_url, state)
    if block := backend_block(directory, tofu=tofu):
        _require_hand_written(block.path, new)
        return {block.path: _replaced(block, new)}
    path = directory / "backend.tf"
    if tofu and path.with_suffix(".tofu").exists():
        path = path.with_suffix(".tofu")
    _require_hand_written(path, new)
    present = path.read_bytes() + b"\n" if path.exists() else b""
    return {path: present + f"terraform {{\n  {new}\n}}\n".encode()}


def _require_hand_written(path: Path, new: str) -> None:
    if generator := generator_of(path):
        raise KlError(
            f"{path.name} is written by {generator}, which would put the old backend back.",
            f"Have it generate this block. Then `kl init -migrate-state` copies the state:\n  {new}",
        )


def _replaced(old: BackendBlock, new: str) -> bytes:
    """The old block stays as a comment: it may be the only record of where the state was."""
    if (file := old.file).is_json:
        raise KlError(f"kl does not edit {file.name}.", f"Replace its backend with this, and run `kl init`:\n  {new}")
    lines = [line.removeprefix("  ") for line in file.checked().text_of(old.node).split("\n")]
    block = [*new.splitlines(), "", *(f"  # {line}".rstrip() for line in lines)]
    return file.edited([Edit(old.node.start, old.node.end, file.newline.join(block))])


def reads_workspace(context: Context) -> Path | None:
    """A file of the stack or of its modules whose meaning depends on the workspace's name."""
    return reading_the_workspace(context.directory, context.data_dir)


def default_workspace_refusal(template: str) -> KlError:
    return KlError(
        'The workspace "default" has a state, and a backend with workspaces cannot hold one of that name.',
        f"If it is the only workspace, use `kl init --state {template.replace(WORKSPACE, DEFAULT)}`, where "
        'terraform.workspace stays "default". Otherwise have the configuration treat another name, such as "main", as '
        "it treats that one, and move with `kl migrate --default-as main`, which proves that no plan changes.",
    )
