"""Moving one stack, or only editing its `terraform_remote_state` blocks.

The stack is planned before and after, which is the proof. If the two plans differ, every edit is taken back. If they
have no changes, the second is also the first baseline for `--changed`.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.core.names import DEFAULT, WORKSPACE
from kl.errors import ConflictError, KlError
from kl.migrate import proof, pulled_states, readers, storing
from kl.migrate.binary_calls import Directory
from kl.migrate.model import Migration, Stack, Workspace
from kl.migrate.readers import Reader
from kl.plan.pending_baseline import Pending
from kl.project import backend_blocks
from kl.run import migration_journal as journal
from kl.run.migration_journal import Edits


class Move:
    def __init__(self, migration: Migration, stack: Stack, edited: list[Reader]) -> None:
        self._migration = migration
        self._stack = stack
        self._readers = edited
        self._api = migration.server.api
        self._directory = Directory(migration, stack)
        self._created: dict[str, int] = {}
        self._baselines: dict[str, Pending | None] = {}

    def run(self) -> None:
        stack = self._stack
        self._require_unlocked()
        before = {each.name: self._outline_before(each) for each in stack.workspaces}
        with self._discarding_on_failure():
            copies = {each.name: self._store(each) for each in stack.workspaces}
            changes = self._changes()
            versions = {each.state_name: each.version for each in stack.workspaces if each.version}
            with _undone_on_failure(stack, changes, versions) as edits:
                edits.apply()
                for each in stack.workspaces:
                    if copy := copies[each.name]:
                        self._store_encrypted(each, copy)
                        edits.journal.versions[each.state_name] = each.version or 0
                        edits.save()
                    proof.require_equal(before[each.name], self._outline_after(each), each.name)
                # The old backend can only be read with the old block in place.
                edits.take_back()
                self._require_old_copy_unchanged()
                edits.apply()
        stack.status = "moved"
        for each in stack.workspaces:
            if pending := self._baselines.get(each.name):
                self._directory.record_baseline(self._selected(each.new_name), pending, each.version)

    def _outline_before(self, workspace: Workspace) -> proof.Outline:
        if not self._migration.proves:
            return {}
        self._migration.progress(self._stack, f"planning {workspace.name} before the move")
        return proof.outline(self._directory.plan(workspace.name, workspace.name))

    def _outline_after(self, workspace: Workspace) -> proof.Outline:
        if not self._migration.proves:
            return {}
        self._migration.progress(self._stack, f"planning {workspace.name} after the move")
        selected = self._selected(workspace.new_name)
        plan, self._baselines[workspace.name] = self._directory.plan_for_baseline(selected, workspace.name)
        return proof.outline(plan)

    def _selected(self, workspace: str) -> str:
        return workspace if WORKSPACE in self._stack.target else DEFAULT

    def _require_unlocked(self) -> None:
        if self._migration.checks_locks:
            for each in self._stack.workspaces:
                self._directory.require_unlocked(each.name)

    def _store(self, workspace: Workspace) -> pulled_states.PulledState | None:
        """Returns the state if it is still to be stored: OpenTofu can encrypt it only through the new backend."""
        self._migration.progress(self._stack, f"storing {workspace.state_name}")
        pulled = self._pull_unchanged(workspace)
        if self._stack.encrypted:
            return pulled
        head = self._api.call(states.HEAD, OfState(workspace.state_name))
        workspace.version = storing.store(self._api, workspace, pulled)
        if workspace.version != head.version:
            self._created[workspace.state_name] = workspace.version
        return None

    def _store_encrypted(self, workspace: Workspace, pulled: pulled_states.PulledState) -> None:
        name, selected = workspace.state_name, self._selected(workspace.new_name)
        is_new = not self._api.call(states.HEAD, OfState(name)).exists
        if is_new:
            self._directory.push(selected, pulled.data)
        workspace.version = self._api.call(states.HEAD, OfState(name)).version
        if is_new:
            self._created[name] = workspace.version
        if self._directory.pull(selected).content != pulled.content:
            raise ConflictError(
                f"{name} does not hold what {workspace.location} holds.",
                "Choose another --name, or remove that state with `kl state delete`.",
            )

    def _changes(self) -> dict[Path, bytes | None]:
        stack, data_dir = self._stack, self._stack.context.data_dir
        with closing(stack.context.derive()) as context:
            sources = backend_blocks.change(context, self._migration.server.server_url, stack.target)
            selected = context.workspace
        changes: dict[Path, bytes | None] = dict(_with_readers(sources, self._readers))
        first = self._selected(stack.workspaces[0].new_name)
        changes[data_dir / "terraform.tfstate"] = self._directory.new_backend_record(stack.target, first)
        renamed = {each.name: each.new_name for each in stack.workspaces}
        if WORKSPACE not in stack.target:
            changes[data_dir / "environment"] = None
        elif selected in renamed:
            changes[data_dir / "environment"] = renamed[selected].encode()
        return changes

    def _pull_unchanged(self, workspace: Workspace) -> pulled_states.PulledState:
        pulled = self._directory.pull(workspace.name)
        if pulled.fingerprint != workspace.fingerprint:
            raise _written_meanwhile(workspace.location)
        return pulled

    def _require_old_copy_unchanged(self) -> None:
        self._migration.progress(self._stack, "checking the old copy")
        self._require_unlocked()
        for each in self._stack.workspaces:
            self._pull_unchanged(each)
        moved = {each.name for each in self._stack.workspaces}
        for name in self._directory.workspaces():
            if name not in moved and (name != DEFAULT or self._directory.pull(name).content != pulled_states.EMPTY):
                raise _written_meanwhile(f"The workspace {name}")

    @contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (KlError, OSError):
            if journal.is_open(self._stack.context.data_dir):
                # The edits could not be taken back. Without its copies, the next apply would build everything again.
                self._stack.notes.append("It is not put back, and may name the new backend. The server keeps its copy.")
                raise
            left = [
                name
                for name, version in self._created.items()
                if not storing.discard(self._api, name, version, encrypted=self._stack.encrypted)
            ]
            if left:
                self._stack.notes.append(f"The server keeps an unused copy in {', '.join(left)}, for the next attempt.")
            for each in self._stack.workspaces:
                each.version = None
            raise


def edit_readers(migration: Migration, stack: Stack, edited: list[Reader]) -> None:
    """For a stack that keeps its backend."""
    directory = Directory(migration, stack)
    names = directory.workspaces() if migration.proves else []
    if len(names) > 1 and DEFAULT in names and directory.pull(DEFAULT).content == pulled_states.EMPTY:
        names.remove(DEFAULT)

    def outline(workspace: str, when: str) -> proof.Outline:
        migration.progress(stack, f"planning {workspace} {when} the edit")
        return proof.outline(directory.plan(workspace, workspace))

    before = {name: outline(name, "before") for name in names}
    with _undone_on_failure(stack, dict(_with_readers({}, edited)), {}) as edits:
        edits.apply()
        for name in names:
            proof.require_equal(before[name], outline(name, "after"), name)


def _with_readers(sources: dict[Path, bytes], edited: list[Reader]) -> dict[Path, bytes]:
    for path in {reader.path for reader in edited}:
        content = sources.get(path) or path.read_bytes()
        own = [reader for reader in edited if reader.path == path]
        if not all(reader.text.encode() in content for reader in own):
            raise ConflictError(f"{path} has changed since the preview.", "Migrate again.")
        sources[path] = readers.with_edits(content, own)
    return sources


@contextmanager
def _undone_on_failure(stack: Stack, changes: dict[Path, bytes | None], versions: dict[str, int]) -> Iterator[Edits]:
    edits = Edits.begin(stack.context.directory, stack.context.data_dir, changes, versions)
    try:
        yield edits
    except BaseException:
        edits.take_back()
        edits.finish()
        raise
    edits.finish()


def _written_meanwhile(what: str) -> ConflictError:
    return ConflictError(
        f"{what} was written to during the move.", "Stop the pipelines that apply this stack, then migrate again."
    )
