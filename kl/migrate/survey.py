"""Working out what would move where, and finding every reason to refuse that is known before anything changes."""

from collections import defaultdict
from contextlib import closing

from kl.client.api import Api
from kl.config.backend_block import backend_block
from kl.config.encryption import encrypts_state
from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.core.names import DEFAULT, WORKSPACE, StateName
from kl.core.workspaces import workspace_of
from kl.errors import ConflictError, InvalidInputError, KlError
from kl.migrate import pulled_states, stacks, stored_reads, storing
from kl.migrate.binary_calls import Directory, is_on
from kl.migrate.model import Migration, Stack, Workspace
from kl.project import backend_blocks
from kl.run.migration_journal import Edits
from kl.stacks import locations
from kl.terraform import terragrunt


def examine(migration: Migration, stack: Stack, *, dry_run: bool) -> None:
    """Fill in the stack's workspaces and their new names."""
    if terragrunt.is_unit(stack.directory, stack.context.environ):
        raise InvalidInputError(
            "This is a Terragrunt unit, whose backend block is generated.",
            "Change remote_state, and let `init -migrate-state` copy the states: see docs/terragrunt.md.",
        )
    api = migration.server.api
    _settle_interrupted_run(api, stack, dry_run=dry_run)
    with closing(stack.context.derive()) as context:
        backend = context.backend
        stack.backend = backend.type if backend else "local"
        if backend and not backend.initialized:
            raise InvalidInputError(
                "The directory is not initialized.", "Run `terraform init` or `tofu init` there first."
            )
        if is_on(context, migration):
            stack.status = "already_moved"
            return
        if stack.status == "staying":
            return
        if _declares_server(migration, stack):
            raise ConflictError(
                f"The backend block names KiloLock, but this directory was initialized for {stack.backend}.",
                "If the stack was moved in another checkout, run `kl init -reconfigure` here.",
            )
        config = dict(backend.config) if backend else {}
        if backend and backend.address:
            config["address"] = backend.address
        if backend and backend.cloud:
            # These two may come from the environment.
            config |= {"hostname": backend.cloud.hostname, "organization": backend.cloud.organization}
        stack.encrypted = context.binary.can_encrypt and encrypts_state(context.directory, context.environ)

        directory = Directory(migration, stack)
        names = directory.workspaces()
        template = stacks.name_template(migration.tenant, migration.template, stack.directory, stack.dir_name)
        # The default workspace comes last: whether it moves depends on there being others.
        for name in sorted(names, key=lambda name: name == DEFAULT):
            migration.progress(stack, f"reading {name}")
            pulled = directory.pull(name)
            if name == DEFAULT and len(names) > 1 and pulled.content == pulled_states.EMPTY:
                continue
            place = locations.location(stack.backend, config, name, context.directory)
            new_name = _new_name(migration, name, template, has_others=len(names) > 1)
            workspace = Workspace(name, new_name, place, pulled.fingerprint, pulled.resources)
            workspace.state_name = stacks.state_name(template, new_name)
            workspace.reads = list(stored_reads.reads_in(pulled.data, context.directory))
            stack.workspaces.append(workspace)
            if not stack.encrypted:
                storing.store(api, workspace, pulled, dry_run=True)
        stack.target = _target(stack, template)
        for path in backend_blocks.change(context, migration.server.server_url, stack.target):
            if path.is_symlink():
                raise InvalidInputError(
                    f"{path.name} is a link, so other stacks may share its backend block.",
                    "Give this stack a copy of the file, and migrate again.",
                )
    _add_notes(stack)


def _declares_server(migration: Migration, stack: Stack) -> bool:
    """Whether the backend block names the new server, whatever `init` has recorded.

    That is so after `git pull`, when a colleague has moved the stack. The old backend's copy is then out of date.
    """
    with closing(stack.context.derive(environ={**stack.context.environ, "TF_DATA_DIR": ".kl-none"})) as context:
        return is_on(context, migration)


def _settle_interrupted_run(api: Api, stack: Stack, *, dry_run: bool) -> None:
    """Start again from the old backend, unless someone has gone on to use the new one."""
    edits = Edits.interrupted(stack.context.directory, stack.context.data_dir)
    if edits is None:
        return
    if dry_run:
        raise KlError("A move of this stack was interrupted.", "Run the command without --dry-run to go on with it.")
    used = [name for name, version in edits.journal.versions.items() if _version(api, name) > version]
    if used and edits.are_applied():
        stack.notes.append(f"An earlier move was interrupted before its proof. {used[0]} is in use, so it stands.")
    else:
        edits.take_back()
    edits.finish()


def _version(api: Api, name: str) -> int:
    head = api.call(states.HEAD, OfState(name))
    return head.version if head.exists else 0


def _new_name(migration: Migration, name: str, template: str, *, has_others: bool) -> str:
    if name != DEFAULT or not has_others:
        return name
    if migration.default_as:
        return migration.default_as
    refusal = backend_blocks.default_workspace_refusal(template)
    raise KlError(
        refusal.message,
        "Add --default-as NAME to move it as the workspace NAME; the proof shows whether that changes its plan. "
        "If it does, first make the configuration give the same for both names.",
    )


def _target(stack: Stack, template: str) -> str:
    """An `http` backend is the simpler one, but under it `terraform.workspace` is always "default"."""
    names = [each.new_name for each in stack.workspaces]
    if not names:
        raise InvalidInputError("The backend has no workspace.", "Check that `workspace list` shows some.")
    if len(set(names)) < len(names):
        raise ConflictError("--default-as names a workspace that exists.", "Choose another name.")
    if names == [DEFAULT]:
        return stack.workspaces[0].state_name
    is_single = len(names) == 1 and not backend_blocks.reads_workspace(stack.context)
    if is_single and (WORKSPACE not in template or stack.backend == "cloud"):
        return stack.workspaces[0].state_name
    if template.count(WORKSPACE) != 1 or template.split("/")[1] != WORKSPACE:
        raise InvalidInputError(
            f"This stack has workspaces ({', '.join(names)}), and --name does not start with {WORKSPACE}/.",
            f"A workspace is a state's environment. Write it like --name '{stacks.DEFAULT_TEMPLATE}'.",
        )
    for each in stack.workspaces:
        name = StateName.parse(each.state_name)
        if workspace_of(name) is None:
            raise InvalidInputError(
                f"The workspace {each.name} cannot be reached as {name}.",
                "Give it a name that neither holds '--' nor starts with '-'.",
            )
    return template


def _add_notes(stack: Stack) -> None:
    block = backend_block(stack.context.directory)
    if block and block.type not in ("local", "pg") and not locations.names_a_place(block.config):
        stack.notes.append(
            "Its backend block does not name the state, so the directory may serve several. The new block names this "
            'one alone. To go on choosing at run time, change it to `backend "http" {}` and set KL_STATE.'
        )
    if stack.backend == "http" and any(name.startswith("TF_HTTP_") for name in stack.context.environ):
        stack.notes.append("Unset the old TF_HTTP_* variables afterwards, in CI too: the new backend would read them.")
    if WORKSPACE in stack.target:
        stack.notes.append(
            "A job that runs `init` before it selects a workspace needs kl, kl-terraform or kl-tofu for that. "
            "With plain Terraform or OpenTofu, set TF_WORKSPACE instead."
        )
    if stack.backend == "local":
        stack.notes.append(
            "The old state files stay where they are. Move them away afterwards, or a fresh `init` offers to copy them."
        )
    if stack.backend in ("cloud", "remote"):
        stack.notes.append(
            "Runs will be local, and the old host's variables do not move. A tfe_outputs data source would go on "
            "reading the old copy: change it to terraform_remote_state."
        )


def refuse_clashes(found: list[Stack]) -> None:
    """Two directories may not get one name. Nor may they get two names for what was one state."""
    by_name: dict[str, list[Stack]] = defaultdict(list)
    by_location: dict[str, list[Stack]] = defaultdict(list)
    for stack in found:
        for workspace in stack.workspaces if stack.status == "ready" else []:
            by_name[workspace.state_name].append(stack)
            if workspace.fingerprint != pulled_states.EMPTY:
                by_location[f"{workspace.location} {workspace.fingerprint}"].append(stack)
    for groups, problem, hint in [
        (by_name, "would get the same name", "Give the folder above both, or a --name such as '{parent}/{dir}'."),
        (by_location, "has the same state", "Migrate one, then copy its new backend block to the other."),
    ]:
        for group in groups.values():
            for stack in group:
                if other := next((each for each in group if each is not stack), None):
                    stack.status = "failed"
                    stack.error = ConflictError(f"{other.label} {problem}.", hint)
