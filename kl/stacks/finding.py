"""The stacks below some folders, each in all of its workspaces. This needs no `init` and no binary."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from kl.client import cloud_workspaces, forges, var_files
from kl.client.context import Context
from kl.client.settings import FILE_NAME
from kl.config.terraform_block import reading_the_workspace
from kl.config.variables import declared_variables
from kl.core.api.endpoint import Empty
from kl.core.names import DEFAULT, WORKSPACE
from kl.core.text import one_line, plural
from kl.core.workspaces import ENVIRONMENT_SEPARATOR
from kl.errors import ConflictError, InvalidInputError, NotFoundError
from kl.stacks.folders import Folder, root_modules
from kl.stacks.model import Stack, label_of
from kl.terraform.backend import Backend
from kl.terraform.binaries.versions import Family

_WORKSPACE_VARIABLE = "TF_WORKSPACE"
_WORKSPACE_NAME = re.compile(r"[\w.~-]+", re.ASCII)


@dataclass
class Finder:
    """`base` has the command's flags and environment. `warn` gets each stack's warnings, with the stack's name.

    With `comments`, the stacks do not get the token for that.
    """

    base: Context
    warn: Callable[[str], None]
    comments: bool = False
    _listings: dict[tuple[str, str], list[cloud_workspaces.Attributes]] = field(default_factory=dict)

    def find(self, roots: Sequence[str], workspace: str | None = None) -> list[Stack]:
        """All in their first workspace come first. TF_WORKSPACE narrows them as `workspace` does."""
        workspace = workspace or self.base.environ.get(_WORKSPACE_VARIABLE) or None
        ranked: list[tuple[int, Stack]] = []
        for folder in self._ordinary(root_modules(roots or ["."], self.base.environ)):
            ranked += enumerate(self._in_each_workspace(os.path.normpath(folder.path)))
        stacks = [stack for _, stack in sorted(ranked, key=lambda each: each[0])]
        if not (wanted := [each for each in stacks if workspace in (None, each.workspace, each.short_workspace)]):
            names = ", ".join(dict.fromkeys(each.workspace for each in stacks))
            raise NotFoundError(
                f"No stack here has the workspace {one_line(workspace)}." if workspace else "No stack has a workspace.",
                f"They have: {one_line(names, 500)}." if names else "List them under [run] workspaces in .kl.toml.",
            )
        for stack in wanted:
            with closing(stack.context):
                name_state(stack)
        require_apart(wanted)
        return wanted

    def stack(
        self, directory: str, workspace: str, *, selects: bool, release: tuple[Family, str] | None = None
    ) -> Stack:
        """Unless it `selects` the workspace, the backend has no other. `release` is that of a saved plan."""

        def open_() -> Context:
            environ = {name: value for name, value in self.base.environ.items() if name != _WORKSPACE_VARIABLE}
            if self.comments:
                environ = forges.without_token(environ, Path(directory))
            context = self.base.derive(
                directory=Path(directory),
                warn=lambda message: self.warn(f"{label_of(directory, workspace)}: {message}"),
                environ=environ | ({_WORKSPACE_VARIABLE: workspace} if selects else {}),
            )
            return context.with_binary(context.exact_binary(*release)) if release else context

        return Stack(directory, workspace, open_)

    def _ordinary(self, folders: list[Folder]) -> list[Folder]:
        units = [each.path for each in folders if each.is_terragrunt_unit]
        hint = "Run those with `terragrunt run --all --tf-path kl-terraform -- plan`, or with kl-tofu."
        # What is left beside units is most often their modules, with an empty backend block for Terragrunt to fill.
        others = [each for each in folders if not each.is_terragrunt_unit and (not units or self._is_named(each))]
        if units and not others:
            raise InvalidInputError(f"This is a Terragrunt tree, with {plural(len(units), 'unit')}.", hint)
        if units:
            self.warn(f"kl passes over {plural(len(units), 'Terragrunt unit')}, such as {units[0]}. {hint}")
        return others

    def _is_named(self, folder: Folder) -> bool:
        with closing(self.stack(str(folder.path), DEFAULT, selects=False).context) as context:
            return context.backend is None or context.backend.is_ours or bool(context.backend.config)

    def _in_each_workspace(self, directory: str) -> list[Stack]:
        only = self.stack(directory, DEFAULT, selects=False)
        with closing(only.context) as context:
            backend, listed = context.backend, context.settings.lists["workspaces"]
            if backend and (backend.type == "http" or (backend.cloud and backend.cloud.is_single)):
                only.workspace = var_files.workspace_of(context)
                return [only]
            if wrong := next((name for name in listed.values if not _WORKSPACE_NAME.fullmatch(name)), None):
                raise InvalidInputError(
                    f"In {listed.file}, [run] workspaces has '{one_line(wrong)}'.",
                    "A workspace's name has letters, digits, '.', '_' and '-'.",
                )
            names = list(dict.fromkeys(listed.values))
            if backend and backend.is_ours and backend.type == "cloud" and names:
                names = [_tagged(name, self._on_server(context, backend), directory) for name in names]
            elif backend and backend.is_ours:
                names = names or self._on_server(context, backend)
            elif not (names and _uses_workspaces(context)):
                names = [context.workspace]
        if not names:
            self.warn(f"{directory} is left out, as it has no workspace yet. List some under [run] workspaces.")
        return [self.stack(directory, name, selects=True) for name in names]

    def _on_server(self, context: Context, backend: Backend) -> list[str]:
        assert backend.cloud
        organization, prefix = backend.cloud.organization, backend.cloud.prefix
        if (key := (context.server_url, organization)) not in self._listings:
            listed = context.api.call(cloud_workspaces.listing(organization), Empty()).data
            self._listings[key] = sorted((each.attributes for each in listed), key=lambda each: each.name)
        tags = _tags(backend)
        return [
            each.name.removeprefix(prefix)
            for each in self._listings[key]
            if each.name.startswith(prefix) and (prefix or tags) and tags.issubset(each.tag_names)
        ]


def _tagged(name: str, existing: list[str], directory: str) -> str:
    """A block that selects by tags does not say how its workspaces are named, so kl cannot make a new one."""
    found = [each for each in existing if each == name] or [
        each for each in existing if each.endswith(ENVIRONMENT_SEPARATOR + name)
    ]
    if len(found) != 1:
        raise NotFoundError(
            f"{plural(len(found), 'workspace')} with the tags of {directory} can be the {name} of [run] workspaces.",
            f"Create STACK--{name} there with `kl workspace new`, or list the full names in that stack's {FILE_NAME}.",
        )
    return found[0]


def _uses_workspaces(context: Context) -> bool:
    """Other backends make any workspace that is named. So a list from above would build a plain stack once for each."""
    lists = context.settings.lists
    is_own_list = lists["workspaces"].file == context.directory / FILE_NAME
    has_own_files = any(WORKSPACE in each for each in lists["var_files"].values) and declared_variables(
        context.directory, tofu=True
    )
    return bool(is_own_list or has_own_files or reading_the_workspace(context.directory, context.data_dir))


def _tags(backend: Backend) -> set[str]:
    block = backend.config.get("workspaces")
    block = block[0] if isinstance(block, list) and block else block
    tags = block.get("tags") if isinstance(block, dict) else None
    return set(map(str, tags)) if isinstance(tags, list | dict) else set()


def name_state(stack: Stack) -> None:
    """An address that only Terraform can compute is known after `init`."""
    backend = stack.context.our_backend
    stack.state_name = stack.context.state_name if backend and backend.state_name else None


def require_apart(stacks: Sequence[Stack]) -> None:
    """Two stacks with one state would each destroy what the other builds."""
    owners: dict[str, Stack] = {}
    folders: dict[Path, str] = {}
    for stack in stacks:
        if stack.state_name and (other := owners.setdefault(stack.state_name, stack)) is not stack:
            raise ConflictError(
                f"{other.label} and {stack.label} both have the state {stack.state_name}.",
                "Give each its own, or leave one out with [stacks] exclude. Is KL_STATE or TF_HTTP_ADDRESS set?",
            )
        if folders.setdefault(Path(os.path.normpath(stack.context.data_dir)), stack.directory) != stack.directory:
            raise InvalidInputError("TF_DATA_DIR gives several stacks one folder.", "Unset it, or make it relative.")
