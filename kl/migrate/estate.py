"""A whole migration: the preview of every stack, then the moves, several at a time."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from kl.client.context import Context
from kl.config.backend_block import backend_block
from kl.config.generated import generator_of
from kl.core.urls import split_address
from kl.errors import InvalidInputError, KlError
from kl.migrate import moving, readers, stacks, stored_reads, storing, survey
from kl.migrate.binary_calls import Directory
from kl.migrate.model import Migration, Stack, Status
from kl.migrate.readers import Reader
from kl.run import migration_journal as journal
from kl.stacks.folders import folders_below, root_modules
from kl.stacks.scheduling import side_by_side
from kl.terraform.cli_config import hostname_of


def find_stacks(roots: Sequence[str], open_: Callable[[Path], Context]) -> list[Stack]:
    """Each stack once, however often it is named."""
    folders = root_modules(roots, open_(Path()).environ)
    return [Stack(each.path, str(each.path), stacks.dir_name(each), open_(each.path)) for each in folders]


def server_context(found: list[Stack], url: str | None, warn: Callable[[str], None]) -> Context:
    """A context for the server to move to, from the first stack's settings. That stack's old backend is ignored."""
    environ = dict(found[0].context.environ)
    blocks = [backend_block(stack.directory) for stack in found]
    if any(block and block.type == "http" and not split_address(str(block.config.get("address"))) for block in blocks):
        environ.pop("TF_HTTP_PASSWORD", None)  # It may be GitLab's.
    return Context(found[0].directory, server=url, warn=warn, environ=environ).with_backend(None)


class Estate:
    def __init__(self, migration: Migration, found: Iterable[Stack], roots: Sequence[str]) -> None:
        self._migration = migration
        self._roots = roots
        self.stacks = list(found)
        self.readers: list[Reader] = []
        self._moves: dict[str, readers.Move] = {}
        # The folder and address of each block that reads from the new server already.
        self._edited_earlier: set[tuple[Path, str]] = set()

    def examine(self, *, dry_run: bool, edits_readers: bool) -> None:
        """Nothing is changed, except that what an interrupted run left half done is taken back."""
        if len({os.path.realpath(stack.context.data_dir) for stack in self.stacks}) < len(self.stacks):
            raise InvalidInputError("TF_DATA_DIR gives all the stacks one folder.", "Unset it, or move one at a time.")
        self._each(self.stacks, lambda stack: survey.examine(self._migration, stack, dry_run=dry_run))
        survey.refuse_clashes(self.stacks)
        self._find_readers(edits_readers)

    @property
    def has_work(self) -> bool:
        return bool(self._with_status("ready")) or any(reader.status == "offered" for reader in self.readers)

    def carry_out(self) -> None:
        """A stack moves after those that it reads, so that one pair of plans proves its move and its edits."""
        while ready := self._with_status("ready"):
            waiting = {each.state_name for stack in ready for each in stack.workspaces}
            free = [stack for stack in ready if not any(waiting & set(r.states) for r in self._offered(stack))]
            # Stacks that read each other, or their own other workspaces, move first and are edited afterwards.
            self._each(free or ready, self._move, failure="put_back")
        self._each([stack for stack in self.stacks if self._possible_edits(stack)], self._edit)
        missing = self._not_moved()
        self.readers = [reader for reader in self.readers if not reader.states or set(reader.states) - missing]
        for reader in self.readers:
            if reader.status == "offered":
                reader.status = "by_hand"
                reader.reason = reader.reason or "its stack, or one that it reads, did not move"
        for stack in self.stacks:
            if stack.status in ("moved", "already_moved"):
                self._link(stack)

    def _link(self, stack: Stack) -> None:
        """Have the server know what the stack reads now, and not only after its next apply."""
        directory, missing = stack.context.directory, self._not_moved()
        addresses = {r.address for r in self.readers if r.status == "edited" and r.path.parent == directory}
        if stack.status == "moved":
            addresses |= {address for folder, address in self._edited_earlier if folder == directory}
        sources = {
            (address, location): move.state_name
            for address in addresses
            for location, move in self._moves.items()
            if move.state_name not in missing
        }
        try:
            for name in self._state_names(stack) if sources else []:
                version = stored_reads.relink(self._migration.server.api, name, directory, sources)
                for each in stack.workspaces:
                    each.version = version if version and each.state_name == name else each.version
        except KlError as error:
            stack.notes.append(f"Until its next apply, it is not listed as a reader of other states. {error.message}")

    def _state_names(self, stack: Stack) -> list[str]:
        if stack.workspaces:
            return [each.state_name for each in stack.workspaces]
        names = []
        for workspace in Directory(self._migration, stack).workspaces():
            with closing(stack.context.derive(workspace=workspace)) as context:
                names.append(context.state_name)
        return names

    def _move(self, stack: Stack) -> None:
        edited = self._possible_edits(stack)
        moving.Move(self._migration, stack, edited).run()
        for reader in edited:
            reader.status = "edited"
        self._migration.progress(stack, "moved")

    def _edit(self, stack: Stack) -> None:
        edited, status = self._possible_edits(stack), stack.status
        with stack.catching_failure(status):
            moving.edit_readers(self._migration, stack, edited)
        for reader in edited:
            if stack.error:
                reader.reason = "the edit could not be proved, and was taken back"
            else:
                reader.status = "edited"

    def _offered(self, stack: Stack) -> list[Reader]:
        return [r for r in self.readers if r.status == "offered" and r.path.parent == stack.context.directory]

    def _possible_edits(self, stack: Stack) -> list[Reader]:
        missing = self._not_moved()
        return [] if stack.error else [reader for reader in self._offered(stack) if missing.isdisjoint(reader.states)]

    def _not_moved(self) -> set[str]:
        return {each.state_name for stack in self.stacks if stack.status != "moved" for each in stack.workspaces}

    def _with_status(self, status: Status) -> list[Stack]:
        return [stack for stack in self.stacks if stack.status == status]

    def _each(self, chosen: list[Stack], work: Callable[[Stack], None], failure: Status = "failed") -> None:
        def guarded(stack: Stack) -> None:
            with stack.catching_failure(failure), journal.exclusive(stack.context.directory):
                work(stack)
            if stack.status == "put_back" and journal.is_open(stack.context.data_dir):
                stack.status = "failed"

        side_by_side(chosen, guarded, self._migration.jobs)

    def _find_readers(self, edits_readers: bool) -> None:
        blocks: list[readers.ReaderSettings] = []
        for folder in self._searched_folders():
            with suppress(OSError):
                blocks += readers.blocks_in(folder)
        if not (blocks or any(each.reads for stack in self.stacks for each in stack.workspaces)):
            return
        server = self._migration.server
        earlier = storing.earlier_moves(server.api, self._migration.tenant)
        moves = self._moves = {location: readers.Move(name) for location, name in earlier.items()}
        for stack in self.stacks:
            for each in stack.workspaces:
                # What an earlier attempt left on the server does not count while the stack still uses the old copy.
                moves.pop(each.location, None)
        for stack in self._with_status("ready"):
            moves |= {each.location: readers.Move(each.state_name, stack.encrypted) for each in stack.workspaces}
        editable = {stack.context.directory: stack for stack in self.stacks if not stack.error}
        for block in blocks if moves else []:
            owner = editable.get(block.path.parent)
            by_http = not (owner and self._needs_http_password(owner))
            reader = readers.match(block, moves, server.server_url, by_http=by_http)
            if reader is None:
                if hostname_of(server.server_url) in str(block.config):
                    self._edited_earlier.add((block.path.parent, f"data.terraform_remote_state.{block.source.name}"))
                continue
            self.readers.append(reader)
            if reader.replacement is None:
                continue
            if not edits_readers:
                reader.reason = "--no-edit-readers was given"
            elif owner is None:
                reader.reason = "it is in a module, or in a stack that is not part of this move"
            elif reader.path.is_symlink():
                reader.reason = "its file is a link, which other stacks may share"
            elif generator := generator_of(reader.path):
                reader.reason = f"its file is written by {generator}"
            else:
                reader.status = "offered"
        for stack in self._with_status("ready"):
            self.readers += self._readers_only_in_state(stack)

    def _readers_only_in_state(self, stack: Stack) -> list[Reader]:
        """The state also shows readers whose blocks kl did not find or understand, as in a downloaded module."""
        directory = stack.context.directory
        found = {(reader.path.parent, reader.address) for reader in self.readers} | self._edited_earlier
        stack_folders = {each.context.directory for each in self.stacks}
        in_modules = {address.rpartition(".")[2] for folder, address in found if folder not in stack_folders}
        sources = defaultdict[str, set[str]](set)
        for read in (read for each in stack.workspaces for read in each.reads if read.location in self._moves):
            if not (read.name in in_modules if read.is_in_module else (directory, read.address) in found):
                sources[read.address].add(self._moves[read.location].state_name)
        reason = "only the stack's state shows it, and its block may be in a downloaded module"
        return [Reader(directory, 0, each, "", sorted(names), None, reason=reason) for each, names in sources.items()]

    def _needs_http_password(self, stack: Stack) -> bool:
        """Terraform has one TF_HTTP_PASSWORD for every `http` address. A stack that stays on GitLab needs it there."""
        if stack.backend == "http":
            return stack.status == "staying"
        password = stack.context.environ.get("TF_HTTP_PASSWORD")
        return bool(password) and password != self._migration.server.token

    def _searched_folders(self) -> list[Path]:
        """The whole repository. Outside one, the folders that were named and, for a stack, those beside it."""
        tops = set()
        own = {stack.context.directory for stack in self.stacks}
        for root in (Path(os.path.abspath(root)) for root in self._roots):
            repository = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
            if repository == Path.home():
                repository = None
            # A home folder, /tmp or / is too large to search, and is no project.
            is_crowded = root.parent in (Path.home(), *root.parents[-2:])
            tops.add(repository or (root.parent if root in own and not is_crowded else root))
        return list(dict.fromkeys(folder for top in sorted(tops) for folder in folders_below(top)))
