"""Unsaved states: those that the binary could only write to a local file.

The binary gives up on the server within seconds, and a CI job loses the file with its directory. So kl sends the file
itself, for as long as it holds the lock. A file that is left stops later runs, which would build its objects again.
"""

import hashlib
import os
import shlex
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from kl.client.context import Context
from kl.core import urls
from kl.core.api import recovery, states
from kl.core.api.endpoint import Endpoint, OfState, Role
from kl.core.api.slices import BACKEND_PATH
from kl.core.state.model import State
from kl.errors import ConflictError, ForbiddenError, InvalidInputError, KlError, UnavailableError
from kl.run.job import Job
from kl.run.lease import Run
from kl.run.results import Planned
from kl.terraform import errored_file, runner, workdir

_PAUSE_SECONDS = 1.0
_TIMEOUT_SECONDS = 60.0
# This folder in TF_DATA_DIR holds each running apply's own errored.tfstate. It also holds an empty marker file, named
# STATE.DIGEST, for each unsaved state that was left behind. That tells a later run which state the file belongs to.
_FOLDER = "kl-unsaved"


class _Writer(msgspec.Struct):
    """The query of a write. The server stores one only under a lock that is held, and keeps any other."""

    id: str | None = msgspec.field(default=None, name="ID")
    run: str | None = None


class _Header(msgspec.Struct):
    lineage: str = ""
    encryption_version: str = ""


def require_none(context: Context) -> None:
    """Stop if this directory holds an unsaved state with work that the stored one lacks."""
    errored_file.remove_stale_link(context.directory)
    own_files = sorted((context.data_dir / _FOLDER).glob(f"{_state_key(context)}-*.tfstate"))
    for path in [*errored_file.found_in(context.directory), *filter(errored_file.has_content, own_files)]:
        with suppress(FileNotFoundError):  # A parallel apply has stored its own file meanwhile.
            _check(context, path)


def _check(context: Context, path: Path) -> None:
    document = path.read_bytes()
    name = _shown(context, path)
    marks = {mark.stem for mark in (context.data_dir / _FOLDER).glob(f"*.{_digest(document)}")}
    is_this_states = _state_key(context) in marks or path.parent.name == _FOLDER
    elsewhere = f"{name} is an unsaved state, but seemingly not of {context.state_name}. Recover it where it belongs."
    if marks and not is_this_states:
        context.warn(elsewhere)
        return
    command = _recover_command(context, path)
    # If the file is damaged, or this token may not compare it, it may still hold work.
    with suppress(InvalidInputError, ForbiddenError, msgspec.DecodeError):
        try:
            stored = _is_stored(context, document, force=False)
            other_lineage = False
        except ConflictError:
            stored = _is_stored(context, document, force=True)
            other_lineage = True
        if stored:
            # Left as it is, the file would look like lost work again once these objects have changed.
            done = path.rename(path.with_name(path.name + ".recovered"))
            context.warn(f"{context.state_name} has all that {name} holds. It is now {done.name}, and can be deleted.")
            return
        if other_lineage and not is_this_states:
            context.warn(elsewhere)
            return
        if other_lineage:
            command += " --force"
    raise KlError(
        f"{name} is an unsaved state: an earlier apply may have built objects that {context.state_name} lacks, "
        "and this run would build them again.",
        f"Preview and store it with `{command}`. If it is obsolete, or is another state's, move it away.",
        {"unsaved_state": str(path)},
    )


def _is_stored(context: Context, document: bytes, *, force: bool) -> bool:
    name = context.state_name
    request = recovery.AcceptFile(name, force=force, dry_run=True)
    preview = context.api.call(recovery.ACCEPT_FILE, request, document, timeout=_TIMEOUT_SECONDS)
    if not _header(document).encryption_version:
        return not preview.changes and not preview.clashes
    exists = context.api.call(states.HEAD, OfState(name)).exists
    return exists and context.api.call(states.DOCUMENT, states.AtVersion(name)).strip() == document.strip()


@contextmanager
def rescuing(job: Job, run: Run, planned: Planned) -> Iterator[None]:
    """Around the binary's apply. If that fails, store what it could not, and say what became of its state."""
    context = job.context
    own_file = context.data_dir / _FOLDER / f"{_state_key(context)}-{run.id}.tfstate"
    earlier = {_signature(path) for path in errored_file.found_in(context.directory)}
    try:
        with errored_file.kept_apart(context.directory, own_file) as alone:
            try:
                yield
            except KlError:
                new = [path for path in errored_file.found_in(context.directory) if _signature(path) not in earlier]
                _Rescue(job, run, planned).finish(own_file, new, alone=alone)
                raise
    finally:
        if not errored_file.has_content(own_file):
            with suppress(OSError):
                own_file.unlink()


class _Rescue:
    def __init__(self, job: Job, run: Run, planned: Planned) -> None:
        self._job = job
        self._context = job.context
        self._run = run
        self._scope = planned.scope
        self._plan = planned.plan

    def finish(self, own_file: Path, new_files: list[Path], *, alone: bool) -> None:
        """This never raises: the apply's own failure follows."""
        name = self._context.state_name
        if errored_file.has_content(own_file):
            path: Path | None = own_file
        else:
            path = next((each for each in new_files if self._is_this_runs(each, alone=alone)), None)
        if path is None:
            self._say(self._without_a_file())
        elif self._deliver(path):
            with suppress(OSError):
                path.unlink()
            self._say(f"kl has stored in {name} the state that the binary could not. There is nothing to recover.")
        else:
            path = self._leave(path, own_file)
            self._say(
                f"The result of this apply is not in {name}, and may be only in {_shown(self._context, path)}. "
                f"Keep that file, and store it with `{_recover_command(self._context, path)}`.",
                warning=True,
            )

    def _without_a_file(self) -> str:
        name = self._context.state_name
        if self._run.cancellation.cut_short:
            return (
                f"The binary was ended before it could save. {name} has its last snapshot, and lacks anything built "
                "after that: find those objects in the output above, and import them."
            )
        directory = self._context.directory
        if not os.access(directory, os.W_OK) or not shutil.disk_usage(directory).free:
            return (
                f"No file can be written in {directory}. If the binary could not store its state, it has printed it "
                "above: copy that into a file, and store it with `kl state recover --file`."
            )
        return f"The binary left no unsaved state: what it built before it stopped is stored in {name}."

    def _is_this_runs(self, path: Path, *, alone: bool) -> bool:
        """A plain binary may be at work in this directory too, so a file's lineage decides wherever one is known."""
        try:
            lineage = _header(path.read_bytes()).lineage
        except (OSError, msgspec.DecodeError):
            return alone
        if self._scope:
            return lineage == self._scope.slice.lineage
        began = self._run.started.head
        return lineage == began.lineage if began.exists else alone

    def _deliver(self, path: Path) -> bool:
        """Keep trying for as long as the lock is held."""
        while True:
            try:
                return self._send(path.read_bytes())
            except UnavailableError as error:
                if self._run.cancellation.requested or runner.interrupted():
                    return False
                self._say(f"The state is not saved yet. kl tries again while its lock lasts. {error}", warning=True)
                time.sleep(_PAUSE_SECONDS)
            except (KlError, OSError, msgspec.DecodeError):
                return False

    def _send(self, document: bytes) -> bool:
        context = self._context
        run = self._run
        if self._scope:
            route = BACKEND_PATH
            writer = _Writer(run=run.id)
        else:
            head = context.api.call(states.HEAD, OfState(context.state_name), timeout=10)
            if head.exists and _header(document).lineage == head.lineage:
                route = urls.STATES_PATH
                writer = _Writer(run.id)
            elif head.kept_writes > run.started.head.kept_writes:
                return False  # The server has refused and kept this first write already.
            elif not head.exists and (first := self._as_first_version(document)):
                route, writer, document = urls.STATES_PATH, _Writer(run.id), first
            else:
                # Nothing shows that it is this state's. Sent under no lock, it is kept for a person to accept.
                route = urls.STATES_PATH
                writer = _Writer(f"unsaved-{run.id}")
        write = Endpoint("POST", route + context.state_name, _Writer, bytes, Role.APPLY, "", upload=True)
        context.api.call(write, writer, document, timeout=_TIMEOUT_SECONDS)
        return True

    def _as_first_version(self, document: bytes) -> bytes | None:
        """A first write that failed has no lineage to be known by. It is ours if it holds only planned objects."""
        state = State.parse(document)
        if state.encrypted:
            return None
        stored = {
            block.address_of(each) for block in state.blocks if block.mode == "managed" for each in block.instances
        }
        if not stored <= {change.address for change in self._plan.changes}:
            return None
        return document if state.lineage else state.following(state.serial, str(uuid.uuid4()))

    def _leave(self, path: Path, own_file: Path) -> Path:
        """Move the file into the stack's directory, since people delete `.terraform` freely, and write its marker."""
        with suppress(OSError):
            if path == own_file:
                path = Path(shutil.move(path, errored_file.another_name(self._context.directory)))
            own_file.with_name(f"{_state_key(self._context)}.{_digest(path.read_bytes())}").touch()
        return path

    def _say(self, message: str, *, warning: bool = False) -> None:
        # Rich exits when the reader of its output has gone, and that must not end the rescue.
        with suppress(OSError, SystemExit):
            (self._context.warn if warning else self._job.reporter.note)(message)


def _header(document: bytes) -> _Header:
    return msgspec.json.decode(document, type=_Header)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _state_key(context: Context) -> str:
    return _digest(context.state_name.encode())


def _signature(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _shown(context: Context, path: Path) -> str:
    is_near = workdir.is_users_own(context.directory) and path.is_relative_to(context.directory)
    return str(path.relative_to(context.directory) if is_near else path)


def _recover_command(context: Context, path: Path) -> str:
    """It must reach this state from the user's shell, which may lack this run's --chdir, TF_WORKSPACE or KL_STATE."""
    words = ["kl", "state", "recover", "--file", _shown(context, path)]
    if not workdir.is_users_own(context.directory):
        words += ["--chdir", str(context.directory)]
    backend = context.our_backend
    if backend and not (backend.cloud.is_single if backend.cloud else backend.config.get("address")):
        words += ["--state", context.state_name]
    return shlex.join(words)
