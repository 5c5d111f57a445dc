"""`kl server`: commands that work on the database itself, whether or not servers are running."""

import os
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kl.cli.options import DryRun, Json, Prefix, Yes
from kl.cli.server.database import NOT_COMPACTED, DatabaseUrl, DataDir, KeyFile, load_keys, locate, open_store
from kl.cli.terminal import output
from kl.cli.terminal.meter import meter
from kl.client.identity import who
from kl.core.durations import parse_duration
from kl.core.names import parse_prefix
from kl.core.text import one_line, plural
from kl.errors import KlError, UsageError
from kl.server.auth import tokens
from kl.server.caller import Caller
from kl.server.db import keys
from kl.server.db.engines import shown
from kl.server.db.sealing import CLEAR, Sealer, key_id
from kl.server.model.holds import moment
from kl.server.upkeep import backups, compaction, pruning, rotation, verification
from kl.server.upkeep.backups import Contents
from kl.server.upkeep.pruning import Pruning

Compact = Annotated[
    bool, typer.Option("--compact", help="Then rewrite the database's files. Requests wait while that runs.")
]


def _operator() -> Caller:
    return Caller.operator(one_line(f"kl server ({who()})"))


def _report(contents: Contents, done: str, *, as_json: bool) -> None:
    if as_json:
        output.show_json(contents)
    output.note(f"{done}: {plural(contents.rows['versions'], 'version')}, as of {output.when(contents.created_at)}.")
    if contents.key_ids:
        output.note(f"Opening it takes key {' and key '.join(contents.key_ids)}.")
    if not contents.encrypted:
        output.note("It holds state content that is not encrypted.")
    if contents.deliveries_held:
        held = plural(contents.deliveries_held, "pending webhook event")
        output.note(f"{held} may have been sent since, and will not be again unless you run `kl webhook retry`.")


def backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The file to write, or - for stdout.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier backup of that name.")] = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    as_json: Json = False,
) -> None:
    """Write a consistent copy of the whole store. It needs no encryption key."""
    if file == "-" and (as_json or sys.stdout.isatty()):
        raise UsageError("A backup on stdout needs a pipe or a file there, and no --json.", "Give a file name.")
    url = locate(data_dir, database_url)
    target = nullcontext(sys.stdout.buffer) if file == "-" else backups.new_file(Path(file), replace=overwrite)
    with open_store(url) as db, target as stream, meter("Backing up") as progress:
        contents = backups.backup(db, _operator(), stream, progress)
    _report(contents, f"Backed up {shown(url)}", as_json=as_json)


def restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A backup, or - for stdin.")],
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> None:
    """Load a backup into a new SQLite folder or an empty PostgreSQL database."""
    url = locate(data_dir, database_url)
    sealer = load_keys(key_file)
    source = "The input" if file == "-" else file
    with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
        start, records = backups.begin_reading(stream, source)
        with open_store(url, sealer, expect="nothing") as db, meter("Restoring") as progress:
            contents = backups.restore(db, _operator(), start, records, source, progress)
    _report(contents, f"Restored into {shown(url)}", as_json=as_json)
    output.warn(
        "Tokens, sign-ins and trust rules that were revoked after the backup work again, and states lack what was "
        "built since. Before you serve this store to others, revoke those again: see `kl token list`."
    )


def verify(
    prefix: Prefix = "",
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> int:
    """Read every stored version back and check it. Exits 1 if anything is wrong."""
    with open_store(locate(data_dir, database_url), load_keys(key_file)) as db, meter("Checking") as progress:
        verdict = verification.verify(db, parse_prefix(prefix), progress)
    if prefix and not verdict.states:
        raise KlError(f"There is no state under {prefix}.", "A prefix starts with the tenant, like default/prod.")
    if as_json:
        output.show_json(verdict)
    else:
        for each in verdict.problems:
            output.show(f"{each.state_name}: {each.problem}" if each.state_name else each.problem)
        seen = f"{plural(verdict.versions, 'version')} and {plural(verdict.kept_writes, 'kept write')}"
        found = "no problems" if verdict.ok else plural(len(verdict.problems), "problem")
        output.show(f"Checked {seen} of {plural(verdict.states, 'state')}: {found}.")
    if not verdict.ok:
        output.note("Restore a backup into a new store, and export what is damaged from there.")
    return 0 if verdict.ok else 1


def _age(text: str | None, flag: str) -> float | None:
    return None if text is None else parse_duration(text, flag)


def prune(
    keep_versions: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Remove all but the newest N versions of each state.")
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Remove replaced versions, closed reviews and ended tokens this old."),
    ] = None,
    deleted_older_than: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Remove for good the states deleted this long ago.")
    ] = None,
    audit_older_than: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Remove audit events this old.")
    ] = None,
    prefix: Prefix = "",
    compact: Compact = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    as_json: Json = False,
) -> None:
    """Remove old versions, reviews, tokens, audit events and deleted states, after a preview.

    Given both --keep-versions and --older-than, a version goes only if both allow it.
    """
    ages = {
        "--older-than": older_than,
        "--deleted-older-than": deleted_older_than,
        "--audit-older-than": audit_older_than,
    }
    if not (keep_versions or compact or any(age is not None for age in ages.values())):
        raise UsageError("Say what to remove.", f"Give --keep-versions, {', '.join(ages)} or --compact.")
    versions_age, deleted_age, audit_age = (_age(text, flag) for flag, text in ages.items())
    policy = pruning.Policy(keep_versions, versions_age, deleted_age, audit_age, parse_prefix(prefix))
    url = locate(data_dir, database_url)
    with open_store(url) as db:
        with meter("Looking for what to remove"):
            found, now = pruning.preview(db, policy)
        _show_removals(found, as_json=as_json)
        counts = (found.versions, found.audit_events, found.reviews, found.review_values, found.tokens)
        applied = not dry_run and any(counts)
        output.note(f"To remove from {shown(url)}: {_totals(found)}.")
        if applied:
            output.confirm("This cannot be undone.", yes=yes)
            with meter("Removing") as progress:
                found = pruning.prune(db, _operator(), policy, found, now, progress)
            output.note(f"Removed {_totals(found)}.")
        compacted = None
        if compact and not dry_run:
            with meter("Rewriting the database's files"):
                compacted = compaction.compact(db)
    if compacted is False:
        output.warn(NOT_COMPACTED)
    if as_json:
        output.show_json(asdict(found) | {"versions": found.versions, "applied": applied, "compacted": compacted})


def _totals(found: Pruning) -> str:
    whole = plural(sum(removal.whole_state for removal in found.states), "deleted state")
    records = f"{plural(found.reviews, 'review')}, {plural(found.tokens, 'token')}"
    if found.review_values:
        records += f", the values of {plural(found.review_values, 'rejected review')}"
    return f"{plural(found.versions, 'version')}, {whole}, {records} and {plural(found.audit_events, 'audit event')}"


def _show_removals(found: Pruning, *, as_json: bool) -> None:
    rows = [
        (
            removal.state_name,
            removal.versions,
            "none" if removal.whole_state else removal.oldest_version,
            removal.held_by,
        )
        for removal in found.states
    ]
    if rows:
        headers = ["State", "Versions to remove", "Oldest left", "More are kept for"]
        output.console(stderr=as_json).print(output.table(headers, rows, right=headers[1:3]))


def new_key(
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it to this new file, mode 0600.")] = None,
    as_json: Json = False,
) -> None:
    """Make an encryption key. Keep a copy apart from the database: without it, the content is lost."""
    key = keys.generate()
    name = key_id(Sealer(keys.parse(key, "The key")).first)
    if out:
        if os.path.lexists(out):
            raise KlError(f"{out} exists, and may hold a key that is in use.", "Give the name of a new file.")
        with open(os.open(out, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            print(key, file=file, flush=True)
            os.fsync(file.fileno())
    if as_json:
        output.show_json({"key_id": name} | ({"file": str(out)} if out else {"key": key}))
    elif not out:
        output.show(key)
    output.note(f"This is key {name}. Keep a copy apart from the database and its backups.")


def rotate_key(
    compact: Compact = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> None:
    """Encrypt everything with the first key given. Give that key to every running server beforehand.

    If it is stopped, run it again to go on.
    """
    sealer = load_keys(key_file)
    if sealer.first == CLEAR:
        raise UsageError(
            "No encryption key was given.",
            "Put the new key and then the old one in KL_ENCRYPTION_KEY or --encryption-key-file.",
        )
    with open_store(locate(data_dir, database_url), sealer) as db, meter("Encrypting") as progress:
        done = rotation.rotate(db, _operator(), compacting=compact, on_progress=progress)
    if as_json:
        output.show_json(done)
    output.note(f"Everything is encrypted with key {done.key_id}; {plural(done.values_rewritten, 'value')} rewritten.")
    for retired in done.retired_key_ids:
        output.note(f"Servers no longer need key {retired}. Keep it for as long as the backups made with it.")
    if done.compacted is False:
        output.warn(NOT_COMPACTED)


def admin_token(
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="By default it never expires.")] = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    as_json: Json = False,
) -> None:
    """Make an admin token for the whole server, for an operator who is locked out. It is shown once."""
    seconds = _age(expires, "--expires")
    secret = tokens.new_secret()
    if seconds == 0:
        raise UsageError("--expires 0 would make a token that is already expired.", "Give a longer time, like 1h.")
    with open_store(locate(data_dir, database_url)) as db, db.writing() as tx:
        # Holds know their owners by name, so the name must be a new one.
        name = f"admin-{os.urandom(4).hex()}"
        end = tx.now + seconds if seconds else None
        token_id = tokens.add(tx, _operator(), secret, name, tokens.SERVER.grants, expires_at=end)
    if as_json:
        output.show_json({"token": secret, "id": token_id, "name": name, "expires_at": moment(end) if end else None})
    else:
        output.show(secret)
    output.note(f"Made the token {name}. Use it with `kl login`, and revoke the lost one with `kl token revoke`.")
