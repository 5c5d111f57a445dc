"""The commands of the binary that a migration runs. Every backend is read through them, so kl needs no cloud's SDK."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kl.client import run_access
from kl.client.context import Context
from kl.core import urls
from kl.core.api.endpoint import Role
from kl.core.names import DEFAULT, WORKSPACE
from kl.errors import BinaryFailedError, LockedError
from kl.migrate import snapshots
from kl.migrate.model import Migration, Stack
from kl.plan.model import Plan
from kl.project import backend_blocks
from kl.run.planning import temporary_plan
from kl.terraform import runner
from kl.terraform.plan_reader import PlanSource
from kl.terraform.planfile import without_cli_args

_VAR_FILE = "-var-file="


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
            with self._environment(context) as env:
                listed = self._run(context, env, ["workspace", "list"], "list the workspaces")
        # After an empty line there may be a remark about the selected workspace.
        lines = listed.decode(errors="replace").partition("\n\n")[0].splitlines()
        return [line[2:].strip() for line in lines if line[:2] in ("* ", "  ") and line[2:].strip()]

    def pull(self, workspace: str) -> snapshots.Snapshot:
        with self._open(workspace) as context, self._environment(context) as env, self._keys(workspace) as keys:
            return snapshots.read(self._run(context, env, ["state", "pull", *keys], f"read the workspace {workspace}"))

    def push(self, workspace: str, data: bytes) -> None:
        """Only OpenTofu can encrypt a state. It gets the clear text through a pipe, which keeps it off the disk."""
        with (
            self._open(workspace) as context,
            self._environment(context, Role.APPLY) as env,
            self._keys(workspace) as keys,
            _piped(data) as path,
        ):
            self._run(context, env, ["state", "push", *keys, path], f"store the workspace {workspace}")

    def require_unlocked(self, workspace: str) -> None:
        """An apply may have been running for minutes without a write. Its lock is the only sign of it."""
        with self._open(workspace) as context, self._environment(context) as env, self._keys(workspace) as keys:
            # The cheapest command that takes the lock. It changes nothing and starts no provider.
            words = ["state", "rm", "-dry-run", "-no-color", *keys, "terraform_data.kilolock_lock_check"]
            done = runner.run([self._binary.path, *words], cwd=context.directory, env=env, capture=True)
        _warn_if_left_locked(context, done.stderr)
        if b"acquiring the state lock" in done.stderr:
            raise LockedError(
                f"The old backend gives no lock on the workspace {workspace}:\n{_tail(done.stderr)}",
                "Let that run end, then migrate again. If your credentials cannot lock, add --no-lock.",
            )

    def plan(self, workspace: str, old_name: str) -> Plan:
        """`old_name` chooses the variable files, so that both plans of a proof get the same ones."""
        with (
            self._open(workspace) as context,
            self._environment(context, evaluates=True) as env,
            self._variables(old_name) as variables,
            temporary_plan() as path,
        ):
            env |= {name: value for name, value in context.environ.items() if name == "TF_CLI_ARGS_plan"}
            flags = ["-input=false", "-no-color", "-lock=false", "-detailed-exitcode=false", f"-out={path}"]
            self._run(context, env, ["plan", *flags, *variables], f"plan the workspace {workspace}")
            shown = variables if self._binary.show_takes_variables else []
            source = PlanSource(path, self._binary, context.directory, env, shown)
            return source.read(context.settings.run_options().plan_reader, context.warn)

    def new_backend_record(self, target: str, workspace: str) -> bytes:
        """What `init` records for the new block.

        It is made in an empty folder. In the stack's own, `init` would offer to move a local state and then empty it.
        """
        with tempfile.TemporaryDirectory(prefix="kl-migrate-") as name:
            folder = Path(name)
            block = backend_blocks.text(self._migration.server.server_url, target)
            (folder / "backend.tf").write_text(f"terraform {{\n  {block}\n}}\n")
            environ = self._new_environ() | {"TF_WORKSPACE": workspace, "TF_DATA_DIR": ".terraform"}
            environ |= {"KL_IAC_BIN": str(self._binary.path), "KL_IAC_VERSION": self._binary.version}
            with closing(Context(folder, environ=environ)) as context, self._environment(context) as env:
                # With no provider to find, `init` may fail, but only after it has recorded the backend.
                argv = [str(self._binary.path), "init", "-input=false", "-no-color", f"-plugin-dir={folder}"]
                done = runner.run(argv, cwd=folder, env=env, capture=True)
                record = context.data_dir / "terraform.tfstate"
                if not record.is_file() or b'"backend"' not in record.read_bytes():
                    raise BinaryFailedError(f"{self._binary.title} cannot use the new backend:\n{_tail(done.stderr)}")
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
        with closing(base.derive(workspace=workspace, environ=environ)) as context:
            context.binary = self._binary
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
            filled = []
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

    def _run(self, context: Context, env: dict[str, str], words: Sequence[str], purpose: str) -> bytes:
        done = runner.run([self._binary.path, *words], cwd=context.directory, env=env, capture=True)
        if done.returncode:
            hint = "Check that the binary works there by hand, with the same credentials."
            if b"No value for required variable" in done.stderr:
                hint = "Give the variables with --var-file, whose name may hold {workspace}, or with --var."
            raise BinaryFailedError(f"{self._binary.title} failed to {purpose}:\n{_tail(done.stderr)}", hint)
        _warn_if_left_locked(context, done.stderr)
        return done.stdout


def is_on(context: Context, migration: Migration) -> bool:
    """Whether the directory's backend is the server that the migration moves to."""
    backend = context.our_backend
    return backend is not None and urls.same_server(backend.server_url, migration.server.server_url)


def _warn_if_left_locked(context: Context, stderr: bytes) -> None:
    """The binary's `state` commands succeed even when their unlock fails."""
    if b"releasing the state lock" in stderr:
        context.warn(f"The binary could not release a lock:\n{_tail(stderr)}")


def _tail(stderr: bytes) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", stderr.decode(errors="replace")).strip()[-2000:]


@contextmanager
def _piped(data: bytes) -> Iterator[str]:
    reading, writing = os.pipe()
    os.set_inheritable(reading, True)

    def feed() -> None:
        with suppress(OSError), open(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed, daemon=True).start()
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
