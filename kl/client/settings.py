"""Settings, each from the first of: flag, environment, the nearest `.kl.toml` that sets it."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kl.client.run_options import OPTIONS, RunOptions
from kl.core.files import MAX_TEXT, read_bytes
from kl.core.text import decode_text
from kl.errors import InvalidInputError, UsageError
from kl.terraform.terragrunt_cache import settings_folders

FILE_NAME = ".kl.toml"
# The settings that are lists of text, by table. They have no flag and no variable.
_LISTS = {"run": ("var_files", "workspaces", "after"), "stacks": ("exclude",), "drift": ("ignore",)}
# The table and the key of each option of a run.
_PLACES = {name: each.in_file if isinstance(each.in_file, tuple) else ("run", name) for name, each in OPTIONS.items()}
_SWITCHES = {_PLACES[name] for name, option in OPTIONS.items() if not option.metavar}
KEYS = {
    "iac": ("bin", "version"),
    "backend": ("url", "state", "ca_bundle"),
    "check": ("command",),
    "run": (*(name for name, option in OPTIONS.items() if option.in_file is True), *_LISTS["run"]),
    "stacks": _LISTS["stacks"],
    "drift": _LISTS["drift"],
    "review": ("values",),
}
_SECRET_WORDS = ("token", "password", "secret")
# The names that the flags and the backend block use for the same things.
_SYNONYMS = {"server": "url", "address": "url", "api_url": "url", "terraform_bin": "bin", "name": "state"}


class Setting(NamedTuple):
    """`source` is a flag, a variable's name or a file's path."""

    value: str
    source: str

    @property
    def is_flag(self) -> bool:
        return self.source.startswith("--")


class Checker(NamedTuple):
    """`[check] command`, and the file that sets it."""

    command: list[str]
    file: Path


class ListSetting(NamedTuple):
    """`file` is None if none sets it."""

    values: Sequence[str] = ()
    file: Path | None = None


class Settings(NamedTuple):
    files: list[Path]
    bin: Setting | None
    version: Setting | None
    url: Setting | None
    state: Setting | None
    ca_bundle: Setting | None
    checker: Checker | None
    run: Mapping[str, Setting | None]  # Each field of `RunOptions` that has a variable.
    lists: Mapping[str, ListSetting]

    def run_options(self, flags: Mapping[str, Any] | None = None) -> RunOptions:
        """`flags` has the fields that flags set, which win."""
        flags = flags or {}
        standing = {
            name: OPTIONS[name].read(setting.value, _place(name, setting))
            for name, setting in self.run.items()
            if setting and name not in flags
        }
        return RunOptions(**standing, **flags, from_flags=frozenset(flags))


def _place(name: str, setting: Setting) -> str:
    table, key = _PLACES[name]
    return setting.source if setting.source == OPTIONS[name].variable else f"In {setting.source}, [{table}] {key}"


def load_settings(directory: Path, flags: Mapping[str, str | None], environ: Mapping[str, str]) -> Settings:
    """`flags` is keyed by the flag's own spelling, such as `--server`."""
    files = find_files(directory, environ)
    contents = {str(file): read_file(file) for file in files}

    def pick(flag: str, variable: str, table: str, key: str) -> Setting | None:
        given = flags.get(flag)
        if given is not None and not given.strip():
            raise UsageError(f"{flag} is empty.", "Give it a value, or leave it out.")
        choices = [(given, flag), (environ.get(variable), variable)]
        choices += [(_as_text(tables.get(table, {}).get(key)), file) for file, tables in contents.items()]
        return next((Setting(value.strip(), source) for value, source in choices if value and value.strip()), None)

    def anchored(setting: Setting | None) -> Setting | None:
        if setting is None:
            return None
        base = os.path.dirname(setting.source) if setting.source in contents else ""
        return setting._replace(value=os.path.abspath(os.path.join(base, os.path.expanduser(setting.value))))

    def nearest_list(table: str, key: str) -> ListSetting:
        setting = (file for file, tables in contents.items() if key in tables.get(table, {}))
        return next((ListSetting(contents[file][table][key], Path(file)) for file in setting), ListSetting())

    checkers = (
        Checker(command, Path(file))
        for file, tables in contents.items()
        if (command := tables.get("check", {}).get("command"))
    )
    binary = pick("--terraform-bin", "KL_IAC_BIN", "iac", "bin")
    return Settings(
        files,
        anchored(binary) if binary and os.path.dirname(binary.value) else binary,
        pick("--iac-version", "KL_IAC_VERSION", "iac", "version"),
        pick("--server", "KL_API_URL", "backend", "url"),
        pick("--state", "KL_STATE", "backend", "state"),
        anchored(pick("", "KL_CA_BUNDLE", "backend", "ca_bundle")),
        checker=next(checkers, None),
        lists={key: nearest_list(table, key) for table, keys in _LISTS.items() for key in keys},
        run={name: pick("", option.variable, *_PLACES[name]) for name, option in OPTIONS.items() if option.variable},
    )


def _as_text(value: Any) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def find_files(directory: Path, environ: Mapping[str, str]) -> list[Path]:
    """Nearest first."""
    return list(filter(os.path.isfile, (folder / FILE_NAME for folder in settings_folders(directory, environ))))


def read_file(path: Path) -> dict[str, dict[str, Any]]:
    return parse_file(decode_text(read_bytes(path, MAX_TEXT), str(path)), path)


def parse_file(text: str, path: Path) -> dict[str, dict[str, Any]]:
    try:
        tables = tomllib.loads(text.rstrip("\x1a"))
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid TOML: {error}.", _syntax_hint(text)) from None
    for table, entries in tables.items():
        if not isinstance(entries, dict):
            raise _unknown_key(path, "", table)
        if table not in KEYS:
            _refuse_secrets(path, entries)
            close = _closest(table, KEYS)
            hint = f"Did you mean [{close}]?" if close else f"The tables are {', '.join(f'[{name}]' for name in KEYS)}."
            raise InvalidInputError(f"{path} has an unknown table [{table}].", hint)
        for key, value in entries.items():
            _check_entry(path, table, key, value)
    return tables


def _syntax_hint(text: str) -> str:
    for number, line in enumerate(text.split("\n"), 1):
        if odd := [char for char in line.partition("#")[0] if not char.isprintable() and char != "\t"]:
            return f"Line {number} holds the invisible character U+{ord(odd[0]):04X}. Type that line again."
        if line.startswith("```"):
            return f"Line {number} is a Markdown fence. Remove it."
    return "Put each value in straight quotes, as in version = \"1.9.8\", and a Windows path in 'single' ones."


def _check_entry(path: Path, table: str, key: str, value: Any) -> None:
    if key not in KEYS[table]:
        raise _unknown_key(path, table, key)
    if table == "check":
        if not (isinstance(value, list) and value and value[0] and all(_is_word(word) for word in value)):
            raise InvalidInputError(
                f"In {path}, [check] command is not a list of words.",
                'Write it like command = ["conftest", "test", "-"]. It is run with no shell.',
            )
        return
    if key in _LISTS.get(table, ()):
        if not (isinstance(value, list) and all(isinstance(each, str) and _is_line(each) for each in value)):
            raise InvalidInputError(
                f"In {path}, [{table}] {key} is not a list of strings.", f'Write it like {key} = ["one", "two"].'
            )
        return
    if (table, key) in _SWITCHES:
        if not isinstance(value, bool):
            raise InvalidInputError(f"In {path}, [{table}] {key} is not true or false.", "Write it with no quotes.")
        return
    if table == "run" and OPTIONS[key].metavar == "SIZE" and type(value) is int:
        return
    if not isinstance(value, str):
        why = " TOML reads a bare 1.10 as the number 1.1." if isinstance(value, float) else ""
        raise InvalidInputError(f"In {path}, [{table}] {key} is not a string.", f"Put the value in quotes.{why}")
    if not value.strip().isprintable():
        raise InvalidInputError(
            f"In {path}, [{table}] {key} holds a control or invisible character.",
            "Type it again. A Windows path needs 'single' quotes.",
        )


def _is_line(text: str) -> bool:
    return bool(text.strip()) and text.isprintable()


def _is_word(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _refuse_secrets(path: Path, keys: Iterable[str]) -> None:
    if any(word in key.lower() for key in keys for word in _SECRET_WORDS):
        raise InvalidInputError(
            f"{path} holds a token, and this file is meant to be committed.",
            "Remove it, and set KL_TOKEN or run `kl login`. Revoke the token if the file was shared.",
        )


def _unknown_key(path: Path, table: str, key: str) -> InvalidInputError:
    _refuse_secrets(path, [key])
    homes = {name: home for home, names in KEYS.items() for name in names}
    close = _closest(key, [*homes, *_SYNONYMS])
    if key in KEYS:
        hint = f"Write [{key}] on a line of its own, with its keys below it."
    elif close:
        close = _SYNONYMS.get(close, close)
        hint = f"Did you mean `{close}` under [{homes[close]}]?"
    else:
        hint = "The keys are " + "; ".join(f"[{home}] {', '.join(names)}" for home, names in KEYS.items()) + "."
    return InvalidInputError(f"{path} has an unknown key `{key}`{f' under [{table}]' if table else ''}.", hint)


def _closest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1)), None)
