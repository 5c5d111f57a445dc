"""The Terraform commands that a migration runs. Every backend is read through them, so kl needs no cloud's SDK."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from kl.changed import recording
from kl.changed.selector import WholeSelector
from kl.client import run_access, var_files
from kl.client.context import Context
from kl.core import urls
from kl.core.api.endpoint import Role
from kl.core.api.holds import DEFAULT_LEASE
from kl.core.names import DEFAULT, WORKSPACE
from kl.errors import BinaryFailedError, LockedError
from kl.migrate import pulled_states
from kl.migrate.model import Migration, Stack
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.project import backend_blocks
from kl.run import lease
from kl.scoped.selector import NEED_THE_WHOLE_STATE
from kl.terraform import arguments, planfile, scratch
from kl.terraform.diagnostics import excerpt
from kl.terraform.driver import Terraform, without_cli_args
from kl.terraform.plan_reader import PlanSource

_VAR_FILE = "-var-file="
_CHECK = re.compile(r"(?:\A|\.)check\.[^.]+\Z")
_HINT = (
    "Check that the command works there by hand, with the same credentials. "
    "Give variables with --var-file, whose name may hold {workspace}, or with --var."
)


class Directory:
    """A stack's directory with whichever backend it has at the moment of each call."""

    def __init__(self, migration: Migration, stack: Stack) -> None:
        self._migration = migration
        self._stack = stack
        self._binary = stack.context.binary

    def workspaces(self) -> list[str]:
        with self._open(None) as context:
            if context.backend and context.backend.type == "http":
                return [DEFAULT]
            with self._terraform(context) as terraform:
                return terraform.workspaces()

    def pull(self, workspace: str) -> pulled_states.PulledState:
        with self._open(workspace) as context, self._terraform(context) as terraform, self._keys(workspace) as keys:
            return pulled_states.read(terraform.state_pull(keys))

    def push(self, workspace: str, data: bytes) -> None:
        """Only OpenTofu can encrypt a state."""
        with (
            self._open(workspace) as context,
            self._terraform(context, Role.APPLY) as terraform,
            self._keys(workspace) as keys,
        ):
            terraform.state_push(data, keys)

    def require_unlocked(self, workspace: str) -> None:
        """An apply may have been running for minutes without a write. Its lock is the only sign of it."""
        with self._open(workspace) as context, self._terraform(context) as terraform, self._keys(workspace) as keys:
            # The cheapest command that takes the lock. It changes nothing and starts no provider.
            words = ["state", "rm", "-dry-run", "-no-color", *keys, "terraform_data.kilolock_lock_check"]
            done = terraform.run(words)
        if b"releasing the state lock" in done.stderr:
            context.warn(f"{self._binary.title} could not release a lock:\n{excerpt(done.stderr)}")
        if b"acquiring the state lock" in done.stderr:
            raise LockedError(
                f"The old backend gives no lock on the workspace {workspace}:\n{excerpt(done.stderr)}",
                "Let that run end, then migrate again. If your credentials cannot lock, add --no-lock.",
            )

    def plan(self, workspace: str, old_name: str) -> Plan:
        """`old_name` chooses the variable files, so that both plans of a proof get the same ones."""
        with self._open(workspace) as context, self._variables(old_name) as variables:
            return self._plan(context, variables)

    def plan_for_baseline(self, workspace: str, old_name: str) -> tuple[Plan, Pending | None]:
        """A whole plan with no changes shows as much as an apply would: the state matches the configuration."""
        with self._open(workspace) as context, self._variables(old_name) as variables:
            given = replace(arguments.parse("plan", [], context.environ), variables=variables)
            is_partial = given.targets or given.destroy or given.refresh_only or given.given(*NEED_THE_WHOLE_STATE)
            selector = WholeSelector(context, given, records=not is_partial)
            selector.choose()
            plan = self._plan(context, variables)
            pending = None if plan.has_changes else selector.baseline_for(plan)
        if pending:
            # Only an apply stores a check's result, so the stored one may be out of date.
            pending.converged.blocks = [each for each in pending.converged.blocks if not _CHECK.search(each.address)]
        return plan, pending

    def record_baseline(self, workspace: str, pending: Pending, version: int | None) -> None:
        """Unless the state is in use, or is no longer at the `version` that was planned."""
        with (
            self._open(workspace) as context,
            recording.never_failing(context),
            suppress(LockedError),
            lease.Run(context, "apply", DEFAULT_LEASE, lease.LockWait(0, lambda *_: None)) as run,
        ):
            if run.started.head.version == version:
                recording.record(context, run.id, pending)

    def _plan(self, context: Context, variables: list[str]) -> Plan:
        context = context.with_variable_flags(variables)
        with self._terraform(context, evaluates=True) as terraform, planfile.temporary() as path:
            users_flags = {name: value for name, value in context.environ.items() if name == "TF_CLI_ARGS_plan"}
            flags = ["-input=false", "-no-color", "-lock=false", "-detailed-exitcode=false"]
            terraform.with_variables(users_flags).plan(path, [*flags, *variables])
            source = PlanSource(terraform, path, variables)
            return source.read(context.settings.run_options().plan_reader, context.warn)

    def new_backend_record(self, target: str, workspace: str) -> bytes:
        """What `init` records for the new block.

        It is made in an empty folder. In the stack's own, `init` would offer to move a local state and then empty it.
        """
        with scratch.folder("kl-migrate-") as folder:
            block = backend_blocks.text(self._migration.server.server_url, target)
            (folder / "backend.tf").write_text(f"terraform {{\n  {block}\n}}\n")
            environ = self._new_environ() | {"TF_WORKSPACE": workspace, "TF_DATA_DIR": ".terraform"}
            with (
                closing(Context(folder, environ=environ).with_binary(self._binary)) as context,
                self._environment(context) as env,
            ):
                # With no provider to find, `init` may fail, but only after it has recorded the backend.
                words = ["init", "-input=false", "-no-color", f"-plugin-dir={folder}"]
                done = self._stack.context.terraform(env).in_copy(folder).run(words)
                record = context.data_dir / "terraform.tfstate"
                if not record.is_file() or b'"backend"' not in record.read_bytes():
                    raise BinaryFailedError(f"{self._binary.title} cannot use the new backend:\n{excerpt(done.stderr)}")
                return record.read_bytes()

    def _new_environ(self) -> dict[str, str]:
        """GitLab's variables, such as TF_HTTP_UNLOCK_METHOD, would fill in what the new block leaves out."""
        environ = self._stack.context.environ
        if self._stack.backend == "http" and self._stack.status == "ready":
            environ = {name: value for name, value in environ.items() if not name.startswith("TF_HTTP_")}
        return dict(environ) | self._server_variables()

    def _server_variables(self) -> dict[str, str]:
        server = self._migration.server
        bundle = server.settings.ca_bundle
        variables = {"KL_API_URL": server.server_url, "KL_TOKEN": server.token or ""}
        return variables | ({"KL_CA_BUNDLE": bundle.value} if bundle else {})

    @contextmanager
    def _open(self, workspace: str | None) -> Iterator[Context]:
        base = self._stack.context
        with closing(base.derive(workspace=workspace)) as context:
            is_new = is_on(context, self._migration)
        environ = self._new_environ() if is_new else dict(base.environ) | self._server_variables()
        # HCP Terraform would otherwise plan on its own machines, with variables that the plan afterwards lacks.
        environ["TF_FORCE_LOCAL_BACKEND"] = "1"
        with closing(base.derive(workspace=workspace, environ=environ).with_binary(self._binary)) as context:
            yield context

    @contextmanager
    def _environment(
        self, context: Context, role: Role = Role.READ, *, evaluates: bool = False
    ) -> Iterator[dict[str, str]]:
        if context.our_backend and not is_on(context, self._migration):
            # The old backend is another KiloLock server, which must not get this server's token.
            env = without_cli_args(context.environ)
            del env["KL_TOKEN"]
            yield env
            return
        with run_access.environment(context, role, evaluates=evaluates) as env:
            yield without_cli_args(env)

    @contextmanager
    def _variables(self, workspace: str) -> Iterator[list[str]]:
        """A file whose name has `{workspace}` in it is left out where it does not exist."""
        directory = self._stack.context.directory
        with self._migration.variables.repeatable(directory) as flags:
            # Every command here runs without TF_CLI_ARGS, so its variables are given as flags.
            context = self._stack.context
            filled = var_files.flags(context, workspace) + arguments.parse("plan", [], context.environ).variables
            for flag in flags:
                own = flag.replace(WORKSPACE, workspace)
                if own == flag or not own.startswith(_VAR_FILE) or (directory / own.removeprefix(_VAR_FILE)).exists():
                    filled.append(own)
            yield filled

    @contextmanager
    def _keys(self, workspace: str) -> Iterator[list[str]]:
        """OpenTofu may need variables to find the backend, or the key to a state."""
        with self._variables(workspace) as flags:
            yield flags if self._binary.show_takes_variables else []

    @contextmanager
    def _terraform(self, context: Context, role: Role = Role.READ, *, evaluates: bool = False) -> Iterator[Terraform]:
        try:
            with self._environment(context, role, evaluates=evaluates) as env:
                yield context.terraform(env)
        except BinaryFailedError as error:
            raise BinaryFailedError(
                f"In the workspace {context.workspace}, {error.message}", error.hint or _HINT
            ) from None


def is_on(context: Context, migration: Migration) -> bool:
    """Whether the directory's backend is the server that the migration moves to."""
    backend = context.our_backend
    return backend is not None and urls.same_server(backend.server_url, migration.server.server_url)
